"""The real NCCL's choice of interface, which it makes with no GPU or driver, beside ours.

Run as a script on the machine in question, it reads a JSON list of environments and prints both choices for each.
"""

import ctypes
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import tempfile

from rldoctor.core.deadline import Deadline
from rldoctor.host.addresses import look_up
from rldoctor.host.interfaces import local_addresses
from rldoctor.host.picks import picks_for

from .doctor import ROOT, clean_env, missing


def library_path():
    """The library in NVIDIA's wheel, or None where that is not installed."""
    try:
        return str(importlib.metadata.distribution("nvidia-nccl-cu13").locate_file("nvidia/nccl/lib/libnccl.so.2"))
    except importlib.metadata.PackageNotFoundError:
        return None


def choices(machine, environments):
    """For each environment, the real NCCL's address and ours."""
    if library_path() is None:
        missing("no NCCL library: run scripts/test, which installs it")
    command = [*machine.prefix, sys.executable, "-m", "tests.rigs.nccl"]
    done = subprocess.run(
        command, input=json.dumps(environments), env=clean_env(), cwd=ROOT, text=True, stdout=subprocess.PIPE
    )
    return json.loads(done.stdout)


def real_choice(library, env):
    """NCCL chooses once in a process's life, so each answer takes a fork."""
    with tempfile.NamedTemporaryFile("r") as log:
        if not (child := os.fork()):
            os.environ.update(env, NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="BOOTSTRAP")
            os.dup2(os.open(log.name, os.O_WRONLY), 1)
            library.ncclGetUniqueId(ctypes.create_string_buffer(128))
            os._exit(ctypes.CDLL(None).fflush(None))
        os.waitpid(child, 0)
        chosen = re.search(r"Bootstrap ?: Using (\w[\w-]*):([^<%]+)", log.read())
    return chosen and f"{chosen[1]} ({chosen[2]})"


def our_choice(addresses, env):
    address = picks_for(env, addresses, lambda name: look_up(name, Deadline.after(30)))[0].address
    return address and str(address)


if __name__ == "__main__":
    nccl, addresses, environments = ctypes.CDLL(library_path()), local_addresses(), json.load(sys.stdin)
    real = [real_choice(nccl, env) for env in environments]  # first, since our lookups start threads
    print(json.dumps(list(zip(real, (our_choice(addresses, env) for env in environments), strict=True))))
