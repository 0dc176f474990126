"""What ms-swift reads: `dataset/loader.py`, `dataset/preprocessor/core.py` and `rewards/orm.py`, 3.2 to 4.6."""

import ast
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping

from rldoctor.plugin import Evidence, Process, Role, Value, known, listing, to_paste
from rldoctor.plugin.inputs import (
    Column,
    Dataset,
    Inputs,
    MissingColumn,
    Reward,
    Row,
    Source,
    Tokenizer,
    Tracker,
    function_of,
    unfilled,
)
from rldoctor.plugin.readers import Settings, last_name, literal_or_none
from rldoctor.plugin.tracing import Class, Instance, Module, Trace

from .parser import each
from .trainer import dataset_paths

_FORMATS = {".json": "json", ".jsonl": "json", ".csv": "csv", ".parquet": "parquet"}
_CHATS = ("messages", "conversation", "conversations")
_MEDIA = {"image": "images", "audio": "audios", "video": "videos"}
# Without a column of messages, these are made into one, and no reward gets them. A solution is kept as well.
_SYSTEM = ("system", "system_prompt")
_QUERY = ("query", "prompt", "input", "instruction", "question", "problem")
_RESPONSE = (
    *("response", "answer", "output", "targets", "target", "answer_key", "answers", "solution"),
    *("text", "completion", "content"),
)
# What a reward may get besides the columns.
_PASSED = (
    *("messages", "trainer_state", "prompt_id", "request_id", "finish_reason", "is_truncated", "rollout_infos"),
    *("response_token_ids", "response_loss_mask", "rollout_logprobs", "trajectory_inputs", "multi_turn_infos"),
    *("add_eos", "data_dict", "images"),
)
_BUILT_IN_COLUMNS = {"accuracy": "solution", "cosine": "solution", "toolbench": "solution", "math": "ground_truths"}


def read(process: Process, trace: Trace) -> Inputs:
    settings = process.settings
    assert settings
    plugins = [*each(settings, "external_plugins"), *each(settings, "custom_register_path")]
    modules = [trace.load(file) for one in plugins if (file := trace.resolve(one.value or "")) and trace.exists(file)]
    texts = [ast.unparse(module.tree) for module in modules if module.tree]
    doubt = settings.own_rules or ("the job runs a checkout of ms-swift" if settings.release.source else "")
    own_data = len(texts) < len(plugins) or any("register_dataset" in text for text in texts)
    rewards = list(_own_rewards(settings, trace, modules, doubt))
    unread = "a plug-in may prepare the rows" if own_data or "custom_dataset_info" in settings.given else ""
    return Inputs(
        [] if unread or process.role is not Role.TRAINER else _datasets(settings, rewards, doubt),
        # It has chat templates of its own, and sets the special tokens from them.
        tokenizer=Tokenizer(process.model, own_template=True, own_tokens=True, doubt=doubt) if process.model else None,
        rewards=rewards,
        trackers=[
            Tracker(one.value, one.evidence(), "--report_to tensorboard")
            for one in each(settings, "report_to")
            if one.value == "wandb"
        ],
        data_unread=unread,
        own_models="ms-swift loads many models by code of its own",
        uses_hub=not process.uses_modelscope,
    )


def _own_rewards(settings: Settings, trace: Trace, plugins: list[Module], doubt: str) -> Iterator[Reward]:
    """Find the named rewards that a plug-in registers as `orms["name"] = SomeClass`."""
    registered = {name: kind for plugin in plugins for name, kind in _registered(plugin)}
    for name in each(settings, "reward_funcs"):
        kind = registered.get(name.value or "")
        if isinstance(kind, Class) and (function := function_of(trace, Instance(kind))):
            keywords = ("messages",)  # it passes many more, but a reward that takes this one most likely has **kwargs
            yield Reward(name.value or "", function, name.evidence(), ("completions",), keywords, True, doubt=doubt)


def _registered(plugin: Module) -> Iterator[tuple[str, object]]:
    for statement in plugin.tree.body if plugin.tree else ():
        if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Subscript):
            is_reward = last_name(target.value) == "orms" and isinstance(statement.value, ast.Name)
            if is_reward:
                yield str(literal_or_none(target.slice)), plugin.variables.get(last_name(statement.value))


def _datasets(settings: Settings, rewards: list[Reward], doubt: str) -> list[Dataset]:
    renames = _renames(settings)
    if renames is None or known(settings.text("rlhf_type")) != "grpo":
        return [Dataset(_sources(settings, "dataset"), filtered=True, doubt=doubt)]
    columns = list(_columns(settings, rewards))
    maps_names = not known(settings.boolean("disable_auto_column_mapping"))

    def reshape(row: Row) -> Row | None:
        return _prepared(_renamed(row, renames)) if maps_names else None

    return [
        Dataset(_sources(settings, key), purpose, columns, reshape, filtered=True, may_grow=True, doubt=doubt)
        for key, purpose in (("dataset", "training"), ("val_dataset", "validation"))
    ]


def _sources(settings: Settings, key: str) -> list[Source]:
    """A folder or a name may be one of the datasets that ms-swift has a preprocessor for, so only files are read."""
    sources = []
    for path in dataset_paths(settings, key):
        kind = _FORMATS.get(os.path.splitext(path.value or "")[1])
        why = path.why_unknown or f"ms-swift may have a loader of its own for {path.value}"
        sources.append(Source(path, kind) if kind else Source(Value(None, path.origin, why), "any"))
    return sources


def _renames(settings: Settings) -> Mapping[str, str] | None:
    """Read `--columns`; None where it can't be told."""
    stated = settings.text("columns")
    try:
        renames = json.loads(stated.value or "") if stated else {}
    except (ValueError, RecursionError):
        return None
    return renames if isinstance(renames, dict) and all(isinstance(new, str) for new in renames.values()) else None


def _renamed(row: Row, renames: Mapping[str, str]) -> Row:
    """Names match in any case. Two columns that would get the same name both keep theirs."""
    lower = {old.lower(): new for old, new in renames.items()}
    targets = Counter(lower.get(str(name).lower()) for name in row)
    unique = {old: new for old, new in lower.items() if targets[new] == 1}
    return {unique.get(str(name).lower(), name): value for name, value in row.items()}


def _prepared(row: Row) -> Row | None:
    """Give the row as a reward gets it."""
    if any(name in row for name in _CHATS):
        return {**_renamed(row, _MEDIA), "messages": []}
    if {"instruction", "input"} <= row.keys():
        return None
    roles = {
        **dict.fromkeys(_SYSTEM, "system"),
        **dict.fromkeys(_QUERY, "query"),
        **dict.fromkeys(_RESPONSE, "response"),
    }
    mapped = _renamed(row, {**_MEDIA, **roles})
    if "query" not in mapped and "history" not in mapped:
        fix = "Say which column holds the prompt:" + to_paste("""--columns '{"COLUMN": "query"}'""")
        at = Evidence(f"without messages, it takes the prompt from exactly one of {listing(_QUERY, 'or')}")
        raise MissingColumn(Column("messages", "ms-swift", at, fix=fix), row)
    kept = {name: value for name, value in mapped.items() if name not in ("system", "query", "response")}
    return {**kept, **{name: row[name] for name in ("solution",) if name in row}, "messages": []}


def _columns(settings: Settings, rewards: list[Reward]) -> Iterator[Column]:
    own = {reward.name for reward in rewards}
    multi_turn = "a multi-turn scheduler may add it" if "multi_turn_scheduler" in settings.given else ""
    for one in each(settings, "reward_funcs"):
        if one.value in _BUILT_IN_COLUMNS and one.value not in own:
            column = _BUILT_IN_COLUMNS[one.value]
            fix = "Say which column holds the answer:" + to_paste(f"""--columns '{{"COLUMN": "{column}"}}'""")
            yield Column(column, f"the {one.value} reward", one.evidence(), fix=fix)
    for name, function in ((reward.name, reward.function) for reward in rewards if reward.function):
        for needed in unfilled(function, 1, _PASSED):
            fix = f"Without messages, ms-swift makes a column named {needed} part of them. Give it another name."
            at = function.place.evidence(f"it needs {needed!r}")
            is_taken = needed in (*_QUERY, *_RESPONSE) and needed != "solution"
            yield Column(needed, f"the reward `{name}`", at, fix=fix if is_taken else "", doubt=multi_turn)
