"""This node's place among its peers, from the variables of torchrun, Kubeflow, Kubernetes, SkyPilot and Slurm."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

from . import hostlist

_RANK_VARIABLES = (
    "GROUP_RANK",
    "NODE_RANK",
    "PET_NODE_RANK",
    "SKYPILOT_NODE_RANK",
    "LWS_WORKER_INDEX",
    "JOB_COMPLETION_INDEX",
)
_COUNT_VARIABLES = ("GROUP_WORLD_SIZE", "NNODES", "PET_NNODES", "NUM_NODES", "SKYPILOT_NUM_NODES", "LWS_GROUP_SIZE")
_MASTER_VARIABLES = ("MASTER_ADDR", "PET_MASTER_ADDR", "LWS_LEADER_ADDRESS", "SKYPILOT_NODE_IPS")
DEFAULT_MASTER_PORT = 29500


@dataclass(frozen=True)
class Place:
    """This node's place among the job's nodes. A field is None where no variable gives it."""

    rank: int | None
    count: int | None
    master_addr: str | None
    master_port: int | None


def place_of(environ: Mapping[str, str]) -> Place:
    def number(*names: str) -> int | None:
        texts = (environ.get(name, "").strip() for name in names)
        return next((int(text) for text in texts if text.isdecimal() and len(text) < 10), None)

    # RANK and WORLD_SIZE count processes, and under srun so do the values that scripts give them.
    in_slurm_step = "SLURM_STEP_ID" in environ and "LOCAL_WORLD_SIZE" not in environ
    per_node = number("LOCAL_WORLD_SIZE") or 1
    process, processes = (None, None) if in_slurm_step else (number("RANK"), number("WORLD_SIZE"))
    ranks = (number(*_RANK_VARIABLES), process and process // per_node, number("SLURM_NODEID"))
    counts = (
        number(*_COUNT_VARIABLES),
        len(environ.get("SKYPILOT_NODE_IPS", "").split()),
        (processes or 0) // per_node,
        number("SLURM_NNODES", "SLURM_JOB_NUM_NODES"),
    )
    port = number("MASTER_PORT", "PET_MASTER_PORT")
    return Place(
        rank=next((rank for rank in ranks if rank is not None), None),
        count=next(filter(None, counts), None),
        master_addr=_master(environ),
        master_port=port if port and port < 65536 else None,
    )


def has_peers(environ: Mapping[str, str]) -> bool:
    """Whether other nodes or ranks start from the same variables, so that none may change a port by itself."""
    names = (*_COUNT_VARIABLES, "WORLD_SIZE", "SLURM_NNODES", "SLURM_JOB_NUM_NODES")
    counts = (environ.get(name, "").rpartition(":")[2].strip() for name in names)  # torchrun's MIN:MAX
    return any(text.isdecimal() and text.lstrip("0") not in ("", "1") for text in counts)


def awaits_allocation(job_variables: Container[str], environ: Mapping[str, str]) -> bool:
    """Whether the job is a batch script that is read outside Slurm, as on a login node, and will run elsewhere."""
    return "SLURM_SUBMIT_DIR" in job_variables and "SLURM_JOB_ID" not in environ


def under_torchrun(environ: Mapping[str, str]) -> bool:
    """Whether torchrun's own store is on MASTER_PORT."""
    return environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


def _master(environ: Mapping[str, str]) -> str | None:
    for name in _MASTER_VARIABLES:
        if words := environ.get(name, "").split():
            return words[0]
    try:
        nodes = hostlist.expand(environ.get("SLURM_STEP_NODELIST") or environ.get("SLURM_JOB_NODELIST", ""))
    except ValueError:
        return None
    return next(iter(nodes), None)
