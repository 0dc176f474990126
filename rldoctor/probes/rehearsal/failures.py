"""Decide whether an error is the job's own, or could come from a stand-in or from this machine."""

from __future__ import annotations

import contextlib
import itertools
import linecache
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from . import events
from .frames import is_ours, is_users, place_of

_GPU_PACKAGES = (
    "flash[_-]?attn|flashinfer|bitsandbytes|deepspeed|liger[_-]kernel|unsloth|triton|xformers|apex|cupy|pynvml"
    "|transformer_engine|mamba_ssm|causal_conv1d|auto_gptq|awq|vllm\\._C"
)
_NEEDS_GPU = r"\bcuda|\bnccl|\bnvml|nvidia|libcu|\bgpus?\b|\baccelerator\?|\bampere\b"
_NEEDS_SERVICE = (
    r"^\w*(?:Connect|Timeout|gaierror|URLError|HTTPError|HTTPStatus|RateLimit|OfflineMode|Docker|LocalEntry)\w*:"
    r"|connection (?:refused|reset|error)|couldn't (?:connect|reach)|could not connect|timed out|unreachable"
)
_NEEDS_PRECISION = r"^RuntimeError: .*(?:\bB?Float16|\bHalf\b)|^NotImplementedError: .*(?:'CPU'|'Half'|'BFloat16')"
_NO_STAND_IN_CAUSES = (NameError, SyntaxError)
_OF_COUNTS = (IndexError, ValueError, ArithmeticError, AssertionError, RuntimeError, StopIteration)
_COMPUTES = r"/(?:numpy|pandas|scipy|sklearn|torch|datasets)/|/(?:random|statistics)\.py$"
_HUB_REFUSALS = r"^(?:Repository|Dataset|Revision)NotFoundError|^GatedRepoError"
_NOT_CACHED = r"^LocalEntryNotFoundError|OfflineModeIsEnabled"


class _Excuse(NamedTuple):
    pattern: str
    why: str
    in_code: bool = False
    before: tuple[str, ...] = ()


_excuses = [
    _Excuse(rf"\b(?:{_GPU_PACKAGES})|FlashAttention", "it needs a package for GPUs"),
    _Excuse(_NEEDS_GPU, "it needs a GPU"),
    _Excuse(rf"{_NEEDS_GPU}|world_size|num_processes|deepspeed|fsdp|\.module\b", "it needs its GPUs or ranks", True),
    _Excuse("AcceleratorState has already been initialized|Invalid rank|^DistBackendError", "it needs its ranks"),
    _Excuse(_NEEDS_PRECISION, "it needs the GPU's number formats"),
    _Excuse(r"dtype|bf16|fp16|quantiz|[48]bit|device_map|hidden_size", "it needs the true model", True),
    _Excuse(_NEEDS_SERVICE, "it needs a service that does not answer here"),
    _Excuse(r"^\w*Authentication\w*:|api[_ -]?key|^KeyError: '(?-i:\w*(?:KEY|TOKEN|SECRET))", "it needs a secret"),
    _Excuse(r"^KeyError: '(?-i:SLURM|PBS|LSB|OMPI|PMI|TORCHELASTIC|SM)_", "it needs a variable from the scheduler"),
    _Excuse(r"Permission denied|not permitted|os error 13|^CalledProcessError", "it may write only to scratch"),
    _Excuse(r"^EOFError: EOF when reading a line", "it asks for input"),
    _Excuse(r"^MemoryError|can(?:no|')t allocate memory|No space left", "this machine has too little room"),
    _Excuse(r"module '?rldoctor|from 'rldoctor'", "it calls rldoctor itself"),
]
# Each gives the reason why an error is no failure of the job, or None.
excusers: list[Callable[[BaseException], str | None]] = []
# What the job has had fewer of than it asked for, and a fuller run can give it.
cut_short: set[str] = set()


def excuse(pattern: str, why: str, *, in_code: bool = False, before: tuple[str, ...] = ()) -> None:
    """From now on, an error whose `Type: message` matches is no failure of the job.

    With `in_code`, the pattern is for the user's own line that raised it. It lapses when a stage of `before` begins.
    """
    _excuses.append(_Excuse(pattern, why, in_code, before))


def excused(error: BaseException) -> str | None:
    """Why a stand-in or this machine may be behind the error; None if it is the job's own."""
    frames = _frames(error)
    if frames and is_ours(frames[-1][0].f_code.co_filename):
        return "the rehearsal does not fit this program"
    # Words in a path say nothing of what went wrong.
    said = re.sub(r"(?<![\w:/])[\w.~-]*/[\w./-]+", "", "\n".join(map(summary, _chain(error))))
    if isinstance(error, _NO_STAND_IN_CAUSES):
        return None
    code = _guard(error, frames)
    for one in () if _is_hubs_answer(said) else _excuses:
        holds = not set(one.before) & set(events.stages)
        if holds and re.search(one.pattern, code if one.in_code else said, re.IGNORECASE | re.MULTILINE):
            return one.why
    return next(filter(None, (excuser(error) for excuser in excusers)), None)


def may_come_of_counts(error: BaseException) -> bool:
    """Whether fewer rows, completions, steps or ranks can give this kind of error. A misspelt name is none such."""
    if isinstance(error, KeyError):
        return not all(isinstance(key, str) for key in error.args)
    return isinstance(error, _OF_COUNTS)


def fail(
    error: BaseException, *, at: Any = None, cause: str | None = None, during: str = "", doubt: str | None = None
) -> NoReturn:
    """End with this error as the job's own, unless it is excused.

    `at` is the function to blame where the traceback does not enter it, `cause` is for an error that `explain` does
    not know, and `during` is a sentence on what was being tried. `doubt` is an excuse that only the caller knows of.
    """
    frames = _frames(error)
    stack = traceback.walk_stack(sys._getframe())
    callers = itertools.takewhile(lambda frame: not frame[0].f_code.co_filename.endswith("/probes/rehearse.py"), stack)
    places = [_place(*frame) for frame in (*reversed(frames), *callers) if is_users(frame[0].f_code.co_filename)]
    if why := excused(error) or doubt:
        events.end("stopped", why=why, error=summary(error), places=places[:1], traceback=_trace(error, ours=True))
    blamed = place_of(at)
    if blamed and all((place["file"], place["in"]) != (blamed["file"], blamed["in"]) for place in places):
        places.insert(0, blamed)
    events.end(
        "failed",
        error=summary(error),
        traceback=_trace(error),
        places=places,
        raised_in=os.path.abspath(frames[-1][0].f_code.co_filename) if frames else "",
        missing=getattr(error, "filename", None) if isinstance(error, FileNotFoundError) else None,
        is_stumble=_is_stumble(frames),
        may_need_more=sorted(cut_short) if _may_come_of_sizes(error, frames) else [],
        cause=cause,
        during=during,
    )


@contextlib.contextmanager
def standing_in(what: str) -> Iterator[None]:
    """An error in this block ends the rehearsal with no blame on the job."""
    try:
        yield
    except Exception as error:
        why = f"{what} does not work here"
        events.end("stopped", why=why, error=summary(error), traceback=_trace(error, ours=True))


def was_entered(error: BaseException) -> bool:
    """False where the call that the rehearsal made was itself refused."""
    return bool(_frames(error))


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]


def _is_hubs_answer(said: str) -> bool:
    """Whether the hub refused, or the job itself chose to do without it."""
    is_offline = os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on")
    return bool(re.search(_HUB_REFUSALS + (f"|{_NOT_CACHED}" if is_offline else ""), said, re.MULTILINE))


def _chain(error: BaseException | None) -> list[BaseException]:
    found: list[BaseException] = []
    while error is not None and error not in found:
        found.append(error)
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return found


def _frames(error: BaseException) -> list[tuple[FrameType, int]]:
    """Without those of ours that only pass a call on."""
    return [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not _passes_on(frame, line)]


def _passes_on(frame: FrameType, line: int) -> bool:
    file = frame.f_code.co_filename
    if not is_ours(file):
        return False
    return "__tracebackhide__" in frame.f_locals or bool(re.search(r"\boriginal[(,]", linecache.getline(file, line)))


def _is_stumble(frames: list[tuple[FrameType, int]]) -> bool:
    """Whether a library met the error by itself: not in a check of its own, and with none of the user's code inside."""
    if not frames or any(is_users(frame.f_code.co_filename) for frame, _ in frames):
        return False
    frame, line = frames[-1]
    return not linecache.getline(frame.f_code.co_filename, line).strip().startswith(("raise ", "assert "))


def _may_come_of_sizes(error: BaseException, frames: list[tuple[FrameType, int]]) -> bool:
    """Whether the user's own code, or the arithmetic that it calls, missed a size or a key."""
    file = frames[-1][0].f_code.co_filename if frames else ""
    is_own = is_users(file) or bool(re.search(_COMPUTES, file))
    return is_own and isinstance(error, (*_OF_COUNTS, LookupError)) and "rewards" not in events.stages


def _guard(error: BaseException, frames: list[tuple[FrameType, int]]) -> str:
    """The user's own code that found something missing: a check with its condition, or a look-up."""
    if not frames or not is_users(frames[-1][0].f_code.co_filename):
        return ""
    frame, line = frames[-1]
    lines = [linecache.getline(frame.f_code.co_filename, line - back).strip() for back in (2, 1, 0)]
    if lines[-1].startswith("assert") or isinstance(error, AttributeError):
        return lines[-1]
    return "\n".join(lines) if re.search(r"\braise\b|\bexit\(", lines[-1]) else ""


def _place(frame: FrameType, line: int) -> dict[str, Any]:
    return {"file": os.path.abspath(frame.f_code.co_filename), "line": line, "in": frame.f_code.co_name}


def _trace(error: BaseException, *, ours: bool = False) -> str:
    """The traceback as the job itself would print it."""
    blocks = traceback.format_exception(type(error), error, error.__traceback__)
    files = (re.match(r' *File "([^"]*)"', block) for block in blocks)
    kept = (
        block for block, file in zip(blocks, files) if ours or not (file and (is_ours(file[1]) or "runpy" in file[1]))
    )
    return "".join(kept)[-30000:]
