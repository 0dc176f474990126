"""Try a reward on completions of several kinds, and judge what it gives."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, ValuesView
from typing import Any, NoReturn

from . import events
from .failures import excused, fail, summary, was_entered

Score = Callable[[list[str]], Any]
Scores = dict[str, list[float]]

EMPTY, RUBBISH, TRUTH = "empty", "rubbish", "ground truth"
_SAID = {EMPTY: "an empty completion", RUBBISH: "a malformed completion", TRUTH: "the ground truth"}
# What any model writes sooner or later: no answer, a wrong one, and one that is cut off.
_RUBBISH = (
    "I am not sure how to go about this one",
    "Perhaps it is 987.25, or else -3/7. Hard to say!",
    "<think>\nFirst take 12 from the total, which leaves \\boxed{",
)
_TRUTH_FORMS = (
    "{}",
    "<think>\nLet me see.\n</think>\n<answer>{}</answer>",
    "<think>\nLet me see.\n</think>\nThe answer is \\boxed{{{}}}",
    "Let me see.\n#### {}",
    "Let me see.\nAnswer: {}",
    "<reasoning>\nLet me see.\n</reasoning>\n<answer>\n{}\n</answer>\n",
)
_TRUTH_COLUMNS = (
    *("ground_truth", "answer", "final_answer", "gold_answer", "gold", "solution", "target", "label"),
    *("reference", "expected", "expected_answer", "answers", "output", "response"),
)
_BAD_CALL = r"\(\) (?:missing|got|takes) "
# After this long no further batch is begun, so that a slow judge is called only a few times.
_PATIENCE_S = 0.5


def ground_truth(row: Mapping[str, Any]) -> str | None:
    """A guess at the right answer, from the columns that usually hold it."""
    for place in (row, *(value for value in row.values() if isinstance(value, Mapping))):
        for column in _TRUTH_COLUMNS:
            value = place.get(column)
            value = value[0] if isinstance(value, (list, tuple)) and value else value
            if isinstance(value, (str, int, float)):
                return str(value)
    return None


def try_reward(name: str, score: Score, truths: Sequence[Any], *, at: Any = None, none_allowed: bool = False) -> Scores:
    """Try a reward on some rows, and report on it. `score(texts)` takes one completion for each of the `truths`."""
    return try_reward_in_batches(name, [(score, truths)], at=at, none_allowed=none_allowed)


def try_reward_in_batches(
    name: str,
    batches: Iterable[tuple[Score, Sequence[Any]]],
    *,
    at: Any = None,
    none_allowed: bool = False,
    well_formed: bool = False,
    raised_before: Exception | None = None,
) -> Scores:
    """As `try_reward`, for as many batches as there is time for.

    With `well_formed` the job never gets rubbish. `raised_before` is an error that it gave on the stand-in's own text.
    """
    if raised_before and (why := excused(raised_before)):
        _leave_out(name, why, raised_before)
        return {}
    trial, started = _Trial(name, at, none_allowed, well_formed), time.monotonic()
    for score, truths in batches:
        trial.run(score, truths)
        if trial.is_out_of_reach or time.monotonic() - started > _PATIENCE_S:
            break
    trial.report(raised_before)
    return trial.scores


def are_scores(result: Any, count: int, none_allowed: bool = True) -> bool:
    try:
        values = [0 if value is None and none_allowed else value for value in result[:]]
        return len([float(value) for value in values if not isinstance(value, (str, bytes))]) == len(values) == count
    except (TypeError, ValueError, KeyError, IndexError, RuntimeError):
        return False


def _leave_out(name: str, why: str, error: Exception) -> None:
    events.left_out(f"the reward {name}, since {why} ({summary(error)[:120]})")


def warn_if_all_constant(results: Sequence[Scores]) -> None:
    """Equal scores for rubbish are normal. The same score for the right answer too, from every reward, is not."""
    values = [{value for kind in scores.values() for value in kind if not math.isnan(value)} for scores in results]
    if all(TRUTH in scores for scores in results) and any(values) and all(len(seen) <= 1 for seen in values):
        events.finding(
            "no-learning-signal",
            "warn",
            "No reward tells the ground truth from rubbish, whether bare, boxed, in answer tags, or after #### or "
            "'Answer:'. Unless they ask for another form, every advantage will be zero.",
            "Call the rewards on a completion that should score well, and compare the types of answer and truth.",
        )


class _Trial:
    def __init__(self, name: str, at: Any, none_allowed: bool, well_formed: bool) -> None:
        self._name, self._at, self._none_allowed, self._well_formed = name, at, none_allowed, well_formed
        self.scores: Scores = {}
        self.is_out_of_reach = False
        self._errors: dict[str, Exception] = {}
        self._forms: Sequence[str] = _TRUTH_FORMS
        self._truths: Sequence[Any] = ()

    def run(self, score: Score, truths: Sequence[Any]) -> None:
        self._truths = truths
        done = len(self.scores.get(RUBBISH, ()))
        rubbish = self._scored(RUBBISH, score, [_RUBBISH[(done + row) % len(_RUBBISH)] for row in range(len(truths))])
        self._keep(RUBBISH, rubbish)
        if not done:
            self._keep(EMPTY, self._scored(EMPTY, score, [""] * len(truths)))
        if all(truth is None for truth in truths):
            return
        tried = {}
        for form in self._forms:
            texts = [_RUBBISH[0] if truth is None else form.format(truth) for truth in truths]
            tried[form] = self._scored(TRUTH, score, texts)
            if _best(tried[form]) > _best(rubbish):
                break
        self._forms = [max(tried, key=lambda form: (_best(tried[form]), len(tried[form])))]
        self._keep(TRUTH, tried[self._forms[0]])

    def _keep(self, kind: str, scores: list[float]) -> None:
        if scores:
            self.scores.setdefault(kind, []).extend(scores)

    def _scored(self, kind: str, score: Score, texts: list[str]) -> list[float]:
        """Empty where it raises."""
        __tracebackhide__ = True
        if self.is_out_of_reach:
            return []
        try:
            result = score(texts)
        except Exception as error:
            if why := excused(error):
                self.is_out_of_reach = True
                _leave_out(self._name, why, error)
            elif isinstance(error, TypeError) and re.search(_BAD_CALL, str(error)) and not was_entered(error):
                self._report_bad_call(error)
            elif kind == RUBBISH and not self._well_formed:
                fail(error, at=self._at, cause="user-code", during=self._what_it_got(texts))
            else:
                self._errors.setdefault(kind, error)
            return []
        return self._numbers(result, len(texts))

    def _what_it_got(self, texts: list[str]) -> str:
        if len(self.scores.get(RUBBISH, ())) < len(_RUBBISH):
            return f"The reward {self._name} was given completions such as {texts[0]!r}."
        # It has scored these same texts for other rows.
        truths = " or ".join(repr(truth)[:60] for truth in list(dict.fromkeys(self._truths))[:4])
        return f"The reward {self._name} scored other rows, and then met one whose ground truth is {truths}."

    def _report_bad_call(self, error: TypeError) -> NoReturn:
        message = f"The reward {self._name} cannot take the arguments that the trainer gives it."
        fix = "Name its arguments after the data's columns, and let it accept the rest with **kwargs."
        events.finding("user-code", "fail", message, fix, [summary(error)], self._at)
        events.stop("a reward cannot be called")

    def _numbers(self, result: Any, count: int) -> list[float]:
        result = list(result) if isinstance(result, (Iterator, ValuesView)) else result
        if not are_scores(result, count, self._none_allowed):
            message = f"The reward {self._name} does not return one number for each completion."
            fix = "Return a number for each completion, on every path through the function."
            events.finding("user-code", "fail", message, fix, [f"for {count} it gave {result!r}"[:200]], self._at)
            events.stop("a reward is of the wrong shape")
        return [math.nan if value is None else float(value) for value in result]

    def report(self, raised_before: Exception | None) -> None:
        if raised_before and not self._errors:
            self._errors[RUBBISH] = raised_before
        if self.scores:
            ranges = (f"{kind} {_range(self.scores[kind])}" for kind in (EMPTY, RUBBISH, TRUTH) if kind in self.scores)
            events.show(f"reward {self._name}", ", ".join(ranges))
        if self._errors:
            what = " and on ".join(_SAID[kind] for kind in self._errors)
            message = f"The reward {self._name} raises on {what}. The job will die if the model writes one."
            errors = list(dict.fromkeys(map(summary, self._errors.values())))
            events.finding("user-code", "warn", message, "Give such a completion a score.", errors, self._at)
        every = [value for scores in self.scores.values() for value in scores]
        if every and all(map(math.isnan, every)):
            message = (
                f"The reward {self._name} gave None or NaN for all {len(every)} completions, so it teaches nothing."
            )
            events.finding("no-learning-signal", "warn", message, "Return a number where it applies.", at=self._at)
        elif any(map(math.isinf, every)):
            message = f"The reward {self._name} gave an infinite score, which makes its group's advantages NaN."
            events.finding("numerical-nan", "warn", message, "Return a finite penalty instead.", at=self._at)


def _best(scores: list[float]) -> float:
    return max((score for score in scores if not math.isnan(score)), default=-math.inf)


def _range(scores: list[float]) -> str:
    numbers = [score for score in scores if not math.isnan(score)]
    if not numbers:
        return "None"
    low, high = f"{min(numbers) + 0:.3g}", f"{max(numbers) + 0:.3g}"
    return low if low == high else f"{low} to {high}"
