"""Settings of SkyRL's that demand or rule out others."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rldoctor.plugin import Evidence, Level, known, listing, to_paste
from rldoctor.plugin.readers import text_of
from rldoctor.plugin.rules import Faults, Rule, Subject, Undecided, one_of

from ..names import (
    ALGORITHM,
    BATCHED,
    COLOCATED,
    CRITIC_MODEL,
    ENGINE,
    ESTIMATOR,
    MODEL,
    PACKING,
    POLICY,
    SAMPLING,
    STRATEGY,
    TURNS,
)
from .assertions import GENERATOR, Assertion, asserts, only_in_training
from .batches import is_fully_async

# Stands for any value but null.
SET = "set"
_MEGATRON = {STRATEGY: "megatron"}
_REDUCTION = f"{ALGORITHM}.loss_reduction"
_STEP_WISE, _ROUTED = "generator.step_wise_trajectories", f"{ENGINE}.enable_return_routed_experts"
_REPLAY = f"{POLICY}.megatron_config.moe_enable_routing_replay"
_RANK, _KV_OFFLOAD = f"{POLICY}.model.lora.rank", f"{ENGINE}.offload_kv_for_weight_sync"
# The off-policy corrections, each with the value that turns it off.
_CORRECTIONS = {
    f"{ALGORITHM}.use_tis": "false",
    f"{ALGORITHM}.off_policy_correction.tis_ratio_type": "null",
    f"{ALGORITHM}.off_policy_correction.sequence_mask_metric": "null",
}
_ASYNC_ENGINE, _ASYNC = f"{ENGINE}.async_engine", "fully_async_trainer.py"


@dataclass(frozen=True)
class Demand:
    """Where the settings in `when` all hold, `key` must be `value`."""

    when: Mapping[str, str]
    key: str
    value: str
    assertion: Assertion
    # For a key that must be set, another whose value would do.
    example: str = ""


def _newer(statement: str, since: str = "0.2") -> Assertion:
    return asserts(statement, since, older=None)


_DEMANDS = (
    Demand({ESTIMATOR: "gae"}, CRITIC_MODEL, SET, asserts(r"^cfg.trainer.critic.model.path$"), MODEL),
    Demand(
        {f"{ALGORITHM}.use_kl_in_reward": "true"},
        f"{ALGORITHM}.use_kl_loss",
        "false",
        asserts(r"use_kl_in_reward and \S*use_kl_loss"),
    ),
    Demand(
        {_REDUCTION: "seq_mean_token_sum_norm"},
        f"{ALGORITHM}.max_seq_len",
        SET,
        _newer("algorithm.max_seq_len is None"),
    ),
    Demand(_MEGATRON, CRITIC_MODEL, "null", asserts("critic.model.path is None")),
    Demand(_MEGATRON, f"{ENGINE}.backend", "vllm", asserts(r"(ie_cfg|generator).backend == 'vllm'$")),
    *(
        Demand(_MEGATRON, f"trainer.{role}.sequence_parallel_size", "1", asserts("config.sequence_parallel_size == 1"))
        for role in ("policy", "ref")
    ),
    Demand(
        {STRATEGY: "fsdp"},
        f"{POLICY}.fsdp_config.cpu_offload",
        "false",
        asserts(r"cpu_offload and \S*strategy == 'fsdp'", before="0.3"),
    ),
    Demand({"generator.merge_stepwise_output": "true"}, _STEP_WISE, "true", _newer("merge_stepwise_output and .not")),
    *(
        Demand({_STEP_WISE: "true"}, key, value, asserts(test, older=None, file=GENERATOR))
        for key, value, test in (
            (BATCHED, "false", "^self.batched$"),
            ("generator.use_conversation_multi_turn", "true", "^not self.use_conversation_multi_turn$"),
        )
    ),
    Demand(
        {"trainer.resume_mode": "from_path"},
        "trainer.resume_path",
        SET,
        asserts(r"= Path\(self.cfg.trainer.resume_path\)", file="trainer.py"),
    ),
    *(
        Demand({ESTIMATOR: name}, _STEP_WISE, "false", _newer(r"step_wise_trajectories and \S*advantage_estimator in"))
        for name in ("gae", "reinforce++")
    ),
    *(
        Demand({f"{ALGORITHM}.policy_loss_type": name}, key, off, _newer(r"policy_loss_type in \['clip_cov'", "0"))
        for name in ("clip_cov", "kl_cov")
        for key, off in _CORRECTIONS.items()
    ),
    Demand(
        {"trainer.fused_lm_head_logprob": "true"},
        STRATEGY,
        "megatron",
        asserts("fused_lm_head_logprob and self.strategy", "0.3", older=None, file="config/config.py"),
    ),
    Demand(
        {f"{POLICY}.language_model_only": "true", f"{ALGORITHM}.use_kl_loss": "true"},
        "trainer.ref.language_model_only",
        "true",
        _newer("ref.language_model_only$"),
    ),
    Demand({f"{ENGINE}.weight_sync_backend": "delta"}, _RANK, "0", _newer("weight_sync_backend != 'delta'", "0.4")),
    Demand({_KV_OFFLOAD: "true"}, COLOCATED, "false", _newer("^not cfg.trainer.placement.colocate_all", "0.4")),
    Demand({_KV_OFFLOAD: "true"}, _RANK, "0", _newer("lora.rank == 0", "0.4")),
    Demand(
        {f"{POLICY}.language_model_only": "true"},
        f"{ENGINE}.language_model_only",
        "true",
        _newer("inference_engine.language_model_only$"),
    ),
    Demand({**_MEGATRON, _REPLAY: "true"}, _ROUTED, "true", _newer("inference_engine.enable_return_routed_experts$")),
    Demand({_ROUTED: "true"}, f"{ENGINE}.distributed_executor_backend", "mp", _newer("executor_backend == 'mp'$")),
    Demand({_ROUTED: "true"}, STRATEGY, "megatron", _newer("^cfg.trainer.strategy == 'megatron'$")),
    Demand({_ROUTED: "true"}, _REPLAY, "true", _newer("policy.megatron_config.moe_enable_routing_replay$")),
    *(
        Demand({f"{ENGINE}.{key}": SET}, COLOCATED, "false", _newer("is_colocated and .has_external_proxy", "0"))
        for key in ("external_proxy_url", "external_server_urls")
    ),
    Demand(
        {_ASYNC_ENGINE: "false", f"{ENGINE}.backend": "vllm"},
        BATCHED,
        "true",
        asserts("^cfg.generator.batched$", before="0.3"),
    ),
    Demand(
        {_ASYNC_ENGINE: SET},
        _ASYNC_ENGINE,
        "true",
        asserts("async_engine is False", "0.3", older=None, file="config/config.py"),
    ),
)
_ASYNC_DEMANDS = (
    Demand({}, COLOCATED, "false", asserts("^not self.colocate_all", file=_ASYNC)),
    Demand({}, SAMPLING, "null", asserts("dynamic_sampling.type is None", file=_ASYNC)),
    Demand({}, BATCHED, "false", asserts(r"^not \S*generator.batched", file=_ASYNC)),
    Demand({}, "trainer.fully_async.enabled", "true", asserts("fully_async.enabled$", "0.3", older=None, file=_ASYNC)),
)


def _is(skyrl: Subject, key: str, wanted: str) -> bool:
    if wanted in (SET, "null"):
        return skyrl.is_set(key) == (wanted == SET)
    if wanted in ("true", "false"):
        return skyrl.on(key) == (wanted == "true")
    return skyrl.text(key) == wanted


def _unmet(skyrl: Subject, demand: Demand, context: str = "") -> Faults:
    settings = skyrl.settings
    if not all(map(settings.has, (demand.key, *demand.when))):
        return
    applies = all(_is(skyrl, key, value) for key, value in demand.when.items())
    if applies and not _is(skyrl, demand.key, demand.value) and skyrl.does(demand.assertion):
        given = [f"{settings.spell(key)}={value}" for key, value in demand.when.items() if key != demand.key]
        context = f"With {listing(given).replace(f'={SET}', '')}, " if given else context
        message = f"{context}{settings.release} needs {settings.spell(demand.key)} to be {demand.value}."
        value = demand.value if demand.value != SET else skyrl.text(demand.example) or "VALUE"
        yield skyrl.fault(message, one_of(skyrl.edit(demand.key, value)), about=demand.key)


def settings_agree(skyrl: Subject) -> Faults:
    """Settings agree: GAE has a critic and Megatron none, KL is in the loss or the reward, and the like."""
    only_in_training(skyrl)
    demands = [(demand, "") for demand in _DEMANDS]
    demands += [(demand, "For fully async training, ") for demand in _ASYNC_DEMANDS if is_fully_async(skyrl)]
    waiting = None
    for demand, context in demands:
        try:
            yield from _unmet(skyrl.afresh(), demand, context)
        except Undecided as unknown:  # it must not hide the later demands
            waiting = waiting or unknown
    if waiting:
        raise waiting


def splitting_needs_packing(skyrl: Subject) -> Faults:
    """Context parallelism has packed sequences, and under FSDP those have flash attention."""
    only_in_training(skyrl)
    if skyrl.text(STRATEGY) == "megatron":
        sizes = (skyrl.size(f"trainer.{role}.megatron_config.context_parallel_size") for role in ("policy", "ref"))
        if not skyrl.on(PACKING) and max(sizes) > 1 and skyrl.does(asserts("(microbatch_padding|sample_packing)$")):
            message = "Megatron's context parallelism works only on packed sequences."
            yield skyrl.fault(message, one_of(skyrl.edit(PACKING, "true")), about=PACKING)
    elif not skyrl.on("trainer.flash_attn") and skyrl.on(PACKING):
        files = ("backends/skyrl_train/workers/model_wrapper.py", "model_wrapper.py", "models.py")
        if skyrl.does(Assertion(files, "^self.attn_implementation == 'flash_attention_2'")):
            fix = one_of(skyrl.edit(PACKING, "false"), skyrl.edit("trainer.flash_attn", "true"))
            yield skyrl.fault("SkyRL packs sequences only with flash attention.", fix, about=PACKING)


def input_length(skyrl: Subject) -> Faults:
    """`max_input_length` equals `max_prompt_length` for one turn, and is no less for several."""
    key = "generator.max_input_length"
    length = skyrl.settings.integer(key)
    if skyrl.settings.program == "serve" or length == skyrl.settings.integer("trainer.max_prompt_length"):
        return
    whole, prompt, turns = skyrl.size(key), skyrl.size("trainer.max_prompt_length"), skyrl.size(TURNS)
    if whole < prompt or (whole > prompt and turns == 1):
        relation = "equal to" if turns == 1 else "at least"
        message = f"With max_turns={turns}, max_input_length must be {relation} max_prompt_length, {prompt}."
        yield skyrl.fault(message, one_of(skyrl.edit(key, prompt)), about=key)


def megatron_is_installed(skyrl: Subject) -> Faults:
    """Under `uv run`, `trainer.strategy=megatron` has the extra that installs Megatron (warns)."""
    only_in_training(skyrl)
    extras = skyrl.process.program.extras if skyrl.process.program else None
    if extras and extras.asked == ("fsdp",) and "megatron" in extras.defined and skyrl.text(STRATEGY) == "megatron":
        message = "The strategy is megatron, and uv is told to install only what FSDP needs."
        fix = "In place of --extra fsdp, give `uv run`:" + to_paste("--extra megatron")
        yield skyrl.fault(message, fix, about=STRATEGY, certain=False)


def numbers_are_in_range(skyrl: Subject) -> Faults:
    """`logprobs` is at most 1, `max_training_steps` above 0, and with `enable_pd` some but not all engines prefill."""
    only_in_training(skyrl)
    logprobs, steps = "generator.sampling_params.logprobs", "trainer.max_training_steps"
    apart, prefill = f"{ENGINE}.enable_pd", f"{ENGINE}.num_prefill"
    if (known(skyrl.settings.integer(logprobs)) or 0) > 1 and skyrl.does(asserts("logprobs > [01]$")):
        message = "SkyRL asks its engines only for the chosen token's log-probability, and refuses more."
        yield skyrl.fault(message, one_of(skyrl.edit(logprobs, 0)), about=logprobs)
    most = known(skyrl.settings.integer(steps))
    if most is not None and most <= 0 and skyrl.does(_newer("max_training_steps <= 0", "0.3")):
        message = f"SkyRL refuses max_training_steps={most}; null stands for no limit."
        yield skyrl.fault(message, one_of(skyrl.edit(steps, "null")), about=steps)
    if skyrl.on(apart):
        engines = skyrl.size(f"{ENGINE}.num_engines")
        if not 0 < skyrl.need(skyrl.settings.integer(prefill)) < engines and skyrl.does(_newer("num_prefill > 0")):
            message = f"With enable_pd, at least one of the {engines} engines must prefill, and one decode."
            fix = one_of(skyrl.edit(prefill, engines // 2) if engines > 1 else skyrl.edit(apart, "false"))
            yield skyrl.fault(message, fix, about=prefill)


def resumes_from_a_step(skyrl: Subject) -> Faults:
    """`resume_path` names one step's folder, not the folder of all checkpoints."""
    only_in_training(skyrl)
    key = "trainer.resume_path"
    path = skyrl.text(key) if skyrl.text("trainer.resume_mode") == "from_path" else None
    if path and "${" not in path and "global_step_" not in Path(path).name:
        message = f"SkyRL resumes only from a folder named global_step_N, and {path} is none."
        yield skyrl.fault(message, one_of(skyrl.edit(key, f"{path.rstrip('/')}/global_step_N")), about=key)


def checkpoints_are_kept(skyrl: Subject) -> Faults:
    """`max_ckpts_to_keep` is not 0."""
    only_in_training(skyrl)
    if skyrl.text(key := "trainer.max_ckpts_to_keep") == "0":
        yield skyrl.fault("SkyRL refuses to keep no checkpoints; -1 keeps all.", one_of(skyrl.edit(key, -1)))


def values_have_their_types(skyrl: Subject) -> Faults:
    """A number or a switch is given as one (warns: SkyRL checks no types, and takes any text for true)."""
    settings = skyrl.settings
    for key, value in settings.given.items():
        default, text = settings.defaults.get(key), value.value if value else None
        if not (isinstance(text, str) and isinstance(default, int | float)):
            continue
        if not re.fullmatch(r"(?i)true|false|yes|no|on|off|[-+]?(\.inf|[\d._]+(e[-+]?\d+)?)", text):
            kind, outcome = ("true or false", "true") if isinstance(default, bool) else ("a number", "text")
            message = f"{settings.spell(key)} should be {kind}, and SkyRL will take {text!r} as {outcome}."
            yield skyrl.fault(message, one_of(skyrl.edit(key, default)), about=key, certain=False)


def has_wandb_key(skyrl: Subject) -> Faults:
    """From `quick`: with the default logger, wandb, `WANDB_API_KEY` is set. A saved login does not count."""
    process, name = skyrl.process, "WANDB_API_KEY"
    if not skyrl.context.reaches(Level.QUICK) or process.remote or process.container or process.env_uncertain:
        return
    key = process.runtime_env.get(name) or process.env.get(name)
    if skyrl.settings.program == "serve" or (key and key.value != "") or skyrl.text("trainer.logger") != "wandb":
        return
    if not any(re.search(f"{name}|dotenv", text_of(file)) for file in skyrl.settings.own_code):
        message = f"SkyRL logs to Weights & Biases, and stops as it starts unless {name} is set."
        fix = "Set the key, or log to the console:" + to_paste(f"export {name}=...", "trainer.logger=console")
        evidence = [Evidence(f"{name} is not set, and SkyRL does not look for a saved login")]
        certain = not process.launched_by("ray job submit")
        yield skyrl.fault(message, fix, about="trainer.logger", evidence=evidence, certain=certain)


_CAUSE = "config-key"
RULES = (
    Rule(_CAUSE, "whether the settings agree", settings_agree),
    Rule(_CAUSE, "the packing", splitting_needs_packing),
    Rule(
        _CAUSE, "the input's length", input_length, True, rests_on=asserts(r"max_input_length == \S*max_prompt_length")
    ),
    Rule(_CAUSE, "the checkpoints", checkpoints_are_kept, True, rests_on=asserts("max_ckpts_to_keep == 0")),
    Rule("package-mismatch", "uv's extras", megatron_is_installed),
    Rule(_CAUSE, "the numbers' ranges", numbers_are_in_range),
    Rule(
        "checkpoint-resume",
        "the checkpoint to resume from",
        resumes_from_a_step,
        rests_on=asserts("GLOBAL_STEP_PREFIX not in checkpoint_path.name", file="trainer.py"),
    ),
    Rule(_CAUSE, "the types", values_have_their_types),
    Rule("tracker-auth", "the wandb key", has_wandb_key, True, rests_on=asserts(r"environ.get\('WANDB_API_KEY'\)$")),
)
