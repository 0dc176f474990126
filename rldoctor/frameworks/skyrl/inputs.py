"""What SkyRL reads (train/dataset/dataset.py, 0.4.0, and the environments of skyrl-gym 0.4.0)."""

import re

from rldoctor.plugin import Process, Value, known
from rldoctor.plugin.inputs import Column, Dataset, Form, Inputs, Overlong, Prompts, Source, Tokenizer
from rldoctor.plugin.readers import Settings, text_of
from rldoctor.plugin.tracing import Trace

from .names import ANSWERS
from .reader import data_keys, listed_texts

_FORMATS = {"parquet": "parquet", "json": "json", "jsonl": "json"}


def read(process: Process, trace: Trace) -> Inputs:
    settings = process.settings
    assert settings
    trace.run()
    is_release = settings.release.installed and not (settings.release.source or settings.release.doubt)
    doubt = settings.own_rules or ("" if is_release else "the job's SkyRL is not an installed release")
    has_own_data = any(re.search(r"def get_(train|eval)_dataset\(", text_of(file)) for file in settings.own_code)
    prompts = Prompts(
        Column("prompt", "SkyRL"),
        Form.CHAT,
        needs_template=True,
        limit=settings.integer("trainer.max_prompt_length"),
        overlong=Overlong.DROPPED,
    )
    keys = [] if has_own_data else data_keys(settings)
    return Inputs(
        [_dataset(settings, key, doubt) for key in keys],
        prompts if keys else None,
        Tokenizer(process.model, doubt=doubt) if process.model else None,
        data_unread="the job reads its data with a class of its own" if has_own_data else "",
        own_models=doubt,
    )


def _dataset(settings: Settings, key: str, doubt: str) -> Dataset:
    sources = [_source(path) for path in listed_texts(settings, key)]
    if key == "data.val_data":
        return Dataset(sources, "validation", _answers(settings), doubt=doubt)
    return Dataset(sources, columns=_answers(settings), batch=settings.integer("trainer.train_batch_size"), doubt=doubt)


def _source(path: Value[str]) -> Source:
    """All but files of the known types go to `load_dataset`, as `name` or `name:split`."""
    if path.value is None or "${" in path.value:
        return Source(Value(None, path.origin, path.why_unknown or "the config works it out"), "any")
    if kind := _FORMATS.get(path.value.rpartition(".")[2].lower()):
        return Source(path, kind)
    name, _, split = path.value.partition(":")
    return Source(Value(name, path.origin), "named", split or "train")


def _answers(settings: Settings) -> list[Column]:
    environment = settings.text("environment.env_class")
    column = ANSWERS.get(known(environment) or "")
    if not (environment and column) or environment.origin.default or settings.own_code:
        return []
    doubt = "a row may name another environment in its env_class column"
    return [Column(column, f"the environment {environment.value}", environment.evidence(), doubt=doubt)]
