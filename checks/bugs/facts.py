"""The names that a bug's condition can use, for one process."""

import os
import re
from dataclasses import is_dataclass
from functools import cached_property
from typing import Any

from rldoctor.plugin import Context, Evidence, InputError, PathUse, Process, Value, known
from rldoctor.plugin.bugs import Unknown
from rldoctor.plugin.machine import Interpreter


def look_up(process: Process, name: str) -> Any:
    """A variable (`env.`), a field of the Process (`job.`) or a key of the framework: a Value, None, or plain."""
    scope, _, rest = name.partition(".")
    if scope == "env":
        return process.runtime_env.get(rest) or process.env.get(rest)
    if scope == "job":
        found: Any = process
        for field in rest.split("."):
            found = getattr(found, field, None)
        return found
    if process.settings is None:
        return None
    return process.settings.program if name == "program" else process.settings.raw(name)


class ProcessFacts:
    """The facts of one process, for a bug's condition. It notes what is read, as evidence and as a reason for doubt."""

    def __init__(self, context: Context, process: Process, python: Interpreter) -> None:
        self._context = context
        self._process = process
        self._python = python
        self._read: list[tuple[bool, Evidence]] = []  # each with whether it is a default
        self.doubt = ""

    def evidence(self) -> list[Evidence]:
        return list(dict.fromkeys(line for _, line in sorted(self._read, key=lambda read: read[0])))

    def value(self, name: str) -> object:
        if name.startswith("model."):
            return self._of_model(name.removeprefix("model."))
        found = look_up(self._process, name)
        if found is None and name.startswith("env.") and self._process.env_uncertain:
            self.doubt = f"{name.removeprefix('env.')} may be set after all: {self._process.env_uncertain}"
        if not isinstance(found, Value):
            return True if is_dataclass(found) else found
        if found.value is None or "${" in str(found.value):
            raise Unknown
        settings = self._process.settings
        if found.origin.default and settings and settings.own_defaults:
            self.doubt = settings.own_defaults
        self._read.append((found.origin.default, found.evidence()))
        return found.value

    def answer(self, question: str, subject: str) -> bool:
        if question == "installed":
            return self._python.package(subject) is not None
        if question == "code_has":
            return self._code_has(subject)
        settings = self._process.settings
        if settings and (value := settings.given.get(subject)):
            self._read.append((False, value.evidence()))
            return True
        if settings and settings.unseen:
            raise Unknown
        return False

    def _code_has(self, pattern: str) -> bool:
        for file, text in self._code.items():
            if found := re.search(pattern, text, re.MULTILINE):
                line = text.count("\n", 0, found.start()) + 1
                self._read.append((False, Evidence(f"the job's code has `{found[0].strip()}`", file, line)))
                return True
        return False

    @cached_property
    def _code(self) -> dict[str, str]:
        """The job's own Python files: its script, and those that its settings name."""
        process = self._process
        files = [known(path.path) or "" for path in process.paths if path.use is PathUse.SCRIPT]
        files += [process.program.target.text] if process.program else []
        code = {}
        for file in (file for file in files if file.endswith(".py")):
            try:
                code[file] = process.files.read(os.path.join(process.cwd or "", file))
            except InputError:
                continue
        return code

    def _of_model(self, trait: str) -> object:
        from .models import model_traits  # few conditions get this far

        if self._process.model is None or self._process.model.value is None:
            raise Unknown
        traits, guessed = model_traits(self._context, self._process)
        if trait not in traits:
            raise Unknown
        if guessed:
            self.doubt = "the model's config.json is not on this machine, so its kind is taken from its name"
        self._read.append((False, self._process.model.evidence()))
        return traits[trait]
