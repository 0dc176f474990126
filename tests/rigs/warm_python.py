"""An interpreter that has its heavy imports behind it, so that a rehearsal takes seconds.

`warm_python` gives a program to pass as `--python`. That hands a rehearsal to a server, which has imported the named
libraries and forks for each one. Anything else goes to the real interpreter. This file is both of those programs.
"""

import contextlib
import importlib
import json
import os
import runpy
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path


@contextlib.contextmanager
def warm_python(python, modules, env):
    with tempfile.TemporaryDirectory() as folder:
        address, program = f"{folder}/socket", Path(folder, "python")
        real, client = shlex.quote(python), shlex.join([sys.executable, "-IS", __file__, "ask", address])
        program.write_text(f'#!/bin/sh\n[ "$2" = rehearse ] && exec {client} "$@"\nexec {real} "$@"\n')
        program.chmod(0o755)
        command = [python, "-P", __file__, "serve", address, *modules]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as server:
            try:
                assert b"ready\n" in server.stdout, "the imports failed"
                yield str(program)
            finally:
                server.kill()


def _ask(address, launcher, probe, channel):
    request = {"argv": [launcher, probe], "env": dict(os.environ), "cwd": os.getcwd()}
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(address)
        socket.send_fds(server, [json.dumps(request).encode()], [0, 1, 2, int(channel)])
        server.recv(1)


def _serve(address, *modules):
    for name in modules:
        importlib.import_module(name)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(address)
    listener.listen()
    print("ready", flush=True)
    while True:
        with listener.accept()[0] as client:
            if not os.fork():
                _take_the_place_of(client)


def _take_the_place_of(client):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    message, (*standard, channel), _, _ = socket.recv_fds(client, 1 << 20, 4)
    request = json.loads(message)
    threading.Thread(target=lambda: (client.recv(1), os._exit(1)), daemon=True).start()  # it ends with the client
    for number, descriptor in enumerate(standard):
        os.dup2(descriptor, number)
    os.environ.clear()
    os.environ.update(request["env"])
    os.chdir(request["cwd"])
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.dont_write_bytecode = True
    sys.argv = [*request["argv"], str(channel)]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    {"ask": _ask, "serve": _serve}[sys.argv[1]](*sys.argv[2:])
