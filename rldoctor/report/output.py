"""Write a report to a file, so that a reader finds the old one or the whole new one."""

import contextlib
import os

from ..core.errors import InputError


def require_writable(path: str) -> None:
    """Refuse an --output that can't be written before the checks run, so that a typo doesn't cost their time."""
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        raise InputError(f"--output {path}: is a folder")
    if not os.path.isdir(folder):
        raise InputError(f"--output {path}: the folder {folder} does not exist")
    if not (os.access(path, os.W_OK) or os.access(folder, os.W_OK)):
        raise InputError(f"--output {path}: Permission denied")


def write_report(path: str, text: str) -> None:
    try:
        if not (_can_be_replaced(path) and _replace(os.path.realpath(path), text)):
            with open(path, "w", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise InputError(f"--output {path}: {error.strerror}") from None


def _can_be_replaced(path: str) -> bool:
    """Whether it can be replaced: not so a device, a pipe, or a mounted file like Kubernetes' termination log."""
    if not os.path.exists(path):
        return True
    folder = os.path.dirname(os.path.realpath(path))
    in_place = path.startswith(("/dev/std", "/dev/fd/", "/proc/")) or not os.access(folder, os.W_OK)
    return os.path.isfile(path) and not in_place and os.stat(path).st_dev == os.stat(folder).st_dev


def _replace(path: str, text: str) -> bool:
    draft = os.path.join(os.path.dirname(path), f".rldoctor-{os.urandom(6).hex()}")
    try:
        with open(draft, "x", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):
            os.chmod(draft, os.stat(path).st_mode)
        try:
            os.replace(draft, path)
        except OSError:  # a mount point on the folder's own file system
            return False
        return True
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)
