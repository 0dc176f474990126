"""IPython prints its tracebacks in a form of its own, with source lines around each frame."""

import pytest

from rldoctor.logs import explain_text
from tests.logs.samples import GPU_OOM, cause_of, root_of, steps

NEWER = """\
Cell In[4], line 2
      1 trainer = build()
----> 2 trainer.train()

File /env/site-packages/somelib/hub.py:91, in Hub.fetch(self, name)
     89 if full:
     90     warn("No space left on device")
---> 91 return self.get(name)
   (...)
     99 except GatedRepoError as error:
"""
OLDER = """\
<ipython-input-4-0a1b2c> in <cell line: 0>()
      1 trainer = build()
----> 2 trainer.train()

/env/site-packages/somelib/hub.py in fetch(self, name)
     90     warn("No space left on device")
---> 91 return self.get(name)
     92 except GatedRepoError as error:
"""
CELL = "Cell In[7], line 1\n----> 1 print(totl)\n"
TYPO = "NameError: name 'totl' is not defined"
each_form = pytest.mark.parametrize("frames", [NEWER, OLDER], ids=["newer", "older"])


def raised(error, frames):
    return f"{'-' * 75}\n{error.partition(':')[0]:<42}Traceback (most recent call last)\n{frames}\n{error}\n"


@each_form
def test_the_exception_counts_and_the_source_around_it_does_not(frames):
    explanation = explain_text(steps() + raised(GPU_OOM, frames))
    root = explanation.root_cause
    assert (root.cause, root.location, explanation.ending) == ("gpu-oom", "In[4]:2", "crashed")
    assert root.evidence[0].line == 5 + 2 + frames.count("\n") + 2
    assert explanation.other == explanation.symptoms == []


@each_form
def test_a_stopped_cell_is_no_failure(frames):
    explanation = explain_text(raised("KeyboardInterrupt: ", frames))
    assert (explanation.root_cause, explanation.ending) == (None, "interrupted")


def test_a_cell_is_the_users_code():
    root = root_of(raised(TYPO, CELL))
    assert (root.cause, root.location) == ("user-code", "In[7]:1")


def test_a_cell_that_fails_for_want_of_an_earlier_one_is_not_the_cause():
    assert cause_of(raised(GPU_OOM, NEWER), raised(TYPO, CELL)) == "gpu-oom"


def test_a_cell_that_a_sandbox_runs_during_training_is_no_failure():
    assert cause_of(steps(), raised(TYPO, CELL)) is None
