"""Runs trials side by side. Each has a network of its own, so only those that share a server must take turns."""

import queue
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor

from .bench import Bench
from .records import Record, Store
from .runner import run_trial
from .sandbox import INTERRUPTED
from .trial import Act, Fault, Trial

Result = tuple[Trial, Record | Exception]


def batches(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Trials with a shared server make one batch, so that it starts once. That, verl and Slurm go first."""
    sharing = [trial for trial in trials if _shares_a_server(trial)]
    alone = sorted((trial for trial in trials if trial not in sharing), key=_is_slow, reverse=True)
    return [batch for batch in (sharing, *([trial] for trial in alone)) if batch]


def _is_slow(trial: Trial) -> bool:
    return trial.scenario.uses_slurm or trial.scenario.environment == "verl"


def _shares_a_server(trial: Trial) -> bool:
    mended = trial.remedy.result if isinstance(trial, Fault) and isinstance(trial.remedy, Act) else trial.scenario
    return bool(trial.scenario.server or mended.server)


def run_all(trials: Sequence[Trial], store: Store, workers: int) -> Generator[Result, None, None]:
    """Each trial as it ends, with its record or with what kept the lab from measuring it."""
    results: queue.SimpleQueue[Result] = queue.SimpleQueue()

    def run(batch: list[Trial]) -> None:
        with Bench(store) as bench:
            for trial in batch:
                try:
                    results.put((trial, run_trial(trial, bench)))
                except Exception as error:  # one broken trial must not cost the others' results
                    results.put((trial, error))

    with ThreadPoolExecutor(workers) as pool:
        try:
            for batch in batches(trials):
                pool.submit(run, batch)
            for _ in trials:
                yield results.get()
        except BaseException:
            INTERRUPTED.set()
            pool.shutdown(cancel_futures=True)
            raise
