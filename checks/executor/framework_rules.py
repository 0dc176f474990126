"""Frameworks that refuse pipeline parallelism for rollouts, whichever vLLM is installed."""

from rldoctor.core.errors import InputError
from rldoctor.core.findings import Evidence, Finding, Severity
from rldoctor.core.textfile import read_text_file
from rldoctor.host.interpreter import Interpreter
from rldoctor.job.model import Role

from .layout import Layout

_VERL_REFUSAL = "not implemented pipeline_model_parallel_size > 1"
_VERL_HAS_THE_KEY = (0, 6)
_NEWEST_VERL = (0, 9, 1)
_TRL_RUNS_VLLM_SERVE = (1, 11)


def framework_refusal(layout: Layout, python: Interpreter | None) -> Finding | None:
    """`python` is None where the job's packages are not this machine's."""
    process = layout.process
    if layout.pp == 1 or process.framework not in ("verl", "trl", "openrlhf"):
        return None
    version = python.version(process.framework) if python else None
    release = version.release if version else None
    if process.framework == "verl":
        return _verl_refusal(layout, python, release)
    if process.framework == "trl" and process.role is Role.SERVER:
        if release is None or release >= _TRL_RUNS_VLLM_SERVE:
            return None
        what = f"TRL {version}'s own server"
    else:
        what = "TRL's colocated vLLM" if process.framework == "trl" else "OpenRLHF"
    message = f"{what} has no pipeline-parallel option, so it can't start with PP {layout.pp} on any vLLM release."
    return Finding(
        layout.cause, Severity.FAIL, message, layout.evidence(), layout.fix_without_pp(pp_is_a_setting=False)
    )


def _verl_refusal(layout: Layout, python: Interpreter | None, release: tuple[int, ...] | None) -> Finding | None:
    name = f"verl {'.'.join(map(str, release))}" if release else "verl"
    evidence = layout.evidence()
    if release and release < _VERL_HAS_THE_KEY:
        # Hydra refuses the key itself, unless it is added with a plus; then nothing reads it.
        by_hand = layout.engine.pp and layout.engine.pp.origin.setting == "--pp"
        message = f"{name} has no pipeline parallelism for rollouts, so PP {layout.pp} can't take effect."
        fix = layout.fix_without_pp(pp_is_a_setting=False)
        return Finding(layout.cause, Severity.FAIL if by_hand else Severity.WARN, message, evidence, fix)
    in_source = _refusals_in_source(python)
    if in_source == []:  # a patched tree, which goes on to vLLM's own rules
        return None
    certain = bool(in_source) or release is None or release <= _NEWEST_VERL
    refuses = "refuses" if certain else "is newer than rldoctor knows; earlier releases refuse"
    message = f"{name} {refuses} rollout PP {layout.pp} before the engine starts. No vLLM release changes that."
    severity = Severity.FAIL if certain else Severity.WARN
    return Finding(layout.cause, severity, message, evidence + (in_source or []), layout.fix_without_pp())


def _refusals_in_source(python: Interpreter | None) -> list[Evidence] | None:
    """None where the installed verl's rollout settings can't be read."""
    folder = python.folder("verl") if python else None
    if folder is None:
        return None
    path = folder / "workers" / "config" / "rollout.py"
    try:
        lines = read_text_file(path).text.split("\n")
    except InputError:
        return None
    return [Evidence(line.strip(), str(path), number) for number, line in enumerate(lines, 1) if _VERL_REFUSAL in line]
