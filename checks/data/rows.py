"""Judge the sampled rows: their columns, the form of their prompts, and their number."""

import difflib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from rldoctor.plugin import Finding, count, listing, one_line, to_paste
from rldoctor.plugin.inputs import Column, Form, Prompts, Reading, Row
from rldoctor.plugin.readers import assignment
from rldoctor.plugin.tracing import TEXT, Unknown

from .sampling import CAUSE, Sample, Sampled

_ABSENT = object()
_AS_MESSAGES = '[{"role": "user", "content": "..."}]'
_PROMPT_NAMES = ("prompt", "question", "problem", "input", "messages", "query", "instruction", "text")
_TYPE_NAMES = {
    str: "text",
    int: "a number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a mapping",
}


def row_findings(reading: Reading, sample: Sample) -> Iterator[Finding]:
    judge, prompts = _Judge(reading, sample), reading.inputs.prompts
    if sample.missing:
        (missing, _), *_ = sample.missing
        yield judge.absent(missing.column, [row._replace(row=one.row) for one, row in sample.missing])
        return
    columns = {column.name: column for column in reversed(sample.dataset.columns)}
    for column in [*([prompts.column] if prompts else []), *reversed(columns.values())]:
        yield from judge.column(column)
    if prompts and sample.rows and prompts.column.name in sample.rows[0].row:
        yield from judge.prompts(prompts)
    yield from judge.mixed_types()
    yield from judge.number_of_rows()


def form_of(prompt: Any) -> Form | str | None:
    """CHAT, PLAIN, or else what it is instead; None where only running could tell."""
    if isinstance(prompt, str) or prompt is TEXT:
        return Form.PLAIN
    if isinstance(prompt, Unknown) or prompt is True or getattr(prompt, "open", False):
        return None
    if not isinstance(prompt, list):
        kind = next((name for of, name in _TYPE_NAMES.items() if isinstance(prompt, of)), None)
        return "empty" if prompt is None else kind
    if not all(isinstance(message, dict | str | int | list) for message in prompt):
        return None
    if prompt and all(isinstance(one, dict) and ("role" in one or getattr(one, "open", False)) for one in prompt):
        return Form.CHAT
    return "a list without `role` and `content`" if prompt else "empty"


def _value(row: Row, name: str) -> Any:
    value: Any = row
    for part in [name] if name in row else name.split("."):
        if isinstance(value, Unknown) or value is True:  # the latter was left out of the sample
            return value
        value = value.get(part, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value


def _shown(value: Any) -> str:
    return one_line(json.dumps(value, ensure_ascii=False, default=lambda _: "..."), 100)


class _Judge:
    def __init__(self, reading: Reading, sample: Sample) -> None:
        self._reading, self._sample = reading, sample

    def _share(self, rows: Sequence[Sampled]) -> str:
        sample = self._sample
        if len(rows) == sample.taken:
            return f"every {'' if sample.is_whole else 'sampled '}row of {sample.name}"
        return f"{len(rows)} of {sample.taken} {'' if sample.is_whole else 'sampled '}rows of {sample.name}"

    def _doubt(self, rows: Sequence[Sampled], *, few_are_survived: bool = False) -> str:
        sample = self._sample
        if len(rows) < sample.taken and (sample.dataset.filtered or few_are_survived):
            return sample.doubt or "the job may leave those rows out"
        return sample.doubt

    def column(self, column: Column) -> Iterator[Finding]:
        values = [(row, _value(row.row, column.name)) for row in self._sample.rows]
        if lacking := [row for row, value in values if value is _ABSENT]:
            yield self.absent(column, lacking)
        elif column.accepts and (refused := [(row, one) for row, one in values if not column.accepts(one)]):
            rows, names = [row for row, _ in refused], list(dict.fromkeys(_shown(value) for _, value in refused))
            message = f"The {column.name} {listing(names[:3])} {column.refusal}, so {self._share(rows)} gets no reward."
            evidence = [rows[0].evidence(f"{column.name} is {names[0]}"), *filter(None, [column.at])]
            yield self._reading.fault(CAUSE, message, evidence, column.fix, self._doubt(rows, few_are_survived=True))

    def absent(self, column: Column, rows: Sequence[Sampled]) -> Finding:
        sample, names = self._sample, [str(name) for name in rows[0].row]
        where = sample.name if len(rows) == sample.taken else self._share(rows)
        message = f"There is no column {column.name!r} in {where}, and {column.reader} needs it."
        evidence = [rows[0].evidence(f"its columns are {listing(names[:12]) or 'none'}"), *filter(None, [column.at])]
        doubt = self._doubt(rows, few_are_survived=True) or column.doubt
        return self._reading.fault(CAUSE, message, evidence, self._how_to_add(column, names), doubt)

    def _how_to_add(self, column: Column, names: list[str]) -> str:
        if column.fix and not column.accepts:
            return column.fix
        prompts = self._reading.inputs.prompts
        likely = difflib.get_close_matches(column.name, names, 1, 0.75)
        if prompts and column is prompts.column:
            likely += [name for name in _PROMPT_NAMES if name in names]
        if len(names) == 1 and (delimiter := re.search(r"[;\t]", names[0])):
            return f"The file's fields are parted by {delimiter[0]!r}. Save it with commas, or tell the loader so."
        if likely and column.setting:
            return "Name the column that the data has:" + to_paste(assignment(column.setting, likely[0]))
        if likely and "." not in column.name:
            return "Rename the column:" + to_paste(f"dataset = dataset.rename_column({likely[0]!r}, {column.name!r})")
        outer, _, inner = column.name.partition(".")
        example = json.dumps({outer: {inner: "..."} if inner else "..."})[1:-1]
        return f"Give every row {example}" + ("." if inner else ", or use the name of a column that the data has.")

    def prompts(self, prompts: Prompts) -> Iterator[Finding]:
        name = prompts.column.name
        by_form: dict[Form | str | None, list[Sampled]] = {}
        for row in self._sample.rows:
            by_form.setdefault(form_of(row.row.get(name)), []).append(row)
        for form, rows in by_form.items():
            if wrong := self._wrong_form(prompts, form, rows, by_form):
                what, fix, doubt = wrong
                evidence = [
                    rows[0].evidence(f"{name} is {_shown(rows[0].row.get(name))}"),
                    *filter(None, [prompts.form_at]),
                ]
                message = f"In {self._share(rows)}, {name!r} is {what}."
                yield self._reading.fault(CAUSE, message, evidence, fix, doubt or self._doubt(rows))

    def _wrong_form(
        self, prompts: Prompts, form: Form | str | None, rows: list[Sampled], by_form: dict[Any, list[Sampled]]
    ) -> tuple[str, str, str] | None:
        """What it is, the fix, and a doubt."""
        reader = prompts.form_reader or prompts.column.reader
        to_chat = f"Write each prompt as a list of messages: {_AS_MESSAGES}."
        if form is Form.PLAIN and re.match(
            r"""\s*\[\s*\{\s*["'](role|content)""", str(rows[0].row[prompts.column.name])
        ):
            fix = "Store the list itself, and not its text: JSON Lines and Parquet can hold it, and CSV cannot."
            doubt = "" if prompts.form is Form.CHAT else "the job runs, on prompts that have no chat template"
            return "a list of messages that was saved as text", fix, doubt
        if form is Form.PLAIN and prompts.form is Form.CHAT:
            return f"plain text, and {reader} is written for lists of messages", prompts.form_fix or to_chat, ""
        if form is Form.CHAT and prompts.form is Form.PLAIN:
            return f"a list of messages, and {reader} is written for plain text", prompts.form_fix, ""
        if form is Form.PLAIN and prompts.form is Form.EITHER and Form.CHAT in by_form:
            return "plain text, while other rows hold lists of messages", to_chat, ""
        if form is None or isinstance(form, Form):
            return None
        return (
            f"{form}, and neither text nor a list of messages",
            "Remove those rows." if form == "empty" else to_chat,
            "",
        )

    def mixed_types(self) -> Iterator[Finding]:
        """datasets 4 refuses a JSON column of text and numbers; 5 takes it, and turns "7" into 7."""
        for file in (file for file in self._sample.files if file.path.suffix != ".csv" and file.has_lines):
            first: dict[str, dict[str, Sampled]] = {}
            for number, row in file.rows:
                for name, value in row.items():
                    if type(value) in (str, int, float):
                        first.setdefault(name, {}).setdefault(_TYPE_NAMES[type(value)], Sampled(file, number, row))
            for name, kinds in ((name, kinds) for name, kinds in first.items() if len(kinds) > 1):
                message = (
                    f"The column {name!r} holds text in some rows and numbers in others. "
                    "Depending on its release, datasets refuses the file or turns digits in the text into numbers."
                )
                evidence = [row.evidence(f"{name} is {_shown(row.row[name])}") for row in kinds.values()]
                yield self._reading.risk(CAUSE, message, evidence, "Write all its values as text.")

    def number_of_rows(self) -> Iterator[Finding]:
        sample, dataset = self._sample, self._sample.dataset
        if sample.size is None or not sample.counted or not sample.files or dataset.may_grow:
            return
        rows, batch = min(sample.size, dataset.most_rows or sample.size), dataset.batch
        if rows == 0:
            evidence = [dataset.sources[0].path.evidence()]
            yield self._reading.fault(
                CAUSE, f"{sample.name} has no rows.", evidence, "Write the data again.", sample.doubt
            )
        elif batch and batch.value and rows < batch.value:
            has = f"{sample.name} has" if rows == sample.size else f"Of {sample.name} the job keeps"
            message = f"{has} {count(rows, 'row')}, and one step takes {batch.value}. Nothing will be trained."
            fix = dataset.batch_fix or "Add rows, or take fewer for a step:" + to_paste(assignment(batch.origin, rows))
            yield self._reading.fault("batch-config", message, [batch.evidence()], fix, sample.doubt)
