import gzip
import json
from pathlib import Path

import pytest

from tests.inputs.projects import chat, sums

LOAD = 'load_dataset("json", data_files=args.data, split="train")'
LINE = json.dumps(sums()[0])
TO_CHAT = 'rows = rows.map(lambda row: {"prompt": [{"role": "user", "content": f"Q: {row[\'question\']}"}]})'


def test_a_healthy_file_passes_and_says_what_was_read(project):
    outcome = project.check("data").outcome
    assert outcome.status == "pass"
    assert "read all 8 rows of train.jsonl" in outcome.summary
    assert outcome.data["datasets"][0]["columns"] == ["prompt", "answer"]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (f"{LINE}\n{LINE[:-1]}\n{LINE}\n", 2),
        (f"{LINE}\n{LINE}\n{LINE[:20]}", 3),
        (f"{LINE},\n{LINE},\n", 1),
        (f"[\n{LINE},\n]", 2),
        (f"{LINE}\n".encode() + '{"prompt": "é"}'.encode("cp1252"), 2),
        (LINE.encode("utf-16"), None),
        ("version https://git-lfs.github.com/spec/v1\nsize 1\n", None),
    ],
)
def test_a_file_that_does_not_parse_fails_with_its_line(project, content, line):
    verdict = project.write({"train.jsonl": content}).check("data")
    assert (verdict.said, verdict.place) == ("dataset-format", ("train.jsonl", line))


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + f"{LINE}\r\n\r\n" * 8,
        json.dumps(sums(), indent=2),
        json.dumps(sums()[0], indent=2) * 8,
        gzip.compress(f"{LINE}\n".encode() * 8),
    ],
    ids=["BOM and CRLF", "array", "indented", "gzip"],
)
def test_other_ways_to_save_it_pass(project, content):
    assert "all 8 rows" in project.write({"train.jsonl": content}).check("data").outcome.summary


@pytest.mark.slow
def test_of_a_huge_file_only_a_sample_and_its_end_are_read(project):
    block = f"{LINE}\n".encode() * 20_000
    project.write({"train.jsonl": block * 3})
    facts = project.check("data").outcome.data["datasets"][0]
    assert facts["rows_sampled"] <= 256
    assert facts["rows"] == pytest.approx(60_000, rel=0.01)
    project.write({"train.jsonl": block * 3 + b'{"prompt": ['})
    assert "its last line" in project.check("data").finding.message


def test_a_missing_prompt_column_is_named_with_the_likely_one(project):
    finding = project.write({"train.jsonl": sums(prompt=..., question=chat("?"))}).check("data").finding
    assert finding.severity == "fail"
    assert "rename_column('question', 'prompt')" in finding.fix


@pytest.mark.parametrize(
    "code",
    [
        TO_CHAT,
        TO_CHAT + '.rename_column("question", "asked").shuffle().train_test_split(0.1)["train"]',
        'def turn(row):\n    row["prompt"] = [dict(role="user", content=row.pop("question"))]\n    return row\n'
        "rows = rows.map(turn)",
    ],
)
def test_a_script_that_maps_its_columns_is_judged_by_what_it_makes(project, code):
    project.add(code).write({"train.jsonl": sums(prompt=..., question="?")})
    assert project.check("data").said == "pass"
    assert (
        project.write({"train.jsonl": sums(prompt=..., question="?", answer=...)}).check("data").said
        == "dataset-format"
    )


def test_a_map_that_reads_a_missing_column_fails(project):
    finding = project.add(TO_CHAT).check("data").finding
    assert finding.severity == "fail"
    assert "no column 'question'" in finding.message


@pytest.mark.parametrize(
    "code",
    [
        "import helpers\nrows = helpers.prepare(rows)",
        "rows = rows.map(lambda batch: {'prompt': batch['question']}, batched=True)",
        "rows.set_transform(print)",
        "rows = rows.with_transform(print)",
        "if tokenizer.chat_template:\n    rows = rows.rename_column('question', 'prompt')",
        "rows = rows.map(lambda row: tokenizer.prepare(row))",
    ],
)
def test_rows_that_may_be_changed_on_the_way_are_not_judged(project, code):
    verdict = project.add(code).write({"train.jsonl": sums(prompt=...)}).check("data")
    assert not verdict.outcome.findings


def test_a_trainer_of_the_scripts_own_is_judged_only_where_it_leaves_the_data_alone(project):
    project.write({"train.jsonl": sums(prompt=...)}).add("class Mine(GRPOTrainer):\n    def log(self): ...")
    assert project.edit("\nGRPOTrainer(", "\nMine(").check("data").said == "dataset-format"
    assert project.edit("def log", "def _prepare_inputs").check("data").said == "skip"


def test_data_that_may_be_made_anew_only_warns(project):
    project.write({"train.jsonl": sums(prompt=...)})
    assert project.check("data", before="python convert.py").said == "dataset-format?"
    assert project.edit("rows = load", 'open(args.data, "w")\nrows = load').check("data").said == "dataset-format?"


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("kwargs['solution']", "dataset-format"),
        ("kwargs.get('solution')", "pass"),
        ("kwargs['answer'] if 'answer' in kwargs else kwargs['solution']", "pass"),
    ],
)
def test_a_reward_needs_the_keywords_that_it_surely_takes(project, body, said):
    project.write({"rewards.py": f"def exact(completions, **kwargs):\n    return {body}\n"})
    assert project.check("data").said == said


@pytest.mark.parametrize(
    ("prompt", "use", "said"),
    [
        ("1 + 1", "one[0]['content']", "dataset-format"),
        (chat("?"), "one.strip()", "dataset-format"),
        (chat("?"), "re.match('a', one)", "dataset-format"),
        ("1 + 1", "one.strip()", "pass"),
        ("1 + 1", "one if isinstance(one, str) else one[0]['content']", "pass"),
        (chat("?"), "one[0]['content'] if isinstance(one, list) else one.strip()", "pass"),
        ([{"from": "human", "value": "?"}], "one", "dataset-format"),
        (None, "one", "dataset-format"),
        (str(chat("?")), "one", "dataset-format?"),
    ],
)
def test_prompts_have_a_form_that_the_trainer_and_the_reward_take(project, prompt, use, said):
    reward = f"import re\ndef exact(completions, **kwargs):\n    return [{use} for one in completions]\n"
    assert project.write({"rewards.py": reward, "train.jsonl": sums(prompt=prompt)}).check("data").said == said


def test_one_empty_prompt_fails_unless_the_script_filters(project):
    project.write({"train.jsonl": [*sums(), *sums(1, prompt=...)]})
    assert project.check("data").place == ("train.jsonl", 9)
    assert project.check("data").said == "dataset-format"
    assert project.add("rows = rows.filter(lambda row: row['prompt'])").check("data").said == "dataset-format?"


def test_text_and_numbers_in_one_column_warn(project):
    assert project.write({"train.jsonl": [*sums(), *sums(1, answer=2)]}).check("data").said == "dataset-format?"


@pytest.mark.parametrize(
    ("code", "flags", "said"),
    [
        ("", "--batch 16", "pass"),
        ("", "--batch 18", "batch-config"),
        ("rows = rows.select(range(3))", "", "batch-config"),
        ("rows = rows.repeat(9)", "--batch 18", "pass"),
        ("rows = rows.select([0, 1] * 9)", "--batch 18", "pass"),
    ],
)
def test_there_are_rows_for_one_step(project, code, flags, said):
    assert project.add(code).check("data", flags).said == said


def test_csv_is_read_as_pandas_reads_it(project):
    project.edit('"json"', '"csv"').edit('one[0]["content"]', "one", "rewards.py")

    def said(text):
        return project.write({"rows.csv": text}).check("data", "--data rows.csv")

    assert said("\ufeffprompt,answer\r\n" + '"1,\n1",2\r\n' * 8).said == "pass"
    assert said("prompt,answer\n1,2\n1,2,3\n").place == ("rows.csv", 3)
    assert "';'" in said("prompt;answer\n" + "1;2\n" * 8).outcome.findings[0].fix


@pytest.mark.parametrize(
    "load",
    [
        'load_dataset("set")["train"]',
        'load_dataset("json", data_files={"train": ["set/tr*.jsonl"]})["train"]',
        'datasets.Dataset.from_json("set/train.jsonl")',
        'datasets.Dataset.from_list([json.loads(line) for line in open("set/train.jsonl") if line.strip()])',
    ],
)
def test_the_files_are_found_behind_each_way_to_load_them(project, load):
    project.edit(LOAD, load).edit("import argparse", "import argparse, datasets, json")
    assert project.write({"set/train.jsonl": sums(), "set/test.jsonl": "broken"}).check("data").said == "pass"
    assert project.write({"set/train.jsonl": sums(answer=...)}).check("data").said == "dataset-format"


def test_a_file_in_place_of_a_folder_fails(project):
    assert "data_files" in project.edit(LOAD, 'load_dataset("train.jsonl")["train"]').check("data").finding.fix


def test_what_is_not_here_is_not_passed(project):
    assert project.check("data", "--data other.jsonl").said == "path-missing?"
    Path("rows.parquet").write_bytes(b"PAR1")
    outcome = project.edit('"json"', '"parquet"').check("data", "--data rows.parquet").outcome
    assert (outcome.status, "no pyarrow" in outcome.summary) == ("skip", True)
