import pytest

from rldoctor.bugs import bug_entries
from rldoctor.core.errors import InputError
from rldoctor_checks.bugs import check
from tests.bugs.stacks import Stack
from tests.frameworks.jobs import Project
from tests.frameworks.slime_jobs import JOB, write_checkout
from tests.rigs.doctor import rldoctor

SLEEPING = "trl grpo --use_vllm true --vllm_mode colocate --vllm_enable_sleep_mode true"
SLEEP_BUG = "trl-sleep-reloads-checkpoint"
FAULTY = "def generate(self):\n    self.llm.collective_rpc(\n        'reload_weights'\n    )\n"
SITE_BUG = """
title = "The simulator drops long answers"
affects = ["simulator>=2.0,<2.3"]
framework = "trl"
when = "max_completion_length > 1000"
effect = "wrong"
explanation = "Answers over 1000 tokens score 0."
report = "https://tickets.example.org/41"
set = { max_completion_length = 1000 }
"""


def trl(folder, version="0.29.0", source=None, **others):
    stack = Stack(folder, {"trl": version, **others})
    if source is not None:
        stack.write("trl/__init__.py", "")
        stack.write("trl/generation/vllm_generation.py", source)
    return stack


def site(folder, text=SITE_BUG):
    (folder / "bugs").mkdir()
    (folder / "bugs" / "long-answers.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    return (str(folder),)


def test_the_installed_source_is_the_evidence(tmp_path):
    (finding,) = trl(tmp_path, source=FAULTY).bugs(SLEEPING).findings
    assert finding.severity == "fail"
    assert [line.line for line in finding.evidence if str(line.file).endswith("vllm_generation.py")] == [2]


def test_a_patched_copy_draws_nothing(tmp_path):
    outcome = trl(tmp_path, source="def generate(self):\n    self.sync_weights()\n").bugs(SLEEPING)
    assert (outcome.status, outcome.summary) == ("pass", "the job meets no known bug of trl 0.29.0")


@pytest.mark.parametrize(
    ("version", "script"),
    [("1.10.0.dev0", SLEEPING), ("0.28.0.dev0", SLEEPING), ("0.29.0", f"if grep -q a b; then {SLEEPING}; fi")],
)
def test_what_may_not_be_reached_only_warns(tmp_path, version, script):
    outcome = trl(tmp_path, version).bugs(script)
    assert (outcome.status, outcome.data["bugs"]) == ("warn", [SLEEP_BUG])


def test_a_checkout_in_the_jobs_folder_overrules_the_installed_release(tmp_path):
    stack, fork = Stack(tmp_path, {"verl": "0.9.1"}), Stack(tmp_path, {})
    fork.write("verl/__init__.py", "")
    fork.write("verl/version/version", "0.7.1")
    script = "python -m verl.trainer.main_ppo algorithm.adv_estimator=grpo_vectorized"
    fork.write("verl/trainer/ppo/core_algos.py", "group_mean_std(scores, g, eps=epsilon)")
    assert "verl-vectorized-grpo-variance" in stack.bugs(script, cwd=fork.folder).data["bugs"]
    fork.write("verl/trainer/ppo/core_algos.py", "group_mean_std(scores, g, eps=0.0)")
    assert "verl-vectorized-grpo-variance" not in stack.bugs(script, cwd=fork.folder).data["bugs"]


def test_an_unknown_setting_is_counted_and_not_guessed(tmp_path):
    outcome = trl(tmp_path).bugs(SLEEPING.removesuffix("true") + '"$(cat sleep.txt)"')
    assert not outcome.findings and SLEEP_BUG in outcome.data["undecided"]
    assert "could not be judged" in outcome.summary


def test_a_release_newer_than_the_list_is_named_and_only_warns(tmp_path):
    outcome = Stack(tmp_path, {"verl": "9.0"}).bugs("python -m verl.trainer.main_ppo custom_reward_function.path=r.py")
    assert outcome.status == "warn" and "the list for verl ends at" in outcome.summary


def test_the_workaround_is_spelt_as_the_job_spells_its_settings(tmp_path):
    stack = trl(tmp_path)
    config = stack.write("grpo.yaml", "use_vllm: true\nvllm_mode: colocate\nvllm_enable_sleep_mode: true\n")
    (finding,) = stack.bugs(f"trl grpo --config {config}").findings
    assert "\n  vllm_enable_sleep_mode: False\n" in finding.fix


def test_the_upgrade_passes_over_a_release_that_would_crash_the_same_job(tmp_path):
    script = "python train.py --use_vllm true --vllm_mode colocate --dataloader_num_workers 2"
    (plain,) = trl(tmp_path, "0.18.0", transformers="4.52.4").bugs(script).findings
    assert "trl==0.18.2" in plain.fix
    (command,) = trl(tmp_path, "0.18.2").bugs("trl grpo --reward_funcs think_format_reward").findings
    assert "trl==0.20.0" in command.fix
    (later,) = trl(tmp_path, "0.26.2", vllm="0.12.0").bugs(SLEEPING).findings
    assert "trl==0.27.0" in later.fix
    (both,) = trl(tmp_path, "0.27.2", transformers="5.3.0").bugs(SLEEPING).findings
    assert "trl==1.10.0" in both.fix  # 0.29.0 has the fix, and the sleep bug


def test_the_upgrade_names_what_else_must_move(tmp_path):
    (finding,) = trl(tmp_path, vllm="0.12.0").bugs(SLEEPING).findings
    assert "pip install trl==1.10.0 'vllm" in finding.fix


def test_an_engine_bug_needs_a_job_that_uses_the_engine(tmp_path):
    stack = trl(tmp_path, "1.0.0", vllm="0.12.0", python="3.11")
    assert "vllm-sleep-leaks-none" in stack.bugs(SLEEPING).data["bugs"]
    assert stack.bugs("trl grpo --vllm_enable_sleep_mode true").data["bugs"] == []


@pytest.mark.parametrize(
    ("steps", "severity"), [("", "info"), ("--max_steps 50", "info"), ("--max_steps 2000", "warn")]
)
def test_a_bug_that_seldom_strikes_warns_only_where_it_is_likely(tmp_path, steps, severity):
    (finding,) = trl(tmp_path, "1.21.0", vllm="0.32.0", python="3.11").bugs(f"{SLEEPING} {steps}").findings
    assert finding.severity == severity


def test_one_bug_can_be_silenced(tmp_path):
    assert trl(tmp_path).bugs(SLEEPING, ignore=(SLEEP_BUG,)).status == "pass"


@pytest.mark.parametrize(("script", "why"), [("python own.py", "no trainer"), (SLEEPING, "none of the job's")])
def test_nothing_judged_is_a_skip(tmp_path, script, why):
    outcome = Stack(tmp_path, {}).bugs(script)
    assert outcome.status == "skip" and why in outcome.summary


def test_a_site_adds_its_own(tmp_path):
    stack, folders = trl(tmp_path, "1.17.1", simulator="2.1"), site(tmp_path)
    (finding,) = stack.bugs("trl grpo --max_completion_length 2000", cause_folders=folders).findings
    assert "--max_completion_length 1000" in finding.fix and "simulator==2.3" in finding.fix
    assert not stack.bugs("trl grpo --max_completion_length 500", cause_folders=folders).findings


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        ("max_completion_length > 1000", "__import__('os').system('true')", "when"),
        ("max_completion_length > 1000", "a >", "when"),
        ("max_completion_length > 1000", "matches(a, '(')", "when"),
        (">=2.0,<2.3", "~=2.0", "affects"),
        ('"wrong"', '"bad"', "effect"),
        ('"wrong"', '"wrong"\nlikely = "a >"', "likely"),
        ("report", "link", "report"),
    ],
)
def test_a_broken_file_is_refused_by_its_field(tmp_path, old, new, field):
    folders = site(tmp_path, SITE_BUG.replace(old, new))
    with pytest.raises(InputError, match=rf"long-answers\.toml: {field}: "):
        trl(tmp_path).bugs("trl grpo", cause_folders=folders)


@pytest.mark.slow
def test_list_and_describe_show_the_bugs():
    assert f"{SLEEP_BUG}: Sleep mode reloads" in rldoctor("list", "--bugs").out
    assert "https://github.com/huggingface/trl/issues/5312" in rldoctor("describe", SLEEP_BUG).out


def test_a_copy_that_a_path_file_leads_to_only_warns(tmp_path):
    """It may have mended the bug and kept the marked line."""
    stack, copy = trl(tmp_path), trl(tmp_path, source=FAULTY)
    context = stack.context(SLEEPING)
    context.host.interpreter("python").folders["trl"] = str(copy.folder / "trl")
    assert [finding.severity for finding in check.run(context).findings] == ["warn"]


def test_a_renamed_fork_is_judged_by_its_own_files(tmp_path):
    project = Project(tmp_path)
    write_checkout(project, package="wren", flags=["--eps-clip-c"])
    stack, script = Stack(project.folder, {}), f"{JOB} --eps-clip-c 3"
    (mark,) = next(entry.bug for entry in bug_entries() if entry.id == "slime-dual-clip-ignored").marks
    file = mark.files[0].replace("slime", "wren", 1)
    for text, is_met in (("\n".join(mark.has), True), ("\n".join(mark.lacks) + "\n", False)):
        project.write(file, text)
        assert ("slime-dual-clip-ignored" in stack.bugs(script, cwd=project.folder).data["bugs"]) == is_met
