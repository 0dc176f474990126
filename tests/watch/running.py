"""Start `rldoctor run` for real, with only one quick check before the job."""

import signal
import subprocess

from tests.rigs.doctor import COMMAND, clean_env

RUN = ["run", "--only", "proxy"]


def start(*command, options=(), **streams):
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.Popen(
        [*COMMAND, *RUN, *options, "--", *map(str, command)],
        env=clean_env(),
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **streams,
    )
