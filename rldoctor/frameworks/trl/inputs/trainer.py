"""The arguments that a script builds its trainer with."""

from dataclasses import replace
from typing import Any

from rldoctor.plugin import Origin, Process, Value, known, shown
from rldoctor.plugin.inputs import (
    Column,
    Dataset,
    Form,
    Inputs,
    NotFollowed,
    Overlong,
    Prompts,
    Tokenizer,
    dataset_of,
    then,
)
from rldoctor.plugin.readers import TRANSFORMERS, Settings, product
from rldoctor.plugin.tracing import Foreign, Place, Result, Trace, path_text

from .rewards import Rewards

# The trainers' first parameters. Later ones have moved between releases.
_POSITIONS = {"model": 0, "reward_funcs": 1, "args": 2, "train_dataset": 3, "eval_dataset": 4, "processing_class": 5}
_OWN_ROLLOUTS = ("rollout_func", "environment_factory", "tools")
_LEAVE_A_TOKENIZER = ("apply_chat_template", "encode", "decode", "batch_decode", "save_pretrained", "map", "info")
_OTHER_FILES = {"revision", "subfolder", "config", "gguf_file"}  # arguments of `from_pretrained`


class TrainerCall:
    def __init__(self, process: Process, settings: Settings, trace: Trace, built: Result) -> None:
        self._process, self._settings, self._trace, self._built = process, settings, trace, built
        self._place = built.call.place
        self._own_rollouts = any(built.call.kwargs.get(name) is not None for name in _OWN_ROLLOUTS)
        patched = (path for path in trace.patched if path.startswith(("trl.", "datasets.")) and "(" not in path)
        self._patched = next((f"the script replaces {path}" for path in patched), "")
        unsure = "" if built.sure else f"the script may not get to {self._place}"
        self.doubt = settings.own_rules or self._patched or unsure
        self._rewards = Rewards(trace, self._argument("reward_funcs"), built.function.name, self._place, self.doubt)

    def _argument(self, name: str) -> Any:
        return self._built.call.argument(_POSITIONS.get(name), name)

    def inputs(self) -> Inputs:
        try:
            datasets, unread = [self._dataset()], ""
        except NotFollowed as why:
            datasets, unread = [], str(why)
        model = self._pretrained_name(self._argument("model"))
        is_stock = model and not self._settings.given.get("model_init_kwargs")
        return Inputs(
            datasets,
            self._prompts(),
            self._tokenizer(),
            self._rewards.described,
            model=model,
            patched=self._patched or self._settings.own_rules,
            data_unread=unread,
            own_models=self.doubt or ("" if is_stock else "the script loads the model in a way of its own"),
        )

    def _dataset(self) -> Dataset:
        dataset = dataset_of(self._trace, self._argument("train_dataset"), self._built)
        if not self._own_rollouts:
            reshape = then(dataset.reshape, self._rewards.require_keywords)
            dataset = replace(dataset, columns=self._rewards.columns(), reshape=reshape)
        fix = "Add rows, or lower per_device_train_batch_size or gradient_accumulation_steps."
        return replace(dataset, batch=self._batch(), batch_fix=fix, doubt=dataset.doubt or self.doubt)

    def _batch(self) -> Value[int] | None:
        """From 0.18 the sampler drops a last batch that is short (trainer/utils.py, RepeatSampler)."""
        settings, process = self._settings, self._process
        steps = settings.integer("steps_per_generation") or settings.integer("gradient_accumulation_steps")
        ranks = [size for size in (process.gpus, process.nodes) if known(size)]
        sizes = (settings.integer("per_device_train_batch_size"), steps, *ranks)
        completions = settings.integer("generation_batch_size") or product("the generation batch", *sizes)
        group = known(settings.integer("num_generations"))
        if settings.own_defaults or not (
            group and completions and completions.value and settings.has("steps_per_generation")
        ):
            return None
        setting = f"{completions.value} completions a step / {group} for each prompt"
        return Value(completions.value // group, replace(completions.origin, setting=setting, default=False))

    def _prompts(self) -> Prompts | None:
        if self._own_rollouts:
            return None
        at = self._place.evidence("the trainer is built here")
        # 0.26 stopped cutting prompts, some releases before the setting went.
        limit = self._settings.integer("max_prompt_length") if self._settings.release.before("0.26") else None
        column = Column("prompt", f"TRL's {self._built.function.name}", at)
        return self._rewards.narrowed(Prompts(column, Form.EITHER, limit=limit, overlong=Overlong.CUT))

    def _tokenizer(self) -> Tokenizer | None:
        given, settings = self._argument("processing_class"), self._settings
        name = self._pretrained_name(self._argument("model") if given is None else given)
        if name is None or self._own_rollouts or known(settings.text("model_revision")) not in (None, "main"):
            return None
        has_options = settings.raw("chat_template_kwargs") is not None
        tokenizer = Tokenizer(name, own_template=has_options, doubt=self.doubt)
        if not isinstance(given, Result):
            return tokenizer
        uses = [use for use in given.uses if use is not self._built and use.function.name not in _LEAVE_A_TOKENIZER]
        if given.lost or given.call.open or uses or "tokenizer" in given.attributes:  # the last is a processor's
            return replace(tokenizer, own_template=True, own_tokens=True)
        changes = [*given.call.kwargs, *(key for key, value in given.stores if not _pads_with_eos(given, key, value))]
        own_tokens = any(key.endswith(("_token", "_token_id")) for key in changes)
        return replace(tokenizer, own_template=has_options or "chat_template" in changes, own_tokens=own_tokens)

    def _pretrained_name(self, value: Any) -> Value[str] | None:
        """With the process's own origin where it is the same, since that says which setting to change."""
        name, stated = pretrained_name(value, self._place), self._process.model
        return stated if name and known(stated) == name.value else name


def pretrained_name(value: Any, place: Place) -> Value[str] | None:
    """The name that is given as it is, or to `from_pretrained` of one of transformers' Auto classes."""
    if isinstance(value, Result) and value.is_call(TRANSFORMERS.package, "from_pretrained"):
        given = {key for key, one in value.call.kwargs.items() if one not in (None, "main")}
        if given & _OTHER_FILES or ".Auto" not in value.path:
            return None
        value, place = value.call.argument(0, "pretrained_model_name_or_path"), value.call.place
    text = path_text(value)
    return None if text is None else Value(text, Origin("model", shown(place.file), place.line))


def _pads_with_eos(tokenizer: Foreign, name: str, value: Any) -> bool:
    """The trainer does the same by itself."""
    is_eos = isinstance(value, Foreign) and value.owner is tokenizer and value.name.startswith("eos_token")
    return is_eos and name.startswith("pad_token")
