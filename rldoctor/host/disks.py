"""Room and write access in a folder. These calls hang on a dead network mount, so make them under a deadline."""

import errno
import os
import tempfile
from dataclasses import dataclass

FULL = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class Disk:
    """The room in the nearest folder that exists. Sizes are None where the file system, as a bucket's, has none."""

    folder: str
    device: int
    total: int | None
    free: int | None
    out_of_inodes: bool
    write_error: OSError | None


def nearest_existing(path: str) -> str:
    path = os.path.abspath(path)
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path


def inspect_disk(path: str) -> Disk:
    """Measure the room at a path, and try to write there. Raises OSError."""
    folder = nearest_existing(path)
    room = os.statvfs(folder)
    return Disk(
        folder,
        os.stat(folder).st_dev,
        total=room.f_blocks * room.f_frsize if room.f_blocks else None,
        free=room.f_bavail * room.f_frsize if room.f_blocks else None,
        out_of_inodes=room.f_files > 0 and room.f_ffree == 0,
        write_error=_write_error(folder),
    )


def _write_error(folder: str) -> OSError | None:
    """Write one byte to a nameless file, since only a real write meets quotas and a server's own rules."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        # Bucket mounts refuse nameless files with other errors, and take ordinary ones.
        if error.errno in (*FULL, errno.EROFS, errno.EACCES, errno.ENOTDIR):
            return error
    return None
