"""A real Slurm cluster on machines made of namespaces, with its own munge key, state and logs. It needs root."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from . import namespaces
from .doctor import ROOT
from .namespaces import wait_until

NEWER = ROOT / ".envs" / "slurm" / "usr"  # scripts/newer-slurm unpacks it
_CONFIG = """
ClusterName=rig
SlurmctldHost=login({controller})
SlurmUser=root
AuthType=auth/munge
CredType=cred/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdLogFile={folder}/slurmd-%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
ReturnToService=2
KillWait=2
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""


def unavailable():
    """Why Slurm can't run here, or None."""
    if absent := [tool for tool in ("slurmctld", "slurmd", "sbatch", "munged") if not shutil.which(tool)]:
        return f"{', '.join(absent)} not installed (Debian: slurmctld, slurmd, slurm-client, munge)"
    return namespaces.unavailable()


@dataclass
class BatchJob:
    id: str
    state: str  # COMPLETED, FAILED, TIMEOUT...
    code: int
    output: str


@dataclass
class Slurm:
    network: namespaces.Network
    folder: Path
    daemons: dict[str, subprocess.Popen] = field(default_factory=dict)  # "munged", "slurmctld" and each node's name

    @property
    def prefix(self):
        """Put before a command to run it on the login node."""
        return self._on(self.network.switch)

    def _on(self, machine):
        return [*machine.prefix, "env", f"SLURM_CONF={self.folder}/slurm.conf"]

    def run(self, *command, env=None, cwd=None, timeout=300):
        command = [*self.prefix, *map(str, command)]
        return subprocess.run(
            command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout
        )

    def batch(self, script, *options, env=None, cwd=None, timeout=300):
        """Submit a script file with `sbatch`, and wait for its end."""
        log = f"--output={self.folder}/job-%j.out"
        submitted = self.run("sbatch", "--parsable", log, *options, script, env=env, cwd=cwd)
        if submitted.returncode:
            raise RuntimeError(f"sbatch refused the job: {submitted.stderr}")
        job_id = submitted.stdout.strip()
        try:
            wait_until(lambda: not self.run("squeue", "-h", "-j", job_id).stdout, f"job {job_id} to end", timeout)
        except TimeoutError:
            self.run("scancel", job_id)
            raise
        shown = dict(
            word.split("=", 1) for word in self.run("scontrol", "show", "job", job_id).stdout.split() if "=" in word
        )
        output = (self.folder / f"job-{job_id}.out").read_text(errors="replace")
        return BatchJob(job_id, shown["JobState"], int(shown["ExitCode"].partition(":")[0]), output)

    @contextlib.contextmanager
    def allocation(self, *options):
        """All the nodes. It gives the variables that `salloc` would set in its shell."""
        count = len(self.node_states())
        names = f"node[1-{count}]"
        granted = self.run("salloc", "--no-shell", f"--nodelist={names}", *options)
        job_id = re.search(r"Granted job allocation (\d+)", granted.stderr)[1]
        try:
            yield {"SLURM_JOB_ID": job_id, "SLURM_JOB_NODELIST": names, "SLURM_JOB_NUM_NODES": count}
        finally:
            self.run("scancel", job_id)

    def node_states(self):
        """Such as {"node1": "idle", "node2": "drained"}."""
        return dict(line.split() for line in self.run("sinfo", "-h", "-N", "-o", "%N %T").stdout.splitlines())

    def start(self, name, machine, *command):
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.daemons[name] = subprocess.Popen([*self._on(machine), *command], **quiet)

    def stop(self):
        for daemon in self.daemons.values():
            daemon.kill()
            daemon.wait()


@contextlib.contextmanager
def slurm(count=2, settings="", one_machine=False, newer=False):
    """Nodes `node1`, `node2`... with 8 CPUs each. `settings` holds further lines for slurm.conf.

    With `one_machine` they all run on the login node, and their names are known to Slurm alone.
    With `newer` they run Slurm 24.11 in place of this machine's.
    """
    with (
        tempfile.TemporaryDirectory(prefix="slurm-", ignore_cleanup_errors=True) as name,
        namespaces.network(1 if one_machine else count) as network,
    ):
        folder, login = Path(name), network.switch
        homes = {f"node{at + 1}": login if one_machine else network.nodes[at] for at in range(count)}
        for machine in (login, *network.nodes) if newer else ():
            machine.shell(f"mount -t overlay overlay -o lowerdir={NEWER.resolve()}:/usr /usr")
        nodes = "".join(
            f"NodeName={node} NodeHostname={home.name} NodeAddr={home.address} Port={6818 + at} CPUs=8\n"
            for at, (node, home) in enumerate(homes.items())
        )
        (folder / "slurm.conf").write_text(nodes + _CONFIG.format(folder=folder, controller=login.address) + settings)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "log", "pid", "seed")]
        cluster = Slurm(network, folder)
        try:
            cluster.start(
                "munged", login, "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files
            )
            wait_until((folder / "munge.socket").exists, "munged")
            cluster.start("slurmctld", login, "slurmctld", "-D", "-c")
            wait_until(lambda: "UP" in cluster.run("scontrol", "ping").stdout, "slurmctld")
            for node, home in homes.items():
                cluster.start(node, home, "slurmd", "-D", "-N", node)
            wait_until(lambda: set(cluster.node_states().values()) == {"idle"}, "the nodes to register")
            yield cluster
        finally:
            cluster.stop()
