"""Picks the rows to rehearse, and gets them from the job's dataset as its loader would."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rldoctor.probes import rehearsal

from .trainer import Trainer

SPREAD = 32
LONGEST = 4
SOURCES = 32


@dataclass(frozen=True)
class Row:
    number: int
    fields: dict[str, Any]
    messages: Any  # the prompt before the chat template; None where the dataset keeps it to itself

    @property
    def source(self) -> str:
        return str(self.fields.get("data_source", ""))


def sample(dataset: Any, trainer: Trainer) -> list[Row]:
    """Evenly spaced rows, and those most likely to differ: the longest prompts, and one of each data source."""
    prompts = _column(dataset, trainer.setting("data.prompt_key", "prompt"))
    longest = sorted(range(len(prompts)), key=lambda number: _length(prompts[number]))[-LONGEST:]
    of_each_source = list({str(name): number for number, name in enumerate(_column(dataset, "data_source"))}.values())
    numbers = sorted({*rehearsal.spread(len(dataset), SPREAD), *longest, *of_each_source[:SOURCES]})
    # Another class may build its prompt from anything.
    as_stored = bool(prompts) and type(dataset).__getitem__.__module__ == "verl.utils.dataset.rl_dataset"
    rows = []
    for number in numbers:
        fields = dataset[number]
        rows.append(Row(number, fields, fields.get("raw_prompt", prompts[number] if as_stored else None)))
    return rows


def _column(dataset: Any, name: str) -> list[Any]:
    """verl's datasets keep their table as `dataframe`: pandas up to 0.3.0, then `datasets`."""
    table: Any = getattr(dataset, "dataframe", None)
    columns = getattr(table, "column_names", None) or list(getattr(table, "columns", ()))
    return list(table[name]) if name in columns and len(table) == len(dataset) else []


def _length(prompt: Any) -> int:
    return len(str(prompt))
