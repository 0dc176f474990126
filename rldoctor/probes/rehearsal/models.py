"""Answer `from_pretrained` with a small random model of the same architecture, and keep its completions short."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Callable
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from . import events
from .failures import cut_short, excuse, standing_in
from .hooks import silence, when_imported, wrap
from .plan import Plan
from .shrinking import shrunken

NEW_TOKENS = 8
_FULLER_TOKENS = 128
_MOST_PARAMETERS = 400e6
_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
# They say where weights come from, or need a GPU.
_DROPPED = (
    *("device_map", "max_memory", "offload_folder", "tp_plan", "tp_size", "device_mesh", "distributed_config"),
    *("quantization_config", "use_kernels", "kernel_config", "dtype", "torch_dtype", "state_dict"),
    *("variant", "gguf_file", "use_safetensors", "from_tf", "from_flax", "adapter_kwargs", "_commit_hash"),
)
_QUANTIZING = ("load_in_4bit", "load_in_8bit")

# The folder of each stand-in that can generate, by the name that the job asked for.
folders: dict[str, str] = {}
# Each is called with the token ids of a prompt that a model is about to continue.
prompt_listeners: list[Callable[[list[int]], None]] = []


def shrink(plan: Plan) -> None:
    excuse("piece id is out of range", "the random model wrote a token that the tokenizer lacks")
    when_imported("transformers.modeling_utils", lambda module: _replace_loading(module.PreTrainedModel, plan))
    tokens = _FULLER_TOKENS if plan.fuller else NEW_TOKENS
    when_imported("transformers.generation.utils", lambda module: _shorten(module.GenerationMixin, tokens))
    when_imported("transformers.pipelines.base", _no_pipeline_device)
    when_imported("peft.peft_model", _no_adapter_weights)


def _replace_loading(base: Any, plan: Plan) -> None:
    saved: dict[tuple[str, str, int], str] = {}

    @wrap(base, "from_pretrained")
    def _(original: Any, cls: Any, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        import torch

        if pretrained_model_name_or_path is None:
            return original(cls, None, *args, **kwargs)
        events.stage("model")
        name = str(pretrained_model_name_or_path)
        hub = {option: kwargs.pop(option) for option in _HUB_OPTIONS if option in kwargs}
        adapter = (kwargs.get("adapter_kwargs") or {}).get("_adapter_model_path")
        kwargs = _for_the_cpu(kwargs)
        given = dict(kwargs)
        config = kwargs.pop("config", None)
        if config is None or isinstance(config, (str, os.PathLike)):
            config, kwargs = cls.config_class.from_pretrained(
                config or name, return_unused_kwargs=True, **hub, **kwargs
            )
        with standing_in("a shrunken model of this architecture"):
            small = _small_config(config, name)
            key = (name, cls.__name__, small.num_labels)
            if key not in saved:
                saved[key] = _save(cls, small, args, os.path.join(plan.scratch, f"model{len(saved)}"))
        loaded = original(cls, saved[key], *args, config=small, torch_dtype=torch.float32, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        model.name_or_path = model.config.name_or_path = name
        if model.can_generate():
            folders.setdefault(name, saved[key])
            _copy_generation_config(model, name, hub, given)
        if adapter:
            from peft import PeftConfig

            model.add_adapter(PeftConfig.from_pretrained(adapter))
        return loaded


def _for_the_cpu(options: dict[str, Any]) -> dict[str, Any]:
    import transformers

    # Since transformers 5 these are errors, and the job's own.
    dropped = (*_DROPPED, *(_QUANTIZING if transformers.__version__ < "5" else ()))
    kept = {name: value for name, value in options.items() if name not in dropped}
    if options.get("quantization_config") or any(map(options.get, _QUANTIZING)):
        events.stand_in("no quantization")
    attention = kept.get("attn_implementation")
    if isinstance(attention, str) and any(word in attention for word in ("flash", "flex", "/")):
        del kept["attn_implementation"]
        events.stand_in(f"plain attention for {attention}")
        if attention == "flash_attention_2" and not (find_spec("flash_attn") or find_spec("kernels")):
            message = "The model is loaded with flash_attention_2, and the job's Python has no flash-attn."
            events.finding("package-mismatch", "warn", message, "Install flash-attn, or use sdpa.")
    return kept


def _small_config(config: Any, name: str) -> Any:
    small = shrunken(config)
    if "flash" in str(getattr(small, "_attn_implementation", "")):
        small._attn_implementation = None
    widths = [getattr(one.get_text_config(), "hidden_size", None) for one in (config, small)]
    if widths[0] != widths[1]:
        either = rf"(?<!\d)(?:{widths[0]}|{widths[1]})(?!\d)"
        excuse(rf"size mismatch for|^(?=.*(?:shape|size|dimension)).*{either}", "it needs the model at its true width")
    events.stand_in(f"a random {config.model_type} model of width {widths[1]} for {name}")
    return small


def _save(cls: Any, config: Any, args: tuple[Any, ...], folder: str) -> str:
    import torch

    with torch.device("meta"):
        size = sum(parameter.numel() for parameter in cls(copy.deepcopy(config), *args).parameters())
    if size > _MOST_PARAMETERS:
        events.stop(f"a {config.model_type} model could not be made small enough")
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = cls(copy.deepcopy(config), *args).float()
    if model.can_generate():
        if model.main_input_name == "input_ids" and not config.is_encoder_decoder:
            # A config that was shrunk amiss must break here, and not later in the job's own code.
            with torch.no_grad():
                model(input_ids=torch.ones(1, 2, dtype=torch.long))
        model.generation_config = type(model.generation_config)()  # one that a config implies may be refused
    model.save_pretrained(folder)
    return folder


def _copy_generation_config(model: Any, name: str, hub: dict[str, Any], given: dict[str, Any]) -> None:
    kind = type(model.generation_config)
    model.generation_config = kind.from_model_config(model.config)
    with contextlib.suppress(OSError):
        model.generation_config = given.get("generation_config") or kind.from_pretrained(name, **hub)
    settings = vars(model.generation_config)
    settings.update({key: value for key, value in given.items() if key in settings and key[0] != "_"})


def _shorten(mixin: Any, most: int) -> None:
    @wrap(mixin, "generate")
    def _(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        import torch

        ids = args[0] if args else kwargs.get("input_ids", kwargs.get("inputs"))
        mask = kwargs.get("attention_mask")
        if isinstance(ids, torch.Tensor) and ids.dim() == 2 and not ids.is_floating_point():
            for listener in prompt_listeners:
                listener((ids[0] if mask is None else ids[0][mask[0].bool()]).tolist())
        asked = kwargs.get("max_new_tokens") or getattr(kwargs.get("generation_config"), "max_new_tokens", None)
        if not asked or asked > most:
            cut_short.add("tokens")
        return original(model, *args, **{**kwargs, "max_new_tokens": min(asked or most, most)})


def _no_pipeline_device(module: Any) -> None:
    wrap(module.Pipeline, "__init__")(lambda original, *args, **kwargs: original(*args, **{**kwargs, "device": "cpu"}))


def _no_adapter_weights(module: Any) -> None:
    silence(module, "load_peft_weights", result={})
    silence(module, "set_peft_model_state_dict", result=SimpleNamespace(missing_keys=[], unexpected_keys=[]))
