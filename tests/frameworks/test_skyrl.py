"""SkyRL's jobs, read against our tables of its releases, a checkout, and a lock file."""

import pytest

import rldoctor
from rldoctor.job.values import known

E, P, A = "generator.inference_engine", "trainer.placement", "trainer.algorithm"
M = "trainer.policy.megatron_config"
SHARED = (
    f"trainer.policy.model.path=models/small data.train_data=[data/train.parquet] data.val_data=[] "
    f"{P}.policy_num_gpus_per_node=4 {P}.ref_num_gpus_per_node=4"
)
KEYS = f"{SHARED} {E}.num_engines=4"
NEW = f"uv run --isolated --extra fsdp -m skyrl.train.entrypoints.main_base {KEYS}"
FLAT = "generator.num_inference_engines=4 generator.inference_engine_tensor_parallel_size=1"
OLD = f"python -m skyrl_train.entrypoints.main_base {SHARED} {FLAT}"
APART, MEGATRON = f"{NEW} {P}.colocate_all=false", f"{NEW} trainer.strategy=megatron"
TEXT_ONLY = f"{NEW} trainer.policy.language_model_only=true {E}.language_model_only=true"
OWN_MAIN = """
import sys
from skyrl.train.config import AlgorithmConfig, make_config

class Overlong(AlgorithmConfig):
    buffer_length: int = 512

def main():
    cfg = make_config(algorithm_cls=Overlong).from_cli_overrides(sys.argv[1:])
    validate_cfg(cfg)
    AdvantageEstimatorRegistry.register("mine", estimate)
"""


@pytest.mark.parametrize(
    ("release", "script", "said"),
    [
        ("0.4.0", NEW, ""),
        ("0.4.0", f"{NEW} trainer.epoch=2", "config-key"),
        ("0.4.0", f"{NEW} +trainer.epochs=2", "config-key"),
        ("0.4.0", f"{NEW} --trainer.epochs=2", "config-key"),
        ("0.4.0", f"{NEW} {E}.engine_init_kwargs.anything=2 trainer.use_sample_packing=false trainer.tags=", ""),
        ("0.4.0", f"{NEW} generator.gpu_memory_utilization=0.5", "config-key"),
        ("0.2.0", f"{NEW} {FLAT}", ""),
        ("0.4.0", f"{NEW} {E}.async_engine=true", ""),
        ("0.4.0", f"{NEW} {E}.async_engine=false generator.batched=true", "config-key"),
        ("0.2.0", f"{NEW} {E}.async_engine=false generator.batched=true", ""),
        ("0.2.0", f"{NEW} {E}.async_engine=false", "config-key"),
        ("0.4.0", f"{NEW} trainer.strategy=deepspeed", "config-key"),
        ("0.4.0", f"{NEW} trainer.resume_mode=None", "config-key"),
        ("0.4.0", f"{NEW} trainer.resume_mode=null", ""),
        ("0.1.0", f"{NEW} {A}.advantage_estimator=maxrl", "config-key"),
        ("0.2.0", f"{NEW} {A}.advantage_estimator=maxrl", ""),
        ("0.4.0", f"{NEW} generator.batched=flase", "config-key?"),
        ("0.4.0", f"{NEW} {E}.backend=sglang", "config-key"),
        ("0.4.0", f"{NEW} {A}.dynamic_sampling.type=dapo", "config-key"),
        ("0.4.0", f"{NEW} {A}.dynamic_sampling.type=filter", ""),
        ("0.4.0", f"{NEW} generator.step_wise_trajectories=true generator.batched=true", "config-key"),
        ("0.4.0", f"{NEW} generator.step_wise_trajectories=true", ""),
        ("0.4.0", f"{NEW} generator.batched=true generator.chat_template_kwargs.enable_thinking=false", "config-key"),
        ("0.4.0", f"{NEW} generator.batched=true generator.chat_template_kwargs={{}}", ""),
        ("0.4.0", f"{NEW} generator.batched=true generator.max_turns=4", "config-key?"),
        ("0.4.0", f"{NEW} generator.max_turns=4 generator.chat_template_kwargs.enable_thinking=false", ""),
        ("0.4.0", f"{NEW} trainer.resume_mode=from_path", "config-key"),
        ("0.4.0", f"{NEW} trainer.resume_mode=from_path trainer.resume_path=s3://run/global_step_9", ""),
        ("0.4.0", f"{APART} {E}.run_engines_locally=false", "config-key"),
        ("0.4.0", f"{APART} {E}.run_engines_locally=false {E}.external_proxy_url=http://pool:8000", ""),
        ("0.4.0", f"{NEW} {E}.engine_init_kwargs.max_model_len=256", "context-overflow?"),
        ("0.4.0", f"{NEW} {E}.engine_init_kwargs.max_model_len=2048", ""),
        ("0.4.0", f"{NEW} environment.env_class=math", "config-key?"),
        ("0.4.0", f"{NEW} environment.env_class=aime", ""),
        ("0.4.0", f"{NEW} trainer.resume_mode=from_path trainer.resume_path=s3://run", "checkpoint-resume"),
        ("0.4.0", f"{NEW} {A}.kl_estimator_type=low_var_kl", "config-key"),
        ("0.4.0", f"{NEW} {A}.kl_estimator_type=abs {A}.policy_loss_type=clip_cov", ""),
        ("0.4.0", f"{NEW} {A}.use_tis=true {A}.policy_loss_type=clip_cov", "config-key"),
        ("0.4.0", f"{NEW} {A}.advantage_estimator=reinforce++ generator.step_wise_trajectories=true", "config-key"),
        ("0.4.0", f"{NEW} trainer.fused_lm_head_logprob=true", "config-key"),
        ("0.4.0", f"{MEGATRON} trainer.fused_lm_head_logprob=true", ""),
        ("0.4.0", TEXT_ONLY, "config-key"),
        ("0.4.0", f"{TEXT_ONLY} trainer.ref.language_model_only=true", ""),
        ("0.4.0", f"{APART} {E}.weight_sync_backend=delta trainer.policy.model.lora.rank=8", "config-key"),
        ("0.4.0", f"{NEW} {E}.offload_kv_for_weight_sync=true", "config-key"),
        ("0.4.0", f"{APART} {E}.offload_kv_for_weight_sync=true", ""),
        ("0.4.0", f"{NEW} generator.sampling_params.logprobs=5", "config-key"),
        ("0.4.0", f"{NEW} trainer.max_training_steps=-1", "config-key"),
        ("0.4.0", f"{NEW} generator.sampling_params.logprobs=1 trainer.max_training_steps=null", ""),
        ("0.4.0", f"{NEW} {E}.enable_pd=true", "config-key"),
        ("0.4.0", f"{NEW} {E}.enable_pd=true {E}.num_prefill=3", ""),
        ("0.4.0", f"{NEW} generator.n_samples_per_prompt=1", "batch-config?"),
        ("0.4.0", f"{NEW} generator.sampling_params.temperature=0", "batch-config?"),
        ("0.4.0", f"{NEW} generator.n_samples_per_prompt=1 {A}.advantage_estimator=reinforce++", ""),
        ("0.4.0", f"{NEW} trainer.flash_attn=false", "config-key"),
        ("0.4.0", f"{NEW} trainer.flash_attn=false trainer.use_sample_packing=false", ""),
        ("0.4.0", f"{NEW} {P}.ref_num_gpus_per_node=2", "parallel-layout"),
        ("0.4.0", f"{NEW} {P}.ref_num_gpus_per_node=2 {A}.use_kl_loss=false", ""),
        ("0.4.0", f"{NEW} trainer.critic.model.path=models/small", "parallel-layout"),
        ("0.4.0", f"{APART} {E}.num_engines=1 {E}.tensor_parallel_size=8", "parallel-layout"),
        ("0.4.0", f"{NEW} trainer.policy.sequence_parallel_size=3", "parallel-layout"),
        ("0.4.0", f"{NEW} trainer.policy.sequence_parallel_size=2", ""),
        ("0.4.0", f"{MEGATRON} {M}.expert_model_parallel_size=4 {M}.tensor_model_parallel_size=2", "parallel-layout"),
        ("0.4.0", f"{MEGATRON} {M}.expert_model_parallel_size=2 {M}.tensor_model_parallel_size=2", ""),
        ("0.4.0", f"{NEW} trainer.policy_mini_batch_size=100", "batch-config"),
        ("0.4.0", f"{NEW} trainer.micro_train_batch_size_per_gpu=3", "batch-config"),
        ("0.4.0", f"{NEW} trainer.micro_train_batch_size_per_gpu=3 $(cat more)", ""),
        ("0.4.0", f"{NEW} {E}.engine_init_kwargs.max_model_len=8192", "context-overflow"),
        ("0.4.0", f"CUDA_VISIBLE_DEVICES=0,1 {NEW}", "ray-resources"),
        ("0.4.0", f"CUDA_VISIBLE_DEVICES=0,1 RAY_ADDRESS=auto {NEW}", ""),
        ("0.4.0", f"ray start --head --num-gpus 4\n{NEW}", ""),
        ("0.4.0", f"ray start --head --num-gpus 4\n{APART}", "ray-resources"),
        ("0.4.0", f"ray start --head --num-gpus 8\n{APART} {E}.num_engines=8", "ray-resources?"),
        ("0.4.0", f"{NEW.replace('main_base', 'main_generate')} trainer.policy_mini_batch_size=100", ""),
        ("0.9.0", f"{NEW} trainer.policy_mini_batch_size=100", "batch-config?"),
    ],
)
def test_settings(project, release, script, said):
    assert project.judge(script, skyrl=release).said == said


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("", ""),
        ("+trainer.algorithm.mine=1 trainer.strategy=deepspeed", ""),
        ("trainer.algorithm.mine=1", "config-key"),
        ("environment.skyrl_gym.max_env_workers=4", ""),
        (f"{E}.num_engines=4", "config-key"),
        ("generator.num_inference_engines=2", "parallel-layout"),
        ("trainer.strategy=megatron trainer.policy.megatron_config.pipeline_model_parallel_size=3", "parallel-layout"),
        ("trainer.train_batch_size=1000", "batch-config"),
    ],
)
def test_settings_of_skyrl_train(project, more, said):
    assert project.judge(f"{OLD} {more}", skyrl_train="0.3.1").said == said


def test_fixes_are_spelt_as_the_release_spells_them(project):
    new = project.judge(f"{NEW} {E}.tensor_parallel_size=2", skyrl="0.4.0").failure
    old = project.judge(f"{OLD} generator.inference_engine_tensor_parallel_size=2", skyrl_train="0.3.1").failure
    assert new.fix.endswith(f"\n  {E}.num_engines=2") and old.fix.endswith("\n  generator.num_inference_engines=2")
    moved = project.judge(f"{NEW} generator.num_inference_engines=4", skyrl="0.4.0").failure
    assert moved.fix.endswith(f"\n  {E}.num_engines")


@pytest.mark.parametrize(
    ("script", "backend", "cuda_ipc"),
    [(NEW, "nccl", True), (APART, "nccl", False), (f"{NEW} trainer.policy.model.lora.rank=8", None, False)],
)
def test_the_transport_follows_the_placement(project, script, backend, cuda_ipc):
    (trainer,) = project.judge(script, skyrl="0.4.0").job.processes
    assert (known(trainer.sync.backend), trainer.sync.cuda_ipc) == (backend, cuda_ipc)


def test_only_the_older_http_endpoint_holds_a_port(project):
    (served,) = project.judge(f"{OLD} generator.enable_http_endpoint=true", skyrl_train="0.3.1").job.processes
    assert [(known(port.number), port.move) for port in served.ports] == [(8000, "generator.http_endpoint_port={port}")]
    assert not project.judge(NEW, skyrl="0.4.0").job.processes[0].ports


@pytest.mark.parametrize(
    ("main", "more", "said"),
    [
        (OWN_MAIN, f"{A}.buffer_length=9 {A}.advantage_estimator=mine", ""),
        (OWN_MAIN, "environment.env_class=mine", ""),
        (f"{OWN_MAIN}def get_generator(): ...", "generator.batched=true generator.max_turns=4", ""),
        (OWN_MAIN, f"{A}.bufer_length=9", "config-key"),
        (OWN_MAIN, "trainer.buffer_length=9", "config-key"),
        (OWN_MAIN, f"{A}.advantage_estimator=grop", "config-key"),
        (OWN_MAIN, f"{A}.advantage_estimator=theirs", "config-key?"),
        (OWN_MAIN, "trainer.train_batch_size=1000", "batch-config"),
        (f"{OWN_MAIN}    cfg.trainer.train_batch_size = 512", "trainer.train_batch_size=1000", ""),
        (OWN_MAIN.replace("validate_cfg(", "# validate_cfg("), "trainer.train_batch_size=1000", "batch-config?"),
        (OWN_MAIN.replace("sys.argv[1:]", "rest"), "--variant a mine.key=1", ""),
        (f"{OWN_MAIN}    return FullyAsyncRayPPOTrainer(cfg)", "", "batch-config config-key"),
    ],
)
def test_an_entry_point_of_the_jobs_own(project, main, more, said):
    project.write("mine/main.py", main)
    verdict = project.judge(f"uv run -m mine.main {KEYS} {more}", skyrl="0.4.0")
    assert verdict.said == said


def test_a_checkout_gives_the_keys_and_says_which_assertions_remain(project):
    classes = {
        "SkyRLTrainConfig": "trainer: Trainer = field(default_factory=Trainer)",
        "Trainer": "train_batch_size: int = 10; policy_mini_batch_size: int = 4; forked: bool = False",
    }
    project.write("skyrl/__init__.py", '__version__ = "0.3.0"')
    project.write("skyrl/train/config/config.py", "".join(f"class {a}:\n  {b}\n" for a, b in classes.items()))
    script = "python -m skyrl.train.entrypoints.main_base trainer.forked=true"
    assertion = "assert cfg.trainer.train_batch_size % cfg.trainer.policy_mini_batch_size == 0"
    project.write("skyrl/train/utils/utils.py", assertion)
    assert project.judge(script).said == "batch-config"
    project.write("skyrl/train/utils/utils.py", f"# {assertion}")
    assert project.judge(script).said == ""
    assert project.judge(f"{script} trainer.epochs=1").said == "config-key"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "said"),
    [
        (f"wandb login\n{NEW}", "tracker-auth"),
        (f"WANDB_API_KEY=abc {NEW}", ""),
        (f"{NEW} trainer.logger=console", ""),
        (NEW.replace("--isolated", "--env-file .env"), ""),
    ],
)
def test_wandb_needs_its_key_in_a_variable(project, monkeypatch, script, said):
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    project.write("job.sh", script)
    (config,) = rldoctor.check(script="job.sh", level="quick", only="config").checks
    assert " ".join(finding.cause for finding in config.findings if finding.severity == "fail") == said


@pytest.mark.parametrize(("extra", "said"), [("fsdp", "package-mismatch?"), ("megatron", "")])
def test_megatron_needs_its_extra(project, extra, said):
    project.write("pyproject.toml", "[project.optional-dependencies]\nfsdp = []\nmegatron = []")
    assert project.judge(MEGATRON.replace("fsdp", extra), skyrl="0.4.0").said == said
