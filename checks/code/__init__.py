"""Whether the job's own Python files parse, find their imports, and take the arguments that they will be given."""

from rldoctor.plugin import Check, Context, Level, Outcome, count, listing, shown
from rldoctor.plugin.inputs import Reading, judge_each

from .flags import flag_findings
from .imports import judge_imports
from .names import name_findings
from .rewards import reward_findings


def run(context: Context) -> Outcome:
    return judge_each(context, _judge)


def _judge(context: Context, reading: Reading) -> Outcome:
    trace, rewards = reading.trace, reading.inputs.rewards
    files = [shown(file) for file in dict.fromkeys([*(module.file for module in trace.read_modules), *trace.unparsed])]
    names = [file.rpartition("-packages/")[2] for file in files]
    if not files:
        return Outcome.skip(
            "the job runs no Python file of its own that is on this machine", list(reward_findings(context, reading))
        )
    imports = judge_imports(context, reading)
    findings = [*imports.findings, *name_findings(reading), *flag_findings(reading), *reward_findings(context, reading)]
    parts = [f"read {listing(names) if len(files) < 4 else count(len(files), 'file')}", imports.summary]
    parts += [f"compared {count(len(rewards), 'reward function')} with the trainer's call"] * bool(rewards)
    parts += ["further files were left unread"] * bool(trace.left_unread)
    return Outcome("; ".join(filter(None, parts)), findings, {"files": files})


check = Check("code", "The job's own Python files", run, level=Level.STATIC)
