"""Run the checks side by side. One that breaks or hangs becomes an `error`, and the rest go on."""

import socket
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..core.deadline import Deadline
from ..core.errors import InputError
from ..core.findings import Evidence, Finding, Severity, Status
from ..core.options import Level, Options
from ..core.results import CheckReport, CheckResult
from ..core.text import duration, one_line, size
from ..job.table import process_rows
from ..judging.check import Context, Outcome
from ..snapshot import snapshot
from .address_space import tight_limit
from .context import open_context
from .login_node import softened
from .option_sources import suggestion
from .registry import Registration, select_checks

# Called with a check's id and what it is doing, or None once it has ended.
Progress = Callable[[str, str | None], None]
# Called with each check's result as soon as it is known.
OnResult = Callable[[CheckResult], None]


def run_checks(options: Options, progress: Progress | None = None, on_result: OnResult | None = None) -> CheckReport:
    """Check this machine. Raises InputError."""
    with open_context(options) as context:
        return replace(run_in(context, progress, on_result), snapshot=snapshot(context))


def run_in(context: Context, progress: Progress | None = None, on_result: OnResult | None = None) -> CheckReport:
    started = time.monotonic()
    options = context.options
    _require_known_causes(options)
    results = _Run(context, select_checks(options.only, options.skip), progress, on_result).results()
    return replace(_heading(context), checks=results, duration_s=time.monotonic() - started)


def whole_report(context: Context) -> CheckReport:
    """What a report says besides the checks' results."""
    return replace(_heading(context), snapshot=snapshot(context))


def _heading(context: Context) -> CheckReport:
    options = context.options
    has_job = bool(options.command or options.script)
    return CheckReport(
        [],
        level=_reachable(context)[0],
        host=socket.gethostname(),
        python=context.job.python,
        strict=options.strict,
        job=process_rows(context.job) if has_job else (),
        understood=context.job.recognised or not has_job,
    )


def _reachable(context: Context) -> tuple[Level, str]:
    """The level that can be tested here, and why, if that is less than was asked for."""
    if context.job.elsewhere and context.reaches(Level.QUICK):
        return Level.STATIC, f"{context.job.elsewhere} runs on other machines; `rldoctor hook` checks those"
    if context.reaches(Level.FULL) and (limit := tight_limit()):
        return Level.QUICK, f"torch can't be loaded under this shell's `ulimit -v` of {size(limit)}; try a compute node"
    return context.options.level, ""


def _require_known_causes(options: Options) -> None:
    if options.ignore:
        from ..bugs import bug_entries
        from ..causes import load_catalogue

        ids = [*load_catalogue(options.cause_folders), *(entry.id for entry in bug_entries(options.cause_folders))]
        for cause in options.ignore:
            if cause not in ids:
                raise InputError(f"ignore: there is no cause {cause!r}{suggestion(cause, ids)}")


class _Run:
    def __init__(
        self, context: Context, checks: Sequence[Registration], progress: Progress | None, on_result: OnResult | None
    ) -> None:
        self._hard_deadline = context.deadline
        # Checks are told of an earlier deadline, so that they have time to say what they were waiting for.
        remaining = context.deadline.remaining
        deadline = Deadline.after(remaining - min(3.0, remaining * 0.15))
        self._asked_level = context.options.level
        level, self._why_lower = _reachable(context)
        self._context = replace(context, options=replace(context.options, level=level), deadline=deadline)
        self._checks = checks
        self._progress = progress or (lambda check_id, text: None)
        self._on_result = on_result or (lambda result: None)
        self._ended = {check.id: threading.Event() for check in checks}
        self._results: dict[str, CheckResult] = {}
        self._doing: dict[str, str] = {}
        self._bad_input: InputError | None = None

    def results(self) -> list[CheckResult]:
        started = time.monotonic()
        for check in self._checks:
            # Daemons: a thread that hangs cannot be stopped, only left behind.
            threading.Thread(target=self._work, args=[check], name=check.id, daemon=True).start()
        while not self._hard_deadline.expired and not self._bad_input:
            waiting = [ended for ended in self._ended.values() if not ended.is_set()]
            if not waiting:
                break
            waiting[0].wait(min(0.1, self._hard_deadline.remaining))
        if self._bad_input:
            raise self._bad_input
        elapsed = time.monotonic() - started
        return [self._results.get(check.id) or self._out_of_time(check.id, elapsed) for check in self._checks]

    def _out_of_time(self, check_id: str, elapsed: float) -> CheckResult:
        doing = f" ({self._doing[check_id]})" if self._doing.get(check_id) else ""
        summary = f"ran out of time after {duration(elapsed)}{doing}; raise --timeout, or --skip {check_id}"
        return CheckResult(check_id, Status.ERROR, summary, elapsed)

    def _tell(self, check_id: str, text: str) -> None:
        self._doing[check_id] = text
        self._progress(check_id, text)

    def _work(self, registration: Registration) -> None:
        check_id, started = registration.id, time.monotonic()
        try:
            check = registration.load() if self._context.reaches(registration.level) else None
            if not check:
                was_asked = self._asked_level.includes(registration.level)
                outcome = Outcome.skip(self._why_lower if was_asked else f"runs at --level {registration.level}")
            elif failed := self._failed_prerequisite(check_id, check.needs, check.after):
                outcome = Outcome.skip(f"needs {failed}, which failed; mend that, or --skip {failed}")
            else:
                started = time.monotonic()
                self._tell(check_id, "")
                outcome = check.run(replace(self._context, progress=lambda text: self._tell(check_id, text)))
            outcome = _silenced(_validated(outcome), self._context.options.ignore)
            outcome = softened(self._context, check_id, outcome)
        except InputError as error:
            self._bad_input = error
            outcome = Outcome.error(str(error))
        except BaseException as error:  # a plug-in's sys.exit() too
            outcome = _broken(error)
        self._results[check_id] = CheckResult(
            check_id,
            outcome.status,
            outcome.summary,
            time.monotonic() - started,
            sorted(outcome.findings, key=lambda finding: list(Severity).index(finding.severity)),
            outcome.data,
            outcome.details,
        )
        self._on_result(self._results[check_id])
        self._progress(check_id, None)
        self._ended[check_id].set()

    def _failed_prerequisite(self, check_id: str, needs: Sequence[str], after: Sequence[str]) -> str | None:
        for other in (*needs, *after):
            if other in self._ended:
                self._tell(check_id, f"waiting for {other}")
                self._ended[other].wait()
                if other in needs and self._results[other].status is Status.FAIL:
                    return other
        return None


def _validated(outcome: Outcome) -> Outcome:
    """A plug-in's mistake must show here, as its own error, and not later in a report."""
    if not isinstance(outcome, Outcome):
        raise TypeError(f"it returned {type(outcome).__name__}, not an Outcome")
    findings = [replace(one, severity=Severity(one.severity), evidence=tuple(one.evidence)) for one in outcome.findings]
    texts = [outcome.summary, *outcome.details]
    for finding in findings:
        if not isinstance(finding, Finding) or not all(isinstance(one, Evidence) for one in finding.evidence):
            raise TypeError("findings must be Findings, and their evidence Evidence")
        texts += [finding.cause, finding.message, finding.fix, *finding.exports.values()]
        texts += [evidence.text for evidence in finding.evidence]
    if not all(isinstance(text, str) for text in texts):
        raise TypeError("summaries, messages, evidence and fixes must be text")
    return replace(outcome, findings=findings, data=dict(outcome.data), baseline=Status(outcome.baseline))


def _silenced(outcome: Outcome, ignore: Sequence[str]) -> Outcome:
    causes = sorted({finding.cause for finding in outcome.findings if finding.cause in ignore})
    if not causes:
        return outcome
    findings = [finding for finding in outcome.findings if finding.cause not in ignore]
    return replace(outcome, summary=f"{outcome.summary} (silenced: {', '.join(causes)})", findings=findings)


def _broken(error: BaseException) -> Outcome:
    import traceback

    summary = one_line(f"the check broke, which says nothing of the job: {type(error).__name__}: {error}")
    frames = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
    return Outcome(summary, data={"raised_at": frames[-3:]}, baseline=Status.ERROR)
