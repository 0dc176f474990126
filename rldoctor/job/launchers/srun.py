"""Slurm's `srun`."""

from dataclasses import replace

from ...host.visibility import VISIBLE_DEVICES
from ..command import Launch
from ..flags import as_integer
from ..shell.sbatch import SlurmOptions, exported, gpus_per_node, read_options
from ..values import Value, known
from .base import Context, in_folder, own_node, starting, with_gpus, with_variables
from .containers import contained

_GPU_OPTIONS = {"gres", "gpus", "gpus-per-node", "gpus-per-task"}
_OF_EACH_TASK = ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURMD_NODENAME")


def peel(launch: Launch, context: Context) -> Launch:
    options, words = read_options(launch.arguments, sbatch=False)
    env = launch.command.env
    allocated = env.get("SLURM_JOB_NUM_NODES") or env.get("SLURM_NNODES") or context.script.sbatch.get("nodes")
    tasks = (
        options.get("ntasks")
        or options.get("ntasks-per-node")
        or env.get("SLURM_NTASKS")
        or env.get("SLURM_NTASKS_PER_NODE")
    )
    nodes = options.get("nodes") or (None if known(options.get("ntasks")) == "1" else allocated)
    started = _placed(starting(launch, "srun", words), options, allocated)
    if several := next((each for each in (tasks, nodes) if each and each.value != "1"), None):
        ranks: Value[int] = Value(None, several.origin, "whether srun's tasks train together is up to the program")
        started = replace(started, ranks_per_node=ranks, nodes=as_integer(nodes) if nodes else None)
    origin = launch.origin
    variables: dict[str, Value[str]] = {
        name: Value(None, replace(origin, setting=name), f"the scheduler sets ${name}") for name in _OF_EACH_TASK
    }
    started = in_folder(with_variables(started, {**variables, **exported(options)}), options.get("chdir"))
    if _GPU_OPTIONS & options.keys() or (
        VISIBLE_DEVICES in env and env[VISIBLE_DEVICES].origin.line and _GPU_OPTIONS & context.script.sbatch.keys()
    ):
        started = with_gpus(
            started, Value(None, replace(origin, setting=VISIBLE_DEVICES), "Slurm picks the step's GPUs")
        )
    image = options.get("container-image") or options.get("container-name") or options.get("container")
    if image:
        started = contained(started, image)
    return replace(started, gpus_per_node=gpus_per_node(options) or launch.gpus_per_node)


def _placed(launch: Launch, options: SlurmOptions, allocated: Value[str] | None) -> Launch:
    """A step on some of the job's nodes shares no port or GPU with another, for all that we can tell."""
    if known(allocated) == "1":
        return launch
    if options.keys() & {"nodelist", "relative", "exclude"}:
        return replace(launch, node=known(options.get("nodelist")) or own_node(launch), remote=True)
    on_all = allocated is not None and not options.keys() & {"nodes", "ntasks"}
    return launch if on_all else replace(launch, node=own_node(launch))
