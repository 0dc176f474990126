"""`explain` uses the same entries."""

import pytest

from rldoctor.bugs import bug_entries
from rldoctor.logs import explain_text
from rldoctor.logs.known_bugs import suspects

LINES = [(entry.bug, line.example) for entry in bug_entries() for line in entry.bug.signatures]
SLEEP_BUG = "trl-sleep-reloads-checkpoint"


class Shown:
    frameworks = ("trl",)

    def __init__(self, **shown):
        self.setting = self.version = shown.get


@pytest.mark.parametrize(("bug", "log"), LINES, ids=[bug.id for bug, _ in LINES])
def test_a_bugs_log_line_names_it_and_links_its_report(bug, log):
    root = explain_text(log).root_cause
    assert (root.cause, root.confidence) == (bug.cause, "high")
    assert bug.explanation in root.message and bug.report in root.fix


def test_the_same_error_from_other_code_is_no_known_bug():
    log = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n    scores.update(extra)\n'
    assert explain_text(log + "TypeError: 'NoneType' object is not iterable").root_cause.cause != "known-bug"


def test_the_suspect_that_a_log_confirms_comes_first():
    shown = Shown(trl="0.29.0", use_vllm="True", vllm_mode="colocate", vllm_enable_sleep_mode="True")
    assert SLEEP_BUG in suspects("rollout-mismatch", shown)[0]


@pytest.mark.parametrize("shown", [{"trl": "1.17.1"}, {"vllm_enable_sleep_mode": "False"}])
def test_a_bug_that_the_log_rules_out_is_not_suspected(shown):
    assert not any(SLEEP_BUG in line for line in suspects("rollout-mismatch", Shown(**shown)))
