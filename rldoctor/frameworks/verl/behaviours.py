"""What verl tests and does, with the releases that do so and how it shows in a checkout's source."""

from functools import partial

from rldoctor.plugin.readers import Behaviour

# The tests at its start were the trainer's until 0.5, and are the config's from 0.6. Own trainers copy and edit them.
OWN_VALIDATION = r"def _?validate_config\("
_validates = partial(
    Behaviour,
    ("trainer/ppo/ray_trainer.py", "utils/config.py", "workers/config/actor.py", "workers/config/critic.py"),
    under="use_dynamic_bsz|ppo_micro_batch_size|ulysses_sequence_parallel_size|strategy|name in settings|do_sample",
    replaced_by=OWN_VALIDATION,
)
_WORKERS = ("workers/fsdp_workers.py", "workers/megatron_workers.py", "workers/engine_workers.py")
_VLLM = ("workers/rollout/vllm_rollout/vllm_*.py",)
# Which of these runs depends on the vLLM that is installed.
_in_workers = partial(
    Behaviour,
    tuple(f"workers/rollout/vllm_rollout/vllm_rollout{end}.py" for end in ("", "_spmd")),
    in_each=True,
    within="vLLMRollout",
)
_ROLLOUT_CONFIG = ("workers/config/rollout.py",)

STEP_IS_PROMPTS_TIMES_N = _validates(r"^real_train_batch_size = config.data.train_batch_size \* \S+_ref.rollout.n$")
STEP_DIVIDES = _validates(r"^real_train_batch_size % \w+ == 0")
STEP_DIVIDES_EVEN_IF_DYNAMIC = _validates(STEP_DIVIDES.statement, before="0.6", under="^$")
ONE_MICRO_BATCH = _validates(r"^mbs is None and mbs_per_gpu is None")
REFERENCE_ALWAYS_TESTED = _validates(r"^check_mutually_exclusive\(\S+\.ref\.", before="0.4")
MINI_BATCH_FITS = {
    "actor_rollout_ref.actor": _validates(r"train_batch_size (>= \S+\.actor|< self)\.ppo_mini_batch_size$", "0.3"),
    "critic": _validates(r"train_batch_size (>= \S+\.critic|< self)\.ppo_mini_batch_size$", "0.3"),
}
MICRO_BATCH_DIVIDES = _validates(r"ppo_mini_batch_size % \S+\.ppo_micro_batch_size [=!]= 0")
MICRO_BATCH_COVERS_GPUS = _validates(r"ppo_micro_batch_size \* sp_size (>=|<) n_gpus")
PADDING_FOR_SEQUENCE_PARALLEL = _validates(r"model\.use_remove_padding$|not \S+\.get\('use_remove_padding'")

MINI_BATCH_TIMES_N = Behaviour(
    (*_WORKERS, "trainer/ppo/ray_trainer.py"), r"ppo_mini_batch_size (\*=|= \S+ \*) \S*rollout\.n$", "0.3"
)
MINI_BATCH_OVER_RANKS = Behaviour(_WORKERS, r"ppo_mini_batch_size > 0|mini_batch_size % \S+data_parallel_size", "0.3")
MICRO_BATCH_PER_GPU_DIVIDES = Behaviour(
    (*_WORKERS, "workers/engine/utils.py", "utils/tensordict_utils.py"),
    r"% \S*micro_batch_size_per_gpu\)? == 0|len\(td\) % chunks == 0",
    "0.4",
    under=r"_is_actor|_per_gpu is not None|use_dynamic_bsz",
)
WHOLE_MINI_BATCHES = Behaviour(("utils/tensordict_utils.py",), r"% mini_batch_size == 0")
SAMPLE_FITS_TOKEN_BUDGET = Behaviour(("utils/seqlen_balancing.py",), r"^max_token_len >= max_seq_len", "0.3")
ENGINES_DIVIDE_GPUS = Behaviour((*_WORKERS, "trainer/ppo/workers/*.py"), r"world_size % infer_\w+ == 0")
EXPERTS_FILL_ENGINE = Behaviour(_ROLLOUT_CONFIG, r"^self.expert_parallel_size == ")
HEADS_DIVIDE = Behaviour(("models/transformers/monkey_patch.py",), r"^num_attention_heads % ulysses_sp_size", "0.4")
REFUSES_SYNC_MODE = Behaviour(_ROLLOUT_CONFIG, r"^self.mode == 'sync'", "0.7")
REFUSES_GRAPHS_WITH_FREED_CACHE = _in_workers(r"not config.enforce_eager and config.free_cache", before="0.5")
PREFILL_HOLDS_A_SEQUENCE = _in_workers(r"^max_num_batched_tokens < max_model_len and", before="0.7")
SEQUENCE_FITS_MODEL = _in_workers(r"max_position_embeddings >= config.prompt_length", before="0.7")
LENGTH_FITS_MODEL = Behaviour(_VLLM, r"^self.config.max_model_len > max_position_embeddings", "0.7.1")
# Before vLLM 0.7 had a sleep mode, verl freed the engine's memory by its own means, as forks of that time still do.
USES_SLEEP_MODE = Behaviour(("workers/rollout/**/*vllm*.py",), r"enable_sleep_mode(?!=False)")
REFUSES_TRAILING_SLASH = Behaviour(("utils/fs.py",), r"^src\[-1\] != '/'")
REFUSES_TWO_VENDORS = Behaviour(("single_controller/base/worker.py",), r"^cuda_val$", "0.4", under="rocr_val")
GROUPS_BY_N = Behaviour(("trainer/ppo/ray_trainer.py",), r"repeat\(repeat_times=\S+_ref\.rollout\.n\b")

# The sections of its config that it turns into dataclasses, which refuse keys that they lack.
_BUILDS = (*_WORKERS, "utils/config.py")
BUILDS_DATACLASS = {
    f"actor_rollout_ref.{section}": Behaviour(_BUILDS, rf"omega_conf_to_dataclass\(\S+\.{section}[,)]", "0.6")
    for section in ("actor", "rollout", "model")
}
PASSES_ENGINE_KWARGS = Behaviour(_VLLM, r"\*\*engine_kwargs", "0.4")
