"""`python _launch.py PROBE FD`: run one probe, given by its name in this folder or by its file.

A probe imports its neighbours relatively, and ours from `rldoctor.probes`. No folder of ours is put on the path.
"""

import importlib
import os
import sys
import types


def _stand_in(name: str, folders: list[str]) -> None:
    """Make a package of these folders without running an `__init__.py`, which may need the rest of rldoctor."""
    package = types.ModuleType(name)
    package.__path__ = folders
    sys.modules[name] = package


def launch(probe: str, descriptor: int) -> int:
    ours = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != ours]
    folder, file = os.path.split(probe)
    _stand_in("rldoctor", [])
    _stand_in("rldoctor.probes", [ours])
    _stand_in("rldoctor_plugin", [folder])
    channel = importlib.import_module("rldoctor.probes.channel")
    channel.connect(descriptor)
    try:
        package = "rldoctor_plugin" if folder else "rldoctor.probes"
        importlib.import_module(f"{package}.{os.path.splitext(file)[0]}").main(channel.receive())
    except BaseException as error:
        channel.emit_error("error", error)
        return 1
    channel.emit("done")
    return 0


if __name__ == "__main__":
    # No exit handlers: those of torch and NCCL can hang.
    os._exit(launch(sys.argv[1], int(sys.argv[2])))
