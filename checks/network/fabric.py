"""InfiniBand and RoCE, which matter only between nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rldoctor.plugin import Context, Evidence, Finding, Severity, count, known, listing
from rldoctor.plugin.machine import RdmaPort, has_rdma_devices, rdma_ports, selected_by
from rldoctor.plugin.readers import assignment

from .situation import Situation

CAUSE = "nccl-transport"
_SLOW = "so NCCL will use TCP between nodes, which is many times slower"
_INSTALL = "Install rdma-core where the job runs. On Debian or Ubuntu:\n  apt-get install libibverbs1 ibverbs-providers"


@dataclass(frozen=True)
class Obstacle:
    """What keeps NCCL from ports that are active."""

    what: str
    fix: str


@dataclass(frozen=True)
class Fabric:
    ports: Sequence[RdmaPort] = ()
    obstacle: Obstacle | None = None
    # A provider's plug-in drives the ports, by rules of its own.
    has_plugin: bool = False

    @property
    def usable(self) -> bool:
        return not self.obstacle and any(port.active for port in self.ports)

    def __str__(self) -> str:
        if not self.ports:
            return "no RDMA"
        kinds = listing(sorted({port.kind for port in self.ports}))
        active = f"{sum(port.active for port in self.ports)} of {count(len(self.ports), f'{kinds} port')} active"
        return f"{active}, but {self.obstacle.what}" if self.obstacle else active


def read_fabric(context: Context, case: Situation) -> Fabric:
    """Read the ports, and where one is active, try the libraries that NCCL needs for it in the job's environment."""
    ports = rdma_ports()
    active = [port for port in ports if port.active]
    if not active:
        return Fabric(ports)
    if not has_rdma_devices():
        fix = "Start the container with:\n  --device /dev/infiniband --ulimit memlock=-1"
        return Fabric(ports, Obstacle("/dev/infiniband is missing or closed to this user", fix))
    only_by_plugin = all(port.needs_plugin for port in active)
    env = {**context.probe_env(process=case.process), **case.nccl}
    found = context.probe("verbs", {}, context.deadline.within(10, share=0.3), env).last("libraries")
    if found is None or case.process.container:  # a container has libraries of its own
        return Fabric(ports, has_plugin=only_by_plugin)
    if not found["devices"]:
        what = "libibverbs is not installed" if found["devices"] is None else "libibverbs has no driver for them"
        return Fabric(ports, Obstacle(what, _INSTALL))
    if not only_by_plugin:
        return Fabric(ports)
    if found["plugin"] or case.nccl.get("NCCL_NET_PLUGIN", "none") != "none":
        return Fabric(ports, has_plugin=True)
    fix = "Install the provider's NCCL plug-in (on AWS, aws-ofi-nccl), and put its folder on LD_LIBRARY_PATH."
    return Fabric(ports, Obstacle("they are neither InfiniBand nor RoCE, and NCCL has no plug-in for them", fix))


def judge(case: Situation, fabric: Fabric) -> Iterator[Finding]:
    network = case.nccl.get("NCCL_NET", "IB").lower()
    if not case.spans_nodes or fabric.has_plugin or network not in ("ib", "socket"):
        return
    disabled = case.nccl.get("NCCL_IB_DISABLE") == "1" or network == "socket"
    setting = case.nccl.get("NCCL_IB_HCA", "")
    chosen = [port for port in selected_by(setting, fabric.ports) if not port.needs_plugin]
    usable = not disabled and fabric.usable and any(port.active for port in chosen)
    if fabric.ports and not (usable or disabled):
        yield _unused(case, fabric)
    elif usable and setting[:1] not in ("", "^") and (down := [port for port in chosen if not port.active]):
        message = f"{count(len(down), 'port')} that NCCL_IB_HCA names cannot be used, so this node will slow the rest."
        yield Finding(CAUSE, Severity.WARN, message, _states(down), _mend(down))
    if not usable:
        yield from _tensor_parallel(case)


def _unused(case: Situation, fabric: Fabric) -> Finding:
    names = ",".join(f"{port.device}:{port.number}" for port in fabric.ports if port.active and not port.needs_plugin)
    evidence = _states(fabric.ports)
    if fabric.obstacle:
        message, fix = f"The RDMA ports are active but {fabric.obstacle.what}", fabric.obstacle.fix
    elif not names:
        message, fix = "No RDMA port is active", _mend(fabric.ports)
    else:
        message, fix = "NCCL_IB_HCA selects no active port", f"Name the active ones:\n  export NCCL_IB_HCA=={names}"
        evidence = [*case.setting_evidence("NCCL_IB_HCA"), *evidence]
    return Finding(CAUSE, Severity.WARN, f"{message}, {_SLOW}.", evidence, fix)


def _states(ports: Sequence[RdmaPort]) -> list[Evidence]:
    return [Evidence(str(port)) for port in ports]


def _mend(ports: Sequence[RdmaPort]) -> str:
    part = "subnet manager" if all(port.state == "INIT" for port in ports) else "cable and switch port"
    return f"Have the {part} looked at. This shows the port's state:\n  ibstat {ports[0].device}"


def _tensor_parallel(case: Situation) -> Iterator[Finding]:
    process = case.process
    engine, per_node = process.engine, known(process.gpus)
    if not (engine and engine.tp and per_node) or (tp := known(engine.tp) or 1) <= per_node:
        return
    inside = max(size for size in range(1, per_node + 1) if tp % size == 0)
    fix = f"Keep each tensor-parallel group inside a node:\n  {assignment(engine.tp.origin, inside)}"
    if process.framework in (None, "vllm", "sglang"):  # the trainers' own engines may refuse pipeline stages
        flag = "--pp-size" if engine.kind == "sglang" else "--pipeline-parallel-size"
        fix += f" {flag} {(known(engine.pp) or 1) * tp // inside}"
    yield Finding(
        "parallel-layout",
        Severity.WARN,
        f"Tensor parallelism of {tp} spans nodes of {count(per_node, 'GPU')} with no RDMA between them. Every layer"
        " then waits for TCP, and generation is many times slower.",
        [engine.tp.evidence(), *(value.evidence() for value in (process.gpus, process.nodes) if value)],
        fix,
    )
