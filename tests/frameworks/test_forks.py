"""Checkouts, forks and entry points of a project's own, which are judged by their source."""

import pytest

from rldoctor.job.values import known
from tests.frameworks.jobs import interpreter_with
from tests.frameworks.test_verl import BASE, JOB, A, M, R

CONFIG = """
data: {train_files: null, val_files: null, train_batch_size: 8, max_prompt_length: 64, max_response_length: 64}
actor_rollout_ref:
  model: {path: null}
  actor: {strategy: fsdp, ppo_mini_batch_size: 8, ppo_micro_batch_size: null, ppo_micro_batch_size_per_gpu: null}
  rollout:
    {name: vllm, mode: sync, n: 1, tensor_model_parallel_size: 1, prompt_length: 64, response_length: 64,
     log_prob_micro_batch_size_per_gpu: null}
algorithm: {adv_estimator: gae}
trainer: {nnodes: 1, n_gpus_per_node: 1}
"""
TEST = "assert config.data.train_batch_size >= config.actor_rollout_ref.actor.ppo_mini_batch_size"
TOO_SMALL = "data.train_batch_size=16"
ENTRY = "import hydra\n{imports}\n@hydra.main(config_path={path!r}, config_name='own')\ndef main(config):\n    {body}\n"


def trainer(body, call="self._validate_config()"):
    return (
        f"class T:\n  def __init__(self):\n    pass\n    {call}\n  def _validate_config(self):\n    {body}\n    pass\n"
    )


def check_out(project, source, version="0.4.1.dev", folder="verl"):
    project.write(f"{folder}/__init__.py", "")
    project.write(f"{folder}/version/version", version)
    project.write(f"{folder}/trainer/config/ppo_trainer.yaml", CONFIG)
    project.write(f"{folder}/trainer/ppo/ray_trainer.py", source)


def own_entry(project, config="defaults: [ppo_trainer, _self_]\n", path="config", imports="", body="pass"):
    project.write("lark/main.py", ENTRY.format(path=path, imports=imports, body=body))
    project.write("lark/config/own.yaml", config)
    return f"python -m lark.main {BASE} {R}.name=vllm"


@pytest.mark.parametrize("version", ["0.1", "0.4.1.dev", "0.9.1"])
@pytest.mark.parametrize(
    ("source", "said"),
    [
        (trainer(TEST), "batch-config"),
        (trainer(f"if not config.actor_rollout_ref.actor.use_dynamic_bsz: {TEST}"), "batch-config"),
        (trainer("pass"), ""),
        (trainer(f"# {TEST}"), ""),
        (trainer(f"'{TEST}'"), ""),
        (trainer(f"return; {TEST}"), ""),
        (trainer(f"if not config.agent.enable: {TEST}"), ""),
        (trainer(TEST, call="# self._validate_config()"), ""),
    ],
    ids=range(8),
)
def test_a_rule_applies_to_a_checkout_only_where_its_source_holds_it(project, version, source, said):
    check_out(project, source, version)
    verdict = project.judge(f"{JOB} {TOO_SMALL}")
    assert verdict.said == said
    assert all(finding.evidence[-1].file == "verl/trainer/ppo/ray_trainer.py" for finding in verdict.found("fail"))


@pytest.mark.parametrize(("name", "said"), [("vLLMRollout", "config-key"), ("JudgeRollout", "")])
def test_an_assertion_in_a_class_that_a_fork_added_does_not_count(project, name, said):
    check_out(project, "")
    test = "assert not (not config.enforce_eager and config.free_cache_engine)"
    project.write("verl/workers/rollout/vllm_rollout/vllm_rollout_spmd.py", f"class {name}:\n  def a(s):\n    {test}")
    assert project.judge(f"{JOB} +{R}.enforce_eager=False +{R}.free_cache_engine=True").said == said


def test_an_editable_install_is_a_checkout_whatever_its_version(project):
    check_out(project, trainer("pass"), "0.4.1", "fork/verl")
    python = interpreter_with(project.folder / "site", {"verl": str(project.folder / "fork/verl")}, verl="0.4.1")
    assert project.judge(f"{JOB} {TOO_SMALL}", python=python).said == ""
    assert project.judge(f"{JOB} {TOO_SMALL}", verl="0.4.1").said == "batch-config"


@pytest.mark.parametrize(("source", "said"), [("", ""), ("if self.mode == 'sync':\n  raise E", "config-key")])
def test_a_development_version_may_come_before_its_release(project, source, said):
    check_out(project, "", "0.7.0.dev")
    project.write("verl/workers/config/rollout.py", source)
    assert project.judge(JOB).said == said


@pytest.mark.parametrize(("body", "said"), [(TEST, "batch-config?"), ("pass", "")])
def test_a_trainer_with_its_own_validation_is_held_to_that(project, body, said):
    project.write("lark/trainer.py", trainer(body))
    job = own_entry(project, imports="from .trainer import T")
    assert project.judge(f"{job} {TOO_SMALL}", verl="0.4.1").said == said


def test_a_key_that_the_entry_point_assigns_to_is_not_known(project):
    job = own_entry(project, body=f"config.{A}.ppo_mini_batch_size = 16")
    assert project.judge(f"{job} {TOO_SMALL}", verl="0.4.1").said == ""


@pytest.mark.parametrize(
    ("path", "config"),
    [
        ("pkg://lark.config", "defaults: [ppo_trainer, _self_]\ntools: {turns: 1}"),
        ("config", "defaults: [ppo_trainer, {tools: basic.yaml}, {optional site: absent}]"),
        ("config", "defaults: [ppo_trainer, base]\nhydra: {searchpath: ['pkg://lark.more']}"),
        ("config", "defaults: [ppo_trainer, base]\nhydra: {searchpath: ['file://lark/more']}"),
    ],
)
def test_a_projects_own_config_is_followed(project, path, config):
    project.write("lark/config/tools/basic.yaml", "turns: 1")
    project.write("lark/more/base.yaml", "tools: {turns: 1}")
    job = own_entry(project, config, path)
    assert project.judge(f"{job} tools.turns=2", verl="0.7.0").outcome.status == "pass"
    assert "tools.turns" in project.judge(f"{job} tools.turnz=2", verl="0.7.0").failure.fix


def test_verls_own_config_does_not_stand_in_for_one_that_is_elsewhere(project):
    verdict = project.judge(f"{JOB} --config-path=YOUR/PATH --config-name=ppo_trainer {R}.beams=2", verl="0.7.0")
    assert verdict.outcome.status == "skip"


@pytest.mark.parametrize(("assignment", "said"), [("MODEL=", "config-key"), ("MODEL=${MODEL:-}", "")])
def test_a_model_that_the_user_has_yet_to_supply_is_not_empty(project, assignment, said):
    assert project.judge(f"{assignment}\n{JOB} {M}.path=$MODEL", verl="0.7.0").said == said


@pytest.mark.parametrize(("other", "framework"), [("algorithm.adv_estimator=grpo", "verl"), ("data.path=a", None)])
def test_an_entry_point_that_leaves_the_actor_at_its_defaults_is_verls(project, other, framework):
    own_entry(project)
    (process,) = project.judge(f"python -m lark.main {R}.n=4 {other}", verl="0.7.0").job.processes
    assert process.framework == framework


def test_a_config_that_is_not_found_is_no_pass(project):
    outcome = project.judge(own_entry(project, "defaults: [elsewhere]"), verl="0.7.0").outcome
    assert (outcome.status, "elsewhere was not found" in outcome.summary) == ("skip", True)


@pytest.mark.parametrize(
    "job", ["python train.py --config bad.yaml", "vllm serve --config bad.yaml", f"{JOB} -cp $PWD -cn bad"]
)
def test_a_config_that_does_not_parse_fails_with_its_line(project, job):
    project.write("bad.yaml", "seed: 1\nmore:\n\tkey: 2\n")
    evidence = project.judge(job, trl="0.23.0", vllm="0.11.0", verl="0.7.0").failure.evidence[0]
    assert (evidence.file, evidence.line, "tab" in evidence.text) == ("bad.yaml", 3, True)


@pytest.mark.parametrize(
    ("verl", "override", "said"),
    [
        ("0.7.0", f"+{R}.spare_engines=1", "config-key"),
        ("0.7.0", f"+{M}.activation_offloading=True", "config-key"),
        ("0.7.0", f"+{A}.optim.made_up=1", "config-key"),
        ("0.5.0", f"+{R}.spare_engines=1", ""),
        ("0.7.0", f"+{R}.limit_images=2", ""),
        ("0.7.0", f"+{M}.override_config.anything=1", ""),
        ("0.7.0", "+trainer.anything=1", ""),
        ("0.7.1", f"+{R}.engine_kwargs.vllm.made_up=True", "config-key"),
        ("0.7.1", f"+{R}.engine_kwargs.vllm.made_up=False", ""),
        ("0.7.1", f"+{R}.engine_kwargs.vllm.block_size=32", ""),
        ("0.7.1", f"+{R}.engine_kwargs.vllm.no-enable-prefix-caching=True", ""),
        ("0.7.1", f"+{R}.engine_kwargs.vllm.no-made-up=True", "config-key"),
        ("0.5.0", f"+{R}.engine_kwargs.vllm.made_up=True", "config-key?"),
        ("0.9.1", f"{A}.strategy=fsdp_turbo", ""),
        ("0.7.0", f"{R}.name=vlm", "config-key"),
        ("0.7.0", "algorithm.adv_estimator=GRPO", "config-key"),
        ("0.7.0", f"{M}.path=", "config-key"),
        ("0.7.0", "algorithm.adv_estimator=grpo", "batch-config?"),
        ("0.7.0", f"algorithm.adv_estimator=grpo {R}.n=4", ""),
        ("0.7.0", f"algorithm.adv_estimator=grpo {R}.n=4 {R}.temperature=0", "batch-config?"),
        ("0.5.0", f"algorithm.adv_estimator=grpo +{R}.n_agent=4", ""),
    ],
)
def test_keys_and_values_that_hydra_lets_through(project, verl, override, said):
    assert project.judge(f"{JOB} {override}", verl=verl, vllm="0.12.0").said == said


def test_a_fork_may_add_a_choice(project):
    check_out(project, "if estimator == 'gigpo': pass")
    assert project.judge(f"{JOB} algorithm.adv_estimator=gigpo").said == ""
    assert project.judge(f"{JOB} algorithm.adv_estimator=gigpoo").said == "config-key"


def test_a_script_that_is_out_of_sight_may_register_a_choice(project):
    job = f"{JOB} algorithm.adv_estimator=gigpo"
    assert project.judge(job, verl="0.7.0").said == "config-key"
    assert project.judge(f"source /nowhere/site.sh\n{job}", verl="0.7.0").said == ""


def test_a_mandatory_value_stops_any_entry_point(project):
    job = own_entry(project, "defaults: [ppo_trainer]\nenv:\n  name: ???\njudge:\n  enable: false\n  url: ???")
    assert project.judge(f"{job} env.name=maze", verl="0.7.0").said == ""
    assert project.judge(job, verl="0.7.0").said == "config-key?"
    assert project.judge(job.replace(f"{R}.name=vllm", "env.name=maze"), verl="0.7.0").said == "config-key"


@pytest.mark.parametrize(("vllm", "said"), [("0.6.3", ""), ("0.8.2", "allocator-conflict")])
def test_vllm_refuses_expandable_segments_only_since_it_can_sleep(project, vllm, said):
    script = f"export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True\n{JOB}"
    assert project.judge(script, verl="0.4.1", vllm=vllm).said == said


@pytest.mark.parametrize(
    ("loop", "said"),
    [
        ("assert batch % self.num_generations == 0", "batch-config?"),
        ("outputs = model.generate(num_return_sequences=self.num_generations)", ""),
    ],
)
@pytest.mark.parametrize("config", ["GRPOConfig", "OwnGRPOConfig"])
def test_a_copy_of_trls_classes_is_held_to_the_rule_that_it_kept(project, config, loop, said):
    project.write("own/loop.py", f"class OwnTrainer(Trainer):\n    def step(self):\n        {loop}\n")
    project.write("own/config.py", f"class {config}(TrainingArguments):\n    num_generations: int = 8\n")
    imports = f"from trl import TrlParser\nfrom own.config import {config}\nfrom own.loop import OwnTrainer\n"
    project.write("own.py", imports + f"OwnTrainer(*TrlParser({config}).parse_args_and_config())")
    job = "python own.py --per_device_train_batch_size 3 --num_generations 8 --its_own_flag 1"
    verdict = project.judge(job, trl="0.16.0", transformers="4.49.0")
    assert (verdict.job.recognised, verdict.said) == (True, said)


@pytest.mark.parametrize(
    ("flags", "said"),
    [("--own 1", ""), ("--owm 1", "config-key"), ("--vllm_tensor_parallel_size 5", "parallel-layout")],
)
def test_openrlhf_under_another_name_has_its_own_flags(project, flags, said):
    names = ("pretrain", "own", "actor_num_gpus_per_node", "vllm_num_engines", "vllm_tensor_parallel_size")
    project.write("wren/cli/train.py", "".join(f"parser.add_argument('--{name}', default=1)\n" for name in names))
    verdict = project.judge(f"python -m wren.cli.train --pretrain models/small --actor_num_gpus_per_node 2 {flags}")
    assert (known(verdict.job.processes[0].gpus), verdict.said) == (2, said)


@pytest.mark.parametrize(
    ("code", "flags", "said"),
    [
        ("parser.add_argument('--own-key')", "--own-key 1", ""),
        ("parser.add_argument('--own_key')", "--own-key 1", "config-key"),
        ("parser.add_argument('--own', action=argparse.BooleanOptionalAction)", "--no-own", ""),
        ("parser.add_argument('--own', action='store_true')", "--no-own", "config-key"),
        ("add_own_flags(parser=parser)", "--own 1", ""),
        ("add_flags(Own, parser)", "--own 1", ""),
        ("parser = ArgumentParser(parents=[common])", "--own 1", ""),
        ("for name in OWN: parser.add_argument(name)", "--own 1", ""),
        ("for name in OWN: parser.add_argument(f'--{name}')", "--own 1", ""),
        ("for name in ['own']: parser.add_argument(f'--{name}')", "--owm 1", "config-key"),
    ],
)
def test_a_copy_of_openrlhfs_parser_may_define_flags_in_other_ways(project, code, flags, said):
    usual = "parser.add_argument('--pretrain')\nparser.add_argument('--actor_num_gpus_per_node')"
    project.write("wren/cli/train.py", f"{code}\n{usual}\n")
    job = f"python -m wren.cli.train --pretrain models/small --actor_num_gpus_per_node 2 {flags}"
    assert project.judge(job).said == said


@pytest.mark.parametrize(
    ("command", "imports", "title"),
    [
        ("python -m verl.trainer.main config=a.yaml worker.actor.global_batch_size=64", "", "EasyR1"),
        ("uv run run.py --config a.yaml", "from nemo_rl.algorithms.grpo import setup", "NeMo RL"),
        ("python run.py --config a.yaml scheduler.type=local", "from areal.api import cli_args", "AReaL"),
        ("python run.py --config_path a --config_name b", "from roll.pipeline.rlvr import rlvr_config", "ROLL"),
        ("uv run rl @ a.toml", "", "prime-rl"),
        ("python mason.py --gpus 8 -- python open_instruct/grpo_fast.py", "", "open-instruct"),
        ("axolotl train a.yaml", "", "axolotl"),
    ],
)
def test_a_framework_that_is_not_read_is_named(project, command, imports, title):
    project.write("run.py", imports)
    project.write("mason.py", "")
    outcome = project.judge(command, verl="0.3.3.dev0").outcome
    assert (outcome.status, f"does not read {title}'s settings" in outcome.summary) == ("skip", True)


@pytest.mark.parametrize(("key", "said"), [(f"{R}.tool_budget", ""), (f"{R}.temperatur", "config-key?")])
def test_with_no_release_in_sight_only_a_likely_slip_warns(project, key, said):
    assert project.judge(f"{JOB} {key}=1").said == said


@pytest.mark.parametrize(
    ("before", "has_second_copy", "status"),
    [
        ("cd /not/here", True, "skip"),
        ("cd $(somewhere)", True, "skip"),
        ("export PYTHONPATH=/not/here", True, "skip"),
        ("cd /not/here", False, "fail"),
        ("cd data", True, "fail"),
        ("cd one; export PYTHONPATH=/not/here", True, "fail"),
    ],
)
def test_a_job_that_may_run_another_copy_is_not_held_to_this_one(project, before, has_second_copy, status):
    for folder in ("one", "two/deeper")[: 1 + has_second_copy]:
        check_out(project, "", folder=f"{folder}/verl")
    project.write("adapters/__init__.py", "")
    project.write("adapters/verl/__init__.py", "")
    python = interpreter_with(project.folder / "site", {"verl": str(project.folder / "one/verl")}, verl="0.4.1")
    verdict = project.judge(f"{before}\n{JOB} trainer.of_the_other_copy=1", python=python)
    assert verdict.fails == ["config-key"] * (status == "fail")
    assert ("may run the copy in two/deeper/verl" in verdict.outcome.summary) == (status == "skip")


@pytest.mark.parametrize(("call", "said"), [("LLM(enable_sleep_mode=True)", "allocator-conflict"), ("LLM()", "")])
def test_an_old_fork_whose_engine_never_sleeps_may_have_expandable_segments(project, call, said):
    check_out(project, "", "0.1")
    project.write("verl/workers/rollout/vllm_rollout/vllm_rollout.py", f"engine = {call}\n")
    script = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True python -m verl.trainer.main_ppo"
    assert project.judge(script, vllm="0.8.5").said == said


@pytest.mark.parametrize(("name", "said"), [("True", "config-key"), ("lark", "")])
def test_a_forks_source_vouches_for_a_name_and_not_for_a_switch(project, name, said):
    check_out(project, "ENGINES = {'lark': True}\n")
    assert project.judge(f"python -m verl.trainer.main_ppo {R}.name={name}").said == said
