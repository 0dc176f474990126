"""Turn the paths that a user names into the files to read."""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING

from ..core.errors import InputError

if TYPE_CHECKING:
    from zipfile import ZipFile

STANDARD_INPUT = "-"
ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
MAX_FILES = 20_000

BINARY = "binary"
NOT_A_LOG = "code, settings or data"
UNREADABLE = "unreadable"

_BINARY_ENDINGS = (
    *(".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".distcp", ".gguf", ".parquet", ".arrow", ".npy", ".npz"),
    *(".pkl", ".pyc", ".so", ".wandb", ".png", ".whl"),
)
# These quote errors without having had them.
_OTHER_ENDINGS = (
    *(".py", ".pyi", ".ipynb", ".sh", ".sbatch", ".c", ".cc", ".cpp", ".cu", ".h", ".patch", ".diff", ".rst"),
    *(".yaml", ".yml", ".toml", ".jinja", ".md", ".html", ".xml", ".csv", ".tsv", "merges.txt"),
)
# A .json file is data unless its name says otherwise, as torchrun's error.json does.
_LOG_WORDS = ("log", "err", "out", "event", "trainer_state")
_OTHER_FOLDERS = (".git", "site-packages", "__pycache__", "node_modules", "runtime_resources", "__MACOSX")


@dataclass(frozen=True)
class Source:
    path: str
    # 0 for a pipe.
    size: int = 0
    # False for a file that was found in a folder or an archive, which is passed over if it turns out not to be a log.
    named: bool = True
    # The archive that it is in, and its name there.
    member: "tuple[ZipFile, str] | None" = None

    @property
    def name(self) -> str:
        return "<stdin>" if self.path == STANDARD_INPUT else self.path

    @property
    def is_needed(self) -> bool:
        """The user named it, or its archive, so that no verdict can do without it."""
        return self.named or self.member is not None

    def open(self) -> IO[bytes]:
        return self.member[0].open(self.member[1]) if self.member else open(self.path, "rb")


@dataclass
class Inventory:
    sources: list[Source] = field(default_factory=list)
    # How many files were left out, by reason.
    passed_over: Counter[str] = field(default_factory=Counter)


def find_sources(paths: Iterable[str]) -> Inventory:
    """Each file once, however many links lead to it. Raises InputError."""
    inventory = Inventory()
    seen: set[tuple[int, int]] = set()
    for path in dict.fromkeys(paths):
        for source in _sources_at(path, seen, inventory.passed_over):
            inventory.sources.append(source)
            if len(inventory.sources) > MAX_FILES:
                raise InputError(f"{path}: more than the limit of {MAX_FILES} files; name a folder further down")
    return inventory


def _sources_at(path: str, seen: set[tuple[int, int]], passed_over: Counter[str]) -> Iterator[Source]:
    if path == STANDARD_INPUT:
        yield Source(path)
        return
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            os.scandir(path).close()
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if not _is_new(status, seen):
        return
    if stat.S_ISDIR(status.st_mode):
        yield from _walk(path, seen, passed_over)
    elif _has_binary_name(path):
        raise not_a_log(path)
    elif stat.S_ISREG(status.st_mode) and _is_zip(path):
        yield from _members(path, passed_over)
    elif stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode) or path in (os.devnull, "/dev/stdin"):
        yield Source(path, status.st_size)
    else:
        raise InputError(f"{path}: not a file, a folder or a pipe")


def not_a_log(name: str) -> InputError:
    return InputError(f"{name}: a binary file, not a log")


def _is_zip(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return os.pread(file.fileno(), 4, 0) in ZIP_MAGIC
    except OSError:
        return False


def _members(path: str, passed_over: Counter[str]) -> Iterator[Source]:
    """An archive is searched as a folder is, and nothing is unpacked to disk."""
    import zipfile

    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise InputError(f"{path}: a damaged zip archive: {error}") from None
    for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
        *folders, name = entry.filename.split("/")
        if entry.flag_bits & 1:
            raise InputError(f"{path}: the archive is encrypted; unpack it first")
        if not name or set(folders) & set(_OTHER_FOLDERS):
            continue
        if reason := _reason_in_name(name):
            passed_over[reason] += 1
        else:
            yield Source(f"{path}/{entry.filename}", entry.file_size, named=False, member=(archive, entry.filename))


def _walk(top: str, seen: set[tuple[int, int]], passed_over: Counter[str]) -> Iterator[Source]:
    folders = [top]
    while folders:
        folder = folders.pop(0)
        try:
            # Links last, so that a file goes by its real name.
            entries = sorted(os.scandir(folder), key=lambda entry: (entry.is_symlink(), entry.name))
        except OSError:
            passed_over[UNREADABLE] += 1
            continue
        for entry in entries:
            try:
                status = entry.stat()
            except OSError:
                passed_over[UNREADABLE] += 1
                continue
            if not _is_new(status, seen):
                continue
            if stat.S_ISDIR(status.st_mode):
                if entry.name not in _OTHER_FOLDERS and not _leads_upwards(entry, top):
                    folders.append(entry.path)
            elif reason := _reason_to_pass_over(entry.name, status):
                passed_over[reason] += 1
            else:
                yield Source(entry.path, status.st_size, named=False)


def _leads_upwards(entry: os.DirEntry[str], top: str) -> bool:
    """A link to a folder above the named one would pull in all its neighbours."""
    return entry.is_symlink() and os.path.realpath(top).startswith(os.path.join(os.path.realpath(entry.path), ""))


def _reason_to_pass_over(name: str, status: os.stat_result) -> str | None:
    if not stat.S_ISREG(status.st_mode):
        return UNREADABLE if stat.S_ISFIFO(status.st_mode) else BINARY
    return _reason_in_name(name)


def _has_binary_name(path: str) -> bool:
    return path.endswith(_BINARY_ENDINGS) or ".tfevents." in os.path.basename(path)


def _reason_in_name(name: str) -> str | None:
    if _has_binary_name(name) or name.endswith(".zip"):
        return BINARY
    is_data = name.endswith(".json") and not any(word in name.lower() for word in _LOG_WORDS)
    return NOT_A_LOG if is_data or name.endswith(_OTHER_ENDINGS) else None


def _is_new(status: os.stat_result, seen: set[tuple[int, int]]) -> bool:
    identity = (status.st_dev, status.st_ino)
    if identity in seen and status.st_ino:
        return False
    seen.add(identity)
    return True
