"""Keep working under a login node's `ulimit -v`, which counts memory that is only reserved."""

import contextlib
import resource
import threading

# Importing torch reserves a few GiB, and starting CUDA far more.
_TORCH_NEEDS = 8 << 30
_M_ARENA_MAX = -8  # from glibc's malloc.h
_STACK = 2 << 20


def tight_limit() -> int | None:
    """The limit in bytes, if it is too low to load torch under."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return limit if 0 <= limit < _TORCH_NEEDS else None


def make_threads_small() -> None:
    """Have new threads take little address space.

    By default each thread reserves 8 MiB for its stack and 64 MiB for a heap of its own.
    """
    import ctypes

    threading.stack_size(_STACK)
    with contextlib.suppress(AttributeError):  # only glibc has such heaps
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
