"""Every trial, in the order of the tables."""

from ..trial import Trial
from . import gpu, healthy, machine, network, settings, swift, verl

TABLES: dict[str, tuple[Trial, ...]] = {
    "TRL and the cluster": (*healthy.TRIALS, *network.TRIALS, *settings.TRIALS, *machine.TRIALS, *gpu.TRIALS),
    "verl": verl.TRIALS,
    "ms-swift": swift.TRIALS,
}
TRIALS = tuple(trial for table in TABLES.values() for trial in table)

# For CI: one whole GRPO run with each trainer, and a cheap fault for each kind of remedy.
QUICK = ("verl", "grpo-attached", "time-wait", "master-port", "gloo-interface", "batch", "oom-kill")
