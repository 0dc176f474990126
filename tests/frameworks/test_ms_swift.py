"""ms-swift's launch forms and rules, each with the fault and with its nearest working neighbour."""

import json

import pytest

import rldoctor
from rldoctor.job.model import PortUse
from rldoctor.job.values import known
from rldoctor.models import model_of

INPUTS = "--model models/small --dataset data/train.parquet"
FLAGS = f"--rlhf_type grpo {INPUTS} --reward_funcs format --per_device_train_batch_size 8"
GRPO = f"swift rlhf {FLAGS}"
COLOCATE = f"{GRPO} --use_vllm true --vllm_mode colocate"
CLIENT = f"CUDA_VISIBLE_DEVICES=0 {GRPO} --use_vllm true --vllm_mode server --vllm_server_host 127.0.0.1"
SERVER = "CUDA_VISIBLE_DEVICES=1 swift rollout --model models/small"
MEGATRON = (
    f"NPROC_PER_NODE=4 megatron rlhf --rlhf_type grpo {INPUTS} --reward_funcs format --vllm_mode colocate "
    "--global_batch_size 32"
)


def judge(project, script, release="4.6.0"):
    return project.judge(script, ms_swift=release, transformers="4.57.6", torch="2.8.0", vllm="0.11.0")


def trainer(verdict):
    return next(process for process in verdict.job.processes if process.role == "trainer")


@pytest.mark.parametrize(
    ("command", "gpus", "nodes"),
    [
        (GRPO, 1, None),
        (f"NPROC_PER_NODE=4 {GRPO}", 4, 1),
        (f"export NNODES=2 NODE_RANK=0 NPROC_PER_NODE=4\n{GRPO}", 4, 2),
        (f"NPROC_PER_NODE=2 python -m swift.cli.main rlhf {FLAGS}", 2, 1),
        (f"NPROC_PER_NODE=2 python -m swift.cli.rlhf {FLAGS}", 1, None),  # only the command reads the variable
        (f"torchrun --nproc_per_node 2 -m swift.cli.rlhf {FLAGS}", 2, 1),
        (MEGATRON, 4, 1),
    ],
)
def test_ranks_come_from_the_environment(project, command, gpus, nodes):
    verdict = judge(project, command)
    process = trainer(verdict)
    assert (process.framework, known(process.gpus), known(process.nodes)) == ("ms-swift", gpus, nodes)
    assert verdict.said == ""


@pytest.mark.parametrize(
    ("base", "bad", "good", "said"),
    [
        (GRPO, "--num_generatons 4", "--num_generations 4", "config-key"),
        (
            GRPO,
            "--num_generatons 4 --ignore_args_error true",
            "--num_generations 4 --ignore_args_error true",
            "config-key?",
        ),
        (GRPO, "--train_type full", "--tuner_type full", "config-key"),
        (GRPO, "--tuner_type ful", "--tuner_type full", "config-key"),
        (GRPO, "--torch_dtype bf16", "--torch_dtype bfloat16", "config-key"),
        (GRPO, "--lora_rank 8.0", "--lora_rank 8", "config-key"),
        (GRPO, "--lora_rank 8 lora_alpha 16", "--target_modules q_proj v_proj", "config-key"),
        (GRPO, "--target_modules q_proj lora_rank 8", "--target_modules q_proj --lora_rank 8", "config-key?"),
        (GRPO, "--save_only_model ture", "--save_only_model true", "config-key"),
        (GRPO, "--lora_rank --seed 1", "--log_completions --seed 1", "config-key"),
        (GRPO, "--deepspeed zero4", "--deepspeed zero3", "config-key"),
        (GRPO, "--loss_type drgrpo", "--loss_type dr_grpo", "config-key"),
        (GRPO, "--use_vllm true", "--use_vllm false", "config-key"),
        (GRPO, "--vllm_mode colocate", "--vllm_mode colocate --use_vllm", "config-key"),
        (GRPO, "--use_vllm true --vllm_mode server", "", "config-key"),
        (COLOCATE, "--async_generate true", "--async_generate false", "config-key"),
        (GRPO, "--padding_free true", "--padding_free true --attn_impl flash_attn", "config-key"),
        (GRPO, "--use_liger_kernel true --log_entropy true", "--log_entropy true", "config-key"),
        (GRPO, "--reward_funcs soft_overlong", "--reward_funcs soft_overlong --soft_cache_length 64", "config-key"),
        (GRPO, "--reward_funcs acuracy", "--reward_funcs accuracy", "config-key"),
        (GRPO, "--reward_weights 1 2", "--reward_weights 1", "config-key"),
        (GRPO, "--streaming true", "--streaming true --max_steps 9", "config-key"),
        (f"{GRPO} --quant_method bnb --quant_bits 4", "--tuner_type full", "--tuner_type lora", "config-key"),
        (CLIENT, "--vllm_server_host http://node1", "--vllm_server_host node1", "server-unreachable"),
        (CLIENT, "--vllm_server_host node1:8000", "--vllm_server_host fd00::8000", "server-unreachable"),
        (CLIENT.replace("--reward_funcs format", ""), "", "# swift rollout --gym_env maths", "config-key?"),
        (CLIENT.replace("--reward_funcs format", ""), "", "--use_gym_env true", "config-key?"),
        (COLOCATE, "--vllm_reasoning_parser qwen3", "", "config-key"),
        (f"{GRPO} --teacher_model_server http://t:1", "--teacher_model models/small", "", "config-key"),
        (f"{GRPO} --rlhf_type gkd --teacher_model_server http://t:1", "", "--gkd_logits_topk 9", "config-key"),
        (f"{GRPO} --teacher_model models/small", "--use_liger_kernel true", "--use_liger_kernel false", "config-key"),
        (f"{CLIENT} --async_generate true", "--rlhf_type gkd", "", "config-key"),
        (f"{GRPO} --off_policy_sequence_mask_delta 0.1", "--use_liger_kernel true", "", "config-key"),
        (f"{GRPO} --use_liger_kernel true --importance_sampling_level", "sequence_token", "sequence", "config-key"),
        (GRPO, "--temperature 0", "--temperature 0.1", "config-key?"),
        (COLOCATE, "--top_p 90", "--top_p 1", "config-key"),
        (GRPO, "--report_to tensorboard,swanlab", "--report_to tensorboard swanlab", "config-key"),
        (GRPO, "--rlhf_type dpo", "", "config-key?"),
        (GRPO, "--num_generations 1", "--num_generations 1 --teacher_model models/small", "batch-config"),
        (GRPO, "--num_generations 16", "--num_generations 16 --gradient_accumulation_steps 2", "batch-config"),
        (GRPO, "--generation_batch_size 12 --num_generations 4", "--generation_batch_size 16", "batch-config"),
        (GRPO, "--split_dataset_ratio 0.1", "--split_dataset_ratio 0.1 --eval_strategy no", "batch-config"),
        (f"NPROC_PER_NODE=3 {COLOCATE}", "--vllm_tensor_parallel_size 2", "", "parallel-layout"),
        (f"NPROC_PER_NODE=8 {COLOCATE}", "--vllm_tensor_parallel_size 8", "", "parallel-layout"),
        (COLOCATE, "--vllm_max_model_len 8192", "--vllm_max_model_len 4096", "context-overflow"),
        (COLOCATE, "--vllm_max_model_len 256", "--vllm_max_model_len 1024", "context-overflow?"),
        (MEGATRON, "--context_parallel_size 3", "--context_parallel_size 2", "parallel-layout"),
        (MEGATRON, "--pipeline_model_parallel_size 4", "--pipeline_model_parallel_size 2", "parallel-layout"),
        (MEGATRON, "--expert_model_parallel_size 2", "", "parallel-layout"),
        (MEGATRON, "--micro_batch_size 2", "--micro_batch_size 2 --steps_per_generation 2", "batch-config"),
        (MEGATRON, "--global_batch_size 30", "--global_batch_size 64", "batch-config"),
        (MEGATRON, "--num_iterations 2", "--num_iterations 1", "config-key"),
        (MEGATRON, "--per_device_train_batch_size 1", "--micro_batch_size 1", "config-key"),
        (f"{SERVER} &\n{CLIENT}", "--vllm_server_port 8001", "--vllm_server_port 8000", "server-unreachable"),
        (f"{SERVER} &\n{CLIENT}", "--vllm_server_group_port 8000", "--vllm_server_group_port 9000", "port-in-use"),
        (CLIENT, "127.0.0.2", "127.0.0.2 --vllm_server_port 8000 8000", "config-key"),
        (SERVER, "--vllm_tensor_parallel_size 2", "", "gpu-not-visible"),
        (SERVER, "--tensor_parallel_size 1", "--vllm_tensor_parallel_size 1", "config-key"),
        (f"{SERVER} --vllm_enable_lora true &\n{CLIENT}", "--lora_rank 32", "--lora_rank 16", "weight-sync-mismatch"),
    ],
)
def test_flags(project, base, bad, good, said):
    assert judge(project, f"{base} {bad}").said == said
    assert judge(project, f"{base} {good}").said == ""


@pytest.mark.parametrize(
    ("bad", "good", "said"),
    [
        (f"CUDA_VISIBLE_DEVICES=0,1 NPROC_PER_NODE=4 {GRPO}", f"NPROC_PER_NODE=4 {GRPO}", "gpu-not-visible"),
        (f"CUDA_VISIBLE_DEVICES=0,1 {COLOCATE}", f"CUDA_VISIBLE_DEVICES=0,1 {GRPO}", "parallel-layout"),
        (
            f"CUDA_VISIBLE_DEVICES=0,1,2 NPROC_PER_NODE=2 {GRPO}",
            f"CUDA_VISIBLE_DEVICES=0,1,2 NPROC_PER_NODE=3 {GRPO}",
            "parallel-layout",
        ),
        (f"NNODES=2 NODE_RANK=2 {GRPO}", f"NNODES=2 NODE_RANK=1 {GRPO}", "parallel-layout"),
        (f"NPROC_PER_NODE=2 torchrun --standalone --no-python {GRPO}", GRPO, "parallel-layout?"),
        (f"{SERVER.replace('=1', '=0')} &\n{CLIENT}", f"{SERVER} &\n{CLIENT}", "gpu-shared"),
        (f"{SERVER}\n{CLIENT}", CLIENT, "server-unreachable?"),
        (f"{SERVER} &\nMASTER_PORT=8000 {CLIENT}", f"{SERVER} &\nMASTER_PORT=29501 {CLIENT}", "port-in-use"),
        (f"{SERVER} &\nCUDA_VISIBLE_DEVICES=0 {COLOCATE}", COLOCATE, "config-key?"),
        (f"CUDA_VISIBLE_DEVICES=1 vllm serve models/small &\n{CLIENT}", CLIENT, "server-api-mismatch"),
        (GRPO.replace("--reward_funcs format", ""), GRPO.replace("--reward_funcs format", "--gym_env a"), "config-key"),
        (GRPO.replace("--dataset data/train.parquet", ""), GRPO.replace(".parquet", ".parquet#10"), "config-key"),
    ],
)
def test_launches(project, bad, good, said):
    assert judge(project, bad).said == said
    assert judge(project, good).said == ""


@pytest.mark.parametrize(
    ("script", "broken", "working"),
    [
        (f"{GRPO} --train_type full", "4.6.0", "3.12.6"),
        (f"{GRPO} --use_vllm true", "3.11.1", "3.10.0"),
        (f"{GRPO} --per_device_train_batch_size 1 --eval_strategy no", "3.7.0", "3.6.4"),  # 16 steps by default
        (f"{GRPO} --eval_steps 9", "3.5.3", "3.6.0"),  # it evaluated by default
        (f"{SERVER} --tensor_parallel_size 1", "3.12.6", "3.6.4"),
        (f"PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True {COLOCATE} --sleep_level 1", "3.8.3", "3.9.0"),
        (f"CUDA_VISIBLE_DEVICES=0,1,2 {GRPO} --use_vllm true --eval_strategy no", "3.3.1", "3.5.0"),
    ],
)
def test_releases_differ(project, script, broken, working):
    assert judge(project, script, broken).fails
    assert judge(project, script, working).said == ""


def test_each_server_binds_the_group_port_of_its_place_in_the_list(project):
    second = f"{SERVER.replace('=1', '=2')} --port 8001"
    verdict = judge(project, f"{SERVER} &\n{second} &\n{CLIENT} 127.0.0.1 --vllm_server_port 8000 8001")
    ports = [port for process in verdict.job.processes for port in process.ports]
    assert [port.number.value for port in ports if port.use is PortUse.WEIGHT_GROUP] == [51216, 51217]
    assert verdict.said == ""


CONFIG = """\
ENV:
  NPROC_PER_NODE: 2
rlhf_type: grpo
model: models/small
dataset: [data/train.parquet]
reward_funcs: [format, repetition]
per_device_train_batch_size: 3
"""


def test_a_config_file_comes_first_and_flags_win(project):
    project.write("job.yaml", CONFIG)
    failure = judge(project, "swift rlhf job.yaml").failure
    assert "6 (3 per device x 2 processes x 1 step)" in failure.message
    assert "\n  per_device_train_batch_size: 4" in failure.fix
    assert judge(project, "swift rlhf job.yaml --num_generations 6").said == ""
    assert "first argument" in judge(project, "swift rlhf --config job.yaml").failure.fix


def test_before_4_1_a_config_file_wins_over_flags(project):
    project.write("job.yaml", CONFIG.partition("2\n")[2])
    verdict = judge(project, "swift rlhf --config job.yaml --per_device_train_batch_size 8", "4.0.0")
    assert verdict.fails == ["batch-config"]


def test_a_config_file_that_is_absent_is_not_passed(project):
    assert "could not read" in judge(project, "swift rlhf absent.yaml").outcome.summary


@pytest.mark.parametrize(
    ("plugin", "said"),
    [
        ("orms['tidy'] = Tidy", ""),
        ("from more import Tidy", ""),
        ("orms['tidiness'] = Tidy", "config-key"),
        ("for name in NAMES:\n    orms[name] = Tidy", "config-key?"),
    ],
)
def test_a_reward_may_come_from_a_plug_in(project, plugin, said):
    project.write("plugin.py", plugin)
    project.write("more.py", "orms['tidy'] = Tidy")
    assert judge(project, f"{GRPO} --external_plugins plugin.py --reward_funcs tidy").said == said


def test_a_checkout_is_judged_by_its_own_source(project):
    project.write("fork/swift/__init__.py", "")
    project.write("fork/swift/version.py", "__version__ = '4.6.0.dev0'\n")
    fields = ("rlhf_type: str", "model: str", "dataset: str", "reward_funcs: List[str]", "own: int = 1")
    project.write("fork/swift/arguments/rlhf_args.py", "\n    ".join(("class RLHFArguments:", *fields)))
    assert judge(project, f"PYTHONPATH=fork {GRPO} --own 2").said == ""
    assert "a whole number" in judge(project, f"PYTHONPATH=fork {GRPO} --own two").failure.message


def test_a_program_of_the_users_only_warns(project):
    project.write("own.py", "from swift import rlhf_main\nrlhf_main()\n")
    assert judge(project, f"python own.py {FLAGS} --num_generations 3").said == "batch-config?"
    project.write("own.py", "from swift import RLHFArguments, rlhf_main\nrlhf_main(RLHFArguments())\n")
    assert judge(project, "python own.py").outcome.status == "skip"


def test_models_are_looked_for_in_modelscopes_cache(project):
    project.model("cache/models/Acme/wren-1___5b")
    script = f"export MODELSCOPE_CACHE=cache\n{GRPO} --model Acme/wren-1.5b"
    assert model_of(trainer(judge(project, script))).heads == 12
    assert model_of(trainer(judge(project, f"{script} --use_hf true"))) is None


def test_what_decides_memory_is_read(project):
    project.write("zero.json", json.dumps({"zero_optimization": {"stage": 2}}))
    full = trainer(judge(project, f"{COLOCATE} --tuner_type full --deepspeed zero3_offload")).training
    assert [known(one) for one in (full.sharding, full.offload_params, full.lora_rank, full.reference)] == [
        *("zero3", True, 0, True)
    ]
    lora = trainer(judge(project, f"{COLOCATE} --deepspeed zero.json --offload_model true")).training
    assert (known(lora.sharding), known(lora.lora_rank), lora.params_away) == ("zero2", 8, "between uses")
    assert trainer(judge(project, f"{MEGATRON} --tensor_model_parallel_size 2")).training.split.tensor == 2


def test_a_job_on_ray_is_skipped_by_the_checks_of_its_inputs(project):
    report = rldoctor.check(f"{GRPO} --use_ray true", level="static", only="data,model,code")
    assert "error" not in [check.status for check in report.checks]


def test_the_first_rollout_servers_took_the_arguments_of_deploy(project):
    assert judge(project, f"{SERVER} --tensor_parallel_size 1", "3.5.0").outcome.status == "pass"
    assert judge(project, f"{SERVER} --tensor_parallel_size 2", "3.5.0").said == "gpu-not-visible"


@pytest.mark.parametrize(
    ("wrong", "right", "said"),
    [
        (f"{GRPO} --reward_weights [1.0]", f"{GRPO} --reward_weights 1.0", "config-key"),
        (f"{GRPO} --columns {{'a': 'b'}}", f"""{GRPO} --columns '{{"a": "b"}}'""", "config-key"),
        (f"{GRPO} --warmup_ratio 10", f"{GRPO} --warmup_ratio 0.1", "config-key"),
        (f"{GRPO} --logging_steps 0", f"{GRPO} --logging_steps 0 --logging_strategy no", "config-key"),
        (f"{GRPO} --gradient_accumulation_steps 0", f"{GRPO} --gradient_accumulation_steps 1", "config-key"),
        (f"{GRPO} --teacher_deepspeed zero_3", f"{GRPO} --teacher_deepspeed zero3", "config-key"),
        (f"{GRPO} --attn_impl flash_attn2", f"{GRPO} --attn_impl kernels-community/flash-attn", "config-key?"),
        (
            f"NPROC_PER_NODE=6 {GRPO} --sequence_parallel_size 4",
            f"NPROC_PER_NODE=6 {GRPO} --sequence_parallel_size 2",
            "parallel-layout?",
        ),
        (
            f"{MEGATRON} --recompute_granularity full --recompute_method uniform",
            f"{MEGATRON} --recompute_granularity full --recompute_method uniform --recompute_num_layers 1",
            "config-key",
        ),
    ],
    ids=range(9),
)
def test_values_of_the_wrong_form_or_size(project, wrong, right, said):
    assert (judge(project, wrong).said, judge(project, right).said) == (said, "")
