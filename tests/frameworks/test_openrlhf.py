import pytest

from rldoctor.job.values import known

MAIN = "python -m openrlhf.cli.train_ppo_ray"
NEW = (
    f"{MAIN} --actor.model_name_or_path models/small --reward.remote_url reward.py --actor.num_gpus_per_node 2 "
    "--ref.num_gpus_per_node 2 --vllm.num_engines 2 --algo.advantage.estimator rloo --rollout.n_samples_per_prompt 4"
)
OLD = (
    f"{MAIN} --pretrain models/small --remote_rm_url reward.py --actor_num_gpus_per_node 2 --ref_num_gpus_per_node 2 "
    "--vllm_num_engines 2 --advantage_estimator rloo --n_samples_per_prompt 4"
)
OLD_WITH_REWARD_MODEL = OLD.replace("--remote_rm_url reward.py", "--reward_pretrain models/small")


@pytest.mark.parametrize(
    ("release", "script", "said"),
    [
        ("0.10.1", OLD, ""),
        ("0.10.2", OLD, "config-key"),
        ("0.10.1", NEW, "config-key"),
        ("0.10.2", NEW, ""),
        ("0.11.2", f"{NEW} --train.colocate_all", ""),
        ("0.11.2", f"{NEW} --train.colocate_all --vllm.num_engines 4", "parallel-layout"),
        ("0.8.5", f"{OLD} --colocate_all_models --vllm_num_engines 4", "parallel-layout"),
        ("0.11.2", f"{NEW} --train.colocate_all --vllm.num_engines 4 --train.async_enable", ""),
        ("0.11.2", f"{NEW} --train.colocate_all --train.async_enable --vllm.enable_sleep", "config-key"),
        ("0.11.2", f"{NEW} --train.async_enable --vllm.enable_sleep", ""),
        ("0.11.2", f"{NEW} --train.colocate_actor_ref --ref.num_gpus_per_node 4", "parallel-layout"),
        ("0.11.2", f"{NEW} --train.colocate_actor_ref --ref.num_gpus_per_node 4 --algo.kl.init_coef 0", ""),
        ("0.11.2", f"{NEW} --vllm.tensor_parallel_size 8", "parallel-layout"),
        ("0.11.2", f"{NEW} --ds.ring_attn_size 4", "parallel-layout"),
        ("0.11.2", f"{NEW} --rollout.n_samples_per_prompt 1", "batch-config"),
        ("0.8.5", f"{OLD} --advantage_estimator dr_grpo --n_samples_per_prompt 1", "batch-config?"),
        ("0.11.2", f"{NEW} --rollout.batch_size 2 --rollout.micro_batch_size 8", "batch-config"),
        ("0.7.0", f"{OLD} --rollout_batch_size 33", "batch-config"),
        ("0.8.5", f"{OLD} --rollout_batch_size 33", ""),
        ("0.11.2", f"{NEW} --train.micro_batch_size 3", "batch-config"),
        ("0.11.2", f"{NEW} --train.micro_batch_size 3 --train.dynamic_batch_enable", ""),
        ("0.11.2", f"{NEW} --data.max_len 8192", "context-overflow"),
        ("0.8.5", f"{OLD} --generate_max_len 4000", "context-overflow"),
        ("0.11.2", f"{NEW} --algo.advantage.estimator grpo", "config-key"),
        ("0.11.2", f"{NEW} --ds.packing_samples true", "config-key"),
        ("0.11.2", f"{NEW} --ds.zero-stage 3", "config-key"),
        ("0.11.2", f"{NEW} --reward.clip_range -5 5 --actor.adam.lr 1e-6 --ds.zero 3", ""),
        ("0.11.2", NEW.replace("--reward.remote_url reward.py", ""), "config-key"),
        ("0.11.2", f"{NEW} --data.prompt_dataset data/gone.jsonl,Org/name", "path-missing?"),
        ("0.8.5", f"{OLD} --eval_dataset Org/name", ""),
        ("0.8.5", f"{OLD_WITH_REWARD_MODEL} --eval_dataset Org/name", "config-key"),
        ("0.8.5", f"{OLD_WITH_REWARD_MODEL} --dynamic_filtering", "config-key"),
        ("0.8.5", OLD_WITH_REWARD_MODEL, ""),
        ("0.11.2", f"{NEW} --train.partial_rollout_enable", "config-key"),
        ("0.10.1", f"{OLD} --partial_rollout --async_train", ""),
        ("0.11.2", f"{NEW} --rollout.vllm_generate_batch_size 2048", "config-key"),
        ("0.11.2", f"{NEW} --rollout.vllm_generate_batch_size 512", ""),
        ("0.8.5", f"{OLD} --packing_samples --vllm_num_engines 0", "config-key"),
        ("0.8.5", f"{OLD} --packing_samples", ""),
        ("0.7.0", f"{OLD} --vllm_num_engines 3", "parallel-layout"),
        ("0.7.1", f"{OLD} --vllm_num_engines 3", ""),
        ("0.7.0", f"{OLD} --advantage_estimator gae --critic_num_gpus_per_node 4", "parallel-layout"),
        ("0.7.0", f"{OLD} --advantage_estimator gae --critic_num_gpus_per_node 1", ""),
        ("0.12.0", f"{NEW} --train.colocate_all --vllm.num_engines 4", "parallel-layout?"),
    ],
)
def test_settings(project, release, script, said):
    assert project.judge(script, openrlhf=release).said == said


def test_pairing_two_roles_is_offered_where_that_is_enough(project):
    script = f"ray start --head --num-gpus 4\n{NEW}"
    (finding,) = project.judge(script, openrlhf="0.11.2").found("warn")
    assert finding.fix.endswith("\n  --train.colocate_actor_ref")
    assert project.judge(f"{script} --train.colocate_actor_ref", openrlhf="0.11.2").said == ""


def test_flags_of_the_other_generation_are_one_finding_with_the_right_names(project):
    verdict = project.judge(OLD, openrlhf="0.11.2")
    assert "  --algo.advantage.estimator" in verdict.failure.fix
    assert known(verdict.job.processes[0].gpus) == 2


@pytest.mark.parametrize("script", [OLD, NEW])
def test_either_generation_is_read_where_none_is_installed(project, script):
    assert project.judge(script).said == ""


@pytest.mark.parametrize(
    ("flags", "gpus"),
    [
        ("", [2, 2, 2]),
        ("--algo.kl.init_coef 0", [2, 2]),
        ("--train.colocate_actor_ref", [2, 2]),
        ("--train.colocate_all", [2]),
        ("--train.colocate_all --train.async_enable", [2, 2]),
        ("--algo.advantage.estimator gae", [2, 2, 8, 2]),
        ("--algo.advantage.estimator gae --train.colocate_all --train.colocate_critic_reward", [2, 8]),
    ],
)
def test_placement(project, flags, gpus):
    (process,) = project.judge(f"{NEW} {flags}", openrlhf="0.11.2").job.processes
    assert [len(group) for group in process.placement_groups] == gpus


@pytest.mark.parametrize(
    ("before", "address", "said"),
    [
        ("ray start --head --num-gpus 6", "127.0.0.1:8265", ""),
        ("ray start --head --num-gpus 4", "127.0.0.1:8265", "ray-resources?"),
        ("#SBATCH --nodes=1\nray start --head --num-gpus 4", "127.0.0.1:8265", "ray-resources"),
        ("CUDA_VISIBLE_DEVICES=0,1,2,3 ray start --head", "127.0.0.1:8265", "ray-resources?"),
        ("CUDA_VISIBLE_DEVICES=0,1,2,3 ray start --head --num-gpus 6", "127.0.0.1:8265", "gpu-not-visible"),
        ("export CUDA_VISIBLE_DEVICES=0", "head:8265", ""),
        ("ray start --head --dashboard-port 8266", "127.0.0.1:8265", "server-unreachable"),
        ("ray start --head\nray start --head", "127.0.0.1:8265", "port-in-use"),
        ("ray start --head\nray stop\nray start --head", "127.0.0.1:8265", ""),
    ],
)
def test_ray(project, before, address, said):
    assert (
        project.judge(f"{before}\nray job submit --address http://{address} -- {NEW}", openrlhf="0.11.2").said == said
    )


def test_the_fix_for_too_few_gpus_fits(project):
    script = f"#SBATCH --nodes=1\nray start --head --num-gpus 4\n{NEW}"
    edit = project.judge(script, openrlhf="0.11.2").failure.fix.splitlines()[-1]
    assert project.judge(f"{script} {edit}", openrlhf="0.11.2").said == ""


@pytest.mark.parametrize(("flags", "said"), [("--train.colocate_all", "allocator-conflict"), ("", "")])
def test_the_allocator_in_the_runtime_environment(project, flags, said):
    runtime = """'{"env_vars": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}}'"""
    script = f"ray job submit --runtime-env-json {runtime} -- {NEW} --vllm.enable_sleep {flags}"
    assert project.judge(script, openrlhf="0.10.2", vllm="0.19.1").said == said


def check_out(project, tests=""):
    sizes = [f"--{role}_num_nodes" for role in ("actor", "ref", "reward")] + ["--reward_num_gpus_per_node"]
    flags = [word for word in OLD.split() if word.startswith("--") and word != "--remote_rm_url"]
    parser = "".join(f"parser.add_argument('{flag}', default=1)\n" for flag in (*flags, *sizes))
    parser += "parser.add_argument('--remote_rm_url')\nparser.add_argument('--reward_pretrain')\n"
    project.write("openrlhf/__init__.py", "")
    project.write("version.txt", "0.8.5")
    project.write("openrlhf/cli/train_ppo_ray.py", parser + tests)


@pytest.mark.parametrize(("refused", "said"), [("'rloo', 'group_norm'", "batch-config"), ("'x',", "batch-config?")])
def test_a_single_sample_fails_where_a_checkout_refuses_it(project, refused, said):
    check_out(project, f"if args.advantage_estimator in [{refused}]:\n  assert args.n_samples_per_prompt > 1\n")
    assert project.judge(f"{OLD} --n_samples_per_prompt 1").said == said


@pytest.mark.parametrize(("model", "said"), [("--reward_pretrain models/small", "ray-resources?"), ("", "")])
def test_a_fork_that_names_no_reward_model_needs_no_gpus_for_one(project, model, said):
    check_out(project)
    job = OLD.replace("--remote_rm_url reward.py", f"--reward_num_nodes 8 {model}")
    assert project.judge(f"ray start --head --num-gpus 8\n{job}").said == said


@pytest.mark.parametrize(("rest", "said"), [("", "batch-config"), (" --micro_train_batch_size 1", "")])
def test_flags_that_differ_between_branches_may_hold_any_other(project, rest, said):
    choice = f"if grep -q x y; then more='--seed 1{rest}'; else more='--seed 2{rest}'; fi"
    assert project.judge(f"{choice}\n{OLD} --train_batch_size 6 $more", openrlhf="0.8.5").said == said


@pytest.mark.parametrize(("sent", "said"), [("ray start --address a:6379", ""), ("ray stop", "ray-resources?")])
def test_nodes_that_join_by_ssh_may_bring_the_gpus(project, sent, said):
    script = f'ray start --head --num-gpus 2\nssh $NODE "cd $WORK; {sent}"\n{OLD}'
    assert project.judge(script, openrlhf="0.8.5").said == said
