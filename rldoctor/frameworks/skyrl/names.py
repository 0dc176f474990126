"""SkyRL's keys. The rest of this folder goes by their newest names."""

ENGINE, PLACEMENT, ALGORITHM = "generator.inference_engine", "trainer.placement", "trainer.algorithm"
POLICY, MODEL, CRITIC_MODEL = "trainer.policy", "trainer.policy.model.path", "trainer.critic.model.path"
COLOCATED, SAMPLES = f"{PLACEMENT}.colocate_all", "generator.n_samples_per_prompt"
STRATEGY, PACKING = "trainer.strategy", "trainer.remove_microbatch_padding"
OLD_PACKING, SAMPLING = "trainer.use_sample_packing", f"{ALGORITHM}.dynamic_sampling.type"
BATCHED, TURNS, ESTIMATOR = "generator.batched", "generator.max_turns", f"{ALGORITHM}.advantage_estimator"
ENGINE_SIZES = tuple(f"{ENGINE}.{kind}_parallel_size" for kind in ("tensor", "pipeline", "data"))

_MOVED = (
    *("model_dtype", "run_engines_locally", "backend", "weight_sync_backend", "weight_transfer_threshold_cuda_ipc_GB"),
    *("async_engine", "vllm_v1_disable_multiproc", "enable_prefix_caching", "enable_chunked_prefill", "enforce_eager"),
    *("max_num_batched_tokens", "fully_sharded_loras", "enable_ray_prometheus_stats", "gpu_memory_utilization"),
    *("max_num_seqs", "enable_http_endpoint", "http_endpoint_host", "http_endpoint_port", "served_model_name"),
    *("engine_init_kwargs", "override_existing_update_group", "external_proxy_url", "external_server_urls"),
)
# skyrl_train had the engine's keys directly under `generator` (train/config/legacy.py, 0.2.0).
FLAT_ENGINE_KEYS = {
    **{f"generator.{name}": f"{ENGINE}.{name}" for name in _MOVED},
    **{
        f"generator.inference_engine_{kind}_parallel_size": f"{ENGINE}.{kind}_parallel_size"
        for kind in ("tensor", "pipeline", "expert", "data")
    },
    "generator.num_inference_engines": f"{ENGINE}.num_engines",
    "generator.remote_inference_engine_urls": f"{ENGINE}.remote_urls",
}
RENAMED = {**FLAT_ENGINE_KEYS, OLD_PACKING: PACKING}
# The column in which each of skyrl-gym's environments looks for the right answer.
ANSWERS = {
    **dict.fromkeys(
        ("gsm8k", "gsm8k_multi_turn", "search", "searchcode", "lcb", "text2sql"), "reward_spec.ground_truth"
    ),
    "aime": "reward_model.ground_truth",
}


def newest_name(key: str) -> str:
    """Rename a key, or one below a renamed key."""
    old = ".".join(key.split(".")[:2])
    return RENAMED.get(old, old) + key[len(old) :]
