"""See what raises no error: an engine that drifts from the trainer, NaN gradients, and nothing to learn from."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ..causes import Measure
from ..core.text import count
from .explanation import Confidence
from .metrics import Row

# A gap above these is gross. Healthy runs showed at most 0.03, 0.009, 0.012 (below a correlation of 1) and 0.002.
# Mixtures of experts are reported to reach a KL divergence of 0.1.
_GROSS = {Measure.LOGPROB_GAP: 0.15, Measure.PROB_GAP: 0.09, Measure.CORRELATION: 0.15, Measure.KL: 0.3}
# A gap has grown if it is this many times that of the first step, and a third of a gross one.
_GROWTH = 5
_STEPS_OF_A_GAP = 3
# How many steps in a row must have nothing to learn from. With small batches, healthy runs showed up to 27 after their
# start, and up to 7 at it.
_EMPTY_AT_THE_START, _EMPTY_LATER = 10, 30
# Enough where they are all of a run that is over, or where no reward was given at all.
_EMPTY_IN_ALL = 4
# float16 skips steps with NaN gradients until its loss scale has come down, by a half each time from 65,536.
_NAN_STEPS, _NAN_STEPS_IN_ALL = 17, 3
_MOSTLY = 0.8
_BLOCKS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 32


class Trouble(NamedTuple):
    cause: str
    variant: str
    confidence: Confidence
    message: str
    # The metric that shows it, and the rows to quote.
    measure: Measure
    rows: Sequence[Row]
    sparkline: str


def find_troubles(rows: Sequence[Row], is_over: bool) -> list[Trouble]:
    """Judge a run's metrics. A mismatch comes first, since it also ends the learning."""
    gaps = (_gap(measure, [row for row in rows if _has(row, measure)]) for measure in _GROSS)
    judged = [row for row in rows if _is_judgeable(row)]
    mismatch = next(filter(None, gaps), None) or _broken_by_sync(judged)
    return list(filter(None, (mismatch, _nan_gradients(judged, is_over) or _no_signal(judged, is_over))))


def _has(row: Row, measure: Measure) -> bool:
    return math.isfinite(row.values.get(measure, math.nan))


def _gap(measure: Measure, rows: list[Row]) -> Trouble | None:
    """Find where the gap between the trainer's and the engine's probabilities opened, if it has stayed open."""
    gaps = [abs(row.values[measure] - (measure is Measure.CORRELATION)) for row in rows]
    gross = _GROSS[measure]
    # A run that trains on stale samples by design has a gap that comes and goes.
    is_on_policy = not any(row.values.get(Measure.STALENESS) for row in rows)
    limit = min(gross, max(gross / 3, _GROWTH * gaps[0])) if gaps and is_on_policy else gross
    for start in range(len(gaps) - 1):
        run = gaps[start : start + _STEPS_OF_A_GAP]
        is_open = min(run) > (limit if len(run) == _STEPS_OF_A_GAP else 3 * gross)
        if is_open and _median(gaps[start:]) > limit:
            break
    else:
        return None
    worst = rows[gaps.index(max(gaps))]
    name, first, most = rows[0].names[measure], rows[0].values[measure], worst.values[measure]
    if start == 0:
        variant = "from-the-start"
        message = (
            f"The engine's probabilities differ grossly from the trainer's from the first step: {name} is {first:.3g}."
        )
    else:
        variant = "drifting"
        message = (
            f"The engine's probabilities part from the trainer's at {_step(rows, start)}: {name} goes from "
            f"{first:.3g} to {most:.3g}. {_why_it_drifts(rows, start)}"
        )
    confidence = Confidence.HIGH if max(gaps) > gross else Confidence.MEDIUM
    quoted = [rows[start], worst, rows[0]]
    return Trouble("rollout-mismatch", variant, confidence, message, measure, quoted, _sparkline(rows, measure))


def _why_it_drifts(rows: list[Row], start: int) -> str:
    """Guess from the rewards, which an engine with stale weights goes on earning as before."""
    before, after = (
        [row.values[Measure.REWARD] for row in part if _has(row, Measure.REWARD)]
        for part in (rows[:start], rows[start:])
    )
    if before and after and _median(after[-len(after) // 2 :]) < max(before) / 4 < _median(before):
        return (
            "The reward collapses too, so the engine's weights do change: either they arrive wrong, or the policy "
            "has diverged, as it does with too high a learning rate."
        )
    return "Most likely the new weights have stopped reaching the engine."


def _is_judgeable(row: Row) -> bool:
    return bool(row.values.keys() & {Measure.GRAD_NORM, Measure.REWARD_MAX, Measure.REWARD_SPREAD, Measure.FLAT_GROUPS})


def _has_no_reward(row: Row) -> bool:
    return Measure.REWARD in row.values and math.isnan(row.values[Measure.REWARD])


def _is_flat(row: Row) -> bool:
    """Whether no completion scored higher than another of its group."""
    values = row.values
    if row.is_distilling:
        return False
    # A critic makes advantages differ even where the rewards don't.
    if Measure.REWARD_SPREAD in values and Measure.CRITIC_LOSS not in values:
        return values[Measure.REWARD_SPREAD] == 0 or values.get(Measure.FLAT_GROUPS) == 1
    is_equal = Measure.REWARD in values and values.get(Measure.REWARD_MAX) == values[Measure.REWARD]
    return is_equal or values.get(Measure.FLAT_GROUPS) == 1


def _is_empty(row: Row) -> bool:
    return _has_no_reward(row) or _is_flat(row) or row.values.get(Measure.GRAD_NORM) == 0


def _empty_at_the_end(rows: list[Row]) -> list[Row]:
    return list(itertools.takewhile(_is_empty, reversed(rows)))[::-1]


def _is_cut(row: Row) -> bool:
    return row.values.get(Measure.CLIPPED, 0) >= _MOSTLY


def _broken_by_sync(rows: list[Row]) -> Trouble | None:
    """See an engine that wrote sense until the first weights were sent to it, and nothing but noise since."""
    if len(rows) <= _EMPTY_IN_ALL + 1 or _is_empty(rows[0]) or rows[0].values.get(Measure.CLIPPED, 1) > 1 - _MOSTLY:
        return None
    if not all(_is_flat(row) and _is_cut(row) for row in rows[1:]):
        return None
    message = (
        f"The first batch was sound. From {_step(rows, 1)}, after the first weight sync, the completions run to the "
        "length limit and all score the same. Most likely the sync left the engine with wrong weights."
    )
    sparkline = _sparkline(rows, Measure.CLIPPED)
    return Trouble("rollout-mismatch", "drifting", Confidence.MEDIUM, message, Measure.CLIPPED, rows[1::-1], sparkline)


def _nan_gradients(rows: list[Row], is_over: bool) -> Trouble | None:
    """Find the steps at the end of the run whose gradient was NaN. Trainers skip such a step, and go on."""
    rows = [row for row in rows if Measure.GRAD_NORM in row.values]
    spoilt = list(itertools.takewhile(lambda row: not _has(row, Measure.GRAD_NORM), reversed(rows)))[::-1]
    start = len(rows) - len(spoilt)
    if len(spoilt) < (_NAN_STEPS_IN_ALL if is_over and not start else _NAN_STEPS):
        return None
    message = f"{_span(rows, start)} the gradient was NaN, so the job learnt nothing."
    quoted, sparkline = [spoilt[0], spoilt[-1]], _sparkline(rows, Measure.GRAD_NORM)
    return Trouble("numerical-nan", "diverged", Confidence.MEDIUM, message, Measure.GRAD_NORM, quoted, sparkline)


def _no_signal(rows: list[Row], is_over: bool) -> Trouble | None:
    """Find the steps at the end of the run that had nothing to learn from, if they are too many for chance."""
    empty = _empty_at_the_end(rows)
    start = len(rows) - len(empty)
    lacks_rewards = all(map(_has_no_reward, empty))
    if len(empty) < _enough_to_tell(rows[:start], empty, is_over) or _is_solved(rows[:start], empty):
        return None
    variant, measure, what = _what_is_missing(empty)
    message = f"{_span(rows, start)} {what}."
    if all(map(_is_cut, empty[-_EMPTY_AT_THE_START:])) and not lacks_rewards:
        variant, message = "all-cut", f"{message} Nearly every completion was cut at the length limit."
    is_sure = not start and all(
        row.values.get(Measure.GRAD_NORM) == 0 and (_is_flat(row) or lacks_rewards) for row in empty
    )
    confidence = (
        Confidence.HIGH
        if is_sure and len(empty) >= (_EMPTY_AT_THE_START if is_over else _EMPTY_LATER)
        else Confidence.MEDIUM
    )
    quoted = [empty[0], empty[-1]]
    return Trouble("no-learning-signal", variant, confidence, message, measure, quoted, _sparkline(rows, measure))


def _enough_to_tell(before: list[Row], empty: list[Row], is_over: bool) -> int:
    """Return how many steps with nothing to learn from are too many for chance."""
    if all(map(_has_no_reward, empty)) or (is_over and not before):
        return _EMPTY_IN_ALL
    # Chance does not make a policy that used to finish its completions run to the limit in all of them.
    has_run_away = bool(before) and not _is_cut(before[0]) and all(map(_is_cut, empty[-_EMPTY_AT_THE_START:]))
    return _EMPTY_LATER if before and not has_run_away else _EMPTY_AT_THE_START


def _is_solved(before: list[Row], empty: list[Row]) -> bool:
    """Whether the rewards are flat because the policy has learnt to earn the best of them."""
    earlier = [row.values[Measure.REWARD] for row in before if _has(row, Measure.REWARD)]
    is_best = (_is_flat(row) and row.values.get(Measure.REWARD, -math.inf) >= max(earlier) for row in empty)
    return bool(earlier) and all(is_best)


def _what_is_missing(empty: list[Row]) -> tuple[str, Measure, str]:
    """Return the variant, the metric that shows it, and a clause that says it."""
    if all(map(_has_no_reward, empty)):
        return "no-rewards", Measure.REWARD, "every reward was None"
    if not all(map(_is_flat, empty)):
        if all(row.values.get(Measure.GRAD_NORM) == 0 for row in empty):
            return "no-gradient", Measure.GRAD_NORM, "the gradient was 0"
        return "no-gradient", next(iter(empty[0].values)), "the rewards were flat or the gradient was 0"
    rewards = {row.values.get(Measure.REWARD) for row in empty}
    if len(rewards) == 1 and None not in rewards:
        return "equal-rewards", Measure.REWARD, f"every reward was {rewards.pop():g}"
    return "equal-rewards", next(iter(empty[0].values)), "all the completions of a prompt got the same reward"


def _median(values: list[float]) -> float:
    return sorted(values)[len(values) // 2]


def _span(rows: Sequence[Row], start: int) -> str:
    """Open a sentence about the steps from `start` to the last."""
    steps = count(len(rows) - start, "logged step")
    return f"From {_step(rows, start)} on, in {steps}," if start else f"In all {steps}, from {_step(rows, 0)} on,"


def _step(rows: Sequence[Row], index: int) -> str:
    row = rows[index]
    # Buffered metrics reach the log in bursts, long after the bar has moved on.
    is_in_step = row.bar is not None and sum(other.bar == row.bar for other in rows) == 1 and rows[-1].bar is not None
    step = row.bar if row.step is None and is_in_step else row.step
    return f"logged step {index + 1}" if step is None else f"step {step}"


def _sparkline(rows: Sequence[Row], measure: Measure) -> str:
    """Draw the metric over the whole run, as in `reward ▁▂▅█ 0.1 to 0.9`. Empty if it has no values."""
    shown = [row for row in rows if _has(row, measure)]
    if not shown:
        return ""
    values = [row.values[measure] for row in shown]
    width = math.ceil(len(values) / _SPARKLINE_WIDTH)
    points = [_median(values[start : start + width]) for start in range(0, len(values), width)]
    low, span = min(points), max(points) - min(points) or 1
    drawn = "".join(_BLOCKS[round((point - low) / span * (len(_BLOCKS) - 1))] for point in points)
    return f"{shown[0].names[measure]} {drawn} {values[0]:.3g} to {values[-1]:.3g}"
