"""A fix is made from the log's own facts."""

import pytest

from rldoctor.logs import explain_text
from tests.logs.samples import GPU_OOM, root_of, traceback

VERL = "/env/site-packages/verl/workers/fsdp_workers.py"
CONFIG = """\
(TaskRunner pid=1) {'actor_rollout_ref': {'actor': {'fsdp_config': {'optimizer_offload': False,
(TaskRunner pid=1)                                                  'param_offload': True},
(TaskRunner pid=1)                                  'megatron': {'param_offload': False}},
(TaskRunner pid=1)                        'rollout': {'gpu_memory_utilization': 0.4,
(TaskRunner pid=1)                                    'sglang': {}}}}
"""


def oom(function, file=VERL):
    return traceback(GPU_OOM, functions=("<module>", function), file=file)


def test_a_fix_starts_from_the_printed_config_and_leaves_out_what_is_on_already():
    fix = root_of(CONFIG, oom("wake_up")).fix
    assert "rollout.gpu_memory_utilization=0.3\n" in fix
    assert "fsdp_config.optimizer_offload=True" in fix
    assert "param_offload" not in fix


def test_the_command_line_overrules_the_config_and_an_exhausted_fix_gives_way_to_the_next():
    settings = (
        "actor.ppo_micro_batch_size_per_gpu=1",
        "model.enable_gradient_checkpointing=True",
        "model.use_remove_padding=true",
    )
    overrides = f"Error executing job with overrides: {[f'actor_rollout_ref.{each}' for each in settings]}\n"
    assert "ulysses_sequence_parallel_size=2" in root_of(overrides, oom("update_actor")).fix


def test_a_megatron_job_gets_megatrons_keys():
    fix = root_of(oom("init_model", VERL.replace("fsdp", "megatron"))).fix
    assert "actor.megatron.param_offload" in fix
    assert "fsdp_config" not in fix


def test_weights_that_do_not_fit_need_no_smaller_batch():
    assert "batch_size" not in root_of(oom("from_pretrained", "/env/site-packages/trl/trainer/utils.py")).fix


@pytest.mark.parametrize(("held", "advice"), [(1.5, "other users of the node"), (200, "turn off CPU offload")])
def test_rays_table_shows_whether_the_job_holds_the_memory(held, advice):
    log = (
        "Memory on the node (IP: 10.0.0.5) was 478.00GB / 503.00GB, which exceeds the memory usage threshold of 0.95.\n"
    )
    assert advice in root_of(log, f"PID\tMEM(GB)\tCOMMAND\n41\t{held:.2f}\tray::Worker\n").fix


@pytest.mark.parametrize(
    ("sign", "tool"),
    [("", "nvidia-smi"), ("RCCL version 2.22\n", "amd-smi"), ("import vllm_ascend\n", "npu-smi"), ("libtpu\n", "")],
)
def test_only_the_jobs_own_hardware_is_named(sign, tool):
    error = "ValueError: Free memory on device (9.5/79.2 GiB) on startup is less than desired GPU "
    error += "memory utilization (0.9, 71.3 GiB)."
    fix = root_of(sign, traceback(error)).fix
    assert [name for name in ("nvidia-smi", "amd-smi", "npu-smi") if name in fix] == ([tool] if tool else [])


def test_the_errors_own_remedy_is_passed_on():
    fix = root_of(traceback("OddError: the quux is stale. Please run quux-sync before training.")).fix
    assert fix.endswith("The error itself says: Please run quux-sync before training.")


def test_a_key_is_named_in_full():
    error = "omegaconf.errors.ConfigAttributeError: Key 'enable' is not in struct\n    full_key: reward_model.enable"
    assert "no key reward_model.enable" in root_of(traceback(error)).message


def test_only_the_frameworks_that_ran_are_listed():
    mentions = "/opt/envs/trl/lib/megatron/core/a.py:8: UserWarning: no Apex\nPython is /opt/envs/openrlhf/bin/python\n"
    assert set(explain_text(CONFIG + mentions + "step:1 - critic/rewards/mean:0.2\n").frameworks) == {"verl"}


def early_config(gpus):
    keys = ("clip_ratio", "grad_clip", "ppo_epochs", "ppo_micro_batch_size", "ppo_mini_batch_size", "shuffle")
    actor = ",\n                                 ".join(f"'{key}': 8" for key in keys)
    return (
        f"{{'actor_rollout_ref': {{'actor': {{{actor}}},\n"
        "                       'rollout': {'gpu_memory_utilization': 0.4,\n"
        "                                   'tensor_model_parallel_size': 1}},\n"
        f" 'trainer': {{'n_gpus_per_node': {gpus}}}}}\n"
    )


@pytest.mark.parametrize(("gpus", "is_lowered"), [(2, True), (8, False)])
def test_a_key_that_the_printed_config_lacks_is_not_advised(gpus, is_lowered):
    fix = root_of(early_config(gpus), oom("update_actor")).fix
    assert "_per_gpu=" not in fix
    assert ("actor.ppo_micro_batch_size=4" in fix) == is_lowered


@pytest.mark.parametrize(("gpus", "is_spread"), [(1, False), (2, True)])
def test_an_engine_is_not_spread_over_more_gpus_than_there_are(gpus, is_spread):
    assert ("tensor_model_parallel_size" in root_of(early_config(gpus), oom("generate_sequences")).fix) == is_spread


@pytest.mark.parametrize(("module", "is_installed"), [("math_verify", True), ("my_rewards", False), ("src", False)])
def test_the_jobs_own_module_is_not_to_be_installed_from_an_index(module, is_installed):
    assert ("pip install" in root_of(traceback(f"ModuleNotFoundError: No module named '{module}'")).fix) == is_installed


@pytest.mark.parametrize(("function", "is_reward"), [("length_reward", True), ("_generate_and_score", False)])
def test_only_reward_code_is_to_be_tried_on_completions(function, is_reward):
    error = traceback("NameError: name 'x' is not defined", functions=("<module>", function), file="/work/train.py")
    assert ("completion" in root_of("reward_weights=None\n", error).fix) == is_reward


def test_a_trackers_parting_words_are_not_the_errors_remedy():
    assert "sync" not in root_of(traceback("OddError: stale"), "wandb: You can sync this run to the cloud\n").fix


def test_a_key_that_the_code_reads_is_to_be_added_and_not_removed():
    error = "omegaconf.errors.ConfigAttributeError: Key 'extra' is not in struct"
    fix = root_of(CONFIG, traceback(error, functions=("<module>", "__getattr__"))).fix
    assert "reads extra" in fix
    assert "Remove" not in fix


@pytest.mark.parametrize(("status", "advice"), [(1, "standard error"), (-6, "dmesg")])
def test_a_launchers_report_points_to_where_that_status_comes_from(status, advice):
    assert advice in root_of(f"['python', 'train.py'] exits with return code = {status}\n").fix


def test_a_missing_name_is_traced_to_the_package_that_asks_for_it():
    error = "ImportError: cannot import name 'FSDPModule' from 'torch.distributed.fsdp'"
    assert "pip show trl torch" in root_of(traceback(error, file="/env/site-packages/trl/models/utils.py")).fix
    for file in ("/work/train.py", "/env/site-packages/torch/optim/adam.py"):
        assert root_of(traceback(error, file=file)).fix.endswith("pip show torch")
    assert "import at /work/train.py:12" in root_of(traceback(error, file="/work/train.py")).fix


def test_a_flag_without_a_value_points_to_an_empty_variable():
    assert "--model got no value" in root_of("train.py: error: argument --model/-m: expected one argument\n").fix
    assert "no value" not in root_of("train.py: error: argument --steps: invalid int value: 'x'\n").fix


def test_a_models_own_code_is_not_sought_on_an_index():
    fix = root_of("ray.exceptions.RaySystemError: System error: No module named 'transformers_modules'\n").fix
    assert "PYTHONPATH" in fix and "pip install" not in fix


def test_an_errors_own_advice_ends_with_its_sentence():
    error = "OddError: The knob is off. Please turn the knob.\n-----------\nStatus message: the job failed"
    assert root_of(traceback(error)).fix.endswith("The error itself says: Please turn the knob.")


def test_openrlhf_is_given_smaller_batches_where_its_own_model_runs_out_during_rollouts():
    functions = ("<module>", "make_experience")
    own, engines = (f"/env/site-packages/openrlhf/{file}.py" for file in ("models/actor", "trainer/ray/vllm_engine"))
    assert "--micro_rollout_batch_size 1" in root_of(traceback(GPU_OOM, functions=functions, file=own)).fix
    assert "--vllm_gpu_memory_utilization" in root_of(traceback(GPU_OOM, functions=functions, file=engines)).fix


def test_a_stray_space_is_told_from_an_unknown_flag():
    error = "ValueError: Some specified arguments are not used by the HfArgumentParser: {}\n"
    assert "stray space" in root_of(error.format(["--", "max_steps", "5"])).fix
    assert "stray space" not in root_of(error.format(["--max_step", "5"])).fix


def test_a_tensor_that_no_gpu_could_hold_needs_no_smaller_batch():
    assert "its shape" in root_of(traceback(GPU_OOM.replace("3.50", "9000.25"), file=VERL)).fix
    assert "its shape" not in root_of(traceback(GPU_OOM.replace("3.50", "90.25"), file=VERL)).fix


def test_a_model_that_does_not_fit_as_training_begins_needs_no_smaller_batch():
    file = "/env/site-packages/transformers/trainer.py"
    assert root_of(oom("_move_model_to_device", file)).phase == "start-up"
    assert root_of(oom("training_step", file)).phase == "update"


@pytest.mark.parametrize(("column", "advice"), [("train", "one split already"), ("prompt", "are ['text']")])
def test_a_missing_column_is_told_from_a_split(column, advice):
    error = f"KeyError: \"Column {column} not in the dataset. Current columns in the dataset: ['text']\""
    assert advice in root_of(traceback(error)).fix


def test_an_errors_own_advice_ends_where_the_next_message_begins():
    error = "ValueError: The quux is odd. Please set it to an even number\nException ignored in: <function close>"
    assert root_of(traceback(error)).fix.endswith("an even number")


@pytest.mark.parametrize(
    ("problem", "advice"), [("certificate verify failed", "SSL_CERT_FILE"), ("unexpected record", "server's own log")]
)
def test_an_untrusted_certificate_is_told_from_a_bad_reply(problem, advice):
    assert advice in root_of(traceback(f"ssl.SSLError: {problem}", file="/env/site-packages/httpx/_client.py")).fix


def test_a_mini_batch_that_leaves_a_gpu_nothing_needs_no_smaller_micro_batch():
    fix = root_of(traceback("AssertionError: ppo_mini_batch_size 0 should be larger than 0 after normalization")).fix
    assert "Raise ppo_mini_batch_size" in fix
    assert "micro" not in fix
