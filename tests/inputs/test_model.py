import json
import os

import pytest

from rldoctor.plugin import Level
from tests.inputs.projects import CONFIG, TOKENIZER, sums


def without(*keys):
    return {"model/tokenizer_config.json": {key: value for key, value in TOKENIZER.items() if key not in keys}}


def test_a_healthy_model_passes(project):
    outcome = project.check("model").outcome
    assert outcome.status == "pass"
    assert "llama is known to transformers" in outcome.summary


@pytest.mark.parametrize(
    ("file", "content", "line", "said"),
    [
        ("config.json", '{\n"model_type": "llama",\n}', 2, "model-access"),
        ("config.json", '{\n"a": 1\n"b": 2}', 3, "model-access"),
        ("config.json", "\ufeff" + json.dumps(CONFIG), 1, "model-access"),
        ("tokenizer_config.json", '{"a": True}', 1, "tokenizer-setup"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", None, "tokenizer-setup"),
        ("tokenizer.json", '{"vocab": [' + "1, " * 400_000, None, "tokenizer-setup"),
        ("generation_config.json", "{,}", 1, "model-access?"),
    ],
    ids=range(7),
)
def test_a_file_that_does_not_parse_is_reported_with_its_line(project, file, content, line, said):
    verdict = project.write({f"model/{file}": content}).check("model")
    assert (verdict.said, verdict.place) == (said, (f"model/{file}", line))


def test_a_config_that_the_script_mends_first_is_not_judged(project):
    project.write({"model/config.json": "{,}"})
    assert project.check("model", before="sed -i s/,// model/config.json").said == "skip"


def test_the_folder_above_the_model_fails_and_names_the_right_one(project):
    finding = project.write({"runs/step-5/config.json": CONFIG}).check("model", "--model runs").finding
    assert (finding.severity, "runs/step-5" in finding.fix) == ("fail", True)
    assert project.write({"runs/adapter_config.json": {}}).check("model", "--model runs").said == "skip"


def test_a_kind_of_model_that_transformers_does_not_know_fails(project):
    project.write({"model/config.json": CONFIG | {"model_type": "wren"}})
    assert project.check("model").said == "package-mismatch"
    assert project.add("import wren_models").check("model").said == "package-mismatch?"
    project.write({"model/config.json": CONFIG | {"model_type": "wren", "auto_map": {"AutoConfig": "wren.Config"}}})
    assert project.check("model").said == "pass"


def test_weights_without_a_tokenizer_fail_and_a_bare_config_does_not(project):
    os.remove("model/tokenizer.json")
    assert project.check("model").said == "tokenizer-setup"
    os.remove("model/pytorch_model.bin")
    assert "tokenizer was not judged" in project.check("model").outcome.summary


@pytest.mark.parametrize(
    ("files", "code", "said"),
    [
        ({}, "", "tokenizer-setup"),
        ({}, "tokenizer.padding_side = 'left'", "tokenizer-setup"),
        ({"model/chat_template.jinja": "x"}, "", "pass"),
        ({"train.jsonl": sums(prompt="1 + 1")}, "", "pass"),
        ({}, "tokenizer.chat_template = open('template').read()", "pass"),
        ({}, "import helpers\nhelpers.prepare(tokenizer)", "pass"),
        (
            {"helpers.py": "def prepare(one):\n    one.chat_template = 'x'"},
            "import helpers\nhelpers.prepare(tokenizer)",
            "pass",
        ),
    ],
)
def test_chat_prompts_need_a_template(project, files, code, said):
    assert project.write(without("chat_template") | files).add(code).check("model").said == said


def test_a_missing_template_shows_in_the_tokenizers_config_alone(project):
    os.remove("model/tokenizer.json")
    os.remove("model/pytorch_model.bin")
    assert "tokenizer-setup" not in project.check("model").said
    assert "tokenizer-setup" in project.write(without("chat_template")).check("model").said


@pytest.mark.parametrize(
    ("files", "code", "said"),
    [
        ({}, "", "tokenizer-setup"),
        ({}, "if tokenizer.pad_token is None:\n    tokenizer.pad_token = tokenizer.eos_token", "tokenizer-setup"),
        ({}, "tokenizer.add_special_tokens({'eos_token': 'end'})", "pass"),
        ({"model/special_tokens_map.json": {"eos_token": {"content": "end"}}}, "", "pass"),
        ({"model/special_tokens_map.json": {"pad_token": "end"}}, "", "tokenizer-setup?"),
        ({"model/tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer", "chat_template": "x"}}, "", "pass"),
    ],
)
def test_a_batch_can_be_padded(project, files, code, said):
    assert project.write(without("eos_token") | files).add(code).check("model").said == said


def test_below_full_the_hub_is_not_asked(project):
    outcome = project.check("model", "--model org/name").outcome
    assert (outcome.status, "--level full" in outcome.summary) == ("skip", True)


@pytest.mark.parametrize("name", ["sft", "./sft"])
@pytest.mark.parametrize(("saved_to", "said"), [("sft", "model-access?"), ("other", "model-access")])
def test_an_absent_model_only_warns_if_the_program_saves_it_first(project, name, saved_to, said):
    project.add(f"import trl\ntrl.SFTTrainer('./model').save_model({saved_to!r})")
    assert project.check("config", f"--model {name}", level=Level.QUICK, HF_HUB_OFFLINE="1").said == said


def test_a_module_on_pythonpath_is_known_for_a_trainer(project):
    os.renames("train.py", "src/mine/train.py")
    project.command = "PYTHONPATH=src python -m mine.train"
    assert project.check("config", "--batch 3").said == "batch-config"
