"""Put the sampled prompts through the job's real tokenizer and chat template, once for `data` and `model`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rldoctor.plugin import Context, Level
from rldoctor.plugin.inputs import Form, Reading, tokenizer_folder
from rldoctor.plugin.tracing import is_known, traced

from .rows import form_of
from .sampling import Sample, Sampled, samples_of


@dataclass(frozen=True)
class Tokenized:
    """With `problem` set, no tokenizer was loaded."""

    problem: str = ""
    # It was transformers that refused the tokenizer's files.
    refused: bool = False
    # Which of "eos", "pad" and "template" it has.
    has: frozenset[str] = frozenset()
    # Each prompt's tokens, or the error that its template raised.
    lengths: list[tuple[Sample, Sampled, int | str]] = field(default_factory=list)


def tokenized(context: Context, reading: Reading) -> Tokenized:
    return context.host.once(("tokenized", id(reading)), lambda: _tokenize(context, reading))


def _tokenize(context: Context, reading: Reading) -> Tokenized:
    tokenizer, python = reading.inputs.tokenizer, reading.trace.python
    if not context.reaches(Level.FULL):
        return Tokenized("that takes --level full")
    if tokenizer is None or (folder := tokenizer_folder(context, reading)) is None:
        return Tokenized("the tokenizer is not known, or not on this machine")
    if not (python and python.folder("transformers")):
        return Tokenized("the job's transformers is not on this machine")
    rows = [(sample, row, _prompt(reading, row)) for sample in samples_of(context, reading) for row in sample.rows]
    rows = [(sample, row, prompt) for sample, row, prompt in rows if prompt is not None]
    context.progress("loading the tokenizer")
    arguments = {"folder": str(folder), "options": tokenizer.template_options, "prompts": [row[2] for row in rows]}
    env = context.probe_env(process=reading.process) | {"HF_HUB_OFFLINE": "1"}
    result = context.probe(
        Path(__file__).with_name("tokenizer_probe.py"), arguments, context.deadline.within(120, share=0.7), env
    )
    if (facts := result.last("tokenizer")) and (counted := result.last("lengths")):
        lengths = [(*row[:2], length) for row, length in zip(rows, counted["lengths"], strict=True)]
        return Tokenized(has=frozenset(name for name, value in facts.items() if value), lengths=lengths)
    return Tokenized(result.problem or "", refused=result.stage == "load" and result.last("error") is not None)


def _prompt(reading: Reading, sampled: Sampled) -> Any:
    """As the tokenizer gets it; None where that is not known, or it holds more than text."""
    prompts, tokenizer = reading.inputs.prompts, reading.inputs.tokenizer
    prompt = sampled.row.get(prompts.column.name) if prompts else None
    form = form_of(prompt)
    if not (prompts and tokenizer and isinstance(form, Form) and is_known(traced(prompt))):
        return None
    if form is Form.PLAIN and prompts.form in (Form.PLAIN, Form.EITHER):
        return prompt
    if form is Form.PLAIN and prompts.form is Form.TEMPLATED:
        prompt = [{"role": "user", "content": prompt}]
    is_text = isinstance(prompt, list) and all(isinstance(message.get("content"), str) for message in prompt)
    return prompt if is_text and prompts.form is not Form.PLAIN and not tokenizer.own_template else None
