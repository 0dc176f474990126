from dataclasses import astuple

import pytest

from rldoctor.job.table import process_rows
from rldoctor.job.values import known

A, R, M = "actor_rollout_ref.actor", "actor_rollout_ref.rollout", "actor_rollout_ref.model"
BASE = (
    f"data.train_files=data/train.parquet data.val_files=data/train.parquet {M}.path=models/small "
    f"algorithm.adv_estimator=remax data.train_batch_size=64 {A}.ppo_mini_batch_size=32 "
    f"{A}.ppo_micro_batch_size_per_gpu=2 {R}.log_prob_micro_batch_size_per_gpu=2 trainer.n_gpus_per_node=4"
)
MAIN = "python -m verl.trainer.main_ppo"
JOB = f"{MAIN} {BASE} {R}.name=vllm"
SP = f"{A}.ulysses_sequence_parallel_size"
MEGATRON = "--config-path=config --config-name=ppo_megatron_trainer.yaml"
EXPANDABLE = "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"


@pytest.mark.parametrize("verl", ["0.4.1", "0.5.0", "0.6.1", "0.7.1", "0.8.0", "0.9.1"])
@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("", ""),
        (MEGATRON, ""),
        (f"{R}.tensor_model_parallel_size=12", "parallel-layout"),
        ("data.train_batch_size=16", "batch-config"),
        (f"{A}.ppo_micro_batch_size_per_gpu=3", "batch-config"),
        (f"{A}.use_kl_loss=True", "batch-config"),
        (f"{MEGATRON} {A}.megatron.pipeline_model_parallel_size=3", "parallel-layout"),
        ("trainer.n_gpu_per_node=4", "config-key"),
    ],
)
def test_rules_of_every_release(project, verl, overrides, said):
    assert project.judge(f"{JOB} {overrides}", verl=verl).said == said


@pytest.mark.parametrize(
    ("verl", "overrides", "said"),
    [
        ("0.5.0", f"data.train_batch_size=66 {A}.use_dynamic_bsz=True", "batch-config"),
        ("0.6.1", f"data.train_batch_size=66 {A}.use_dynamic_bsz=True", ""),
        ("0.6.1", "data.train_batch_size=66", "batch-config"),
        ("0.6.1", f"data.train_batch_size=66 {R}.n=2", ""),
        ("0.7.1", "data.train_batch_size=80", ""),
        ("0.8.0", "data.train_batch_size=80", "batch-config"),
        ("0.9.1", "data.train_batch_size=80", "batch-config?"),
        ("0.9.1", "data.train_batch_size=80 trainer.use_v1=False", "batch-config"),
        ("0.6.1", f"{A}.ppo_micro_batch_size=8", "batch-config"),
        ("0.6.1", f"{A}.ppo_micro_batch_size=8 {A}.ppo_micro_batch_size_per_gpu=null", ""),
        ("0.6.1", f"{A}.ppo_micro_batch_size=2 {A}.ppo_micro_batch_size_per_gpu=null", "batch-config"),
        ("0.6.1", f"{A}.ppo_micro_batch_size_per_gpu=3 {A}.use_dynamic_bsz=True", "batch-config"),
        ("0.9.1", f"{A}.ppo_micro_batch_size_per_gpu=3 {A}.use_dynamic_bsz=True", ""),
        ("0.6.1", "algorithm.adv_estimator=gae critic.model.path=models/small", "batch-config"),
        ("0.6.1", f"{A}.use_dynamic_bsz=True {A}.ppo_max_token_len_per_gpu=512", "context-overflow"),
        ("0.9.1", f"{A}.use_dynamic_bsz=True {A}.ppo_max_token_len_per_gpu=512", "context-overflow?"),
        ("0.4.1", f"{SP}=2", "parallel-layout"),
        ("0.4.1", f"{SP}=2 {M}.use_remove_padding=True", ""),
        ("0.9.1", f"{SP}=3", "parallel-layout"),
        ("0.9.1", f"{R}.data_parallel_size=4", "parallel-layout"),
        ("0.9.1", f"{R}.expert_parallel_size=4", "parallel-layout"),
        ("0.6.1", f"{R}.mode=sync", ""),
        ("0.7.0", f"{R}.mode=sync", "config-key"),
        ("0.6.1", f"{R}.max_num_batched_tokens=512", "context-overflow"),
        ("0.6.1", f"{R}.max_num_batched_tokens=512 {R}.enable_chunked_prefill=False", ""),
        ("0.9.1", f"{R}.max_num_batched_tokens=512", ""),
        ("0.4.1", "data.max_response_length=3584", ""),
        ("0.4.1", "data.max_response_length=3585", "context-overflow"),
        ("0.4.1", f"data.max_response_length=3585 +{M}.override_config.max_position_embeddings=8192", ""),
        ("0.9.1", "data.max_response_length=3585", "context-overflow?"),
        ("0.9.1", f"{R}.max_model_len=5000", "context-overflow"),
        ("0.9.1", f"{M}.path=models/small/", "config-key"),
        ("0.9.1", "+trainer.mine=1 ++trainer.nnodes=1 +data.seed=1 hydra.run.dir=. ~trainer.default_hdfs_dir", ""),
        ("0.9.1", "+trainer.nnodes=1", "config-key"),
        ("0.9.1", "--trainer.nnodes=1", "config-key"),
        ("0.9.1", "model_engine=megatron " + f"{A}.megatron.tensor_model_parallel_size=2", ""),
        ("0.9.1", f"{A}.megatron.tensor_model_parallel_size=2", "config-key"),
        ("0.9.1", "data.val_files=\"['data/train.parquet', 'data/gone.parquet']\"", "path-missing?"),
        ("0.9.1", "data.train_batch_size=16 $(cat more)", ""),
        ("0.9.1", "trainer.n_gpus_per_node=$SLURM_GPUS_ON_NODE", ""),
        ("2.0.0", "data.train_batch_size=16 trainer.new=1", "batch-config? config-key?"),
    ],
)
def test_rules_by_release(project, verl, overrides, said):
    assert project.judge(f"{JOB} {overrides}", verl=verl).said == said


@pytest.mark.parametrize(("verl", "said"), [("0.5.0", ""), ("0.6.0", "config-key")])
def test_the_rollout_engine_must_be_named(project, verl, said):
    assert project.judge(f"{MAIN} {BASE}", verl=verl).said == said


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        (f"{R}.tensor_parallel_size=1", f"{R}.tensor_model_parallel_size"),
        ("trainer.total_epoch=1", "trainer.total_epochs"),
        ("actor_rollout.model.path=x", f"{M}.path"),
        (f"{A}.param_offload=True", f"{A}.fsdp_config.param_offload"),
        ("trainer.colour=red", "+trainer.colour=red"),
    ],
)
def test_a_wrong_key_gets_the_right_name(project, wrong, right):
    assert project.judge(f"{JOB} {wrong}", verl="0.6.1").failure.fix.splitlines()[-1] == f"  {right}"


@pytest.mark.parametrize(
    ("verl", "overrides", "said"),
    [
        ("0.4.1", f"{R}.enforce_eager=False", "config-key"),
        ("0.4.1", f"{R}.enforce_eager=False {R}.free_cache_engine=False", ""),
        ("0.5.0", f"{R}.enforce_eager=False", ""),
        ("0.4.1", f"{R}.pipeline_model_parallel_size=1", "config-key"),
        ("0.6.1", "trainer.logger=console,wandb", "config-key"),
        ("0.6.1", "trainer.logger=[console,wandb] trainer.project_name=\\'a,b\\'", ""),
        ("0.6.1", "data.seed=1,2 --multirun", ""),
        ("0.6.1", "data.train_batch_size=16 --cfg job", ""),
        ("0.6.1", f"{MEGATRON} {A}.megatron.tensor_model_parallel_size=8 trainer.n_gpus_per_node=8", "parallel-layout"),
        ("0.6.1", f"{MEGATRON} {A}.megatron.tensor_model_parallel_size=2", ""),
        ("0.9.1", f"{A}.ppo_micro_batch_size_per_gpu=3 trainer.val_only=True", ""),
        ("0.3.0.post1", f"actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu=2 {R}.colour=red", "config-key"),
    ],
)
def test_what_stops_hydra_or_the_workers(project, verl, overrides, said):
    assert project.judge(f"{JOB} {overrides}", verl=verl).said == said


def test_a_cluster_that_is_named_in_the_config_is_not_this_node(project):
    script = f"CUDA_VISIBLE_DEVICES=0 {JOB}"
    assert project.judge(script, verl="0.6.1").said == "ray-resources"
    assert project.judge(f"{script} +ray_kwargs.ray_init.address=head:6379", verl="0.6.1").said == ""


def test_the_table_shows_the_job_as_it_was_understood(project):
    (row,) = process_rows(project.judge(f"{JOB} trainer.nnodes=2", verl="0.6.1").job)
    assert astuple(row) == ("verl trainer", "job.sh:1", "4 x 2 nodes", "", "FSDP, vLLM TP 2 colocated")


def test_a_namesake_in_another_section_is_not_offered(project):
    assert f"{R}.dtype" not in project.judge(f"{JOB} {A}.dtype=float16", verl="0.6.1").failure.fix


def test_without_verl_a_key_of_any_release_passes(project):
    assert project.judge(f"{MAIN} {BASE} trainer.use_legacy_worker_impl=auto +data.shuffle=True").said == ""


@pytest.mark.parametrize(("before", "said"), [("cd fork;", ""), ("PYTHONPATH=fork", ""), ("", "config-key")])
def test_a_checkout_wins_over_the_installed_release(project, before, said):
    project.write("fork/verl/__init__.py", "")
    project.write("fork/verl/version/version", "0.1\n")
    project.write("fork/verl/trainer/config/ppo_trainer.yaml", "retriever: {topk: 1}\ndata: {train_batch_size: 8}")
    verdict = project.judge(f"{before} {MAIN} retriever.topk=3", verl="0.6.1")
    assert ("config-key" in verdict.fails) == bool(said)
    assert verdict.job.processes[0].settings.release.before("0.2") != bool(said)


def test_a_recipes_missing_config_is_not_taken_for_verls(project):
    project.write("recipe/main.py", "@hydra.main(config_path='config', config_name='ppo_trainer')\ndef main(): ...")
    assert project.judge(f"python -m recipe.main {BASE} agent.turns=2", verl="0.6.1").said == ""


@pytest.mark.parametrize(
    ("before", "said"),
    [
        ("#SBATCH -N 2\n#SBATCH --gres=gpu:4", "ray-resources?"),
        ("#SBATCH -N 2\n#SBATCH --gres=gpu:4\nray start --head\nsrun -N1 ray start --address $(hostname):6379 &", ""),
        ("if [ $(rank) = 0 ]; then ray start --head --num-gpus 4; else ray start --address h:1 --block; fi", ""),
    ],
)
def test_several_nodes_must_be_joined_to_ray(project, before, said):
    assert project.judge(f"{before}\n{JOB} trainer.nnodes=2", verl="0.6.1").said == said


def test_a_key_of_another_release_says_which(project):
    assert "came with verl 0.6.0" in project.judge(f"{JOB} {R}.data_parallel_size=1", verl="0.5.0").failure.message
    assert "after 0.7.1" in project.judge(f"{JOB} trainer.use_legacy_worker_impl=auto", verl="0.9.1").failure.message


def test_a_space_after_a_backslash_is_the_only_finding(project):
    finding = project.judge(f"{MAIN} \\\n  data.shuffle=True \\ \n  {BASE}", verl="0.6.1").failure
    assert ("backslash" in finding.message, finding.evidence[0].line) == (True, 2)


def test_the_nearest_values_work(project):
    script = f"{JOB} {A}.ppo_micro_batch_size_per_gpu=3"
    edits = project.judge(script, verl="0.6.1").failure.fix.splitlines()[1:]
    assert len(edits) >= 2
    assert all(project.judge(f"{script} {edit}", verl="0.6.1").said == "" for edit in edits)


def test_a_config_of_the_users_lies_between_the_defaults_and_the_overrides(project):
    project.write("conf/mine.yaml", "defaults: [ppo_trainer, _self_]\ntrainer:\n  nnodes: 3\n  note: ${data.shuffle}\n")
    script = f"{JOB} --config-path=$PWD/conf --config-name=mine trainer.note=x"
    verdict = project.judge(script, verl="0.6.1")
    assert any((line.file or "").endswith("mine.yaml") for line in verdict.found("fail")[0].evidence)
    assert project.judge(f"{script} trainer.nnodes=1", verl="0.6.1").said == ""
    assert project.judge(f"{JOB} --config-path=/gone --config-name=mine trainer.note=x", verl="0.6.1").fails == []


@pytest.mark.parametrize(("body", "said"), [("validate_config(config)", "batch-config?"), ("train(config)", "")])
def test_a_recipe_with_a_trainer_of_its_own_only_warns(project, body, said):
    project.write("recipe/main.py", f"@hydra.main(config_path='config', config_name='mine')\ndef main(config): {body}")
    project.write("recipe/config/mine.yaml", "defaults: [ppo_trainer]\ndata: {gen_batch_size: 1}")
    script = f"python -m recipe.main {BASE} {R}.name=vllm data.gen_batch_size=9 data.train_batch_size=16"
    assert project.judge(script, verl="0.6.1").said == said


@pytest.mark.parametrize(
    ("before", "overrides", "said"),
    [
        ("export CUDA_VISIBLE_DEVICES=0,1", "", "ray-resources"),
        ("export CUDA_VISIBLE_DEVICES=0,1 RAY_ADDRESS=head:6379", "", ""),
        ("ray start --head --num-gpus 2", "", "ray-resources"),
        ("ray start --head --num-gpus 4", "", ""),
        ("ray start --head --num-gpus 4", "trainer.nnodes=2", "ray-resources?"),
        ("#SBATCH --nodes=1 --gres=gpu:4", "trainer.nnodes=2", "ray-resources"),
        (
            "#SBATCH --nodes=2 --gres=gpu:4\nray start --head\nsrun -N1 ray start --address h:1 &",
            "trainer.nnodes=2",
            "",
        ),
        ("export CUDA_VISIBLE_DEVICES=0,1,2,3 ROCR_VISIBLE_DEVICES=0", "", "gpu-not-visible"),
        (EXPANDABLE, "", "allocator-conflict"),
        (EXPANDABLE, f"{R}.free_cache_engine=False", ""),
        (EXPANDABLE, f"{R}.name=sglang", "allocator-conflict?"),
        (EXPANDABLE, f"{R}.name=sglang +{R}.engine_kwargs.sglang.enable_memory_saver=False", ""),
        (f"ray start --head\n{EXPANDABLE}", "", "config-key?"),  # it comes too late to reach the workers
    ],
)
def test_ray_and_its_workers(project, before, overrides, said):
    assert project.judge(f"{before}\n{JOB} {overrides}", verl="0.6.1", vllm="0.11.0").said == said


def test_what_other_checks_read(project):
    script = f"{JOB} trainer.nnodes=2 +ray_kwargs.ray_init.runtime_env.env_vars.NCCL_DEBUG=INFO"
    (process,) = project.judge(script, verl="0.9.1").job.processes
    assert process.placement_groups == ((4.0,), (4.0,))
    assert [known(process.engine.tp), known(process.engine.max_model_len)] == [2, 1024]
    assert [known(process.training.shard_gpus), known(process.training.dtype)] == [8, "float32"]
    assert known(process.runtime_env["NCCL_DEBUG"]) == "INFO"


@pytest.mark.parametrize(("override", "said"), [("{}={{a:1}}", "config-key"), ("+{}={{a:1}}", ""), ("{}={{}}", "")])
def test_only_a_plus_adds_keys_to_an_empty_mapping(project, override, said):
    assert project.judge(f"{JOB} '{override.format(f'{M}.override_config')}'", verl="0.7.0").said == said


@pytest.mark.parametrize(("context", "said"), [(1, "context-overflow?"), (2, "")])
def test_megatrons_dynamic_batch_holds_a_sequence(project, context, said):
    keys = f"{A}.use_dynamic_bsz=true {A}.ppo_max_token_len_per_gpu=600 {A}.megatron.context_parallel_size={context}"
    lengths = "data.max_prompt_length=512 data.max_response_length=512"
    assert project.judge(f"{JOB} --config-name ppo_megatron_trainer {keys} {lengths}", verl="0.7.0").said == said
