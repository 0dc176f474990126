"""Runs that fail without an error, read whole and followed live."""

import json

import pytest

from rldoctor.logs import Monitor, explain_paths, explain_text
from tests.logs.samples import FINISH, GPU_OOM, bar, cause_of, root_of, traceback

GAP = "sampling/sampling_logp_difference/mean"
SOUND = {"loss": 0.1, "grad_norm": 0.4, "reward": 0.3, "reward_std": 0.2, "completions/clipped_ratio": 0.0, GAP: 0.01}
FLAT = {"grad_norm": 0.0, "reward": 0.0, "reward_std": 0.0}


def trl(*changes):
    return "".join(f"{SOUND | change}\n" for change in changes)


def gaps(*values):
    return trl(*({GAP: value} for value in values))


def verl(step, **values):
    names = {"correlation": "training/rollout_actor_probs_pearson_corr", "top": "critic/score/max"}
    fields = {"actor/grad_norm": 0.4, "critic/score/mean": 0.0} | {
        names.get(key, key): value for key, value in values.items()
    }
    return (
        f"(TaskRunner pid=1) step:{step} - "
        + " - ".join(f"{key}:np.float64({value})" for key, value in fields.items())
        + "\n"
    )


def test_a_gap_that_opens_names_its_step_and_is_drawn():
    root = root_of(*(verl(step, correlation=0.999 if step < 44 else 0.6) for step in range(41, 48)))
    assert (root.cause, root.variant, root.confidence) == ("rollout-mismatch", "drifting", "high")
    assert "at step 44" in root.message
    assert "███▁▁▁▁" in root.sparkline
    assert root.evidence[0].line == 4


def test_a_gap_from_the_first_step_points_to_the_engine():
    root = root_of(gaps(2.0, 2.1))
    assert (root.cause, root.variant) == ("rollout-mismatch", "from-the-start")
    assert "number type" in root.fix


@pytest.mark.parametrize(
    "values",
    [(0.04,) * 9, (0.001, 0.004, 0.008, 0.016, 0.03), (0.01, 0.9, 0.01, 0.01), (0.01, *[0.2] * 3, *[0.01] * 9)],
    ids=["steady", "small", "one spike", "closed again"],
)
def test_a_gap_that_healthy_runs_have_is_no_alarm(values):
    assert cause_of(gaps(*values), FINISH) is None


def test_noise_from_the_first_sync_on_is_a_mismatch():
    assert cause_of(trl({}, *[FLAT | {"completions/clipped_ratio": 1.0}] * 6)) == "rollout-mismatch"


@pytest.mark.parametrize(
    ("change", "variant"),
    [
        (FLAT, "equal-rewards"),
        (FLAT | {"completions/clipped_ratio": 1.0}, "all-cut"),
        ({"grad_norm": "0", "reward": None, "reward_std": None}, "no-rewards"),
        ({"grad_norm": 0.0}, "no-gradient"),
    ],
)
def test_a_run_with_nothing_to_learn_from_is_told_why(change, variant):
    root = root_of(trl(*[change] * 12))
    assert (root.cause, root.variant) == ("no-learning-signal", variant)


def test_a_slow_start_a_lull_and_a_solved_task_are_no_alarm():
    assert cause_of(trl(*[FLAT] * 8)) is None
    assert cause_of(trl(*[FLAT] * 40, {}), FINISH) is None
    assert cause_of(trl({}, *[FLAT] * 25), FINISH) is None
    assert cause_of(trl({}, *[FLAT | {"reward": 1.0}] * 60), FINISH) is None
    assert cause_of(trl({}, *[FLAT] * 60), FINISH) == "no-learning-signal"


def test_flat_rewards_are_no_alarm_where_a_teacher_gives_the_signal():
    assert cause_of(*(verl(step, top=0.0) for step in range(12))) == "no-learning-signal"
    assert cause_of(*(verl(step, top=0.0, distill_loss=0.3) for step in range(12))) is None


def test_only_the_last_run_of_a_file_is_judged():
    assert cause_of(*(verl(step, top=0.0) for step in range(1, 13)), verl(1, top=1.0)) is None


def test_a_crash_outranks_what_the_metrics_show():
    explanation = explain_text(trl(*[FLAT] * 12) + traceback(GPU_OOM))
    assert (explanation.root_cause.cause, explanation.other[0].cause) == ("gpu-oom", "no-learning-signal")


def test_a_trainer_state_is_read(tmp_path):
    history = [SOUND | {GAP: 0.01 if step < 30 else 0.4, "step": step} for step in range(10, 70, 10)]
    (tmp_path / "trainer_state.json").write_text(json.dumps({"log_history": history}, indent=2, sort_keys=True))
    assert "at step 30" in explain_paths([tmp_path]).root_cause.message


def test_a_resumed_run_that_ends_without_a_step():
    start = "(TaskRunner pid=1) Setting global step to 40\n" + bar(40)
    end = "wandb: Find logs at: ./wandb/logs\n"
    assert cause_of(start, end) == "checkpoint-resume"
    assert cause_of(start) is None
    assert cause_of(start, verl(41, top=1.0), end) is None


def test_a_monitor_reports_a_trouble_once_wherever_the_stream_is_cut():
    monitor, data = Monitor(), gaps(0.01, *[0.3] * 9).encode()
    news = [monitor.feed(data[start : start + 77]) for start in range(0, len(data), 77)]
    assert [trouble.cause for each in news for trouble in each.troubles] == ["rollout-mismatch"]
    assert sum(each.progressed for each in news) == 10


def test_a_monitor_takes_neither_a_heartbeat_nor_a_redrawn_bar_for_progress():
    monitor = Monitor()
    idle = "INFO 03-01 10:00:09 [loggers.py:1] Engine 000: Avg generation throughput: 0.0 tokens/s, Running: 0 reqs\n"
    lines = [bar(3), idle, bar(3), bar(4).replace("\n", "\r")]
    assert [monitor.feed(line.encode()).progressed for line in lines] == [False, False, False, True]


@pytest.mark.parametrize(
    ("sound", "spoilt", "cause"), [(0, 3, "numerical-nan"), (5, 20, "numerical-nan"), (5, 2, None)]
)
def test_nan_gradients_up_to_the_end_spoil_a_run_that_finishes(sound, spoilt, cause):
    assert cause_of(trl(*[{}] * sound, *[{"grad_norm": float("nan")}] * spoilt), FINISH) == cause


def test_a_gradient_norm_that_is_not_reported_is_no_nan():
    assert cause_of(trl(*[{"grad_norm": None}] * 20), FINISH) is None


def test_a_gap_that_opens_as_the_reward_collapses_is_not_blamed_on_stale_weights():
    message = root_of(trl(*[{}] * 5, *[{GAP: 0.3, "reward": 0.01}] * 5)).message
    assert "The reward collapses too" in message


@pytest.mark.parametrize(("clipped", "cause"), [(1.0, "no-learning-signal"), (0.0, None)])
def test_a_policy_that_runs_away_to_the_limit_is_seen_sooner_than_a_dry_spell(clipped, cause):
    assert cause_of(trl(*[{}] * 8, *[FLAT | {"completions/clipped_ratio": clipped}] * 12)) == cause


@pytest.mark.parametrize(("staleness", "gap", "is_found"), [(0, 0.12, True), (0.5, 0.12, False), (0.5, 0.9, True)])
def test_only_a_gross_gap_counts_in_a_run_that_trains_on_stale_samples(staleness, gap, is_found):
    allowed = {"fully_async/static/staleness_threshold": staleness}
    lines = (verl(step, **allowed, **{"rollout_corr/kl": gap if step > 2 else 0.002}) for step in range(1, 7))
    assert (cause_of(*lines) == "rollout-mismatch") == is_found
