"""An exception that no pattern knows is named by where it was raised."""

import io

import pytest
from rich.console import Console
from rich.traceback import Frame, Stack, Trace, Traceback

from rldoctor.logs import explain_text
from tests.logs.samples import NOVEL, caught, cause_of, prefixed, root_of, steps

PROCESSOR = "/env/site-packages/transformers/models/otter/processing_otter.py"
TRAINER = "/env/site-packages/trl/trainer/grpo_trainer.py"
HELPER = "/env/site-packages/somelib/table.py"


def raised(error, *places):
    frames = (f'  File "{file}", line 12, in {function}\n    go_on()\n' for file, function in places)
    return f"Traceback (most recent call last):\n{''.join(frames)}{error}\n"


def test_the_innermost_known_place_names_the_cause():
    root = root_of(
        raised(NOVEL, ("/work/train.py", "<module>"), (TRAINER, "__init__"), (PROCESSOR, "__call__"), (HELPER, "get"))
    )
    assert (root.cause, root.confidence) == ("dataset-format", "medium")
    assert NOVEL in root.message


def test_a_place_above_the_users_own_code_does_not_count():
    places = (TRAINER, "__init__"), ("/work/train.py", "build"), ("/env/site-packages/trl/odd.py", "go")
    root = root_of(raised(NOVEL, ("/work/train.py", "<module>"), *places))
    assert root.cause == "unknown"
    assert "raised in trl, below /work/train.py:12" in root.fix


def test_a_place_makes_no_failure_of_an_error_that_a_worker_caught():
    assert cause_of(steps(), prefixed("(Worker pid=7) ", raised(NOVEL, (PROCESSOR, "__call__")))) is None


def test_the_ranks_that_meet_the_same_exception_are_counted_together():
    text = raised(NOVEL, ("/work/train.py", "<module>"), (PROCESSOR, "__call__"))
    explanation = explain_text(prefixed("[rank0]: ", text) + prefixed("[rank1]: ", text))
    assert (explanation.root_cause.processes, explanation.symptoms) == (2, [])


def test_an_exception_that_a_helper_rewords_is_still_its_callers():
    root = root_of(
        caught("KeyError: 'mask'"),
        "\nDuring handling of the above exception, another exception occurred:\n\n",
        raised("KeyError: 'no column mask in the table'", ("/work/train.py", "<module>"), (HELPER, "get")),
    )
    assert (root.cause, root.location) == ("user-code", "/work/train.py:12")


def test_quitting_the_debugger_is_an_interrupt():
    explanation = explain_text(raised("bdb.BdbQuit", ("/work/train.py", "<module>"), ("/usr/lib/python3/bdb.py", "go")))
    assert (explanation.root_cause, explanation.ending) == (None, "interrupted")


def test_an_attribute_or_a_key_that_is_not_there_is_the_fault_of_the_code_that_asks():
    module = ("/env/site-packages/torch/nn/modules/module.py", "__getattr__")
    batch = ("/env/site-packages/transformers/tokenization_utils_base.py", "__getitem__")
    script, lacking = ("/work/train.py", "<module>"), "AttributeError: 'Sequential' object has no attribute 'gate'"
    assert cause_of(raised(lacking, script, module)) == "user-code"
    assert cause_of(raised("KeyError: 'length'", script, batch)) == "user-code"
    assert cause_of(raised(lacking, script, (TRAINER, "score"), module)) == "package-mismatch"


def test_arguments_that_a_library_refuses_at_once_are_the_fault_of_the_call():
    script, error = ("/work/train.py", "<module>"), "ValueError: the scores are odd"
    decorator = ("/usr/lib/python3.11/contextlib.py", "inner")
    root = root_of(raised(error, script, decorator, (TRAINER, "step")))
    assert (root.cause, root.confidence, root.location) == ("user-code", "medium", "/work/train.py:12")
    assert cause_of(raised(error, script, (TRAINER, "train"))) == "unknown"
    assert cause_of(raised(error, script, (TRAINER, "step"), (TRAINER, "score"))) == "unknown"


@pytest.mark.parametrize("width", range(60, 110, 3))
@pytest.mark.parametrize(("folder", "cause"), [("project", "user-code"), ("site-packages/trl", "unknown")])
def test_a_frame_that_rich_wraps_keeps_its_path(tmp_path, width, folder, cause):
    file = tmp_path / folder / "sampling_helpers.py"
    file.parent.mkdir(parents=True)
    file.write_text("go_on()\n" * 1240)
    stack = Stack("FrobnicationError", "the quux is odd", frames=[Frame(str(file), 1234, "draw")])
    console = Console(file=io.StringIO(), width=width)
    console.print(Traceback(Trace([stack]), width=width))
    root = root_of(console.file.getvalue())
    assert (root.cause, root.location) == (cause, f"{file}:1234" if cause == "user-code" else None)


def test_a_scripts_own_word_that_something_failed_gives_way_to_the_reason():
    summary = raised("RuntimeError: training failed with exit code 1", ("/work/run_all.py", "<module>"))
    missing = "ModuleNotFoundError: No module named 'math_verify'"
    assert cause_of(caught(missing), summary) == "package-mismatch"
    assert cause_of(caught(NOVEL), summary) == "unknown"
    assert cause_of(caught(missing), steps(), summary) == "user-code"
