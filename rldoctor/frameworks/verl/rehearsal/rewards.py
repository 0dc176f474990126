"""Puts made-up completions of the sampled rows through the job's reward."""

from __future__ import annotations

import linecache
import traceback
from collections.abc import Sequence
from typing import NoReturn

from rldoctor.probes import rehearsal

from .reward_fn import COLUMNS
from .rollouts import Rollouts, score_function
from .rows import Row
from .trainer import Trainer

ROWS = 8  # and one of each data source. Few, since a reward may call a paid judge
_ANY_ANSWER = "I think that the answer is 7."


def judge(trainer: Trainer, rollouts: Rollouts, training: Sequence[Row], validation: Sequence[Row]) -> bool:
    """Whether the reward could be tried."""
    rehearsal.stage("rewards", cause="user-code")
    with trainer.own_rollouts_excused():
        rollouts.start_rewards()
    function = score_function(rollouts.reward_manager)
    rows = _scorable(trainer, rollouts, _few(training, ROWS), validating=False)

    def score(texts: Sequence[str]) -> list[object]:
        with trainer.own_rollouts_excused():
            return rollouts.scores(rows, texts)

    truths = [rehearsal.ground_truth(row.fields) for row in rows]
    scores = rehearsal.try_reward(function.__name__, score, truths, at=function)
    if not scores:
        return False
    _scorable(trainer, rollouts, _few(validation, 2), validating=True)
    rehearsal.warn_if_all_constant([scores])
    _judge_truths(training, function)
    if not trainer.is_v1:
        _judge_keys(rollouts, function)
    return True


def _judge_truths(rows: Sequence[Row], function: object) -> None:
    """A reward of the job's own may do without a ground truth, and verl's scorers cannot."""
    is_verls = getattr(function, "__module__", "").startswith("verl.utils.reward_score")
    truths = (dict(row.fields.get("reward_model") or {}).get("ground_truth") for row in rows)
    if is_verls and all(truth is None or (isinstance(truth, str) and not truth) for truth in truths):
        message = f"All {len(rows)} sampled rows have an empty ground truth, so no answer can score."
        rehearsal.finding("dataset-format", "warn", message, "Fill reward_model.ground_truth as you prepare the data.")


def _few(rows: Sequence[Row], count: int) -> list[Row]:
    chosen = {rows[place].number: rows[place] for place in rehearsal.spread(len(rows), count)}
    sources = {row.source for row in chosen.values()}
    others = {row.source: row for row in rows if row.source not in sources}
    return [*chosen.values(), *others.values()]


def _scorable(trainer: Trainer, rollouts: Rollouts, rows: list[Row], validating: bool) -> list[Row]:
    """Ends the rehearsal if the reward raises. The v1 trainer drops such rows, and dies only where none is left."""
    failed: list[tuple[Row, Exception]] = []
    for batch in [[row] for row in rows] if trainer.is_v1 else filter(None, [rows]):
        try:
            with trainer.own_rollouts_excused():
                rollouts.scores(batch, [_ANY_ANSWER] * len(batch), validating)
        except Exception as error:
            if rehearsal.excused(error):
                return rows
            failed += [(row, error) for row in batch]
    if not failed:
        return rows
    (row, first), kind = failed[0], "validation" if validating else "training"
    if len(failed) == len(rows):
        _fail(first, f"{len(rows)} sampled {kind} rows", score_function(rollouts.reward_manager))
    rehearsal.finding(
        _cause(first),
        "warn",
        f"The reward raises on {len(failed)} of {len(rows)} sampled {kind} rows. verl logs that, and goes on without "
        "them.",
        evidence=[f"row {row.number} (data_source {row.source!r}): {type(first).__name__}: {first}"],
        fix="Mend those rows, or let the reward score them.",
    )
    dropped = {row.number for row, _ in failed}
    return [row for row in rows if row.number not in dropped]


def _fail(error: Exception, rows: str, function: object) -> NoReturn:
    if _cause(error) == "user-code":
        during = f"verl was scoring {rows}, with the completion {_ANY_ANSWER!r}."
        rehearsal.fail(error, at=function, cause="user-code", during=during)
    rehearsal.finding(
        "dataset-format",
        "fail",
        f"verl cannot score the {rows}.",
        evidence=[f"{type(error).__name__}: {error}"],
        fix="Give each row a reward_model with a ground_truth, and a data_source that the reward knows. For a source "
        "that verl has no scorer for, name a function of your own as its custom_reward_function.",
    )
    rehearsal.stop("the rows cannot be scored")


def _cause(error: Exception) -> str:
    """A row lacks what verl reads from it, or verl has no scorer for it. All else is the reward's fault."""
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    module, code = frame.f_globals.get("__name__", ""), linecache.getline(frame.f_code.co_filename, line)
    lacks_column = isinstance(error, KeyError) and str(error).strip("'") in COLUMNS
    unreadable = module.startswith("verl.") and "non_tensor_batch" in code
    in_scorer = module.startswith("verl.utils.reward_score") and not isinstance(error, ImportError)
    no_scorer = in_scorer or isinstance(error, NotImplementedError)
    return "dataset-format" if lacks_column or unreadable or no_scorer else "user-code"


def _judge_keys(rollouts: Rollouts, function: object) -> None:
    """The trainers before v1 collect each key over a whole batch, and raise where a row lacks one."""
    if len(rollouts.extra_keys) < 2:
        return
    uneven = sorted(frozenset.union(*rollouts.extra_keys) - frozenset.intersection(*rollouts.extra_keys))
    rehearsal.finding(
        "user-code",
        "warn",
        f"The reward returns {', '.join(map(repr, uneven))} for some completions only. verl raises when both kinds "
        "meet in one batch.",
        fix="Return the same keys for every completion.",
        at=function,
    )
