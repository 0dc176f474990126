import pytest

from rldoctor.job.model import PortUse
from rldoctor.job.values import known
from tests.frameworks.jobs import TRAIN_PY, interpreter_with

MODEL = "--model_name_or_path models/small"
COLOCATE = f"{MODEL} --use_vllm --vllm_mode colocate"


def judge(project, script, trl="0.23.0", **more):
    return project.judge(script, **{"trl": trl, "transformers": "4.56.1", **more})


def train(ranks, flags, script="train.py"):
    return f"torchrun --nproc_per_node {ranks} {script} {flags}"


def sizes(per_device, accumulation, generations):
    return (
        f"--per_device_train_batch_size {per_device} --gradient_accumulation_steps {accumulation} "
        f"--num_generations {generations}"
    )


@pytest.mark.parametrize(
    ("trl", "flags", "said"),
    [
        ("0.14.0", sizes(1, 1, 8), ""),
        ("0.16.1", sizes(2, 2, 8), "batch-config"),
        ("0.17.0", sizes(2, 2, 8), ""),
        ("0.17.0", sizes(2, 3, 8), "batch-config"),
        ("0.23.0", sizes(4, 1, 1), "batch-config"),
        ("0.23.0", sizes(0, 1, 2), "batch-config"),
        ("0.23.0", f"{sizes(1, 1, 8)} --steps_per_generation 4", ""),
        ("0.23.0", f"{sizes(1, 1, 8)} --generation_batch_size 16", ""),
        ("0.23.0", "--generation_batch_size 16 --steps_per_generation 1", "batch-config"),
        ("0.19.0", f"{sizes(4, 1, 4)} --generation_batch_size 12", "batch-config?"),
        ("0.19.1", f"{sizes(4, 1, 4)} --generation_batch_size 12", "batch-config"),
        ("0.19.1", "--eval_strategy steps --per_device_eval_batch_size 3", "batch-config"),
        ("0.21.0", "--eval_strategy steps --per_device_eval_batch_size 3", "batch-config?"),
        ("0.22.0", "--eval_strategy steps --per_device_eval_batch_size 3", "batch-config"),
        ("0.22.0", "--per_device_eval_batch_size 3", ""),
        ("1.20.0", "--eval_strategy steps --per_device_eval_batch_size 3 --num_generations_eval 3", ""),
        ("9.0.0", sizes(2, 3, 8), "batch-config?"),
        ("0.23.0", f"{COLOCATE} --vllm_tensor_parallel_size 4", "parallel-layout"),
        ("0.23.0", f"{COLOCATE} --vllm_tensor_parallel_size 2", ""),
        ("0.23.0", f"{COLOCATE} --max_completion_length 4000", "context-overflow"),
        ("0.26.0", f"{COLOCATE} --max_completion_length 5000", "context-overflow?"),
        ("0.26.0", f"{COLOCATE} --vllm_max_model_length 5000", "context-overflow"),
        ("0.23.0", "--use_vllm --vllm_mode collocate", "config-key"),
        ("0.29.0", "--use_vllm --vllm_server_host gpu7", ""),
        ("1.0.0", "--use_vllm --vllm_server_host gpu7", "config-key?"),
        ("1.0.0", "--vllm_mode server --vllm_server_port 8001", "config-key?"),
        ("0.26.2", "--use_vllm --vllm_group_port 51300", "config-key"),
        ("0.27.0", "--use_vllm --vllm_group_port 51300", ""),
        ("0.23.0", "--learning-rate 1e-6 --no_remove_unused_columns --gradient_acc 1", ""),
    ],
)
def test_settings_of_two_ranks(project, trl, flags, said):
    assert judge(project, train(2, flags), trl).said == said


@pytest.mark.parametrize(("flag", "said"), [("--num_generations", ""), ("--seed", "batch-config")])
def test_a_script_may_add_flags_to_its_own_command(project, flag, said):
    project.write("train.py", f"import sys\nsys.argv += ['{flag}', '3']{TRAIN_PY}")
    assert judge(project, train(1, "--per_device_train_batch_size 3")).said == said


def test_the_nearest_values_work(project):
    script = train(3, sizes(4, 3, 8))
    finding = judge(project, script).failure
    edits = [line.strip() for line in finding.fix.splitlines()[1:]]
    assert "--num_generations 6" in edits
    assert all(judge(project, f"{script} {edit}").said == "" for edit in edits)
    assert (finding.evidence[0].file, finding.evidence[0].line) == ("job.sh", 1)


def test_an_unknown_value_is_said_and_not_guessed(project):
    verdict = judge(project, train("$(nvidia-smi -L | wc -l)", sizes(1, 1, 8)))
    assert verdict.said == ""
    assert "the batch sizes" in verdict.found("info")[0].message
    assert "--nproc_per_node is not known" in verdict.found("info")[0].message
    assert judge(project, train(3, f"{sizes(1, 1, 8)} $(cat more)")).said == ""


def test_a_process_that_may_not_run_only_warns(project):
    assert judge(project, f"if ping -c1 x; then {train(3, sizes(1, 1, 8))}; fi").said == "batch-config?"


@pytest.mark.parametrize(
    ("flag", "trl", "right"),
    [
        ("--num_generatons 3", "0.23.0", "--num_generations"),
        ("--evaluation_strategy no", "0.23.0", "--eval_strategy"),
        ("--dtype auto", "0.19.0", "--torch_dtype"),
        ("--use_liger_loss", "1.0.0", "--use_liger_kernel"),
    ],
)
def test_a_wrong_key_gets_the_right_name(project, flag, trl, right):
    finding = judge(project, train(3, f"--per_device_train_batch_size 8 {flag}"), trl).failure
    assert finding.fix.splitlines()[-1] == f"  {right}"


def test_a_misspelt_key_is_not_also_judged_by_the_default(project):
    assert judge(project, train(3, "--per_device_train_batch_size 1 --num_generatons 3")).said == "config-key"


def test_a_removed_key_names_its_last_release(project):
    assert "after 0.27.2" in judge(project, train(1, "--max_prompt_length 9"), "0.28.0").failure.message


@pytest.mark.parametrize(
    ("code", "said"),
    [
        (TRAIN_PY, "config-key"),
        (TRAIN_PY.replace("config()", "config(return_remaining_strings=True)"), "config-key?"),
        ("from mine import Extra" + TRAIN_PY.replace("ModelConfig))", "ModelConfig, Extra))"), ""),
        ("class Extra:\n    judge: str = 'a'" + TRAIN_PY.replace("ModelConfig))", "ModelConfig, Extra))"), ""),
        (TRAIN_PY + "parser.add_argument('--judge')", ""),
    ],
)
def test_a_script_may_define_flags_of_its_own(project, code, said):
    project.write("train.py", code)
    assert judge(project, train(1, "--judge b")).said == said


OWN_CONFIG = "import trl\n@dataclass\nclass GRPOConfig(trl.GRPOConfig):\n    judge: str = 'a'\n"
COPIED_CONFIG = "from transformers import TrainingArguments\nclass GRPOConfig(TrainingArguments):\n    judge: str\n"


@pytest.mark.parametrize(
    ("config", "flags", "said"),
    [
        (OWN_CONFIG, "--judge b --beta 0", ""),
        (OWN_CONFIG, "--jugde b", "config-key"),
        (OWN_CONFIG, "--config a.yaml", "config-key"),
        (OWN_CONFIG, "--per_device_train_batch_size 3", "batch-config"),
        (OWN_CONFIG + "    num_generations: int = 3\n", "--per_device_train_batch_size 3", ""),
        (OWN_CONFIG + "    def __post_init__(s): s.num_generations = 3\n", "--per_device_train_batch_size 3", ""),
        (OWN_CONFIG + "    if NEW:\n        jury: int = 1\n", "--jury 2", ""),
        (OWN_CONFIG.replace("@dataclass", "@with_more_fields"), "--jury 2", ""),
        (OWN_CONFIG.replace("trl.GRPOConfig", "elsewhere.Mixin, trl.GRPOConfig"), "--jury 2", ""),
        ("from .configs import GRPOConfig", "--jury 2", ""),
        ("class (", "--jury 2", ""),
        (COPIED_CONFIG, "--judge b --seed 1", ""),
        (COPIED_CONFIG, "--jugde b", "config-key"),
    ],
    ids=range(13),
)
def test_a_config_class_is_followed_into_the_projects_other_files(project, config, flags, said):
    project.write("a.yaml", "jugde: b\n")
    project.write("src/lark/__init__.py", "from .configs import GRPOConfig\n")
    project.write("src/lark/configs.py", config)
    project.write("src/lark/grpo.py", "from lark import GRPOConfig" + TRAIN_PY.replace("import GRPOConfig,", "import"))
    assert judge(project, f"python src/lark/grpo.py {flags}").said == said


def test_a_parser_of_the_projects_own_may_take_any_flag(project):
    project.write("train.py", "from lark import TrlParser" + TRAIN_PY.replace(", TrlParser\n", "\n"))
    assert judge(project, train(1, "--jury 2")).said == ""


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--bf16 ture", "config-key"),
        ("--max_completion_length None", "config-key"),
        ("--learning_rate 1e-6,", "config-key"),
        ("--bf16 True --learning_rate 1e-6 --save_steps 0.5 --seed $SEED --scale_rewards batch", ""),
    ],
)
def test_a_switch_or_a_number_takes_no_other_text(project, flags, said):
    assert judge(project, train(1, flags)).said == said


def test_a_config_file_gives_defaults_lines_and_variables(project):
    project.write("a.yaml", "num_generations: 8\nper_device_train_batch_size: 3\nenv:\n  NCCL_DEBUG: INFO\n")
    verdict = judge(project, train(2, "--config a.yaml"))
    assert (verdict.failure.evidence[0].file, verdict.failure.evidence[0].line) == ("a.yaml", 1)
    assert "  num_generations: 6" in verdict.failure.fix
    assert known(verdict.job.processes[0].env["NCCL_DEBUG"]) == "INFO"
    assert judge(project, train(2, "--config a.yaml --num_generations 6")).said == ""


def test_unknown_keys_in_a_config_file_fail_from_the_release_that_refuses_them(project):
    project.write("a.yaml", "num_generation: 8\n")
    assert judge(project, train(1, "--config a.yaml"), "0.18.2").said == "config-key?"
    assert judge(project, train(1, "--config a.yaml"), "0.19.0").said == "config-key"


def test_a_config_file_that_is_not_there_leaves_the_settings_unknown(project):
    assert judge(project, train(3, "--config gone.yaml --per_device_train_batch_size 1")).said == "path-missing?"


def in_code(arguments, before="", after=""):
    return (
        f"from trl import GRPOConfig, GRPOTrainer\n{before}\nargs = GRPOConfig({arguments})\n{after}\n"
        "GRPOTrainer(model='models/small', args=args).train()\n"
    )


@pytest.mark.parametrize(
    ("code", "said"),
    [
        (in_code("per_device_train_batch_size=3"), "batch-config"),
        (in_code("per_device_train_batch_size=4"), ""),
        (in_code("per_device_train_batch_size=N + 1", "N = 2"), "batch-config"),
        (in_code("per_device_train_batch_size=N", "N = 3\nN = 4"), ""),
        (in_code("per_device_train_batch_size=pick()"), ""),
        (in_code("per_device_train_batch_size=3, **more"), ""),
        (in_code("per_device_train_batch_size=a.size", "p.add_argument('--size')\na = p.parse_args()"), "batch-config"),
        (in_code("num_generation=4"), "config-key"),
        (in_code("use_vllm=True, vllm_mode='x'", after="args.vllm_mode = pick()"), ""),
    ],
)
def test_settings_in_python(project, code, said):
    project.write("train.py", code)
    assert judge(project, train(2, "--size 3 --num_generations 2")).said == said


def test_a_fix_in_python_is_python(project):
    project.write("train.py", in_code("num_generations=3"))
    verdict = judge(project, train(2, ""))
    assert "  num_generations=4" in verdict.failure.fix
    assert (verdict.failure.evidence[0].file, verdict.failure.evidence[0].line) == ("train.py", 3)
    assert known(verdict.job.processes[0].model) == "models/small"


@pytest.mark.parametrize(("trainer", "trl", "said"), [("RLOO", "0.22.0", "batch-config"), ("OnlineDPO", "0.23.0", "")])
def test_the_other_trainers(project, trainer, trl, said):
    project.write("train.py", TRAIN_PY.replace("GRPO", trainer))
    verdict = judge(project, train(3, "--per_device_train_batch_size 1 --use_vllm"), trl)
    assert verdict.said == said
    assert verdict.job.processes[0].sync.protocol == "trl"


def test_a_script_that_cannot_be_read_fails_only_on_what_is_written_out(project):
    assert "batch-config" in judge(project, train(3, sizes(1, 1, 8), "gone.py")).fails
    assert judge(project, train(3, "--use_vllm --per_device_train_batch_size 1", "gone.py")).fails == []


def test_another_program_with_a_like_flag_is_not_trl(project):
    project.write("sample.py", "print()")
    verdict = judge(project, "python sample.py --num_generations 1")
    assert not verdict.job.recognised
    assert verdict.outcome.status == "skip"


def test_the_command_line_passes_on_launcher_flags_from_the_release_that_does(project):
    script = f"CUDA_VISIBLE_DEVICES=0,1,2,3 trl grpo --num_processes 3 {sizes(2, 1, 8)}"
    assert judge(project, script, "1.0.0").said == "batch-config"
    assert judge(project, script, "0.23.0").said == "config-key?"
    named = judge(project, "trl grpo --accelerate_config zero3 --num_processes 2", "1.0.0").job.processes[0]
    assert (known(named.gpus), known(named.training.sharding)) == (2, "zero3")


def test_the_installed_files_win_over_the_tables(project):
    project.write(
        "site/trl/trainer/grpo_config.py", "class GRPOConfig:\n    num_generations: int = 3\n    mine: int = 0"
    )
    versions = {"trl": "1.0.0", "transformers": "4.56.2"}
    python = interpreter_with(project.folder / "site", {"trl": str(project.folder / "site/trl")}, **versions)
    assert project.judge(train(1, "--mine 1 --per_device_train_batch_size 3"), python=python).said == ""
    assert project.judge(train(1, "--mine 1"), python=python).said == "batch-config"


def test_without_trl_only_rules_that_never_changed_fail(project):
    assert project.judge(train(3, sizes(1, 1, 8))).said == "batch-config"
    assert project.judge(train(1, "--max_prompt_length 9")).said == ""  # a key of some release
    assert project.judge(train(1, "--lerning_rate 1")).said == "config-key?"


def test_unsloth_mends_the_batch_size_and_takes_more_keys(project):
    arguments = "per_device_train_batch_size=1, use_vllm=True, vllm_sampling_params=None"
    project.write("train.py", in_code(arguments))
    assert judge(project, "python train.py").said == "batch-config config-key"
    project.write("train.py", in_code(arguments, "from unsloth import FastLanguageModel"))
    verdict = judge(project, "python train.py")
    assert (verdict.said, verdict.job.processes[0].calls) == ("", ())


IMPORTS = "from trl import GRPOConfig, GRPOTrainer, SFTTrainer, TrlParser\n"
UNEVEN = "GRPOTrainer(args=GRPOConfig(per_device_train_batch_size=3))"
ALIASED = "class Mine:\n    lr: float = field(metadata={'aliases': ['--eta']})\n"


@pytest.mark.parametrize(
    ("code", "said"),
    [
        (f"if __name__ == '__main__':\n    {UNEVEN}", "batch-config"),
        (f"try:\n    {UNEVEN}\nexcept Exception:\n    raise", "batch-config"),
        (f"if stage == 2:\n    {UNEVEN}", "batch-config?"),
        (f"def rl():\n    {UNEVEN}\ndef sft():\n    SFTTrainer()", "batch-config?"),
        ("try:\n    GRPOConfig(colour=1)\nexcept TypeError:\n    pass", "config-key?"),
        (f"def main():\n    {UNEVEN}\nnotebook_launcher(main, num_processes=8)", ""),
        ("TrlParser(GRPOConfig).parse_args_and_config()", "config-key"),
        ("TrlParser(GRPOConfig).parse_args_and_config(args=rest)", ""),
        ("TrlParser(GRPOConfig).parse_dict(loaded)", ""),
        (f"{ALIASED}TrlParser((GRPOConfig, Mine)).parse_args_and_config()", ""),
    ],
)
def test_code_that_may_not_do_what_it_seems_to(project, code, said):
    project.write("train.py", IMPORTS + code)
    assert judge(project, "python train.py --eta 1").said == said


def test_keys_that_early_rloo_inherits(project):
    project.write("train.py", TRAIN_PY.replace("GRPO", "RLOO"))
    assert judge(project, "python train.py --total_episodes 9 --rloo_k 2", "0.19.0").said == ""


def test_a_class_with_a_base_that_is_out_of_sight_is_read_from_the_table(project):
    project.write("trl/__init__.py", "")
    project.write("trl/trainer/grpo_config.py", "class GRPOConfig(Elsewhere):\n    mine: int = 0")
    assert judge(project, train(1, "--num_generations 4")).said == ""


def test_a_space_after_a_backslash(project):
    assert judge(project, train(1, "--bf16 true \\ ")).failure.message.startswith("The space after a backslash")


def test_asking_for_help_starts_nothing(project):
    assert judge(project, train(3, f"{sizes(1, 1, 8)} --help")).said == ""


@pytest.mark.parametrize(
    "script",
    [
        train(6, f"{COLOCATE} --vllm_tensor_parallel_size 4"),
        train(2, f"{COLOCATE} --max_prompt_length 2048 --max_completion_length 3000"),
        "CUDA_VISIBLE_DEVICES=0,1,2 trl vllm-serve --model models/small --tensor_parallel_size 3",
    ],
)
def test_no_fix_trades_one_fault_for_another(project, script):
    edits = judge(project, script).failure.fix.splitlines()[1:]
    assert {judge(project, f"{script} {edit}").said for edit in edits} == {""}


def test_one_note_for_each_thing_that_is_unknown(project):
    server = "trl vllm-serve --model Org/name --tensor_parallel_size 2 --max_model_len 99"
    (note,) = judge(project, f"{server}\n{server} --port 8001").found("info")
    assert "the heads against TP and the context length" in note.message
    assert note.fix.endswith("hf download Org/name config.json")


@pytest.mark.parametrize(
    ("trl", "variable", "port"),
    [("0.19.0", "", None), ("0.20.0", "", 12345), ("0.24.0", "", None), ("0.24.0", "MASTER_PORT=777", 777)],
)
def test_the_master_port_of_a_lone_colocated_trainer(project, trl, variable, port):
    (process,) = judge(project, f"{variable} python train.py {COLOCATE}", trl).job.processes
    assert [known(each.number) for each in process.ports if each.use is PortUse.MASTER] == ([port] if port else [])


@pytest.mark.parametrize(("trl", "said"), [("0.23.0", "config-key"), ("0.24.0", "")])
def test_master_port_auto(project, trl, said):
    assert judge(project, f"MASTER_PORT=auto python train.py {COLOCATE}", trl).said == said


@pytest.mark.parametrize(("ranks", "said"), [(4, "gpu-not-visible"), (3, "")])
def test_the_spare_gpu_of_early_releases(project, ranks, said):
    assert judge(project, "CUDA_VISIBLE_DEVICES=0,1,2,3 " + train(ranks, "--use_vllm"), "0.15.2").said == said


def test_what_decides_memory(project):
    project.write("ds.json", '{"zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}}}')
    training = judge(project, train(2, "--deepspeed ds.json --use_peft --lora_r 8")).job.processes[0].training
    assert [known(value) for value in (training.sharding, training.offload_optimizer, training.lora_rank)] == [
        "zero3",
        True,
        8,
    ]
    plain = judge(project, train(2, "--beta 0.1")).job.processes[0].training
    assert (known(plain.reference), known(plain.sharding), plain.fp32_optimizer) == (True, "none", False)
