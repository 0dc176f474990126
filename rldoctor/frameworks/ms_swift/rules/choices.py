"""Settings that ms-swift needs, and those that it refuses together. From `arguments/`, 3.2 to 4.6."""

import difflib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from rldoctor.plugin import known, resolve, to_paste
from rldoctor.plugin.readers import Behaviour
from rldoctor.plugin.rules import Faults, Inapplicable, Rule, Subject, Undecided, one_of

from ..keys import MEGATRON, RLHF, ROLLOUT
from ..memory import DEEPSPEED_PRESETS
from ..parser import name_here
from ..trainer import COLOCATE, GENERATING, HOST, MODE_IS_STATED_SINCE, PORT, SERVER, URL, rollout_mode
from .base import has_teacher, listed, only, ranks, tests
from .batches import ACCUMULATION


class Conflict(NamedTuple):
    """ms-swift stops where `holds` is true of a job that sets `key`."""

    key: str
    holds: Callable[[Subject], object]
    problem: str  # follows "ms-swift refuses"
    fix: str  # the flags to set; with none, `key` is to be removed
    tested: Behaviour


def _is(key: str, *values: str) -> Callable[[Subject], bool]:
    return lambda subject: subject.text(key) in values


def _grpo(holds: Callable[[Subject], object]) -> Callable[[Subject], object]:
    return lambda subject: subject.text("rlhf_type") == "grpo" and holds(subject)


def _generating(holds: Callable[[Subject], object]) -> Callable[[Subject], object]:
    return lambda subject: subject.text("rlhf_type") in GENERATING and holds(subject)


def _above(subject: Subject, key: str, number: float) -> bool:
    return subject.is_set(key) and subject.need(subject.settings.number(key)) > number


def _liger(key: str, holds: Callable[[Subject], object], since: str) -> Conflict:
    both = _grpo(lambda subject: subject.on("use_liger_kernel") and holds(subject))
    tested = Behaviour(tests("").files, rf"^self\.{key}\b(?! = )", since, under="use_liger_kernel")
    return Conflict(key, both, f"--{key} with Liger's loss", "--use_liger_kernel false", tested)


def _without_flash(key: str) -> Conflict:
    def holds(subject: Subject) -> bool:
        return subject.on(key) and not subject.on("load_args") and "flash" not in (subject.text("attn_impl") or "")

    tested = tests(r"self\.attn_impl (not in|!=)", "3.5")
    return Conflict(key, holds, f"--{key} without flash attention", "--attn_impl flash_attn", tested)


def _not_in_megatron(key: str, holds: Callable[[Subject], object]) -> Conflict:
    return Conflict(
        key, _grpo(holds), f"--{key} for GRPO on Megatron", "", tests(rf"^self\.{key}\b(?! = )", "3.11", megatron=True)
    )


_SOFT_OVERLONG = Conflict(
    "reward_funcs",
    _grpo(lambda job: "soft_overlong" in listed(job, "reward_funcs") and not job.is_set("soft_cache_length")),
    "the soft_overlong reward without --soft_cache_length",
    "--soft_cache_length TOKENS",
    tests("soft_cache_length is not None", "3.3"),
)
_TRUNCATION = Conflict(
    "truncation_strategy",
    _grpo(_is("truncation_strategy", "right", "split")),
    "this --truncation_strategy for GRPO",
    "--truncation_strategy left",
    tests(r"truncation_strategy (==|in|not in) .?'left'", "3.3"),
)
_NO_ADDRESS = Conflict(
    "vllm_mode",
    lambda job: rollout_mode(job.settings) == SERVER and not (job.is_set(HOST) or job.is_set(URL)),
    "server mode without the server's address",
    f"--{HOST} 127.0.0.1",
    tests(r"not self\.use_vllm or self\.vllm_server_host is not None", MODE_IS_STATED_SINCE),
)
_RLHF = (
    _SOFT_OVERLONG,
    _TRUNCATION,
    _NO_ADDRESS,
    Conflict(
        "use_vllm",
        _generating(lambda job: job.on("use_vllm") and not job.is_set("vllm_mode")),
        "--use_vllm without --vllm_mode",
        "--vllm_mode colocate",
        tests(r"vllm_mode is None and self\.use_vllm", MODE_IS_STATED_SINCE),
    ),
    Conflict(
        "vllm_mode",
        _generating(lambda job: not job.on("use_vllm")),
        "--vllm_mode without --use_vllm",
        "--use_vllm true",
        tests(r"vllm_mode is not None and \(not self\.use_vllm", MODE_IS_STATED_SINCE),
    ),
    Conflict(
        "async_generate",
        lambda job: job.on("async_generate") and rollout_mode(job.settings) == COLOCATE,
        "--async_generate in colocate mode",
        "",
        tests(r"^self\.vllm_mode == 'server'$", "3.5"),
    ),
    Conflict(
        "async_generate",
        _grpo(lambda job: job.on("async_generate") and job.is_set("multi_turn_scheduler")),
        "--async_generate with a multi-turn scheduler",
        "",
        tests(r"async_generate and self\.multi_turn_scheduler", "3.6"),
    ),
    Conflict(
        "cached_dataset", _grpo(bool), "--cached_dataset for GRPO", "", tests(r"^self\.cached_dataset( or|$)", "3.7")
    ),
    Conflict(
        "fsdp", lambda job: job.is_set("deepspeed"), "FSDP with DeepSpeed", "", tests(r"^self\.deepspeed$", "3.12")
    ),
    Conflict(
        "ref_model",
        lambda job: (
            job.text(name_here(job.settings, "tuner_type")) == "lora" and known(job.settings.number("beta")) != 0
        ),
        "--ref_model with LoRA, whose reference is the model without its adapters",
        "",
        tests(r"^self\.ref_model is not None"),
    ),
    Conflict(
        "vllm_reasoning_parser",
        _grpo(bool),
        "--vllm_reasoning_parser for GRPO",
        "",
        tests(r"^self\.vllm_reasoning_parser is not None", "3.8"),
    ),
    Conflict(
        "teacher_model_server",
        _generating(lambda job: job.is_set("teacher_model")),
        "a teacher's server together with --teacher_model",
        "",
        tests(r"teacher_model is not None and self\.teacher_model_server is not None", "4.0"),
    ),
    Conflict(
        "teacher_model_server",
        lambda job: job.text("rlhf_type") == "gkd" and not job.is_set("gkd_logits_topk"),
        "a teacher's server without --gkd_logits_topk",
        "--gkd_logits_topk 20",
        tests(r"^self\.gkd_logits_topk is None", "4.0"),
    ),
    Conflict(
        "use_liger_kernel",
        _grpo(lambda job: job.on("use_liger_kernel") and has_teacher(job)),
        "GRPO from a teacher with Liger's loss",
        "--use_liger_kernel false",
        tests(r"rlhf_type == 'grpo' and self\.use_liger_kernel$", "4.4"),
    ),
    Conflict(
        "async_generate",
        lambda job: (
            job.text("rlhf_type") == "gkd" and job.on("async_generate") and rollout_mode(job.settings) == SERVER
        ),
        "--async_generate for GKD",
        "",
        tests(r"^self\.async_generate$", "3.10"),
    ),
    *map(_without_flash, ("padding_free", "packing")),
    _liger("delta", bool, "3.5"),
    _liger("sequence_parallel_size", lambda job: _above(job, "sequence_parallel_size", 1), "3.5.3"),
    _liger("padding_free", lambda job: job.on("padding_free"), "3.6"),
    _liger("top_entropy_quantile", lambda job: job.need(job.settings.number("top_entropy_quantile")) < 1, "3.7"),
    _liger("log_entropy", lambda job: job.on("log_entropy"), "3.7"),
    _liger("off_policy_sequence_mask_delta", bool, "4.0"),
    _liger("importance_sampling_level", _is("importance_sampling_level", "sequence_token"), "4.0"),
    _liger("advantage_estimator", lambda job: job.text("advantage_estimator") != "grpo", "3.10"),
)
_MEGATRON = (
    _SOFT_OVERLONG._replace(tested=tests("soft_cache_length is not None", "3.11", megatron=True)),
    _not_in_megatron("async_generate", lambda job: job.on("async_generate")),
    _not_in_megatron("sync_ref_model", lambda job: job.on("sync_ref_model")),
    _not_in_megatron("num_iterations", lambda job: _above(job, "num_iterations", 1)),
    Conflict(
        "use_vllm",
        _grpo(lambda job: not job.on("use_vllm")),
        "GRPO on Megatron without vLLM",
        "--use_vllm true",
        tests(r"^self\.use_vllm$", "3.11", megatron=True),
    ),
    Conflict(
        "rlhf_type",
        _grpo(lambda job: not job.is_set("vllm_mode")),
        "GRPO on Megatron without --vllm_mode",
        "--vllm_mode colocate",
        tests(r"vllm_mode is not None|^self\.vllm_mode = args", MODE_IS_STATED_SINCE, megatron=True),
    ),
    Conflict(
        "recompute_method",
        _is("recompute_granularity", "selective"),
        "--recompute_method with selective recomputation",
        "--recompute_granularity full",
        tests("recompute_granularity == 'selective' and", "4.0", megatron=True),
    ),
)
_ROLLOUT = (
    Conflict(
        "vllm_use_async_engine",
        lambda job: job.is_set("multi_turn_scheduler") and not job.on("vllm_use_async_engine"),
        "a multi-turn scheduler without the asynchronous engine",
        "--vllm_use_async_engine true",
        tests(r"multi_turn_scheduler and \(not", "3.8"),
    ),
)
_CONFLICTS = {RLHF: _RLHF, MEGATRON: _MEGATRON, ROLLOUT: _ROLLOUT}
# Fields that the parser takes any text for, with every value that any release knows. Plug-ins can add tuners.
_OPEN_CHOICES = {
    "tuner_type": (
        *("lora", "full", "longlora", "adalora", "llamapro", "adapter", "vera", "boft", "fourierft", "reft", "bone"),
        *("ia3", "lora_llm", "dummy"),
    ),
    "loss_type": ("grpo", "bnpo", "dr_grpo", "dapo", "cispo", "sapo", "real", "fipo"),
    "save_strategy": ("no", "steps", "epoch", "best"),
    "lr_scheduler_type": (
        *("linear", "cosine", "cosine_with_restarts", "polynomial", "constant", "constant_with_warmup", "greedy"),
        *("inverse_sqrt", "reduce_lr_on_plateau", "cosine_with_min_lr", "cosine_warmup_with_min_lr"),
        "warmup_stable_decay",
    ),
}
# Those that take a file or a kernel's address too.
_NAMES = {
    **dict.fromkeys(("deepspeed", "teacher_deepspeed"), DEEPSPEED_PRESETS),
    "attn_impl": ("sdpa", "eager", "flash_attn", "flex_attention", *(f"flash_attention_{one}" for one in (2, 3, 4))),
}


def settings_agree(subject: Subject) -> Faults:
    """No two settings are given that ms-swift refuses together, and none lacks another that it needs."""
    for conflict in _CONFLICTS[subject.settings.program]:
        job = subject.afresh()
        with suppress(Undecided, Inapplicable):
            if job.settings.given.get(conflict.key) and conflict.holds(job) and job.does(conflict.tested):
                removal = f"Remove {job.settings.origin(conflict.key).setting}."
                fix = one_of(conflict.fix) if conflict.fix else removal
                yield job.fault(f"{job.release} refuses {conflict.problem}.", fix, about=conflict.key)


def inputs_are_named(subject: Subject) -> Faults:
    """A model is named, and for a trainer a dataset."""
    settings = subject.settings
    checkpoints = ("adapters", "resume_from_checkpoint", "ckpt_dir", "load", "mcore_model", "mcore_adapter")
    needed: dict[str, tuple[str, ...]] = {"model": checkpoints}
    if settings.program != ROLLOUT:
        needed["dataset"] = ("cached_dataset", "load_data_args")
    for key, instead in needed.items():
        if not settings.refusals and not any(map(subject.is_set, [key, *filter(settings.given.get, instead)])):
            fix = "Add:" + to_paste(f"--{key} PATH_OR_NAME")
            yield subject.fault(f"The {subject.process.name} is given no --{key}, so it will stop as it starts.", fix)


def choices_exist(trainer: Subject) -> Faults:
    """`tuner_type`, GRPO's `loss_type`, `save_strategy`, the scheduler, `attn_impl` and presets name what exists."""
    only(trainer, RLHF)
    choices = {name_here(trainer.settings, key): values for key, values in _OPEN_CHOICES.items()}
    if trainer.text("rlhf_type") != "grpo":
        del choices["loss_type"]
    for key, names in _NAMES.items():
        name = known(trainer.settings.text(key)) or ""
        if re.fullmatch(r"[\w-]+", name) and not os.path.exists(resolve(name, trainer.process.cwd) or ""):
            choices[key] = names
    for key, values in choices.items():
        text = known(trainer.settings.text(key))
        if text is None or text in values or key not in trainer.settings.defaults:
            continue
        close = difflib.get_close_matches(text.lower(), values, 1)
        may_be_added = key in ("tuner_type", "train_type", "loss_type") and trainer.is_set("external_plugins")
        may_be_added |= key == "attn_impl"  # by any release of transformers
        if close or not (may_be_added or trainer.release.source):
            fix = one_of(*(trainer.edit(key, one) for one in close), otherwise=f"Use one of {', '.join(values)}.")
            yield trainer.fault(f"ms-swift has no {key} {text!r}.", fix, about=key, certain=not may_be_added)


def stream_has_an_end(trainer: Subject) -> Faults:
    """`--streaming` has `--max_steps`, without which transformers' `Trainer` refuses a dataset of no length."""
    only(trainer, RLHF)
    if trainer.on("streaming") and not _above(trainer, "max_steps", 0):
        message = "A streamed dataset has no length, so the trainer stops unless it is told how many steps to take."
        yield trainer.fault(message, "Add:" + to_paste("--max_steps STEPS"), about="streaming")


def quantised_model_has_adapters(trainer: Subject) -> Faults:
    """A model that bitsandbytes quantises is not tuned in full, which transformers' `Trainer` refuses."""
    only(trainer, RLHF)
    tuner = name_here(trainer.settings, "tuner_type")
    if trainer.text("quant_method") == "bnb" and trainer.is_set("quant_bits") and trainer.text(tuner) == "full":
        message = "Quantised weights can't be trained, so the trainer will stop as it starts."
        fix = "Remove --quant_method and --quant_bits, or train adapters:" + to_paste(trainer.edit(tuner, "lora"))
        yield trainer.fault(message, fix, about="quant_method")


def numbers_are_in_range(trainer: Subject) -> Faults:
    """`warmup_ratio` is a fraction, and no step count is 0 (transformers' training_args.py, 4.57; ms-swift's, 4.6)."""
    only(trainer, RLHF)
    settings = trainer.settings
    if not 0 <= (share := known(settings.number("warmup_ratio")) or 0) <= 1:
        message = f"warmup_ratio is a share of all steps, which {share:g} is not; --warmup_steps takes a count."
        certain = trainer.release.since("4.6")  # some releases of transformers 5 take it for a count
        yield trainer.fault(message, one_of(trainer.edit("warmup_ratio", 0.05)), about="warmup_ratio", certain=certain)
    if known(settings.number("logging_steps")) == 0 and trainer.text("logging_strategy") == "steps":
        message = "transformers refuses to log every 0 steps."
        yield trainer.fault(message, one_of(trainer.edit("logging_strategy", "no")), about="logging_steps")
    if known(settings.integer(ACCUMULATION)) is not None:
        trainer.size(ACCUMULATION)


def sequences_split_evenly(trainer: Subject) -> Faults:
    """`sequence_parallel_size` divides the processes (warns; sequence_parallel.py, 4.6)."""
    only(trainer, RLHF)
    if (size := trainer.size(key := "sequence_parallel_size")) > 1 and (world := ranks(trainer)) % size:
        message = f"ms-swift splits each sequence over {size} processes, which does not divide its {world}."
        yield trainer.fault(message, one_of(*trainer.nearest(key, lambda one: world % one == 0)), certain=False)


def hosts_are_bare(trainer: Subject) -> Faults:
    """`vllm_server_host` has no scheme and no port: `VLLMClient` adds both (vllm_client.py, 3.4 to 4.6)."""
    only(trainer, RLHF, MEGATRON)
    if rollout_mode(trainer.settings) != SERVER or trainer.is_set(URL):
        return
    for host in listed(trainer, HOST):
        if found := re.fullmatch(r"(?=.*:)(?:https?://)?([\w.-]+)(?::(\d+))?/?", host):
            message = f"ms-swift puts `http://` and a port around {host}, so it will never reach the server."
            edits = [trainer.edit(HOST, found[1]), *([trainer.edit(PORT, found[2])] if found[2] else [])]
            yield trainer.fault(message, "Give the host alone:" + to_paste(*edits), about=HOST)


def sampling_is_possible(trainer: Subject) -> Faults:
    """GRPO's temperature is above 0 (warns), and under vLLM `top_p` is at most 1 (sampling_params.py, 0.20)."""
    only(trainer, RLHF, MEGATRON, method="grpo")
    if known(trainer.settings.number("temperature")) == 0:
        message = "At a temperature of 0 a prompt's samples are all the same, and the logits are divided by it."
        yield trainer.fault(message, one_of(trainer.edit("temperature", 1.0)), about="temperature", certain=False)
    if (share := known(trainer.settings.number("top_p")) or 1) > 1 and trainer.on("use_vllm"):
        message = f"vLLM takes top_p as a fraction, not {share:g}, so the first generation will stop."
        yield trainer.fault(message, one_of(trainer.edit("top_p", min(share / 100, 1))), about="top_p")


def trackers_are_apart(trainer: Subject) -> Faults:
    """`--report_to` has its names as separate words, as transformers looks each word up."""
    only(trainer, RLHF)
    names = listed(trainer, "report_to")
    if any(re.fullmatch(r"\w+,[\w,]*", name) for name in names):
        words = " ".join(" ".join(names).replace(",", " ").split())
        message = "transformers takes the comma in --report_to for part of a name, and has no such tracker."
        yield trainer.fault(message, one_of(f"--report_to {words}"), about="report_to")


def method_is_meant(trainer: Subject) -> Faults:
    """A job with reward functions has `rlhf_type` grpo (warns)."""
    only(trainer, RLHF, MEGATRON)
    if trainer.is_set("reward_funcs") and (method := trainer.text("rlhf_type")) == "dpo":
        message = f"Reward functions are given, but rlhf_type is {method}, which uses none."
        yield trainer.fault(message, one_of(trainer.edit("rlhf_type", "grpo")), about="rlhf_type", certain=False)


RULES = (
    Rule("config-key", "the settings together", settings_agree),
    Rule("config-key", "the model and the dataset", inputs_are_named, lasting=True),
    Rule("config-key", "the choices", choices_exist),
    Rule("config-key", "streaming", stream_has_an_end, lasting=True),
    Rule("config-key", "quantisation", quantised_model_has_adapters, lasting=True),
    Rule("config-key", "the numbers' ranges", numbers_are_in_range, lasting=True),
    Rule("parallel-layout", "sequence parallelism", sequences_split_evenly),
    Rule("server-unreachable", "the server's address", hosts_are_bare, lasting=True),
    Rule("config-key", "the sampling", sampling_is_possible, lasting=True),
    Rule("config-key", "the trackers", trackers_are_apart, lasting=True),
    Rule("config-key", "the method", method_is_meant),
)
