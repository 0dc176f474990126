"""What transformers itself insists on: its pins when it is imported, and a tracker's package when training starts."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from rldoctor.plugin import Evidence, Finding, InputError, Process, Role, Severity, listing, read_text_file, to_paste
from rldoctor.plugin.machine import Interpreter
from rldoctor.plugin.readers import assignment

from ..installation import is_on_own_path
from .fitting import pip_install
from .usage import Usage
from .versions import CAUSE

# By its name in `report_to`, the distributions of which any will do.
_TRACKERS = {
    **{name: (name,) for name in ("wandb", "swanlab", "trackio", "clearml", "dvclive", "comet_ml", "codecarbon")},
    "tensorboard": ("tensorboard", "tensorboardX", "tb-nightly"),
    "mlflow": ("mlflow", "mlflow-skinny"),
}


class _Pin(NamedTuple):
    name: str
    versions: SpecifierSet
    place: Evidence

    def __str__(self) -> str:
        return f"{self.name}{self.versions}"


def pin_findings(python: Interpreter, usage: Usage) -> list[Finding]:
    broken = [
        pin
        for pin in (_enforced_pins(python) if "transformers" in usage.possible else [])
        if (version := python.version(pin.name)) and not version.is_prerelease and version not in pin.versions
    ]
    if not broken:
        return []
    clauses = listing(f"{pin}, but {python.version(pin.name)} is installed" for pin in broken)
    message = f"transformers {python.version('transformers')} needs {clauses}. Importing it raises ImportError."
    severity = Severity.FAIL if "transformers" in usage.certain - usage.from_checkout else Severity.WARN
    fix = "Install what it asks for:" + to_paste(pip_install(python, *map(str, broken)))
    return [Finding(CAUSE, severity, message, [pin.place for pin in broken], fix)]


def _enforced_pins(python: Interpreter) -> list[_Pin]:
    if (folder := python.folder("transformers")) is None:
        return []
    table = folder / "dependency_versions_table.py"
    try:
        check, lines = read_text_file(folder / "dependency_versions_check.py").text, read_text_file(table).text
        listed = re.search(r"^pkgs_to_check_at_runtime = \[([^]]*)\]", check, re.M)
        names = re.findall(r'^\s*"([\w-]+)"', listed[1], re.M) if listed else []
        return [
            _Pin(pin[1], SpecifierSet(pin[2]), Evidence(f"{pin[1]}{pin[2]} is tested on import", str(table), number))
            for number, line in enumerate(lines.split("\n"), 1)
            if (pin := re.search(r': "([\w-]+)([<>=!][^"]+)"', line)) and pin[1] in names
        ]
    except (InputError, InvalidSpecifier):
        return []


def tracker_findings(processes: Sequence[Process], python: Interpreter) -> list[Finding]:
    findings = {}
    for process in processes:
        settings = process.settings if process.role is Role.TRAINER else None
        setting = settings.given.get("report_to") if settings else None
        # Where transformers is only metadata, the environment is a stand-in that lists just some of the packages.
        if not (settings and setting and python.folder("transformers")):
            continue
        named = [name for name in re.findall(r"\w+", str(setting.value)) if name in _TRACKERS]
        if absent := tuple(name for name in named if not any(map(python.package, _TRACKERS[name]))):
            path = process.env.get("PYTHONPATH")
            elsewhere = (path and path.value is None) or any(is_on_own_path(process, name) for name in absent)
            in_doubt = process.conditional or elsewhere or settings.own_rules
            message = (
                f"The {process.name} reports to {listing(absent)}, which {python.executable} does not have. "
                "transformers stops with a RuntimeError when the trainer is made."
            )
            fix = "Report to no tracker:" + to_paste(assignment(setting.origin, "none"))
            fix += "\nOr install it:" + to_paste(pip_install(python, *absent))
            severity = Severity.WARN if in_doubt else Severity.FAIL
            findings[absent] = Finding(CAUSE, severity, message, [setting.evidence()], fix)
    return list(findings.values())
