"""What slime reads (utils/data.py, rollout/data_source.py and rollout/rm_hub/, 0.1.0 to 0.3.1)."""

from rldoctor.plugin import Process, Value, known, to_paste
from rldoctor.plugin.inputs import (
    Column,
    Dataset,
    Form,
    Inputs,
    Overlong,
    Prompts,
    Reward,
    Source,
    Tokenizer,
    Tracker,
    reward_in,
)
from rldoctor.plugin.readers import Behaviour, Settings
from rldoctor.plugin.tracing import Place, Trace

from .layout import is_on
from .parsing import has_plain_entry_point
from .reader import data_file, evaluation_files

_FORMATS = {".jsonl": "json", ".parquet": "parquet"}
_NEEDS_LABEL = Behaviour(("utils/data.py",), r"label=data\[label_key\]")
# With one of these, the job's own code decides what a prompt may be.
_OWN_CODE = ("rollout_function_path", "custom_generate_function_path", "multimodal_keys")


def read(process: Process, trace: Trace) -> Inputs:
    settings = process.settings
    assert settings
    doubt = settings.own_rules or ("" if _NEEDS_LABEL.find(settings.release) else "this slime loads data its own way")
    doubt = doubt or ("" if has_plain_entry_point(settings) else "the entry point may set flags of its own")
    loads_data = not (settings.given.get("data_source_path") or is_on(settings, "disable_rollout_global_dataset"))
    reward = _reward(settings, trace, doubt)
    return Inputs(
        _datasets(settings, doubt) if loads_data else [],
        _prompts(settings) if loads_data else None,
        Tokenizer(process.model, doubt=doubt) if process.model else None,
        [reward] if reward else [],
        _trackers(settings),
        data_unread="" if loads_data else "the job has a data source of its own",
        own_models="slime's plug-ins add models",
    )


def _sources(*files: Value[str] | None) -> list[Source]:
    formats = ((file, _FORMATS.get("." + (file.value or "").rpartition(".")[2], "any")) for file in files if file)
    return [Source(file, kind) for file, kind in formats]


def _columns(key: Value[str] | None) -> list[Column]:
    return [Column(key.value, "slime", key.evidence(), key.origin)] if key and key.value else []


def _datasets(settings: Settings, doubt: str) -> list[Dataset]:
    label, data = settings.text("label_key"), settings.text("prompt_data")
    is_sliced = known(data) != known(data_file(data))
    evaluated = evaluation_files(settings) if settings.given.get("eval_interval") else []
    return [
        Dataset(_sources(data_file(data)), columns=_columns(label), filtered=is_sliced, doubt=doubt),
        *(
            Dataset(_sources(file), "validation", _columns(settings.text("eval_label_key") or label), doubt=doubt)
            for file in evaluated
        ),
    ]


def _prompts(settings: Settings) -> Prompts | None:
    columns, templated = _columns(settings.text("input_key")), known(settings.boolean("apply_chat_template"))
    if not columns or templated is None or any(map(settings.given.get, _OWN_CODE)):
        return None
    form = Form.TEMPLATED if templated else Form.PLAIN
    return Prompts(
        columns[0],
        form if settings.release.since("0.2.2") else Form.EITHER,
        form_fix="Have the chat template applied:" + to_paste("--apply-chat-template"),
        needs_template=templated,
        limit=settings.integer("rollout_max_prompt_len") or settings.integer("rollout_max_context_len"),
        overlong=Overlong.DROPPED,
    )


def _reward(settings: Settings, trace: Trace, doubt: str) -> Reward | None:
    path = settings.text("custom_rm_path")
    module, _, name = (known(path) or "").rpartition(".")
    if not (path and module) or settings.given.get("rollout_function_path"):
        return None
    given = ("args", "samples" if is_on(settings, "group_rm") else "sample")
    like = Reward(name, None, path.evidence(), positional=given, doubt=doubt)
    return reward_in(trace, trace.load_module(module, Place(path.origin.file or "", 0)), like)


def _trackers(settings: Settings) -> list[Tracker]:
    switch = settings.boolean("use_wandb")
    has_own_way = settings.given.get("wandb_key") or known(settings.text("wandb_mode")) in ("offline", "disabled")
    return (
        [Tracker("wandb", switch.evidence(), "--wandb-mode offline")]
        if switch and switch.value and not has_own_way
        else []
    )
