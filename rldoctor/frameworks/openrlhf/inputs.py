"""What OpenRLHF reads (datasets/prompts_dataset.py and datasets/utils.py, 0.6 to 0.10)."""

from pathlib import Path

from rldoctor.plugin import InputError, Process, Value, known, to_paste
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
    reward_in_file,
)
from rldoctor.plugin.readers import Settings
from rldoctor.plugin.tracing import Trace

_API_KEY_LENGTH = 40


def read(process: Process, trace: Trace) -> Inputs:
    settings = process.settings
    assert settings and process.program
    folder = trace.folder_of(process.program.target.text.partition(".")[0]) or trace.folder_of("openrlhf")
    is_release = folder is not None and folder.parent.name.endswith("-packages")
    doubt = settings.own_rules or ("" if is_release else "the job's OpenRLHF is not an installed release")
    reward = _reward(settings, trace, doubt)
    reads_as_upstream = is_release or _reads_rows_as_upstream(trace, folder)
    return Inputs(
        _datasets(settings, doubt, with_label=reads_as_upstream),
        _prompts(settings) if reads_as_upstream else None,
        Tokenizer(process.model, doubt=doubt) if process.model else None,
        [reward] if reward else [],
        _trackers(settings),
        own_models=doubt,
        uses_hub=not known(settings.boolean("use_ms")),
    )


def _reads_rows_as_upstream(trace: Trace, folder: Path | None) -> bool:
    try:
        return "data[input_key]" in trace.files.read(str(Path(folder or "/", "datasets", "prompts_dataset.py")))
    except InputError:
        return False


def _text(settings: Settings, key: str) -> Value[str] | None:
    """0.10.2 put these flags under `data.`."""
    return settings.text(f"data.{key}") or settings.text(key)


def _datasets(settings: Settings, doubt: str, *, with_label: bool) -> list[Dataset]:
    label = _text(settings, "label_key")
    columns = (
        [Column(label.value, "OpenRLHF", label.evidence(), label.origin)]
        if with_label and label and label.value
        else []
    )
    most = known(settings.integer("data.max_samples") or settings.integer("max_samples"))
    # From 0.9.1 it draws prompts one at a time, and a short batch is trained on.
    batch = settings.integer("rollout.batch_size") if settings.release.before("0.9.1") else None
    sources = _sources(settings.text("data.prompt_dataset"), known(_text(settings, "prompt_split")))
    evaluated = _sources(
        settings.text("eval.dataset"), known(settings.text("eval.split") or settings.text("eval_split"))
    )
    return [
        Dataset(sources, columns=columns, most_rows=most, batch=batch, doubt=doubt),
        Dataset(evaluated, "validation", columns, doubt=doubt),
    ]


def _sources(listed: Value[str] | None, split: str | None) -> list[Source]:
    """An `@` picks a folder within a dataset, which is not followed."""
    if listed is None or listed.value is None or "@" in listed.value:
        return [Source(Value(None, listed.origin, listed.why_unknown or "it picks a folder"), "any")] if listed else []
    return [Source(Value(path.strip(), listed.origin), "any", split or "train") for path in listed.value.split(",")]


def _prompts(settings: Settings) -> Prompts | None:
    key = _text(settings, "input_key")
    switch = "data.apply_chat_template" if settings.has("data.apply_chat_template") else "apply_chat_template"
    templated = known(settings.boolean(switch))
    if not (key and key.value) or templated is None:
        return None
    return Prompts(
        Column(key.value, "OpenRLHF", key.evidence(), key.origin),
        Form.TEMPLATED if templated else Form.PLAIN,
        form_fix="Have the chat template applied:" + to_paste(settings.spell(switch)),
        needs_template=templated,
        limit=settings.integer("prompt_max_len") or settings.integer("data.max_len"),
        overlong=Overlong.CUT,
    )


def _reward(settings: Settings, trace: Trace, doubt: str) -> Reward | None:
    path = settings.text("reward.remote_url")
    first = (known(path) or "").partition(",")[0]
    if not (path and first.endswith(".py")) or settings.raw("train.agent_func_path") or settings.release.before("0.6"):
        return None
    like = Reward("reward_func", None, path.evidence(), positional=("queries", "prompts", "labels"), doubt=doubt)
    return reward_in_file(trace, Value(first, path.origin), like)


def _trackers(settings: Settings) -> list[Tracker]:
    """The flag's value is used as the key where no login is found, so `True` works only after `wandb login`."""
    key = settings.text("logger.wandb.key")
    return [Tracker("wandb", key.evidence())] if key and key.value and len(key.value) < _API_KEY_LENGTH else []
