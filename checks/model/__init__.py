"""Whether the job's model can be found, and its config and tokenizer loaded by the installed packages."""

from rldoctor.plugin import Check, Context, Level, Outcome, Role
from rldoctor.plugin.inputs import Reading, judge_each, model_folder
from rldoctor.plugin.rules import read_model

from .architecture import judge_architecture
from .files import file_findings
from .hub import not_on_disk
from .tokenizer import judge_tokenizer


def run(context: Context) -> Outcome:
    others = [process for process in context.job.local_processes if process.model and process.role is not Role.TRAINER]
    return judge_each(context, _judge, also=others)


def _judge(context: Context, reading: Reading) -> Outcome:
    name = reading.model
    if name is None or name.value is None:
        return Outcome.skip(name.evidence().text if name else "the job's model is not known; name it with --model")
    folder = model_folder(context, reading, name.value)
    if folder is None:
        return not_on_disk(context, reading, name)
    if findings := list(file_findings(reading, name, folder)):
        return Outcome(f"the files of {name.value} are not in order", findings)
    model = read_model(name.value, folder)
    if model is None or reading.trace.files.content(str(model.config_path)):
        return Outcome.skip(f"the config of {name.value} can't be read before the job runs")
    parts = [judge_architecture(reading, model), judge_tokenizer(context, reading)]
    summary = "; ".join(part.summary for part in parts if part.summary)
    return Outcome(f"{name.value}: {summary}", [finding for part in parts for finding in part.findings])


check = Check("model", "The model's config and tokenizer", run, level=Level.STATIC)
