"""Reach the nodes of a Slurm allocation through `srun`."""

import contextlib
import math
import os
import queue
import re
import shlex
import shutil
import sys
import threading
from collections.abc import Callable, Mapping, Sequence

from ...checking.runner import Progress
from ...core.deadline import Deadline
from ...core.errors import InputError
from ...core.results import CheckReport
from ...core.text import one_line
from ...host import hostlist
from ...host.scheduler import in_other_slurm_script
from ...judging.check import Context
from ..node.briefing import briefings
from ..node.main import unframed
from ..results.ledger import CLUSTER
from ..survey.fleet import Fleet, Loss
from ..survey.steps import ClusterSurvey

# One dead node makes srun give up a whole step, so each node gets its own; a large allocation shares this many.
_MOST_STEPS = 32
# srun reads these as options. They shape the job's own tasks, and would starve or garble one task a node.
_TASK_OPTIONS = re.compile(
    r"(?:SLURM|SRUN)_(?:NTASKS|NPROCS|GPUS$|GPUS_PER_|GPU_BIND|TRES_|CPUS_PER_|CPU_BIND|MEM_BIND|DISTRIBUTION|EXACT"
    r"|EXCLUSIVE|HINT|LABELIO|STD(?:IN|OUT|ERR)MODE|INPUT|OUTPUT|ERROR|TASK_(?:PRO|EPI)LOG|THREADS_PER_CORE)"
)
_NODE_FAULT = (
    r"(?i)launch\b.* failed|node fail|lost node|nodes? .*(?:down|not available)|task \d+: (?:killed|bus error)"
)
# The job's folder is taken off the path, lest a file of the user's stand in for one of our imports.
_START = (
    "import os, sys; sys.path[:] = filter(None, sys.path);"
    "from rldoctor.cluster.node.main import serve; serve(os.environ['SLURMD_NODENAME'])"
)


def check(context: Context, progress: Progress) -> CheckReport:
    names = _allocation(context.host.environ)
    fleet = SlurmFleet(context, names)
    try:
        progress(CLUSTER, f"starting on {len(names)} nodes")
        fleet.start(context.deadline.within(90, share=0.35))
        return ClusterSurvey(context, fleet, progress, master_addr=names[0]).run()
    finally:
        fleet.close()


def exclusion(names: Sequence[str]) -> str:
    option = shlex.quote(hostlist.compress(names))
    return f"To run without {'it' if len(names) == 1 else 'them'}, add to sbatch or salloc:\n  --exclude={option}"


def _allocation(environ: Mapping[str, str]) -> list[str]:
    nodelist = environ.get("SLURM_JOB_NODELIST") or environ.get("SLURM_NODELIST")
    if not nodelist:
        raise InputError("--cluster slurm: there is no allocation; run it in a batch script or under salloc")
    if in_other_slurm_script(environ):
        raise InputError("--cluster slurm: a prolog cannot start steps; leave the option out there")
    if not shutil.which("srun"):
        raise InputError("--cluster slurm: srun is not on PATH; in a container, use --cluster env")
    try:
        return hostlist.expand(nodelist)
    except ValueError as error:
        raise InputError(f"SLURM_JOB_NODELIST: {error}") from None


def _srun(names: Sequence[str], environ: Mapping[str, str]) -> list[str]:
    size = len(names)
    shape = [f"--nodelist={hostlist.compress(names)}", f"--nodes={size}", f"--ntasks={size}", "--ntasks-per-node=1"]
    # GPUs that were asked for by the task or the job come to a step only if it asks for them.
    gpus = environ.get("SLURM_GPUS_PER_NODE") or environ.get("SLURM_GPUS_ON_NODE")
    shape += (
        [f"--gpus-per-node={gpus}"]
        if gpus and ("SLURM_GPUS_PER_NODE" in environ or "SLURM_GPUS_PER_TASK" in environ)
        else []
    )
    manner = ["--overlap", "--whole", "--mpi=none", "--no-kill", "--kill-on-bad-exit=0", "--wait=0", "--input=all"]
    return ["srun", "--job-name=rldoctor", *shape, *manner, sys.executable, "-B", "-c", _START]


class _Step:
    """One srun, whose tasks share its input and output."""

    def __init__(self, context: Context, names: Sequence[str], deliver: Callable[[str, bytes | Loss], None]) -> None:
        environ = context.host.environ
        env = {name: value for name, value in environ.items() if not _TASK_OPTIONS.match(name)}
        self.names, self._deliver, self._abandoned = names, deliver, False
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        reading, writing = os.pipe()
        try:
            # Replies get a pipe of their own; the child's output keeps what srun has to say.
            command = ["sh", "-c", f'exec "$@" >/dev/fd/{writing}', "sh", *_srun(names, environ)]
            self.child = context.workspace.spawn(command, env, pass_fds=[writing], grace_s=1)
        finally:
            os.close(writing)
        threading.Thread(target=self._read, args=[reading], daemon=True).start()
        threading.Thread(target=self._write, daemon=True).start()

    def send(self, line: str) -> None:
        self._lines.put(f"{line}\n".encode())

    def end_input(self) -> None:
        self._abandoned = True
        self._lines.put(None)

    def _write(self) -> None:
        assert self.child.process.stdin
        with contextlib.suppress(OSError, ValueError):
            while line := self._lines.get():
                self.child.process.stdin.write(line)
        self.child.close_input()

    def _read(self, descriptor: int) -> None:
        with open(descriptor, "rb") as pipe:
            for name, reply in unframed(pipe, self.names):
                if not self._abandoned:
                    self._deliver(name, reply)
        self.child.wait(Deadline.after(1))
        loss = _loss(self.child.output())
        for name in () if self._abandoned else self.names:
            self._deliver(name, loss)


def _loss(output: str) -> Loss:
    lines = output.strip().splitlines() or ["srun ended without a word"]
    if fault := next((line for line in lines if re.search(_NODE_FAULT, line)), None):
        return Loss("is dead or out of Slurm's reach", one_line(fault))
    own_words = [line for line in lines if not line.startswith("srun:")]
    return Loss("could not be checked: rldoctor does not start there", one_line((own_words or lines)[-1]), ours=True)


class SlurmFleet(Fleet):
    def __init__(self, context: Context, names: Sequence[str]) -> None:
        super().__init__(names, exclusion)
        self._context = context
        self._steps: list[_Step] = []
        self._step_of: dict[str, _Step] = {}

    def start(self, deadline: Deadline) -> None:
        """The nodes of a shared step that fails to start get a second try, each by itself."""
        orders = briefings(self._context, self.names, {})
        width = math.ceil(len(self.names) / _MOST_STEPS)
        self._launch([self.names[at : at + width] for at in range(0, len(self.names), width)])
        self.ask(orders, deadline.within(math.inf, share=0.5) if width > 1 else deadline)
        spoilt = [step for step in self._steps if len(step.names) > 1 and self.lost.keys() & step.names]
        again = [name for step in spoilt for name in step.names]
        for step in spoilt:
            step.end_input()
        self.readmit(again)
        self._launch([[name] for name in again])
        self.ask({name: orders[name] for name in again}, deadline)

    def _launch(self, groups: Sequence[Sequence[str]]) -> None:
        for names in groups:
            self._steps.append(_Step(self._context, names, self.deliver))
            self._step_of.update(dict.fromkeys(names, self._steps[-1]))

    def send(self, name: str, line: str) -> None:
        self._step_of[name].send(f"{name} {line}")

    def close(self) -> None:
        """The agents clean up when their input ends. A step that is cancelled gives them no time to."""
        for step in self._steps:
            step.end_input()
        deadline = Deadline.after(5)
        for step in self._steps:
            if not self.lost.keys() & step.names:
                step.child.wait(deadline)
