"""`python -m lab`; scripts/lab sets up what it needs first."""

import contextlib
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from . import surroundings, table
from .records import Store
from .schedule import run_all
from .trial import Trial
from .trials import QUICK, TABLES, TRIALS
from .verdicts import Verdict, totals

BY_NAME = {trial.name: trial for trial in TRIALS}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BY_NAME)), metavar="[TRIAL]...")
@click.option("--quick", is_flag=True, help="Run the few trials that CI runs.")
@click.option("--reuse", is_flag=True, help="Judge recorded jobs again; run only those that are new or changed.")
@click.option("--results", type=click.Path(path_type=Path), default=surroundings.ROOT / ".lab", help="Default: .lab")
@click.option("--workers", type=click.IntRange(1), help="Trials at a time. Default: one a core, up to 4; 1 on GPUs.")
@click.option("--write-docs", is_flag=True, help="Put all recorded trials into docs/lab.md afterwards.")
@click.option("--list", "only_list", is_flag=True, help="List the trials, and run none.")
def main(
    names: tuple[str, ...],
    quick: bool,
    reuse: bool,
    results: Path,
    workers: int | None,
    write_docs: bool,
    only_list: bool,
) -> None:
    """Run real jobs with one fault each, and hold rldoctor's answers against what happens.

    Exit status: 0 no miss; 1 a miss; 2 wrong usage, or a trial or the whole lab could not be run.
    """
    trials = [BY_NAME[name] for name in dict.fromkeys((*names, *(QUICK if quick else ())))] or list(TRIALS)
    if only_list:
        for trial in trials:
            _say(trial, trial.about)
        return
    # Unwind on SIGTERM too, so that the jobs in hand are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    store = Store(results, reuse)
    runnable = list(_runnable(trials))
    verdicts = list(_run(runnable, store, workers or surroundings.room_for_trials()))
    for name, figure in totals(verdicts).items():
        click.echo(f"{name}: {figure}")
    if write_docs:
        table.write_page(TABLES, store)
    if not verdicts or len(verdicts) < len(runnable):
        sys.exit(2)
    sys.exit(any(verdict.misses for verdict in verdicts))


def _say(trial: Trial, text: str) -> None:
    click.echo(f"{trial.name:<{max(map(len, BY_NAME))}}  {text}")


def _runnable(trials: Sequence[Trial]) -> Iterator[Trial]:
    for trial in trials:
        if obstacle := surroundings.obstacle(trial.scenario):
            _say(trial, f"not run: {obstacle}")
        else:
            yield trial


def _run(trials: Sequence[Trial], store: Store, workers: int) -> Iterator[Verdict]:
    for trial in trials:
        store.record_path(trial.name).unlink(missing_ok=True)
    with contextlib.closing(run_all(trials, store, workers)) as results:
        for trial, record in results:
            if isinstance(record, Exception):
                _say(trial, f"BROKEN: {type(record).__name__}: {record}")
                continue
            store.save_record(trial.name, record)
            verdict = Verdict(trial, record)
            missed = f"MISS: {'; '.join(verdict.misses)} ({store.record_path(trial.name)})"
            _say(trial, missed if verdict.misses else "ok")
            yield verdict


if __name__ == "__main__":
    main()
