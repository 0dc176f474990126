"""InfiniBand and RoCE, which matter only between nodes."""

from collections.abc import Iterator, Sequence

from rldoctor.core.findings import Evidence, Finding, Severity
from rldoctor.core.text import count, listing
from rldoctor.host.rdma import RdmaPort, selected_by
from rldoctor.job.settings import assignment
from rldoctor.job.values import known

from .situation import Situation

CAUSE = "nccl-transport"
_SLOW = "so NCCL will use TCP between nodes, which is many times slower"


def describe(ports: Sequence[RdmaPort]) -> str:
    if not ports:
        return "no RDMA"
    kinds = listing(sorted({port.kind for port in ports}))
    return f"{sum(port.active for port in ports)} of {count(len(ports), f'{kinds} port')} active"


def judge(case: Situation, ports: Sequence[RdmaPort], has_devices: bool) -> Iterator[Finding]:
    if not case.spans_nodes or case.nccl.get("NCCL_NET", "IB").lower() not in ("ib", "socket"):
        return  # a provider's own plug-in needs none of these ports
    disabled = case.nccl.get("NCCL_IB_DISABLE") == "1" or case.nccl.get("NCCL_NET", "").lower() == "socket"
    setting = case.nccl.get("NCCL_IB_HCA", "")
    chosen = selected_by(setting, ports)
    usable = not disabled and has_devices and any(port.active for port in chosen)
    if ports and not (usable or disabled):
        yield _unused(case, ports, has_devices)
    elif usable and setting[:1] not in ("", "^") and (down := [port for port in chosen if not port.active]):
        message = f"{count(len(down), 'port')} that NCCL_IB_HCA names cannot be used, so this node will slow the rest."
        yield Finding(CAUSE, Severity.WARN, message, _states(down), _mend(down))
    if not usable:
        yield from _tensor_parallel(case)


def _unused(case: Situation, ports: Sequence[RdmaPort], has_devices: bool) -> Finding:
    active = [port for port in ports if port.active]
    evidence = _states(ports)
    if not active:
        message, fix = "No RDMA port is active", _mend(ports)
    elif not has_devices:
        message = "The RDMA ports are active but /dev/infiniband is missing or closed to this user"
        fix = "Start the container with:\n  --device /dev/infiniband --ulimit memlock=-1"
    else:
        message = "NCCL_IB_HCA selects no active port"
        names = ",".join(f"{port.device}:{port.number}" for port in active)
        fix, evidence = (
            f"Name the active ones:\n  export NCCL_IB_HCA=={names}",
            [
                *case.setting_evidence("NCCL_IB_HCA"),
                *evidence,
            ],
        )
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
