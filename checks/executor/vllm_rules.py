"""What each vLLM release makes of a layout, from `engine/arg_utils.py` and `config/parallel.py` of those releases."""

import difflib
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from rldoctor.plugin import Evidence, Finding, Process, Severity, engine_edit, known, listing, to_paste
from rldoctor.plugin.machine import Interpreter
from rldoctor.plugin.rules import tensor_parallel_problem, tensor_parallel_sizes

from ..installation import is_from_checkout
from .layout import Layout
from .model_classes import class_without_pp

OLDEST_KNOWN = (0, 8, 5)
NEWEST_KNOWN = (0, 36)
EXECUTORS = ("mp", "ray", "uni", "external_launcher")
# From each release on, the executors that the V1 engine runs pipeline parallelism with. None is the default one.
_PP_EXECUTORS = (
    ((0, 9, 1), ("mp", "ray", "external_launcher", None)),
    ((0, 9, 0), ("mp", "ray", "external_launcher")),
    ((0,), ("ray",)),
)
_TAKES_IMPORT_PATHS = (0, 10, 2)
_WITHOUT_V0 = (0, 11)


class Vllm(NamedTuple):
    version: Version
    folder: Path | None
    cpu_build: bool
    from_checkout: bool

    @classmethod
    def installed_for(cls, process: Process, python: Interpreter) -> "Vllm | None":
        package = python.package("vllm")
        if package is None or package.version is None:
            return None
        cpu_build = package.version_text.endswith("+cpu")
        return cls(package.version, python.folder("vllm"), cpu_build, is_from_checkout(python, "vllm", process))

    def __str__(self) -> str:
        return f"vLLM {self.version}"

    @property
    def has_v0(self) -> bool:
        return self.version.release < _WITHOUT_V0

    @property
    def by_release(self) -> Severity:
        """The severity of a rule that a later release lifts. A build from a checkout may have lifted it already."""
        return Severity.WARN if self.from_checkout else Severity.FAIL

    @property
    def pp_executors(self) -> tuple[str | None, ...]:
        return next(executors for since, executors in _PP_EXECUTORS if self.version.release >= since)


def argument_findings(layout: Layout, vllm: Vllm) -> list[Finding]:
    """What vLLM decides while it reads its arguments, so that asking it can overrule us."""
    rules = (_model_without_pp, _import_path, _pp_on_v1)
    return [finding for rule in rules if (finding := rule(layout, vllm))]


def worker_findings(layout: Layout, vllm: Vllm) -> list[Finding]:
    """What may get past vLLM's argument checks, and break when the workers start."""
    return [
        finding for rule in (_unknown_name, _single_process, _launcher_without_pp) if (finding := rule(layout, vllm))
    ]


def heads_findings(layout: Layout) -> list[Finding]:
    model = layout.model
    problem = tensor_parallel_problem(model, layout.tp) if model else None
    if not (model and problem):
        return []
    sizes = tensor_parallel_sizes(model)
    nearest = max(size for size in sizes if size < layout.tp)
    message = f"{model.name} can't be split by TP {layout.tp}: {problem}. The rollout engine will not start."
    shape = Evidence(f"{model.heads} attention heads, {model.kv_heads} key-value heads", str(model.config_path))
    fix = f"Use TP {listing(sizes[:8], 'or')}:" + to_paste(engine_edit(layout.process, "tp", nearest))
    return [Finding("parallel-layout", Severity.FAIL, message, [*layout.evidence(), shape], fix)]


def _working_executor(layout: Layout, vllm: Vllm) -> str:
    on_one_node = not layout.process.spans_nodes and (layout.pp == 1 or "mp" in vllm.pp_executors)
    return "mp" if on_one_node else "ray"


def _refusal(layout: Layout, vllm: Vllm, message: str, severity: Severity = Severity.FAIL) -> Finding:
    return Finding(
        layout.cause, severity, message, layout.evidence(), layout.fix_executor(_working_executor(layout, vllm))
    )


def _unknown_name(layout: Layout, vllm: Vllm) -> Finding | None:
    name = layout.executor
    if name is None or name in EXECUTORS or "." in name:
        return None
    message = (
        f"{vllm} has no executor named {name!r}, so the rollout engine will not start. It has {listing(EXECUTORS)}."
    )
    usable = [one for one in EXECUTORS if one != "uni" and (layout.pp == 1 or one in vllm.pp_executors)]
    (meant,) = difflib.get_close_matches(name.lower(), usable, n=1) or [_working_executor(layout, vllm)]
    return Finding(layout.cause, Severity.FAIL, message, layout.evidence(), layout.fix_executor(meant))


def _single_process(layout: Layout, vllm: Vllm) -> Finding | None:
    if layout.executor != "uni" or layout.workers == 1:
        return None
    if layout.pp > 1:
        message = f"The uni executor runs one worker, so no vLLM release runs PP {layout.pp} with it."
        return _refusal(layout, vllm, message)
    message = f"The uni executor starts one worker of the {layout.tp} that TP needs, which then waits for the others."
    # CPU builds swap uni for mp by themselves, and across nodes each may run one worker.
    return _refusal(
        layout, vllm, message, Severity.WARN if vllm.cpu_build or layout.process.spans_nodes else Severity.FAIL
    )


def _launcher_without_pp(layout: Layout, vllm: Vllm) -> Finding | None:
    if layout.pp == 1 or layout.executor != "external_launcher" or layout.executor in vllm.pp_executors:
        return None
    message = f"In {vllm} the external launcher asserts that PP is 1, so the engine will not start."
    return _refusal(layout, vllm, message, vllm.by_release)


def _import_path(layout: Layout, vllm: Vllm) -> Finding | None:
    if "." not in (layout.executor or ""):
        return None
    if layout.pp > 1:
        message = (
            f"{vllm} refuses PP {layout.pp} with a custom executor that is given by name, and will not start. "
            "Only the class itself is taken, with supports_pp = True, and only from 0.10.1."
        )
        return _refusal(layout, vllm, message)
    if vllm.version.release >= _TAKES_IMPORT_PATHS:
        return None
    # Described by hand, it may stand for a class that the job passes from Python.
    severity = vllm.by_release if layout.process.framework else Severity.WARN
    return _refusal(layout, vllm, f"{vllm} takes a custom executor only as a class, and refuses its name.", severity)


def _pp_on_v1(layout: Layout, vllm: Vllm) -> Finding | None:
    if layout.pp == 1 or layout.executor in vllm.pp_executors or not vllm.has_v0:
        return None
    setting = layout.process.env.get("VLLM_USE_V1")
    choice = (known(setting) or "").strip()
    if choice == "0":
        return None
    accepted = listing([name for name in vllm.pp_executors if name], "or")
    rule = f"The V1 engine of {vllm} runs PP {layout.pp} only if the executor is set to {accepted}"
    if choice == "1":
        severity, message = vllm.by_release, f"{rule}. With VLLM_USE_V1=1 it can't fall back, and will not start."
    else:
        severity = Severity.WARN
        message = f"{rule}. It falls back to V0, which runs PP in a server but not in the offline LLM class."
    evidence = [*layout.evidence(), *([setting.evidence()] if setting else [])]
    return Finding(layout.cause, severity, message, evidence, layout.fix_executor(_working_executor(layout, vllm)))


def _model_without_pp(layout: Layout, vllm: Vllm) -> Finding | None:
    architecture = layout.model.architecture if layout.pp > 1 and layout.model else None
    definition = class_without_pp(vllm.folder, architecture) if architecture and vllm.folder else None
    if definition is None:
        return None
    message = (
        f"{vllm} has no pipeline parallelism for {architecture}, so the engine will not start with PP {layout.pp}."
    )
    return Finding(layout.cause, Severity.FAIL, message, [*layout.evidence(), definition], layout.fix_without_pp())
