import subprocess
import sys

import pytest

from rldoctor.job.training import Sharding, Split
from rldoctor.job.values import known
from rldoctor_checks.packages.fitting import pip_install
from tests.frameworks.jobs import interpreter_with
from tests.frameworks.slime_jobs import APART, FLAGS, JOB, SHAPE, write_checkout, write_entry_points
from tests.rigs.doctor import ROOT

TP, PP, EP = (f"--{kind}-model-parallel-size" for kind in ("tensor", "pipeline", "expert"))
MOE = f"{JOB} --hf-checkpoint models/moe --num-experts 6"
FSDP = f"python train.py {FLAGS} --colocate --train-backend fsdp"
ENGINE = "--rollout-num-gpus-per-engine"
RELEASED = f"{JOB} --release-train --save out --update-weight-transport disk --update-weight-disk-dir out"
RAY = "export CUDA_DEVICE_MAX_CONNECTIONS=1\nray start --head --num-gpus 4\nray job submit -- "


@pytest.fixture(autouse=True)
def entry_points(project):
    write_entry_points(project)
    project.write("models/small/release/weights.distcp", "")
    project.model("models/moe", num_experts=6)


def trainer_of(verdict):
    (trainer,) = (process for process in verdict.job.processes if process.framework == "slime")
    return trainer


@pytest.mark.parametrize(
    ("release", "script", "said"),
    [
        ("0.3.1", JOB, ""),
        ("0.1.0", f"{JOB} --global-batch-size 48", ""),
        # Rewards and functions
        ("0.3.1", JOB.replace("--rm-type math", ""), "config-key?"),
        ("0.3.1", JOB.replace("--rm-type math", "--custom-rm-path rewards.score"), ""),
        ("0.3.1", JOB.replace("--label-key label", "--rm-type deepscaler"), "config-key"),
        ("0.3.1", JOB.replace("--label-key label", ""), "config-key?"),
        ("0.3.1", JOB.replace("--label-key label", "--use-opd --opd-type sglang"), ""),
        ("0.3.1", JOB.replace("--label-key label", "--rm-type random"), ""),
        ("0.3.1", f"{JOB} --custom-rm-path my/rewards.py", "config-key"),
        ("0.3.1", f"{JOB} --custom-generate-function-path agent:generate", "config-key"),
        ("0.3.1", f"{JOB} --custom-generate-function-path my.pyagent.generate", ""),
        ("0.3.1", f"{JOB} --rm-type dapo", "config-key"),
        ("0.3.1", f"{JOB} --rm-type dapo --reward-key score", ""),
        ("0.3.1", f"{JOB} --prompt-data models/small/config.json", "dataset-format"),
        ("0.3.1", f"{JOB} --prompt-data models/small/config.json --data-source-path my.Source", ""),
        ("0.3.1", f"{RELEASED} --keep-old-actor", "config-key"),
        ("0.3.1", RELEASED, ""),
        # Its own flags, Megatron's and SGLang's
        ("0.3.1", f"{JOB} --rollout-shufle", "config-key?"),
        ("0.2.2", f"{JOB} --rollout-shufle", "config-key"),
        ("0.2.2", f"{JOB} --rollout_shuffle", "config-key"),
        ("0.2.2", f"{JOB} --flag-of-a-patched-megatron", "config-key?"),
        ("0.2.2", f"{JOB} --use-opd", "config-key"),
        ("0.3.1", f"{JOB} --adam-beta1 0.9 --no-rope-fusion --post-mlp-layernorm --no-offload-train", ""),
        ("0.3.1", f"{JOB} --sglang-cuda-graph-bs 1 2 4 --sglang-mem-fraction 0.5 --router-policy random", ""),
        ("0.3.1", f"{JOB} --sglang-mem-fraktion-static 0.5", "config-key?"),
        ("0.2.2", f"{JOB} --sglang-tp-size 2", "config-key?"),
        ("0.3.1", f"{JOB} --advantage-estimator gae", "config-key"),
        ("0.3.0", f"{JOB} --advantage-estimator cispo", "config-key"),
        ("0.3.1", f"{JOB} --advantage-estimator cispo", ""),
        ("0.3.1", f"{JOB} --lr-decay-style cosin", "config-key"),
        ("0.3.1", f"{JOB} --optimizer shampoo", "config-key?"),
        ("0.3.1", f"{JOB} --num-rollout 1e3", "config-key"),
        ("0.3.1", f"{JOB} --lr --balance-data", "config-key"),
        ("0.3.1", f"{JOB} --balance-data false", "config-key?"),
        ("0.2.2", f"{JOB} --balance-data false", "config-key"),
        ("0.2.2", f"{FSDP} --gradient-checkpointing", ""),
        ("0.3.1", FSDP, "config-key"),
        # Flags that it needs, or refuses together
        ("0.3.1", JOB.replace("--num-rollout 9", ""), "config-key"),
        ("0.3.1", JOB.replace("--num-rollout 9", "--num-epoch 1"), ""),
        ("0.3.1", JOB.replace("--num-rollout 9", "--sglang-enable-metrics $(cat flags)"), ""),
        ("0.3.1", JOB.replace(SHAPE, "").replace("train.py", "elsewhere/train.py"), "config-key? path-missing?"),
        ("0.3.1", JOB.replace(SHAPE, ""), "config-key"),
        ("0.3.1", '[ -z "$FILE" ] || source "$FILE"\n' + JOB.replace(SHAPE, "") + " ${MODEL_ARGS[@]}", "config-key?"),
        ("0.3.1", APART, "config-key"),
        ("0.3.1", f"{APART} --rollout-num-gpus 2", ""),
        ("0.3.1", f"{APART} --debug-train-only", ""),
        ("0.3.1", f"{JOB} --use-dynamic-batch-size", "config-key"),
        ("0.3.1", f"{JOB} --use-dynamic-batch-size --max-tokens-per-gpu 99", ""),
        ("0.3.1", f"{JOB} --save-interval 5", "config-key"),
        ("0.3.1", f"{JOB} --save-interval 5 --save out/$(date +%s)", ""),
        ("0.3.1", f"{JOB} --kl-coef 0.1 --kl-loss-coef 0.1", "config-key"),
        ("0.3.1", f"{JOB} --kl-coef 0.00 --kl-loss-coef 0.1", ""),
        ("0.3.1", f"{JOB} --recompute-granularity full", "config-key"),
        ("0.3.1", f"{JOB} --recompute-granularity selective", ""),
        ("0.3.1", f"{JOB} --eval-interval 5", "config-key"),
        ("0.3.1", f"{JOB} --eval-interval 5 --eval-prompt-data a data/train.parquet@[:9] b", "config-key"),
        ("0.3.1", f"{JOB} --eval-interval 5 --eval-prompt-data a data/train.parquet@[:9]", ""),
        ("0.3.1", JOB.replace("train.py", "train_async.py"), "config-key"),
        ("0.3.1", APART.replace("train.py", "train_async.py") + " --rollout-num-gpus 2", ""),
        ("0.3.1", f"{JOB} --rm-type maths", "config-key"),
        ("0.3.1", f"{JOB} --rm-type boxed_math", ""),
        ("0.3.1", f"{JOB} --rm-type mine --custom-rm-path reward.score", ""),
        ("0.3.1", f"{JOB} --rm-type remote_rm", "config-key"),
        ("0.3.1", f"{JOB} --use-wandb", "config-key"),
        ("0.3.1", f"{JOB} --use-wandb --wandb-group g", ""),
        ("0.3.1", f"{JOB} --rollout-temperature 0", "config-key?"),
        ("0.3.1", f"{JOB} {TP} 2".replace("CONNECTIONS=1", "CONNECTIONS=8"), "config-key?"),
        # The model's shape
        ("0.3.1", f"{JOB} --num-layers 4", "config-key"),
        ("0.3.1", f"{JOB} --num-query-groups 4", "config-key?"),
        # Megatron's layout
        ("0.3.1", f"{JOB} {TP} 2 {PP} 2", ""),
        ("0.3.1", f"{JOB} {TP} 2 --context-parallel-size 4", "parallel-layout"),
        ("0.3.1", f"{JOB} {TP} 3 --actor-num-gpus-per-node 6", "parallel-layout"),
        ("0.3.1", f"{JOB} {TP} 8 --actor-num-gpus-per-node 8", "parallel-layout"),
        ("0.3.1", f"{JOB} {TP} 4", ""),
        ("0.2.1", f"{JOB} {TP} 4", "parallel-layout?"),
        ("0.3.1", f"{JOB} {PP} 4", "parallel-layout"),
        ("0.3.1", f"{JOB} {PP} 4 --account-for-embedding-in-pipeline-split --account-for-loss-in-pipeline-split", ""),
        ("0.3.1", f"{JOB} {PP} 2 --decoder-last-pipeline-num-layers 1", ""),
        ("0.3.1", f"{JOB} {PP} 4 --decoder-last-pipeline-num-layers 1", "parallel-layout"),
        ("0.3.1", f"{JOB} --decoder-last-pipeline-num-layers 1", "parallel-layout"),
        ("0.3.1", f"{JOB} --context-parallel-size 3 --actor-num-gpus-per-node 6", "parallel-layout"),
        ("0.3.1", f"{JOB} {EP} 2", "parallel-layout"),
        ("0.3.1", f"{MOE} {EP} 2", ""),
        ("0.3.1", f"{MOE} {EP} 4", "parallel-layout"),
        ("0.3.1", f"{MOE} {TP} 2", "parallel-layout"),
        ("0.3.1", f"{MOE} {TP} 4 {EP} 2 --sequence-parallel", "parallel-layout"),
        ("0.3.1", f"{MOE} {TP} 4 {EP} 2 --sequence-parallel --expert-tensor-parallel-size 1", ""),
        # Batches
        ("0.3.1", f"{JOB} --global-batch-size 24 --num-steps-per-rollout 2", ""),
        ("0.3.1", f"{JOB} --global-batch-size 48 --num-steps-per-rollout 2", "batch-config"),
        ("0.3.1", f"{JOB} --num-steps-per-rollout 8", "batch-config"),
        ("0.2.1", f"{JOB} --global-batch-size 32", "batch-config"),
        ("0.2.2", f"{JOB} --global-batch-size 32", "batch-config?"),
        ("0.3.1", f"{JOB} --global-batch-size 64", "batch-config"),
        ("0.3.1", f"{JOB} --global-batch-size 64 --custom-generate-function-path agent.run", "batch-config?"),
        ("0.3.1", f"{JOB} --global-batch-size 6", "batch-config"),
        ("0.3.1", f"{JOB} --global-batch-size 6 {TP} 2", ""),
        ("0.3.1", f"{JOB} --over-sampling-batch-size 4", "batch-config"),
        ("0.3.1", f"{JOB} --n-samples-per-prompt 1", "batch-config?"),
        ("0.3.1", f"{JOB} --n-samples-per-prompt 1 --advantage-estimator ppo", ""),
        # Engines
        ("0.3.1", f"{APART} --rollout-num-gpus 1 {ENGINE} 2", "parallel-layout"),
        ("0.3.1", f"{APART} --rollout-num-gpus 3 {ENGINE} 2", "parallel-layout?"),
        ("0.3.1", f"{APART} --rollout-num-gpus 8 {ENGINE} 8", "parallel-layout"),
        ("0.3.1", f"{JOB} {ENGINE} 4 --sglang-dp-size 2", "parallel-layout"),
        ("0.3.1", f"{JOB} {ENGINE} 4 --sglang-dp-size 2 --sglang-enable-dp-attention", ""),
        ("0.3.1", f"{JOB} {ENGINE} 4 --sglang-pp-size 3", "parallel-layout"),
        ("0.3.1", f"{JOB} --actor-num-nodes 2", "parallel-layout?"),
        ("0.3.1", f"{JOB} --actor-num-nodes 2 --num-gpus-per-node 4", ""),
        ("0.3.1", f"{JOB} --sglang-mem-fraction-static 70", "config-key"),
        ("0.3.1", f"{JOB} --rollout-max-prompt-len 99 --rollout-max-context-len 99", "context-overflow"),
        ("0.3.1", f"{JOB} --rollout-max-response-len 4096", "context-overflow"),
        ("0.3.1", f"{JOB} --rollout-max-response-len 2048", ""),
        # Ray
        ("0.3.1", f"{RAY}{JOB}", ""),
        ("0.3.1", f"{RAY}{APART} --rollout-num-gpus 2", "ray-resources?"),
        ("0.3.1", f"#SBATCH --nodes=1\n{RAY}{APART} --rollout-num-gpus 2", "ray-resources"),
        ("0.3.1", f"{RAY}{APART} --rollout-num-gpus 4 --actor-num-nodes 2", ""),
        ("0.3.0", f"{RAY}{JOB} --rollout-num-gpus 8", ""),
        ("0.3.1", f"{RAY}{JOB} --rollout-num-gpus 8", "ray-resources?"),
        ("0.2.4", f"{RAY}{JOB} --advantage-estimator ppo", "ray-resources?"),
        ("0.3.0", f"{RAY}{JOB} --advantage-estimator ppo", ""),
    ],
)
def test_settings(project, release, script, said):
    assert project.judge(script, slime=release).said == said


def test_an_entry_point_that_may_add_flags_makes_a_missing_one_a_risk(project):
    project.write("train.py", (project.folder / "train.py").read_text() + "sys.argv += DEFAULT_FLAGS")
    assert project.judge(JOB.replace(SHAPE, ""), slime="0.3.1").said == "config-key?"


def test_an_ignored_flag_is_named_with_the_one_that_was_meant(project):
    (finding,) = project.judge(f"{JOB} --tensor-model-paralel-size 2", slime="0.3.1").found("warn")
    assert "has no effect" in finding.message
    assert finding.fix.endswith(f"\n  {TP}")


def test_the_shape_is_held_against_the_config_where_the_sourced_file_states_it(project):
    project.model("models/small", rms_norm_eps=1e-6, rope_parameters={"rope_theta": 5e6}, tie_word_embeddings=False)
    project.write("models/small.sh", f"MODEL_ARGS=(\n{SHAPE} --norm-epsilon 1e-6\n--rotary-base 1000000\n)")
    script = f"source models/small.sh\n{JOB.replace(SHAPE, '${MODEL_ARGS[@]}')}"
    failure = project.judge(script, slime="0.3.1").failure
    assert (failure.evidence[0].file, failure.evidence[0].line) == ("models/small.sh", 3)
    edits = failure.fix.split("\n  ")[1:]
    assert edits == ["--rotary-base 5000000", "--untie-embeddings-and-output-weights"]
    assert project.judge(" ".join([script, *edits]), slime="0.3.1").said == ""


@pytest.mark.parametrize(
    ("size", "more", "said"), [("4B", "", ""), ("8B", "", "config-key?"), ("4B", f"{TP} 3", "parallel-layout")]
)
def test_a_file_of_shape_flags_that_is_out_of_sight_hides_only_the_shape(project, size, more, said):
    job = f"{JOB.replace(SHAPE, '')} --hf-checkpoint Org/Wren-4B ${{MODEL_ARGS[@]}} {more}"
    verdict = project.judge(f"source /srv/slime/scripts/models/wren-{size}.sh\n{job}", slime="0.3.1")
    assert verdict.said.removesuffix("path-missing?").strip() == said


def test_a_custom_config_may_override_a_flag(project):
    project.write("more.yaml", "tensor_model_parallel_size: 2\n")
    assert project.judge(f"{JOB} {TP} 3 --custom-config-path more.yaml", slime="0.3.1").said == ""


SAVES = "if args.save_interval is not None{}:\n    assert args.save is not None"


@pytest.mark.parametrize(
    ("package", "validation", "said"),
    [
        ("slime", SAVES.format(""), "config-key"),
        ("slime", SAVES.format(" and not args.dry"), ""),
        ("slime", "", ""),
        ("ooze", SAVES.format(""), "config-key?"),
    ],
)
def test_a_checkout_is_judged_by_its_source(project, package, validation, said):
    write_checkout(project, validation, package, ["--save-interval", "--its-own-flag"])
    verdict = project.judge(f"{JOB} --save-interval 5 --its-own-flag x")
    assert verdict.said == said
    assert f"{package} 0.2.2" in verdict.outcome.summary


COMPARES = "if hasattr(config, key) and hasattr(args, flag):\n    errors.append(f'{key} in hf config differs')"


@pytest.mark.parametrize(("validation", "said"), [(COMPARES, "config-key"), ("", "config-key?")])
def test_a_wrong_shape_fails_where_the_checkout_compares_it(project, validation, said):
    write_checkout(project, validation)
    assert project.judge(f"{JOB} --hidden-size 48").said == said


def test_flags_that_the_entry_point_or_the_jobs_megatron_adds_are_taken(project):
    project.write("train.py", (project.folder / "train.py").read_text() + "parser.add_argument('--rollout-shuffled')")
    flags = [word for word in SHAPE.split() if word.startswith("--")]
    project.write(
        "lm/megatron/training/arguments.py",
        "\n".join(["ArgumentGroupFactory(Config)", *(f"group.add_argument({flag!r}, nargs='?')" for flag in flags)]),
    )
    project.write("lm/megatron/training/own_config.py", "class Config:\n    fuses: bool = True\n")
    script = f"PYTHONPATH=lm {JOB} --rollout-shuffled 1"
    assert project.judge(f"{script} --no-fuses", slime="0.2.2").said == ""
    assert project.judge(f"{script} --adam-beta1 0.9", slime="0.2.2").said == "config-key?"


def test_the_conversion_tool_is_no_trainer(project):
    verdict = project.judge(f"python tools/convert_hf_to_torch_dist.py {SHAPE} --hf-checkpoint models/small --save out")
    assert not verdict.job.recognised


def test_what_other_checks_are_told(project):
    apart = trainer_of(project.judge(f"{APART} --rollout-num-gpus 2 {TP} 2 --sglang-router-port 3333", slime="0.3.1"))
    assert (known(apart.sync.backend), known(apart.sync.group_size), apart.sync.cuda_ipc) == ("nccl", 3, False)
    assert [port.number.value for port in apart.ports] == [3333]
    assert apart.placement_groups == ((1.0,) * 6,)
    assert (known(apart.training.sharding), apart.training.split) == (Sharding.MEGATRON, Split(2))
    colocated = trainer_of(project.judge(JOB, slime="0.3.1"))
    assert colocated.sync.cuda_ipc and known(colocated.engine.sleep_mode)
    assert not known(trainer_of(project.judge(f"{JOB} --no-offload-rollout", slime="0.3.1")).engine.sleep_mode)


def test_its_table_is_never_made_from_pypi(tmp_path):
    command = [sys.executable, ROOT / "scripts/framework_tables.py", "--cache", tmp_path / "cache", "slime"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, (tmp_path / "cache").exists()) == (1, False)
    assert "slime is not on PyPI" in done.stderr


def test_pip_is_never_sent_to_pypi_for_it(project):
    python = interpreter_with(project.folder / "site")
    advised = pip_install(python, "slime", "slime==0.3.1", "slime<0.3", "sglang==0.5.9", "--no-deps").split()[4:]
    home = "git+https://github.com/THUDM/slime"
    assert advised == [home, f"{home}@v0.3.1", home, "sglang==0.5.9", "--no-deps"]


@pytest.mark.parametrize(("also", "said"), [("", "config-key"), (" and args.eval_function_path is None", "")])
def test_an_assignment_is_not_taken_for_the_assertion_that_a_fork_eased(project, also, said):
    validation = f"args.eval_datasets = []\nif args.eval_interval is not None{also}:\n    assert args.eval_datasets"
    write_checkout(project, validation, flags=["--eval-interval"])
    assert project.judge(f"{JOB} --eval-interval 5").said == said


@pytest.mark.parametrize(
    ("wrong", "right", "said"),
    [
        ("--lr 1e-6 --min-lr 1e-5", "--lr 1e-6 --min-lr 1e-6", "config-key"),
        ("""--train-env-vars '{"A": True}'""", """--train-env-vars '{"A": true}'""", "config-key"),
        ("--buffer-filter-path larks.score.rewrad", "--buffer-filter-path larks.score.reward", "user-code?"),
        ("--custom-rm-path larks.scores.reward", "--custom-rm-path elsewhere.scores.reward", "user-code?"),
        ("--custom-rm-path larks_plugin.score.reward", "--custom-rm-path larks_plugins.score.reward", "user-code?"),
    ],
)
def test_rates_json_and_function_names(project, wrong, right, said):
    write_entry_points(project)
    for package in ("larks", "larks_plugins"):
        project.write(f"{package}/__init__.py", "")
        project.write(f"{package}/score.py", "async def reward(args, sample): ...\n")
    assert [project.judge(f"{JOB} {flags}", slime="0.3.1").said for flags in (wrong, right)] == [said, ""]
