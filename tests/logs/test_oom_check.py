import time

import pytest

import rldoctor
from rldoctor.core.errors import InputError
from rldoctor.host import kernel
from rldoctor.host.cgroup import Cgroup
from rldoctor_checks import oom
from tests.logs.samples import ACTOR_DIED, CHILD_FAILED, GPU_OOM, KERNEL_KILL, LAUNCH, NOVEL, caught, steps, traceback

MACHINE_KILL = "Out of memory: Killed process 42 (python) total-vm:9kB"
GROUP_KILL = "Memory cgroup out of memory: Killed process 42 (python) total-vm:9kB"


@pytest.fixture
def run_check(tmp_path, monkeypatch):
    """Runs the check on a machine with this kernel log, as (seconds ago, text), and this count of cgroup kills."""

    def run(log=None, kernel_log=None, kills=None):
        monkeypatch.setattr(kernel, "KERNEL_LOG", str(tmp_path / "kmsg"))
        monkeypatch.setattr(time, "clock_gettime", lambda clock: 100_000.0)
        monkeypatch.setattr(oom, "read_cgroup", lambda: Cgroup(oom_kills=kills))
        if kernel_log is not None:
            records = (f"3,1,{(100_000 - age) * 10**6},-;{text}\n SUBSYSTEM=mm\n" for age, text in kernel_log)
            (tmp_path / "kmsg").write_text("".join(records))
        if log is not None:
            (tmp_path / "old.log").write_text(log)
        return rldoctor.check(only=["oom"], logs=[] if log is None else [tmp_path / "old.log"])["oom"]

    return run


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (traceback(GPU_OOM), "gpu-oom"),
        (KERNEL_KILL, "host-oom"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=5.0.", "host-oom"),
        (traceback(GPU_OOM) + CHILD_FAILED + LAUNCH + traceback(NOVEL), "gpu-oom"),
    ],
)
def test_an_oom_in_an_earlier_log_warns(run_check, log, cause):
    result = run_check(log)
    (finding,) = result.findings
    assert (result.status, finding.cause) == ("warn", cause)
    assert finding.evidence[0].file.endswith("old.log")
    assert finding.fix


@pytest.mark.parametrize(
    "log", [traceback(ACTOR_DIED), caught(GPU_OOM) + steps(), f"[response] {GPU_OOM}", traceback(NOVEL) + "Killed\n"]
)
def test_look_alikes_pass(run_check, log):
    assert run_check(log).status == "pass"


@pytest.mark.parametrize(
    ("kernel_log", "kills", "status"),
    [
        ([(60, MACHINE_KILL)], 0, "warn"),
        ([(60, GROUP_KILL)], 1, "warn"),
        (None, 2, "warn"),
        ([(60, GROUP_KILL)], 0, "pass"),
        ([(90_000, MACHINE_KILL)], 0, "pass"),
        ([(90_000, GROUP_KILL)], 1, "pass"),
        ([(60, "eth0: link up")], None, "pass"),
        (None, None, "skip"),
    ],
)
def test_only_recent_kills_that_concern_this_job_warn(run_check, kernel_log, kills, status):
    assert run_check(kernel_log=kernel_log, kills=kills).status == status


def test_an_empty_log_proves_nothing(run_check):
    assert run_check("").status == "skip"


def test_an_unreadable_log_is_the_users_mistake(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        rldoctor.check(only=["oom"], logs=[tmp_path / "missing.log"])
