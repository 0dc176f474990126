"""Say how far a rehearsal got, what it showed, and what it found."""

from typing import Any

from rldoctor.plugin import Context, Event, Evidence, Finding, Outcome, Severity, Status, listing, one_line, safe

from .casting import Cast
from .failure import NotTheJobs, evidence_at, judge
from .performance import Performance

_PROMPT_ENDS = 200


def verdict(context: Context, job: Cast, performance: Performance) -> Outcome:
    ending = performance.ending
    findings = [_finding(event, job) for event in _unique(performance.events("finding"))]
    why = ending.get("why", "")
    if ending["how"] == "failed":
        try:
            findings.append(judge(context, job, performance))
        except NotTheJobs as reason:
            why = str(reason)
    data = {
        "stages": performance.stages,
        "finished": performance.is_finished,
        "facts": {
            label: safe(value) if isinstance(value, str) else value for label, value in performance.facts.items()
        },
        "stand_ins": performance.stand_ins,
        "left_out": [one_line(what) for what in performance.left_out],
    }
    if "traceback" in ending:
        data["traceback"] = safe(performance.as_the_job_sees(ending["traceback"]))
    details = _details(performance, with_error=bool(why))
    summary, baseline = _summary(performance, why, any(one.severity is Severity.FAIL for one in findings))
    return Outcome(summary, findings, data, details, baseline)


def _summary(performance: Performance, why: str, fails: bool) -> tuple[str, Status]:
    reached = f"as far as '{performance.result.stage}'"
    if fails:
        ran = "a step ran, but the job would not work as it should"
        return (ran if performance.is_finished else f"the job will fail; it got {reached}"), Status.WARN
    if performance.result.exit_status is None:
        return f"ran out of time, having got {reached}; raise --timeout", Status.ERROR
    if not performance.is_finished:
        return one_line(f"rehearsed {reached}: {why}"), Status.WARN
    left = [what.partition(", since ")[0] for what in performance.left_out]
    return performance.ending["proven"] + (f"; not rehearsed: {listing(left)}" if left else ""), Status.PASS


def _unique(events: list[Event]) -> list[Event]:
    return list({event["message"]: event for event in events}.values())


def _finding(event: Event, job: Cast) -> Finding:
    evidence = [*([evidence_at(event["at"])] if event["at"] else []), *map(Evidence, event["evidence"])]
    if event["severity"] == "fail" and job.doubt:
        return Finding(event["cause"], Severity.WARN, event["message"], [*evidence, Evidence(job.doubt)], event["fix"])
    return Finding(event["cause"], Severity(event["severity"]), event["message"], evidence, event["fix"])


def _details(performance: Performance, *, with_error: bool) -> list[str]:
    rows = [(label, _shown(label, value)) for label, value in performance.facts.items()]
    rows.append(("stages", ", ".join(performance.stages)))
    rows += [("stand-in", what) for what in performance.stand_ins]
    rows += [("not rehearsed", one_line(what)) for what in performance.left_out]
    ending = performance.ending
    if with_error and ending.get("error"):
        rows.append(("stopped by", one_line(performance.as_the_job_sees(ending["error"]))))
        places = map(evidence_at, ending.get("places", ())[:1])
        rows += [("at", f"{place.file}:{place.line}  {place.text}") for place in places]
    width = min(32, max(len(label) for label, _ in rows))
    return [f"{label:<{width}}  {text}" for label, text in rows]


def _shown(label: str, value: Any) -> str:
    if label != "first prompt":
        return f"{value:,}" if isinstance(value, int) else one_line(str(value))
    # Its end shows where the model takes over, and its line breaks matter.
    text = safe(str(value))
    if len(text) <= 2 * _PROMPT_ENDS:
        return repr(text)
    return f"{text[:_PROMPT_ENDS]!r} ... {text[-_PROMPT_ENDS:]!r}"
