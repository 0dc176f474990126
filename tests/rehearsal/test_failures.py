"""Each error is the job's own beside a look-alike that a stand-in or this machine could have caused."""

import pytest

from tests.rehearsal.plays import TOOLKIT, causes, place, rehearse

pytestmark = pytest.mark.slow

PARSER = """\
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--data")
parser.add_argument("--run_name")
args = parser.parse_args()
"""
READ = f"{PARSER}open(args.data)\n"
# It tells of an error, and gives up later.
GIVES_UP = """\
import sys
def main():
    try:
        {}
    except Exception as error:
        print("failed:", error)
    {}
sys.exit(main())
"""
REFUSED = """\
import socket
with socket.socket() as idle:
    idle.bind(("127.0.0.1", 0))
    socket.create_connection(idle.getsockname())
"""


@pytest.mark.parametrize(
    ("script", "program", "cause"),
    [
        ("python train.py", "import heron_verify", "package-mismatch"),
        ("python train.py", "x = [][0]", "user-code"),
        ("python train.py", "print(cuda)", "user-code"),
        ("python train.py", "import os\nos.environ['TASK']", "config-key"),
        ("python train.py --dta x", PARSER, "config-key"),
        ("python train.py --data gpu/train.json", READ, "path-missing"),
        ("python train.py --data a.json --run_name $(date +%s)", READ, "path-missing"),
        ("python -m train", "import sys\ntry:\n    {}['k']\nexcept KeyError:\n    sys.exit(1)", "user-code"),
        ("python train.py", GIVES_UP.format("open('a.json')", "return 1"), "path-missing"),
        ("python train.py", GIVES_UP.format("import heron", "print('bad')\n    raise OSError"), "package-mismatch"),
        ("python train.py", GIVES_UP.format("import flash_attn", "[][0]"), "user-code"),
        ("python gone.py", "", "path-missing"),
    ],
)
def test_the_jobs_own_error_fails(tmp_path, script, program, cause):
    assert causes(rehearse(tmp_path, {"job.sh": script, "train.py": program})) == [cause]


@pytest.mark.parametrize(
    ("script", "program", "why"),
    [
        ("python train.py", "import flash_attn", "a package for GPUs"),
        ("python train.py", "gpus = 0\nassert gpus == 8", "GPUs or ranks"),
        ("python train.py", REFUSED, "a service"),
        ("python train.py", "import os\nos.environ['SLURM_PROCID']", "the scheduler"),
        ("python train.py", "import os\nos.system('python real.py')", "another Python program"),
        ("python train.py", "input()", "asks for input"),
        ("python train.py", "import os\nos.abort()", "SIGABRT"),
        ("python train.py", "print('nothing to do')", "before it began to train"),
        ("python train.py", GIVES_UP.format("import flash_attn", "raise OSError('1 failed')"), "a package for GPUs"),
        ("python train.py", GIVES_UP.format("open('a.json')", "return 0"), "caught an error"),
        ("cp /code/* .\npython gone.py", "", "an earlier step"),
        ("pip install heron-verify\npython train.py", "import heron_verify", "an earlier step"),
        ("python prepare.py\npython train.py --data a.json", READ, "an earlier step"),
        ("python train.py --data $(ls -t | head -1)", READ, "not known before the job runs"),
    ],
)
def test_what_need_not_hit_the_job_only_ends_the_rehearsal(tmp_path, script, program, why):
    result = rehearse(tmp_path, {"job.sh": script, "train.py": program})
    assert not result.findings and result.status == "warn"
    assert result.summary.startswith("rehearsed as far as") and why in result.summary


def test_a_failure_points_at_the_users_innermost_line(tmp_path):
    files = {
        "train.py": "import rewards\nrewards.parse('{')",
        "rewards.py": "import json\ndef parse(text):\n    json.loads(text)",
    }
    assert place(rehearse(tmp_path, files)) == ("rewards.py", 3)


def test_a_line_with_two_frames_is_shown_once(tmp_path):
    (finding,) = rehearse(tmp_path, {"train.py": "sum(text.size for text in 'ab')"}).findings
    assert [one.line for one in finding.evidence if one.file] == [1]


def test_a_launcher_gives_the_program_its_rank(tmp_path):
    program = f"{TOOLKIT}import os\nrehearsal.finish(os.environ['LOCAL_RANK'] + os.environ['WORLD_SIZE'])"
    result = rehearse(tmp_path, {"job.sh": "torchrun --nproc_per_node 4 train.py", "train.py": program})
    assert (result.summary, result.data["stand_ins"]) == ("01", ["one process for 4 ranks"])


def tried(tmp_path, expression):
    program = f"""{TOOLKIT}
def reward(text, truth):
    return {expression}

truths = ["7", "8", "9"]
scores = rehearsal.try_reward("r", lambda texts: list(map(reward, texts, truths)), truths, at=reward, none_allowed=True)
rehearsal.warn_if_all_constant([scores])
rehearsal.finish("done")
"""
    return rehearse(tmp_path, {"train.py": program})


@pytest.mark.parametrize(
    ("expression", "failed", "warned"),
    [
        ("float(text == truth)", [], []),
        ("float(f'boxed{{{truth}}}' in text)", [], []),
        ("float(text) == float(truth)", ["user-code"], []),
        ("[1.0, 0.0]", ["user-code"], []),
        ("1 / len(text)", [], ["user-code"]),
        ("None", [], ["no-learning-signal"]),
        ("float(text == int(truth))", [], ["no-learning-signal"]),
        ("float(text == truth) or float('-inf')", [], ["numerical-nan"]),
    ],
)
def test_a_reward_is_judged_on_empty_rubbish_and_true_completions(tmp_path, expression, failed, warned):
    result = tried(tmp_path, expression)
    assert (causes(result), causes(result, "warn")) == (failed, warned)


def test_a_reward_whose_judge_is_down_is_left_out(tmp_path):
    result = tried(tmp_path, f"exec({REFUSED!r})")
    assert not result.findings and "not rehearsed: the reward r" in result.summary
