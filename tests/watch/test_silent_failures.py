"""A run that learns nothing is told so while it runs, once."""

import sys

import pytest

from tests.watch.running import start

pytestmark = pytest.mark.slow

TRAINER = """
import sys
fault = sys.argv[1]
for step in range(1, 61):
    spread = 0.0 if fault == "no-learning-signal" else 0.3
    gap = 0.4 if fault == "rollout-mismatch" and step > 8 else 0.008
    row = {"loss": spread / 9, "grad_norm": spread, "reward": spread + spread * step / 99, "reward_std": spread}
    print({**row, "sampling/sampling_logp_difference/mean": gap, "epoch": step / 100}, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def trainer(tmp_path):
    (tmp_path / "train.py").write_text(TRAINER)
    return f"{sys.executable} {tmp_path}/train.py"


@pytest.mark.parametrize(("cause", "redirect"), [("rollout-mismatch", ""), ("no-learning-signal", "> train.log")])
def test_it_is_told_at_once_and_once(trainer, tmp_path, cause, redirect):
    job = start("sh", "-c", f"{trainer} {cause} {redirect}", cwd=tmp_path, bufsize=0)
    assert any(line.startswith(f"rldoctor: {cause}:".encode()) for line in job.stderr)
    assert job.poll() is None
    out, rest = job.communicate()
    assert (job.returncode, b"rldoctor:" in out + rest) == (0, False)


def test_a_run_that_learns_draws_no_word(trainer):
    assert b"rldoctor:" not in start("sh", "-c", f"{trainer} none").communicate()[1]
