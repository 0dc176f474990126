"""Fit ms-swift's arguments to one CPU, before it acts on them."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import engines, events

# Settings that need GPUs, other ranks or a service: the values that they get, by what stands in for them.
_STAND_INS: dict[str, dict[str, Any]] = {
    "plain attention": {"attn_impl": None, "padding_free": False, "packing": False},
    "no quantization": {"quant_method": None, "quant_bits": None},
    "plain training for fsdp": {"fsdp": None},
    "": {
        "torch_dtype": "float32",
        "bf16": False,
        "fp16": False,
        "device_map": None,
        "use_liger_kernel": False,
        "sequence_parallel_size": 1,
        "teacher_deepspeed": None,
        "dataset_num_proc": 1,
        "check_model": False,
        "offload_model": False,
        "offload_optimizer": False,
        "offload_teacher_model": False,
    },
}
_WITHOUT_VLLM = {
    **dict.fromkeys(("vllm_server_host", "vllm_server_base_url", "move_model_batches")),
    **dict.fromkeys(("rollout_importance_sampling_mode", "off_policy_sequence_mask_delta", "structured_outputs_regex")),
    **dict.fromkeys(("use_vllm", "use_lmdeploy", "async_generate", "log_rollout_offpolicy_metrics"), False),
}
# The job's own settings, as they were before the rehearsal changed them.
original_settings: dict[str, Any] = {}


def adapt(arguments: Any, plan: rehearsal.Plan) -> None:
    @rehearsal.wrap(arguments, "__post_init__")
    def _(original: Any, args: Any) -> None:
        rehearsal.stage("settings")
        original_settings.update(vars(args))
        if getattr(args, "teacher_model_server", None):
            rehearsal.stop("it calls a teacher's server")
        for stand_in, values in _STAND_INS.items():
            if stand_in and any(getattr(args, name, None) for name in values):
                events.stand_in(stand_in)
            _set(args, values)
        # Where one of these is not installed, ms-swift raises what the job would get.
        if args.deepspeed and find_spec("deepspeed"):
            events.stand_in("plain training for deepspeed")
            args.deepspeed = None
        _fit_vllm(args, plan)
        original(args)


def _set(args: Any, values: dict[str, Any]) -> None:
    vars(args).update({name: value for name, value in values.items() if hasattr(args, name)})


def _fit_vllm(args: Any, plan: rehearsal.Plan) -> None:
    """Keep a colocated engine that can start. A real server is never called: a trainer overwrites its weights."""
    calls_server = bool(getattr(args, "vllm_server_host", None) or getattr(args, "vllm_server_base_url", None))
    if not (calls_server or (args.use_vllm and engines.is_installed())):
        return
    is_colocated = not calls_server and find_spec("swift.infer_engine")
    if is_colocated and engines.can_start(plan):
        args.vllm_tensor_parallel_size = 1
        _set(args, {} if plan.gpus else {"sleep_level": 0, "vllm_enable_lora": False})
        return
    _set(args, {**_WITHOUT_VLLM, "vllm_mode": getattr(type(args), "vllm_mode", None)})
    if plan.engine:
        why = "they need a free GPU" if is_colocated else "only a colocated engine of ms-swift 4 is rehearsed"
        rehearsal.left_out(f"vLLM and the weight sync, since {why}")
    if calls_server:
        given_by_server = (
            "rollout_infos|trajectory_inputs|num_turns|total_reward|must specify reward_funcs|reward weights"
        )
        rehearsal.excuse(given_by_server, "it needs what the rollout server adds to a completion")
