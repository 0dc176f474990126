import pytest

from rldoctor.plugin import Level
from tests.inputs.projects import REWARDS

pytestmark = pytest.mark.slow  # each case starts the job's Python


def test_a_healthy_project_passes(project):
    outcome = project.check("code").outcome
    assert (outcome.status, outcome.data["files"]) == ("pass", ["train.py", "rewards.py"])


@pytest.mark.parametrize("file", ["train.py", "rewards.py"])
def test_a_syntax_error_fails_with_its_line(project, file):
    verdict = project.write({file: "x = 1\ndef broken(\n"}).check("code")
    assert (verdict.said, verdict.place) == ("user-code", (file, 2))


def test_a_syntax_error_in_a_file_that_may_not_be_imported_is_no_fault(project):
    project.write({"old.py": "print 1"}).add("if tokenizer.is_old:\n    import old")
    assert project.check("code").said == "pass"


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import wren", "package-mismatch"),
        ("def prepare():\n    from wren.text import clean\nprepare()", "package-mismatch"),
        ("try:\n    import wren\nexcept ImportError:\n    raise", "package-mismatch"),
        ("from trl import OldTrainer", "package-mismatch"),
        ("from rewards import exakt", "user-code"),
        ("try:\n    import wren\nexcept ImportError:\n    wren = None", "pass"),
        ("def unused():\n    import wren", "pass"),
        ("if args.batch > 8:\n    import wren", "pass"),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import wren", "pass"),
        ("import sys\nsys.path.append(tokenizer.name_or_path)\nimport wren", "pass"),
        ("import subprocess\nsubprocess.run(['pip', 'install', 'wren'])\nimport wren", "pass"),
    ],
)
def test_an_import_that_surely_runs_must_find_its_module(project, code, said):
    assert project.add(code).check("code").said == said


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("print(final_dir)", "user-code"),
        ("def finish():\n    return json.dumps(1)\nfinish()", "user-code"),
        ("tokenizer.save_pretrained('final')\nprint(final_dir)", "user-code?"),
        ("def unused():\n    return final_dir", "pass"),
        ("try:\n    unicode\nexcept NameError:\n    pass", "pass"),
        ("def start():\n    global final_dir\n    final_dir = 1\nprint(final_dir)", "pass"),
        ("from os.path import *\nprint(join)", "pass"),
        ("import builtins\nvars(builtins).update(final_dir=1)\nprint(final_dir)", "pass"),
    ],
)
def test_a_name_that_is_surely_used_must_be_defined(project, code, said):
    assert project.add(code).check("code").said == said


def test_a_module_is_found_where_the_job_puts_it(project):
    project.write({"lib/wren.py": ""}).add("import wren\n# more")
    assert project.check("code", before="export PYTHONPATH=lib").said == "pass"
    assert project.check("code", before="pip install wren").said == "package-mismatch?"
    project.edit("import wren", "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/lib')\nimport wren")
    assert project.check("code").said == "pass"


def test_a_script_in_a_subfolder_does_not_see_the_current_one(project):
    project.write({"scripts/train.py": "from rewards import exact"})
    project.command = "python scripts/train.py"
    assert "PYTHONPATH" in project.check("code").finding.fix
    for command in ("python -m scripts.train", "accelerate launch --use_deepspeed scripts/train.py"):
        project.command = command
        assert project.check("code").said == "pass"


def test_a_mistyped_flag_fails_with_the_right_one(project):
    verdict = project.check("code", "--bacth 4")
    assert (verdict.said, verdict.place) == ("config-key", ("job.sh", 1))
    assert verdict.finding.fix.endswith("--batch")
    assert project.edit("parse_args()", "parse_known_args()[0]").check("code", "--bacth 4").said == "pass"


def test_a_name_that_a_table_of_rewards_lacks_warns(project):
    finding = project.add("{'exact': exact}[args.report]").check("code", "--report exakt").finding
    assert (finding.severity, finding.fix) == ("warn", "Did you mean 'exact'?")


@pytest.mark.parametrize(
    ("rewards", "said"),
    [
        (REWARDS.replace(", **kwargs", ""), "user-code"),
        ("exact = lambda completions: 0", "user-code"),
        ("class Exact:\n    def __call__(self, completions): ...\nexact = Exact()", "user-code"),
        ("class Exact:\n    def __call__(self, completions, **rest): ...\nexact = Exact()", "pass"),
        ("def wrap(f):\n    return lambda **all: f(all['completions'])\n@wrap\ndef exact(texts): ...", "pass"),
        ("import datasets\n@datasets.wrap\ndef exact(texts): ...", "pass"),
    ],
)
def test_a_reward_takes_the_trainers_arguments(project, rewards, said):
    assert project.write({"rewards.py": rewards}).check("code").said == said


@pytest.mark.parametrize(
    ("before", "said"),
    [
        ("git pull", "config-key?"),
        ("git -C . checkout exp", "config-key?"),
        ("patch -p1 < mend.patch", "config-key?"),
        ("git rev-parse HEAD; git status", "config-key"),
        ("git -C tools/wren checkout v2", "config-key"),
    ],
)
def test_code_that_the_script_updates_first_may_be_other_code(project, before, said):
    assert project.check("code", "--beta 1", before=before).said == said


@pytest.mark.parametrize(("before", "said"), [("git pull", "batch-config?"), ("git log", "batch-config")])
def test_settings_that_the_script_updates_first_may_be_others(project, before, said):
    project.edit("=args.batch", "=3, gradient_accumulation_steps=1")
    assert project.check("config", before=before).said == said


@pytest.mark.parametrize(("name", "said"), [("sft/checkpoint-2", "model-access?"), ("sft/other", "model-access")])
def test_an_offline_job_may_load_the_checkpoint_of_its_own_warm_up(project, name, said):
    project.add("from transformers import Trainer\nTrainer(output_dir='sft').train()")
    project.edit("GRPOTrainer(args.model, ", f"GRPOTrainer(model={name!r}, reward_funcs=").edit(
        "config, rows", "args=config"
    )
    assert project.check("config", level=Level.QUICK, HF_HUB_OFFLINE="1").said == said
