"""What a TRL trainer is given, from a trace of the script that builds it."""

import re
from dataclasses import replace

from rldoctor.plugin import Process, Value, known
from rldoctor.plugin.inputs import Inputs, Tracker
from rldoctor.plugin.readers import TRANSFORMERS, Settings, assignment
from rldoctor.plugin.tracing import Result, Trace

from ..keys import TRL
from .stand_ins import STAND_INS
from .trainer import TrainerCall

# What a subclass may override, or a script replace, and still have its inputs used as TRL uses them.
_HARMLESS = re.compile(r"log|.*compute_loss|save_model|_save.*|create_(optimizer|scheduler|model_card).*|on_\w+")
_NOT_FOLLOWED = "the script does not build TRL's own GRPO or RLOO trainer in a way that can be followed"


def read(process: Process, trace: Trace) -> Inputs:
    settings = process.settings
    assert settings and process.program
    trace.stand_ins |= STAND_INS
    folder, target = trace.folder_of(TRL.package), process.program.target.text
    if folder and target.startswith("trl.scripts."):
        trace.run(str(folder / "scripts" / f"{target.rpartition('.')[2]}.py"))
        trace.refusals.clear()  # the `trl` command keeps some flags for its launcher, and `config` judges the others
    trace.run()
    built = [call for call in trace.calls(TRL.package, "GRPOTrainer", "RLOOTrainer") if "experimental" not in call.path]
    if len(built) != 1 or not _is_as_trl_made_it(built[0]):
        trackers = _trackers(settings, trace, _NOT_FOLLOWED)
        return Inputs(trackers=trackers, data_unread=_NOT_FOLLOWED, own_models=_NOT_FOLLOWED)
    trainer = TrainerCall(process, settings, trace, built[0])
    return replace(trainer.inputs(), trackers=_trackers(settings, trace, trainer.doubt))


def _is_as_trl_made_it(trainer: Result) -> bool:
    return not trainer.call.open and all(_HARMLESS.fullmatch(name) for name, _ in trainer.stores)


def _trackers(settings: Settings, trace: Trace, doubt: str) -> list[Tracker]:
    """Before transformers 5, a script that names none reports to every tracker that is installed."""
    origin, version = settings.origin("report_to"), trace.python and trace.python.version(TRANSFORMERS.package)
    setting = settings.raw("report_to") or Value("all" if version and version.major < 5 else "none", origin)
    names = ["wandb"] if known(setting) == "all" else re.findall(r"\w+", str(known(setting) or ""))
    doubt = doubt or (settings.own_defaults if origin.default else "")
    return [Tracker(name, setting.evidence(), assignment(origin, "none"), doubt) for name in names]
