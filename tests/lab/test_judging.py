"""The lab must be able to find rldoctor wrong."""

from dataclasses import replace

import pytest

from lab import schedule, table
from lab.jobs import TORCHRUN, VERL
from lab.metrics import trained_in_vain
from lab.records import JobRun, Record, Store
from lab.remedies import applied
from lab.sandbox import Outcome
from lab.trial import Fault, Foresight, Healthy, Paste, Remove, Run
from lab.trials import QUICK, TRIALS
from lab.verdicts import Verdict

FAULT = Fault("port", "A taken port", TORCHRUN, "port-in-use", Foresight.FAIL, Paste("--master-port"))
HEALTHY = Healthy("plain", "Nothing wrong", TORCHRUN)
PASSED, FAILED = JobRun(Outcome.PASSED, 3, "job.log"), JobRun(Outcome.FAILED, 41, "job.log")


def report(*found):
    findings = [{"cause": cause, "severity": severity} for cause, severity in found]
    return {"status": "pass", "checks": [{"findings": findings}]}


def root(cause, confidence="high"):
    return {"root_cause": {"cause": cause, "confidence": confidence}}


RIGHT = Record(report(("port-in-use", "fail")), 0.4, FAILED, root("port-in-use"), "`--port 1`", report(), PASSED)
QUIET = Record(report(), 0.4, PASSED, {"root_cause": None})


@pytest.mark.parametrize(
    ("changes", "misses"),
    [
        ({}, []),
        ({"check": report(("port-in-use", "warn"))}, ["not predicted"]),
        ({"check": report(("port-in-use", "fail"), ("disk-full", "fail"))}, ["false fail: disk-full"]),
        ({"fixed_check": report(("port-in-use", "fail"))}, ["false fail: port-in-use"]),
        ({"job": PASSED}, ["the job passed", "false fail: port-in-use"]),
        ({"explanation": root("peer-died", "low")}, ["explain named peer-died (low)"]),
        ({"explanation": {"root_cause": None}}, ["explain named no cause"]),
        ({"fixed_job": FAILED}, ["not fixed"]),
        ({"fixed_job": None}, ["not fixed"]),
    ],
)
def test_misses_of_a_fault(changes, misses):
    assert Verdict(FAULT, replace(RIGHT, **changes)).misses == misses


def test_a_healthy_job_may_get_warnings_but_no_fail_and_no_cause():
    assert Verdict(HEALTHY, replace(QUIET, check=report(("disk-full", "warn")))).misses == []
    assert Verdict(HEALTHY, replace(QUIET, check=report(("disk-full", "fail")))).misses == ["false fail: disk-full"]
    assert Verdict(HEALTHY, replace(QUIET, explanation=root("user-code"))).confidently_wrong


def test_a_declared_symptom_counts_only_below_high():
    fault = replace(FAULT, symptom="peer-died")
    assert Verdict(fault, replace(RIGHT, explanation=root("peer-died", "medium"))).explained
    assert Verdict(fault, replace(RIGHT, explanation=root("peer-died", "high"))).confidently_wrong


def test_a_job_that_trained_in_vain_is_explained_by_its_declared_effect():
    spoilt = replace(RIGHT, job=JobRun(Outcome.SPOILT, 150, "job.log"), explanation=root("no-learning-signal"))
    assert Verdict(replace(FAULT, effect="no-learning-signal"), spoilt).misses == []
    assert Verdict(FAULT, spoilt).confidently_wrong


@pytest.mark.parametrize(
    ("paste", "fix", "present", "absent"),
    [
        (Paste("--master-port"), "Not --master-port 1, but:\n  torchrun --master_port=29507", "=29507 ", "29500"),
        (Paste("--rounds", instead_of="--steps"), "  --rounds", "--rounds 3", "--steps"),
        (Paste("--config"), """  --config '{"a": 1}' --other 2""", """--config '{"a": 1}'\n""", "--other"),
        (Paste("NAME"), "  NAME=lo vllm serve", "export NAME=lo\n", "eth0"),
        (Paste("NAME"), "  unset NAME", "unset NAME\n", "eth0"),
    ],
)
def test_printed_values_go_into_the_script(paste, fix, present, absent):
    mended, _ = applied(TORCHRUN.first("export NAME=eth0"), paste, fix)
    assert present in mended.script and absent not in mended.script


def test_a_printed_override_goes_into_the_script():
    mended, printed = applied(VERL, Paste("data.train_batch_size"), "Use:\n  data.train_batch_size=16 a.b=1")
    assert mended == VERL.edit("data.train_batch_size=8", printed) and printed == "data.train_batch_size=16"
    renamed = Paste("reward.custom_reward_function.path", instead_of="custom_reward_function.path")
    old = VERL.edit(renamed.setting, renamed.instead_of)
    assert applied(old, renamed, "Use:\n  reward.custom_reward_function.path=even_words.py")[0] == VERL
    assert applied(old, renamed, "Use:\n  reward.custom_reward_function.path_of=x") is None


@pytest.mark.parametrize(
    ("steps", "in_vain"),
    [([(0.9998, 2.2), (0.9999, 0.0)], False), ([(0.9998, 2.2), (0.4, 2.0)], True), ([(1, 0.0)] * 2, True), ([], False)],
)
def test_a_job_that_ends_well_is_judged_by_its_metrics(steps, in_vain):
    line = "step:1 - training/rollout_actor_probs_pearson_corr:{} - actor/grad_norm:np.float64({}) - actor/lr:0.003"
    assert trained_in_vain("\n".join(line.format(*step) for step in steps)) is in_vain


def test_a_printed_command_runs_before_the_job():
    mended, _ = applied(TORCHRUN, Run("mount"), "Use:\n  --shm-size 1g\nOr mount more:\n  sudo mount -o remount /x")
    assert mended == TORCHRUN.given("mount -o remount /x")
    mended, _ = applied(TORCHRUN, Run("vllm serve", serves=True), "Start it:\n  A=1 vllm serve m")
    assert mended.server.script == "A=1 vllm serve m" and not mended.setup


def test_a_flag_is_removed():
    assert applied(TORCHRUN.add("--old"), Remove("--old"), "Remove --old.")[0] == TORCHRUN


@pytest.mark.parametrize("remedy", [Paste("--master-port"), Run("ulimit"), Remove("--old")])
def test_nothing_is_applied_that_was_not_printed_for_it(remedy):
    assert applied(TORCHRUN.add("--old"), remedy, "Try --master-port 29507, or ulimit. Remove --older.") is None


def test_the_page_shows_misses_and_what_did_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_hardware", lambda environments: "A machine.")
    store, page = Store(tmp_path), tmp_path / "page.md"
    store.save_record(FAULT.name, replace(RIGHT, check=report()))
    page.write_text(table.PAGE.read_text())
    table.write_page({"TRL and the cluster": [HEALTHY, FAULT], "verl": [HEALTHY]}, store, page)
    written = page.read_text()
    assert "| **MISS: silent** | 0.4 s | died after 41 s | named, high | `--port 1`; passed |" in written
    assert "predicted: **0 of 1**" in written and "| not run: " in written
    unmeasured = "--write-docs: verl."
    assert written[written.index(unmeasured) :] in table.PAGE.read_text()


def test_the_published_table_has_every_trial_with_its_claim():
    page = table.PAGE.read_text()
    for trial in TRIALS:
        claim = f"`{trial.cause}` | {trial.foresight}" if isinstance(trial, Fault) else "healthy"
        assert f"| **{trial.name}**: {trial.about} | {claim} |" in page


def test_every_trial_is_scheduled_once_and_one_batch_has_all_that_share_a_server():
    shared, *others = schedule.batches(TRIALS)
    assert sorted(trial.name for batch in (shared, *others) for trial in batch) == sorted(t.name for t in TRIALS)
    assert not any(trial.scenario.server for batch in others for trial in batch)


def test_a_broken_trial_does_not_cost_the_others_their_results(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "run_trial", lambda trial, bench: {"port": RIGHT}[trial.name])
    results = dict(schedule.run_all([HEALTHY, FAULT], Store(tmp_path), workers=2))
    assert results[FAULT] == RIGHT and isinstance(results[HEALTHY], KeyError)


def test_names_are_unique():
    names = [trial.name for trial in TRIALS]
    assert len(set(names)) == len(names) and set(QUICK) <= set(names)
