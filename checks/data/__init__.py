"""Whether the job's data files parse, and hold what its framework and its rewards read."""

from rldoctor.plugin import Check, Context, Level, Outcome
from rldoctor.plugin.inputs import Reading, judge_each

from .lengths import judge_lengths
from .rows import row_findings
from .sampling import samples_of


def run(context: Context) -> Outcome:
    return judge_each(context, _judge)


def _judge(context: Context, reading: Reading) -> Outcome:
    samples = samples_of(context, reading)
    findings = [finding for sample in samples for finding in (*sample.findings, *row_findings(reading, sample))]
    notes = [reading.inputs.data_unread, *(note for sample in samples for note in sample.notes)]
    read = [sample for sample in samples if sample.files]
    if not read:
        why = "; ".join(filter(None, dict.fromkeys(notes))) or "the job names no data"
        return Outcome.skip(why if findings else f"not judged: {why}", findings)
    lengths = judge_lengths(context, reading, read, findings)
    parts = [*(sample.summary for sample in read), lengths.summary, *notes]
    data = {"datasets": [sample.facts for sample in read], **lengths.data}
    return Outcome("; ".join(filter(None, dict.fromkeys(parts))), [*findings, *lengths.findings], data, lengths.details)


check = Check("data", "The job's data files", run, level=Level.STATIC)
