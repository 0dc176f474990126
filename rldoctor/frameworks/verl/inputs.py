"""What verl reads. Each demand on the data is made only where the source that will run still shows it."""

import ast
import re
import shlex
from functools import cache, cached_property
from typing import Any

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
    reward_in,
    reward_in_file,
)
from rldoctor.plugin.readers import Settings, assignment, parse_python
from rldoctor.plugin.tracing import Call, Function, Place, Raises, Trace

_MODEL, _ROLLOUT = "actor_rollout_ref.model", "actor_rollout_ref.rollout"
_DATASET = "utils/dataset/rl_dataset.py"
_RETRIES = ("utils/tokenizer/chat_template.py", "utils/chat_template.py")
_SCORERS = "utils/reward_score/__init__.py"
# With one of these, code of the job's own makes the rollouts, and may score them itself.
_OWN_ROLLOUTS = tuple(
    f"{_ROLLOUT}.{key}"
    for key in ("agent.agent_loop_config_path", "agent.agent_loop_manager_class", "multi_turn.interaction_config_path")
)


def read(process: Process, trace: Trace) -> Inputs:
    assert process.settings
    trace.run()
    return _Reader(process, process.settings, trace).inputs()


class _Reader:
    def __init__(self, process: Process, settings: Settings, trace: Trace) -> None:
        self._process, self._settings, self._trace = process, settings, trace
        self._folder = trace.folder_of("verl")
        # The key moved under `reward` in 0.7.1.
        self._reward = "reward." if settings.has("reward.custom_reward_function.name") else ""

    def _source(self, file: str) -> str:
        try:
            return self._trace.files.read(str(self._folder / file)) if self._folder else ""
        except InputError:
            return ""

    def _is_set(self, *keys: str) -> bool:
        """Also where only running could tell."""
        values = map(self._settings.raw, keys)
        return any(value and value.value not in ("", False, "False", "false") for value in values)

    @cached_property
    def _doubt(self) -> str:
        if self._folder is None:
            return "the source of the job's verl is not on this machine"
        if "VERL_USE_EXTERNAL_MODULES" in self._trace.environ:
            return "VERL_USE_EXTERNAL_MODULES may change what verl does"
        is_checkout = not self._folder.parent.name.endswith("-packages")
        return self._settings.own_rules or (f"the verl in {self._folder} may be a fork" if is_checkout else "")

    def inputs(self) -> Inputs:
        reward, trackers = self._own_reward() or self._ignored_reward(), self._trackers()
        elsewhere = self._is_set(f"{_MODEL}.external_lib", f"{_MODEL}.hf_config_path")
        external = "the job takes the model's class or config from elsewhere" if elsewhere else ""
        own_data = self._is_set("data.custom_cls.path", "data.datagen.path")
        return Inputs(
            [] if own_data else self._datasets(),
            None if own_data else self._prompts(),
            self._tokenizer(),
            [reward] if reward else [],
            trackers,
            data_unread="the job reads its data with a class of its own" if own_data else "",
            own_models=external or self._doubt,
        )

    def _datasets(self) -> list[Dataset]:
        settings, columns = self._settings, self._reward_columns()
        batch = settings.integer("data.gen_batch_size") or settings.integer("data.train_batch_size")
        validates = self._is_set("trainer.val_before_train") or (known(settings.integer("trainer.test_freq")) or 0) > 0
        most = max(known(settings.integer("data.train_max_samples")) or 0, 0) or None
        training = Dataset(
            self._sources("data.train_files"),
            columns=columns,
            filtered=bool(most),
            most_rows=most,
            batch=None if self._is_set("trainer.val_only") or settings.program != "ppo" else batch,
            doubt=self._doubt,
        )
        unused = "" if validates else "the job does not validate"
        return [
            training,
            Dataset(self._sources("data.val_files"), "validation", columns * validates, doubt=self._doubt or unused),
        ]

    def _sources(self, key: str) -> list[Source]:
        value, reads_json = self._settings.raw(key), '"json"' in self._source(_DATASET) or bool(self._doubt)
        if value is None:
            return []
        paths = [path if isinstance(path, str) else None for path in _listed(value.value)]
        return [
            Source(Value(path, value.origin, value.why_unknown), "json" if reads_json and _is_json(path) else "parquet")
            for path in paths
        ]

    def _prompts(self) -> Prompts | None:
        settings, source = self._settings, self._source(_DATASET)
        key = settings.text("data.prompt_key")
        if not (key and key.value and "apply_chat_template" in source and "prompt_key" in source):
            return None
        has_switch = settings.has("data.filter_overlong_prompts")
        if known(settings.boolean("data.filter_overlong_prompts")) or (
            not has_switch and "<= self.max_prompt" in source
        ):
            overlong = Overlong.DROPPED
        elif "postprocess_data(" in source and known(settings.text("data.truncation")) == "error":
            overlong = Overlong.FATAL
        else:
            overlong = Overlong.CUT
        takes_text = self._is_set(*_OWN_ROLLOUTS, f"{_MODEL}.custom_chat_template") or self._doubt
        return Prompts(
            Column(key.value, "verl", key.evidence(), key.origin),
            Form.EITHER if takes_text else Form.CHAT,
            needs_template=not self._is_set(*_OWN_ROLLOUTS),
            limit=settings.integer("data.max_prompt_length"),
            overlong=overlong,
            dropping="data.filter_overlong_prompts=True" if has_switch else "",
        )

    def _tokenizer(self) -> Tokenizer | None:
        settings = self._settings
        name = settings.text(f"{_MODEL}.tokenizer_path") or self._process.model
        prefix, template = "data.apply_chat_template_kwargs", f"{_MODEL}.custom_chat_template"
        given = {
            key[len(prefix) + 1 :]: known(value) for key, value in settings.given.items() if key.startswith(prefix)
        }
        if name is None:
            return None
        # The filter for long prompts calls the template itself, and drops each row that it refuses.
        retries = not known(settings.boolean("data.filter_overlong_prompts")) and any(map(self._source, _RETRIES))
        return Tokenizer(
            name,
            own_template=self._is_set(template) or "chat_template" in given or "" in given,
            template_options=given,
            retries="verl tries again with a user's turn in front" if retries else "",
            doubt=self._doubt,
        )

    @property
    def _entry_point(self) -> str:
        return self._trace.entry.text if self._trace.entry else self._source("trainer/main_ppo.py")

    @cached_property
    def _manager(self) -> str:
        """The source of the reward manager; empty for one of the job's own."""
        settings = self._settings
        names = (settings.text(key) for key in ("reward.reward_manager.name", "reward_model.reward_manager"))
        name = known(next(filter(None, names), None))
        is_used = not settings.own_rules or re.search("load_reward_manager|run_ppo", self._entry_point)
        if not (name and name.isidentifier() and is_used) or self._is_set(f"{self._reward}reward_manager.module.path"):
            return ""
        folder = "experimental/reward_loop" if self._reward else "workers"
        return self._source(f"{folder}/reward_manager/{name}.py")

    def _reward_columns(self) -> list[Column]:
        settings, manager = self._settings, self._manager
        agent = known(settings.text(f"{_ROLLOUT}.agent.default_agent_loop")) or "single_turn_agent"
        by_model = self._is_set("reward.reward_model.enable", "reward_model.enable")
        if by_model or self._is_set(*_OWN_ROLLOUTS) or agent not in ("single_turn_agent", "tool_agent"):
            return []
        key = "data_source" if '["data_source"]' in manager else known(settings.text("data.reward_fn_key"))
        columns = []
        if re.search(r"""\[["']reward_model["']\]\[["']ground_truth["']\]""", manager):
            columns.append(Column("reward_model.ground_truth", "verl's reward manager"))
        if key and re.search(r"""\[(["']data_source["']|self.reward_fn_key)\]""", manager):
            columns.append(self._data_source(key))
        # A fork's dataset may add them to its rows.
        return [
            one
            for one in columns
            if not re.search(rf"""\[["']{one.name.split(".")[0]}["']\] =""", self._source(_DATASET))
        ]

    def _data_source(self, key: str) -> Column:
        column = Column(key, "verl's reward manager")
        own = self._is_set(*(f"{prefix}custom_reward_function.path" for prefix in ("", "reward.")))
        if own or self._folder is None or "compute_score" in self._entry_point:
            return column
        aside = self._trace.aside()
        scorers = aside.load(str(self._folder / _SCORERS)).variables
        choose = scorers.get("default_compute_score") or scorers.get("_default_compute_score")
        if not isinstance(choose, Function):
            return column

        @cache
        def has_scorer(name: Any) -> bool:
            try:
                aside.try_call(choose, Call([name], {}, choose.place, open=True))
            except Raises:
                return False
            return True

        setting = f"{self._reward}custom_reward_function.path=reward.py"
        fix = "Use a data source that verl has a scorer for, such as openai/gsm8k, or give a reward function:"
        at = choose.place.evidence(f"`{choose.name}` picks the scorer")
        return Column(
            key,
            column.reader,
            at,
            accepts=lambda name: has_scorer(str(name)),
            refusal="has no scorer in verl",
            fix=fix + to_paste(setting),
        )

    def _ignored_reward(self) -> Reward | None:
        """0.7.1 and 0.8 move the top-level key under `reward`; from 0.9 `main_ppo` no longer does."""
        old, new = (self._settings.text(f"{prefix}custom_reward_function.path") for prefix in ("", "reward."))
        program, main = self._process.program, self._source("trainer/main_ppo.py")
        is_standard = program is not None and program.target.text.endswith("verl.trainer.main_ppo")
        if not (self._reward and old and old.value and is_standard and main) or new or "migrate_legacy" in main:
            return None
        keys = [key for key in self._settings.given if key.startswith("custom_reward_function.")]
        edits = [f"reward.{key}={shlex.quote(known(self._settings.text(key)) or '...')}" for key in keys]
        return Reward(
            old.value, None, old.evidence(), ignored="Give it under `reward`:" + to_paste(*edits), doubt=self._doubt
        )

    def _own_reward(self) -> Reward | None:
        settings, key = self._settings, f"{self._reward}custom_reward_function"
        path, name = settings.text(f"{key}.path"), settings.text(f"{key}.name")
        if not (path and path.value and name and name.value):
            return None
        prefix = f"{key}.reward_kwargs"
        extra = [given[len(prefix) + 1 :].partition(".")[0] for given in settings.given if given.startswith(prefix)]
        keywords = _score_keywords(self._manager)
        is_known = keywords and all(extra) and not self._is_set("reward.reward_model.enable") and not settings.unseen
        at = name.evidence()
        like = Reward(name.value, None, at, keywords=[*keywords, *extra], setting=name.origin, doubt=self._doubt)
        if path.value.startswith("pkg://"):
            module = self._trace.load_module(
                path.value.removeprefix("pkg://").replace("/", "."), Place(at.file or "", 0)
            )
            reward = reward_in(self._trace, module, like)
        else:
            reward = reward_in_file(self._trace, Value(path.value.removeprefix("file://"), path.origin), like)
        return reward if reward and (is_known or reward.function is None) else None

    def _trackers(self) -> list[Tracker]:
        logger = self._settings.raw("trainer.logger")
        if logger is None:
            return []
        without = assignment(logger.origin, "[console]")
        return [
            Tracker(str(name), logger.evidence(), without, self._settings.own_rules) for name in _listed(logger.value)
        ]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_json(path: str | None) -> bool:
    return path is not None and path.endswith((".json", ".jsonl"))


def _score_keywords(manager: str) -> list[str]:
    """The keywords with which a reward manager calls the reward function; none where its calls differ."""
    try:
        nodes = ast.walk(parse_python(manager, "the reward manager"))
    except InputError:
        return []
    calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "self.compute_score"]
    forms = {(len(call.args), *(word.arg for word in call.keywords if word.arg)) for call in calls}
    positional, *keywords = forms.pop() if len(forms) == 1 else (0,)
    return [] if positional else list(map(str, keywords))
