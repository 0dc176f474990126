"""What `config` gains from the trace: the settings that a script computes, and the trackers that it reports to."""

import pytest

from rldoctor.plugin import Level

pytestmark = pytest.mark.slow
DATACLASS = """\
from dataclasses import dataclass
from transformers import HfArgumentParser
from trl import GRPOConfig, GRPOTrainer

@dataclass
class Settings:
    model: str = "./model"
    group: int = 3

(settings,) = HfArgumentParser(Settings).parse_args_into_dataclasses()
GRPOTrainer(settings.model, args=GRPOConfig(per_device_train_batch_size=8, num_generations=settings.group))
"""


def test_a_dataclass_default_is_judged_and_a_flag_overrides_it(project):
    project.write({"train.py": DATACLASS})
    assert project.check("config").said == "batch-config"
    assert project.check("config", "--group 4").said == "pass"
    assert "--group 4" in project.check("config", "--group 5").finding.fix
    assert "./model" in project.check("model").outcome.summary


def test_settings_from_a_file_of_the_scripts_own_are_judged(project):
    project.edit("num_generations=2", "**yaml.safe_load(open('own.yaml'))").add("import yaml")
    assert project.write({"own.yaml": "num_generations: 3"}).check("config").said == "batch-config"
    assert project.write({"own.yaml": "num_generations: 4"}).check("config").said == "pass"


def logging_in(project, **more):
    return project.check("config", "--report wandb", level=Level.QUICK, **more).said


@pytest.fixture(autouse=True)
def _no_terminal(monkeypatch):
    monkeypatch.setattr("os.isatty", lambda descriptor: False)


def test_a_tracker_with_no_login_fails_from_quick(project):
    assert logging_in(project) == "tracker-auth"
    assert project.check("config", "--report wandb").said == "pass"
    assert project.check("config", level=Level.QUICK).said == "pass"
    assert logging_in(project.write({".netrc": "machine github.com password x"})) == "tracker-auth"


@pytest.mark.parametrize(
    ("files", "code", "more"),
    [
        ({}, "", {"WANDB_API_KEY": "k" * 40}),
        ({}, "", {"before": "export WANDB_MODE=offline"}),
        ({}, "", {"before": "export WANDB_API_KEY=$(secrets get wandb)"}),
        ({}, "", {"before": "wandb login $KEY"}),
        ({".netrc": "machine api.wandb.ai\n  password x"}, "", {}),
        ({"wandb/settings": "[default]\nmode = offline"}, "", {}),
        ({}, "import os\nos.environ.setdefault('WANDB_MODE', 'disabled')", {}),
        ({}, "import wandb\nwandb.init(mode='offline')", {}),
    ],
)
def test_any_way_to_log_in_or_stay_offline_will_do(project, files, code, more):
    assert logging_in(project.write(files).add(code), **more) == "pass"


def test_a_key_that_may_come_from_a_file_only_warns(project):
    assert logging_in(project.add("import dotenv\ndotenv.load_dotenv()")) == "tracker-auth?"
