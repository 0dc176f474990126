"""Hold the prompts' lengths against the job's limits, and draw them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from rldoctor.plugin import Context, Evidence, Finding, Outcome, Severity, known, to_paste
from rldoctor.plugin.inputs import Overlong, Reading
from rldoctor.plugin.readers import assignment

from .sampling import Sample, Sampled
from .tokenizing import tokenized

CAUSE = "context-overflow"
_BINS = 6
_BAR = 36
_FEW = 0.05  # leaving out this share of the rows is routine


class _Counted(NamedTuple):
    tokens: int
    row: Sampled

    def evidence(self) -> Evidence:
        return self.row.evidence(f"its prompt has {self.tokens} tokens")


def judge_lengths(context: Context, reading: Reading, samples: Sequence[Sample], earlier: Sequence[Finding]) -> Outcome:
    prompts = reading.inputs.prompts
    if prompts is None or any(finding.severity is Severity.FAIL for finding in earlier):
        return Outcome("")
    answer, findings, charts = tokenized(context, reading), [], []
    for sample in samples:
        counted = [_Counted(n, row) for of, row, n in answer.lengths if of is sample and isinstance(n, int)]
        if counted:
            counted.sort(key=lambda one: one.tokens)
            findings += [
                *_over_the_limit(reading, sample, counted),
                *_over_the_context(context, reading, sample, counted),
            ]
            charts.append(counted)
    if answer.refused:
        return Outcome("prompt lengths were not measured: the tokenizer did not load")
    if not charts:
        return Outcome(f"prompt lengths were not measured: {answer.problem or 'the prompts could not be rendered'}")
    tokens, limit = [one.tokens for one in charts[0]], known(prompts.limit)
    facts = {"least": tokens[0], "median": tokens[len(tokens) // 2], "most": tokens[-1], "limit": limit}
    facts["over_limit"] = sum(length > limit for length in tokens) if limit else 0
    summary = f"the longest prompt has {tokens[-1]} tokens" + (f", against a limit of {limit}" if limit else "")
    return Outcome(summary, findings, {"prompt_tokens": facts}, _histogram(tokens, limit, prompts.overlong))


def _over_the_limit(reading: Reading, sample: Sample, counted: list[_Counted]) -> Iterator[Finding]:
    prompts, tokenizer, batch = reading.inputs.prompts, reading.inputs.tokenizer, sample.dataset.batch
    assert prompts and tokenizer
    limit = prompts.limit
    over = [one for one in counted if limit and limit.value and one.tokens > limit.value]
    if not (limit and over):
        return
    rows = f"{len(over)} of {len(counted)} {'' if sample.is_whole else 'sampled '}prompts of {sample.name}"
    opening = f"{rows} are longer than {limit.value} tokens"
    evidence = [over[-1].evidence(), limit.evidence()]
    fix = "Raise the limit:" + to_paste(assignment(limit.origin, -(-over[-1].tokens // 64) * 64))
    doubt, left = sample.doubt or tokenizer.doubt, len(counted) - len(over)
    if prompts.overlong is not Overlong.DROPPED and prompts.dropping and left:
        fix += "\nOr leave those rows out:" + to_paste(prompts.dropping)
    if prompts.overlong is Overlong.FATAL:
        doubt = doubt or "the job may leave those rows out" * (sample.dataset.filtered and left > 0)
        yield reading.fault(CAUSE, f"{opening}. The job stops at the first.", evidence, fix, doubt)
    elif prompts.overlong is Overlong.CUT:
        yield reading.risk(CAUSE, f"{opening}, and will be cut.", evidence, fix)
    elif left == 0 or (sample.is_whole and left < (known(batch) or 0) <= len(counted)):
        doubt = doubt or "rows outside the sample may be shorter" * (not sample.is_whole)
        yield reading.fault(
            CAUSE, f"{opening}, and will be dropped. Too few are left for a step.", evidence, fix, doubt
        )
    else:
        severity = Severity.INFO if len(over) <= _FEW * len(counted) else Severity.WARN
        yield Finding(CAUSE, severity, f"{opening}, and will be dropped.", evidence, fix)


def _over_the_context(context: Context, reading: Reading, sample: Sample, counted: list[_Counted]) -> Iterator[Finding]:
    """Where the framework has no limit of its own, a long prompt reaches the engine or the model."""
    process, prompts, tokenizer = reading.process, reading.inputs.prompts, reading.inputs.tokenizer
    assert prompts and tokenizer
    model, stated = context.model(process), process.engine.max_model_len if process.engine else None
    most = known(stated) or (model.context_limit if model else None)
    if prompts.limit or not most or not (over := [one for one in counted if one.tokens > most]):
        return
    source = stated.evidence() if stated and stated.value else Evidence(f"the model has {most} positions")
    message = f"{len(over)} of {len(counted)} prompts of {sample.name} exceed the model's context of {most} tokens."
    fix = "Shorten those prompts or leave their rows out, or use a longer context."
    # An engine refuses them, and so do learned positions such as GPT-2's. Rotary ones only work badly.
    is_refused = process.engine or (model and model.text_config.size("n_positions"))
    doubt = sample.doubt or tokenizer.doubt or "the job may leave those rows out" * sample.dataset.filtered
    doubt = doubt or ("" if is_refused else "the model runs beyond its context, but badly")
    yield reading.fault(CAUSE, message, [over[-1].evidence(), source], fix, doubt)


def _histogram(tokens: list[int], limit: int | None, overlong: Overlong) -> list[str]:
    """`tokens` is sorted. The limit is an edge between two bars."""
    low, high = tokens[0], tokens[-1]
    edges = {low - 1 + (high - low + 1) * step // _BINS for step in range(_BINS + 1)}
    bounds = sorted(edges | ({limit} if limit and low <= limit < high else set()))
    bars = [(a + 1, b, sum(a < length <= b for length in tokens)) for a, b in pairwise(bounds)]
    tallest = max(rows for _, _, rows in bars)
    lines = ["prompt tokens: rows"]
    for first, last, rows in bars:
        fate = f"  {'too long' if overlong is Overlong.FATAL else overlong}" if limit and first > limit and rows else ""
        label = f"{first} to {last}" if last > first else str(first)
        lines.append(f"  {label:>16} |{'#' * -(-rows * _BAR // tallest):<{_BAR}}| {rows:5}{fate}")
    return lines
