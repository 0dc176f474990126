"""Tell the user's code from a library's, by its path. A checkout of a framework is the user's: it may be edited."""

import functools
import re

from ..causes import Code, load_log_data
from ..core.frameworks import frameworks
from .tracebacks import Frame, Raised

_INSTALLED = r"-packages[/\\]|/lib/python|^<|\.p(?:yx|xi)$|/bin/[\w-]+$"
# Code that libraries download or generate, and those that images install from source.
_ELSEWHERE = r"transformers_modules/|unsloth_compiled_cache/|torchinductor_|/src/transformers/|/megatron/|/torch/"
# An error below one of these is not the fault of the script that only set it going.
_RUNNERS = ("transformers", "accelerate", "deepspeed", "megatron", "peft", "unsloth", "distributed")
_PACKAGE = re.compile(r"-packages/(\w+)/")
# These only carry calls between the packages that matter.
_PLUMBING = ("ray", "torch", "hydra", "pydantic", "uvloop", "click")
_LOOKUPS = {"AttributeError": ("__getattr__", "__getattribute__"), "KeyError": ("__getitem__",)}
_REFUSALS = ("ValueError", "TypeError", "AssertionError", "KeyError", "IndexError")
_DECORATOR = re.compile(r"_?(?:inner|wrap|decorate)\w*|_call_impl")
# These take no data: what fails in them was handed over earlier.
_ENTRIES = ("train", "fit", "main", "run", "<module>")


@functools.cache
def _library() -> re.Pattern[str]:
    paths = (re.escape(path) for data in load_log_data() for path in data.library_paths)
    return re.compile("|".join([_INSTALLED, _ELSEWHERE, *paths]))


def is_users(frame: Frame) -> bool:
    return not _library().search(frame.file)


def raised_in(raised: Raised | None) -> Code:
    """Say whose code raised the exception. One with no frames is taken for a library's."""
    frames = _up_to_the_lookup(raised) if raised else []
    return Code.USER if frames and is_users(frames[-1]) else Code.LIBRARY


def _up_to_the_lookup(raised: Raised) -> list[Frame]:
    """Leave out a library's refusal of an attribute or a key: the fault lies with the code that asked for it."""
    frames = list(raised.frames)
    while frames and not is_users(frames[-1]) and frames[-1].function in _LOOKUPS.get(raised.name, ()):
        frames.pop()
    return frames


def users_frame(raised: Raised | None) -> Frame | None:
    """Find the user's innermost frame."""
    return next(filter(is_users, reversed(raised.frames)), None) if raised else None


def is_users_fault(raised: Raised) -> bool:
    """Whether the user's code raised it, or a helper such as json or pandas that the user's code called."""
    frame = users_frame(raised)
    if frame is None:
        return False
    runners = {*_RUNNERS, *(each.module for each in frameworks().values())}
    below = _up_to_the_lookup(raised)[raised.frames.index(frame) + 1 :]
    return not any(runners.intersection(each.file.rpartition("-packages/")[2].split("/")) for each in below)


def is_refused_call(raised: Raised) -> bool:
    """Whether a library's function that the user's code called, with arguments, found fault with them at once."""
    frame = users_frame(raised)
    below = raised.frames[raised.frames.index(frame) + 1 :] if frame else []
    called = [each.function for each in below if not _DECORATOR.fullmatch(each.function)]
    return raised.name in _REFUSALS and len(called) == 1 and called[0] not in _ENTRIES


def packages_of(raised: Raised | None) -> list[str]:
    """Name the installed packages that an exception passed through, innermost first."""
    found = (_PACKAGE.search(frame.file) for frame in reversed(raised.frames)) if raised else ()
    return list(dict.fromkeys(package[1] for package in found if package and package[1] not in _PLUMBING))
