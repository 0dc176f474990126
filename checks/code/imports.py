"""Syntax errors, and imports that will surely run and find nothing."""

import difflib
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rldoctor.plugin import (
    Context,
    Evidence,
    Finding,
    InputError,
    Outcome,
    count,
    frameworks,
    installable,
    listing,
    one_line,
    read_text_file,
    shown,
    to_paste,
)
from rldoctor.plugin.inputs import Reading
from rldoctor.plugin.readers import parse_python
from rldoctor.plugin.tracing import Import, Lack, has_submodule, may_define

# Where pip's name for a package is not the one that it is imported by.
_DISTRIBUTIONS = {
    "yaml": "pyyaml",
    "PIL": "pillow",
    "cv2": "opencv-python",
    "sklearn": "scikit-learn",
    "bs4": "beautifulsoup4",
    "dotenv": "python-dotenv",
    "hydra": "hydra-core",
    "Levenshtein": "levenshtein",
    "dateutil": "python-dateutil",
}
# An error that a later Python would not have.
_NEWER_SYNTAX = re.compile(r"f-string|^\s*(type \w|(def|class) \w+\[|except\b)", re.MULTILINE)


def judge_imports(context: Context, reading: Reading) -> Outcome:
    trace, python = reading.trace, reading.trace.python
    findings = [_own_module_lacks(reading, lack) for lack in reading.lacks]
    if python is None or python.problem:
        return Outcome("its syntax and imports were not judged: the job's Python is not on this machine", findings)
    first = {one.module.partition(".")[0]: one for one in reversed(reading.imports)}
    # The parser of the job's own Python decides, which may be older or newer than ours.
    texts = trace.unparsed | {module.file: module.text for module in trace.read_modules[:40]}
    arguments = {"texts": texts, "modules": list(first), "folders": trace.roots}
    env = context.probe_env(process=reading.process)
    result = context.probe(Path(__file__).with_name("python_probe.py"), arguments, context.deadline.within(20), env)
    answer = result.last("absent")
    if answer is None:
        return Outcome(f"its syntax and imports were not judged: {result.problem}", findings)
    surely = {*trace.unparsed, *(module.file for module in trace.read_modules if module.surely_runs)}
    findings += [
        _syntax_error(reading, one) for one in result.events if one["event"] == "syntax" and one["file"] in surely
    ]
    if reading.process.framework and not python.folder("torch"):
        return Outcome(
            f"its imports were not judged: {python.executable} has no torch, so it is not the job's", findings
        )
    absent = [first[name] for name in reversed(answer["modules"])]
    findings += [*_not_installed(reading, absent), *_not_in_framework(reading)]
    if absent:
        return Outcome(f"{len(absent)} of its {count(len(first), 'import')} can't be found", findings)
    return Outcome(f"found its {count(len(first), 'import')}" if first else "", findings)


def _syntax_error(reading: Reading, error: dict[str, Any]) -> Finding:
    assert reading.trace.python
    file, version = shown(error["file"]), ".".join(map(str, reading.trace.python.python_version[:2]))
    message = f"{file} has a syntax error at line {error['line']}: {error['message']}."
    evidence = [Evidence(one_line(error["text"], 160) or error["message"], file, error["line"])]
    is_newer = error["file"] not in reading.trace.unparsed or _NEWER_SYNTAX.search(
        f"{error['message']}\n{error['text']}"
    )
    doubt = _other_python(reading) if is_newer else ""
    return reading.fault("user-code", message, evidence, f"Mend that line, so that Python {version} takes it.", doubt)


def _other_python(reading: Reading) -> str:
    """Why the job may run with other packages than those of the Python that was asked."""
    process, python = reading.process, reading.trace.python
    variables = (process.env.get(name) for name in ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX"))
    if process.env_uncertain or any(variable and variable.value is None for variable in variables):
        return "the script may switch to another Python; name the job's with --python"
    if process.files.installs or process.launched_by("uv run") or process.launched_by("ray job submit"):
        return "packages may be installed before it starts"
    return "" if python and python.folder("torch") else "that Python has no torch, so it may not be the job's"


def _not_installed(reading: Reading, absent: Sequence[Import]) -> Iterator[Finding]:
    python = reading.trace.python
    if not (absent and python):
        return
    names = [one.module.partition(".")[0] for one in absent]
    message = f"The job imports {listing(names)}, which {python.executable} does not have."
    evidence = [one.place.evidence(f"it imports {one.module}") for one in absent[:6]]
    folders = {name: _own_folder(reading, name, one) for name, one in zip(names, absent, strict=True)}
    fixes = []
    if own := ":".join(dict.fromkeys(filter(None, folders.values()))):
        fixes.append(
            "Put the project's own modules on Python's path:"
            + to_paste(f"export PYTHONPATH={shlex.quote(own)}:$PYTHONPATH")
        )
    if packages := [_DISTRIBUTIONS.get(name, name.replace("_", "-")) for name in names if not folders[name]]:
        install = shlex.join([python.executable, "-m", "pip", "install", *map(installable, packages)])
        fixes.append("Check the names, and install what is missing:" + to_paste(install))
    files = reading.process.files
    doubt = _other_python(reading) or "an earlier step may fetch or write it" * (
        files.anywhere or files.ran_own_program
    )
    yield reading.fault("package-mismatch", message, evidence, "\n".join(fixes), doubt)


def _own_folder(reading: Reading, name: str, wanted: Import) -> str | None:
    """The folder of the project that has a module of this name, though Python does not look there."""
    cwd = Path(reading.process.cwd or "/")
    above = [folder for folder in Path(wanted.place.file).parents if folder.is_relative_to(cwd)]
    holds = (
        one for one in (*above, cwd, cwd / "src") if (one / f"{name}.py").is_file() or any(one.glob(f"{name}/*.py"))
    )
    return next(map(str, holds), None)


def _own_module_lacks(reading: Reading, lack: Lack) -> Finding:
    file = shown(lack.module.file)
    close = difflib.get_close_matches(lack.name, [str(name) for name in lack.module.variables], 1)
    fix = f"Did you mean `{close[0]}`?" if close else f"Define it in {file}, or correct the name."
    message = f"The job takes `{lack.name}` from {file}, which has nothing of that name."
    return reading.fault("user-code", message, [lack.place.evidence(f"it asks for {lack.name}")], fix)


def _not_in_framework(reading: Reading) -> Iterator[Finding]:
    """Frameworks move and remove their modules often, so a script may be written for another release."""
    trace, framework = reading.trace, frameworks().get(reading.process.framework or "")
    folder = trace.folder_of(framework.module) if framework else None
    if not (framework and folder and trace.python):
        return
    own = {(one.module, one.name): one for one in reading.imports if one.module.partition(".")[0] == framework.module}
    for one in [
        one for one in own.values() if _is_absent(folder, [*one.module.split(".")[1:], *filter(None, [one.name])])
    ][:1]:
        name = ".".join(filter(None, (one.module, one.name)))
        release = f"{framework.title} {trace.python.version(framework.distribution) or ''}".strip()
        message = f"The job imports {name}, which {release} does not have."
        fix = "Update the import, or install the release that the script was written for."
        doubt = _other_python(reading) or reading.inputs.patched
        yield reading.fault("package-mismatch", message, [one.place.evidence(f"it imports {name}")], fix, doubt)


def _is_absent(folder: Path, parts: Sequence[str]) -> bool:
    if not parts:
        return False
    first, *rest = parts
    if (folder / first).is_dir():
        return _is_absent(folder / first, rest)
    if (folder / f"{first}.py").is_file():
        return bool(rest) and _lacks(folder / f"{first}.py", rest[0])
    return not has_submodule(str(folder), first) and _lacks(folder / "__init__.py", first)


def _lacks(file: Path, name: str) -> bool:
    """Most imports are settled by the name's being in the text, which spares parsing it."""
    try:
        text = read_text_file(file).text
        return not re.search(rf"\b{re.escape(name)}\b", text) and not may_define(parse_python(text, file), name)
    except InputError:
        return False
