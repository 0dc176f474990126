"""Read each framework's logs.toml: how its logs look, and the fixes and signatures that are its own."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ..core.findings import Word
from ..core.frameworks import frameworks
from ..core.tomltable import Table
from .model import Phase
from .tables import groups_of, read_table


class Measure(Word):
    """What a metric measures; docs/cause-files.md describes each."""

    STALENESS = "staleness"
    STEP = "step"
    LOGPROB_GAP = "logprob_gap"
    PROB_GAP = "prob_gap"
    CORRELATION = "correlation"
    KL = "kl"
    GRAD_NORM = "grad_norm"
    REWARD = "reward"
    REWARD_MAX = "reward_max"
    REWARD_SPREAD = "reward_spread"
    FLAT_GROUPS = "flat_groups"
    CLIPPED = "clipped"
    CRITIC_LOSS = "critic_loss"


MILESTONES = ("launch", "resume", "step", "finish")


@dataclass(frozen=True, eq=False)
class LogData:
    framework: str
    signs: tuple[str, ...]
    library_paths: tuple[str, ...]
    sample_processes: tuple[str, ...]
    milestones: Mapping[str, tuple[str, ...]]
    metrics: Mapping[str, tuple[str, ...]]
    phases: Mapping[str, tuple[str, ...]]
    # The keys of the job's settings, by the names under which templates use them.
    values: Mapping[str, str]
    # The rest of the file: its [[causes]], which the catalogue reads.
    rest: Table
    path: str
    is_built_in: bool


@functools.cache
def load_log_data() -> tuple[LogData, ...]:
    """Read the log data of every installed framework that has any. Raises InputError."""
    paths = ((framework, framework.data("logs.toml")) for framework in frameworks().values())
    return tuple(
        read_log_data(each.id, str(path), each.package.startswith("rldoctor.")) for each, path in paths if path
    )


def read_log_data(framework: str, path: str, is_built_in: bool) -> LogData:
    """Read one file. The patterns of a built-in one are left for the tests to verify."""
    table = read_table(path)
    data = LogData(
        framework=framework,
        signs=table.texts("signs"),
        library_paths=table.texts("library_paths"),
        sample_processes=table.texts("sample_processes"),
        milestones=_lists(table, "milestones", MILESTONES),
        metrics=_lists(table, "metrics", tuple(Measure)),
        phases=_lists(table, "phases", tuple(Phase)),
        values=table.text_by_key("values"),
        rest=table,
        path=path,
        is_built_in=is_built_in,
    )
    if not is_built_in:
        _verify_patterns(data, table)
    return data


def _verify_patterns(data: LogData, table: Table) -> None:
    """Refuse a pattern that does not compile, or a milestone that can't be searched for."""
    for kind, patterns in data.milestones.items():
        for pattern in patterns:
            groups_of(table, f"milestones.{kind}", pattern, needs_literal=True)
    for phase, patterns in data.phases.items():
        for pattern in patterns:
            groups_of(table, f"phases.{phase}", pattern)


def _lists(table: Table, key: str, names: Collection[str]) -> dict[str, tuple[str, ...]]:
    inner = table.table(key)
    lists = {name: inner.texts(name) for name in names if name in inner}
    inner.finish()
    return lists
