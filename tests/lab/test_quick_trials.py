"""The lab's quick subset: real jobs, judged as the whole lab judges them."""

import re
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from lab import metrics, surroundings
from lab.bench import Bench
from lab.jobs import ATTACHED, TORCHRUN, VERL
from lab.records import Store
from lab.sandbox import LabError, Outcome
from lab.scenario import Scenario
from lab.schedule import run_all
from lab.trials import QUICK, TRIALS
from lab.verdicts import Verdict
from tests.rigs.doctor import missing

pytestmark = [pytest.mark.live, pytest.mark.cluster, pytest.mark.slow]
QUICK_TRIALS = [trial for trial in TRIALS if trial.name in QUICK]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("lab"))


@pytest.fixture
def bench(store):
    require(TORCHRUN)
    with Bench(store) as bench:
        yield bench


def require(scenario):
    if obstacle := surroundings.obstacle(scenario):
        (pytest.skip if "GPU" in obstacle else missing)(obstacle)


@pytest.fixture(scope="module")
def records(store):
    runnable = [trial for trial in QUICK_TRIALS if not surroundings.obstacle(trial.scenario)]
    return dict(run_all(runnable, store, surroundings.room_for_trials()))


@pytest.mark.timeout(1800)  # the first of these waits for them all
@pytest.mark.parametrize("trial", QUICK_TRIALS, ids=lambda trial: trial.name)
def test_trial_has_no_miss(trial, records):
    require(trial.scenario)
    if isinstance(record := records[trial], Exception):
        raise record
    assert Verdict(trial, record).misses == [], record


def test_rollouts_come_from_the_weights_that_were_just_trained(bench):
    require(ATTACHED)
    log = Path(bench.job(ATTACHED).log).read_text()
    gaps = [float(gap) for gap in re.findall(r"sampling_logp_difference/mean': '?([\d.e-]+)", log)]
    # Without the sync, one step at this learning rate moves the trainer a hundred times as far from the server.
    assert len(gaps) == 3 and max(gaps) < 0.02


def test_verl_trains_on_rollouts_from_its_latest_weights(bench):
    require(VERL)
    log = Path(bench.job(VERL).log).read_text()
    agreement, gradients = metrics.series(log, metrics.AGREEMENT), metrics.series(log, metrics.GRADIENT)
    assert len(agreement) == 4 and min(agreement) > 0.99 and all(gradients)


def test_a_hung_job_gets_ctrl_c_and_leaves_no_process(bench):
    script = "setsid sleep 86123 & python -c 'import signal; signal.pause()'"
    run = bench.job(Scenario(script).hanging(patience=1))
    assert run.outcome == Outcome.HUNG
    assert "KeyboardInterrupt" in Path(run.log).read_text()
    assert not [child for child in psutil.process_iter(["cmdline"]) if child.info["cmdline"] == ["sleep", "86123"]]


def test_a_server_that_exits_before_it_is_ready_has_failed(bench):
    assert bench.job(replace(Scenario("true"), serves=True)).outcome == Outcome.FAILED


def test_a_broken_setup_is_not_taken_for_the_fault(bench):
    with pytest.raises(LabError, match="no-such-tool"):
        bench.job(TORCHRUN.given("no-such-tool"))
