"""What differs from a run that worked, likeliest culprit first."""

from collections.abc import Sequence

from rldoctor.plugin import Check, Context, Finding, Level, Outcome, count, listing
from rldoctor.plugin.machine import snapshot

from .baseline import read_baseline
from .job import job_changes, row_changes
from .packages import PackageChanges


def run(context: Context) -> Outcome:
    if not (path := context.options.baseline):
        return Outcome.skip("to compare with a run that worked, name its JSON report with --baseline")
    baseline, now = read_baseline(path), snapshot(context)
    if not now:
        return Outcome.error("the job's files did not answer in time")
    packages = PackageChanges(context, baseline, now)
    in_job = job_changes(baseline, now, context.options.level) if baseline.is_whole else row_changes(baseline, context)
    findings = [*packages.bugs(), *packages.of_stack(), *in_job, *packages.of_others()]
    compared = ["packages"] if packages.comparable else []
    if baseline.is_whole:
        compared += ["settings", "files", "variables"] if baseline.shares_a_process(now) else []
        compared += ["GPUs"] if "machine" in baseline.snapshot and "machine" in now else []
    else:
        compared = [f"main {name}" for name in compared] + (["the job's layout"] if baseline.rows else [])
    if not compared and not findings:
        return Outcome.skip(f"{path} holds nothing that this run can be compared with")
    differences = sum(len(finding.evidence) for finding in findings if finding.cause != "known-bug")
    summary = f"{count(differences, 'difference') if differences else 'no difference'} from {path}"
    older = "" if baseline.is_whole else ", which is all that this older report holds"
    return Outcome(
        f"{summary} in {listing(compared) or 'its processes'}{older}", findings, details=_ways_back(findings)
    )


def _ways_back(findings: Sequence[Finding]) -> list[str]:
    """The text report shows no fix for an `info`, so the commands stand under the summary."""
    bugs, rest = (
        [line for one in findings if one.cause == cause for line in one.fix.splitlines() if line.startswith("  ")]
        for cause in ("known-bug", "changed")
    )
    likeliest = ["To undo the likeliest culprit:", bugs[0]] if bugs and bugs[:1] != rest else []
    return [*likeliest, "To go back:", *rest] if rest else likeliest


check = Check("changes", "Changes since a run that worked", run, level=Level.STATIC)
