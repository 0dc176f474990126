"""Lay the nodes' facts side by side. The odd node is the one that differs from most; in a tie, from the first."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from ...core.findings import Evidence, Finding, Severity
from ...core.frameworks import installable
from ...core.text import listing, one_line
from ...host.proxies import is_proxy_variable
from ...job.model import Job, PathUse
from ...job.spread import engine_spans_nodes
from ...job.values import known
from ..node.facts import WHOLE, Facts
from ..results.ledger import CLUSTER, Ledger
from ..results.merge import label

# Each node rightly has its own, or real traffic is the better judge.
_NODE_SPECIFIC = ("NCCL_HOSTID", "NCCL_DEBUG_FILE", "NCCL_TOPO_DUMP_FILE", "NCCL_VERSION")
_NAMES_HARDWARE = ("NCCL_SOCKET_IFNAME", "NCCL_IB_HCA")
_MOST_SKEW_S = 5


@dataclass(frozen=True)
class Difference:
    key: str
    own: str | None
    usual: str | None
    others: str  # the nodes that have the usual value

    def evidence(self, absent: str) -> Evidence:
        return Evidence(f"{self.key} is {self.own or absent} here, and {self.usual or absent} on {self.others}")


def differences(table: Mapping[str, Mapping[str, str]]) -> dict[str, list[Difference]]:
    """Say how each odd node differs from most of the others."""
    found: dict[str, list[Difference]] = {}
    for key in dict.fromkeys(key for row in table.values() for key in row):
        values = {host: row.get(key) for host, row in table.items()}
        usual, number = Counter(values.values()).most_common(1)[0]
        if number < len(values):
            others = label([host for host, value in values.items() if value == usual])
            for host, value in values.items():
                if value != usual:
                    found.setdefault(host, []).append(Difference(key, value, usual, others))
    return found


def compare(ledger: Ledger, job: Job, facts: Mapping[str, Facts]) -> None:
    def odd(read: Callable[[Facts], Mapping[str, str] | None]) -> Iterator[tuple[list[str], list[Difference]]]:
        table = {host: row for host, one in facts.items() if (row := read(one)) is not None}
        return (([host], found) for host, found in differences(table).items())

    def variables(wanted: Callable[[str], bool]) -> Callable[[Facts], dict[str, str]]:
        return lambda one: {name: value for name, value in one.variables.items() if wanted(name)}

    for host, found in odd(lambda one: one.packages or None):
        ledger.charge(host, "packages", "other versions than its peers", _packages(job, found))
    for host, found in odd(lambda one: {"the driver": one.driver} if one.driver else None):
        ledger.charge(host, "gpus", "another driver than its peers", _driver(found))
    for host, found in odd(lambda one: None if one.gpus is None else {"the GPUs": _models(one)}):
        ledger.charge(host, "gpus", "other GPUs than its peers", _gpus(found[0]))
    for host, found in odd(lambda one: {"the number of active RDMA ports": str(one.rdma_ports)}):
        ledger.charge(host, "network", "other RDMA ports than its peers", _rdma(found))
    for host, found in odd(variables(lambda name: name.startswith("NCCL_") and name not in _NODE_SPECIFIC)):
        ledger.charge(host, "network", "other NCCL settings than its peers", _nccl(found))
    for host, found in odd(variables(is_proxy_variable)):
        why = "Calls that work from the others may be swallowed or blocked from here."
        ledger.charge(host, "proxy", "other proxy settings than its peers", _variables("proxy-intercept", found, why))
    _paths(ledger, job, facts)
    if sum(bool(one.packages) for one in facts.values()) > 1:
        more = ", GPUs, variables, paths and clocks" if any(one.addresses for one in facts.values()) else ""
        ledger.note(CLUSTER, f"compared their packages{more}")


def _contrast(found: list[Difference], absent: str) -> str:
    shown = [
        f"{one.key} is {one_line(one.own or absent, 60)}, not {one_line(one.usual or absent, 60)}" for one in found[:3]
    ]
    return "; ".join(shown) + (f"; and {len(found) - 3} more" if found[3:] else "")


def _packages(job: Job, found: list[Difference]) -> Finding:
    # An engine's workers exchange pickled objects of their own release; other ranks share only tensors.
    doomed = any(one.key in ("vllm", "sglang") for one in found) and any(map(engine_spans_nodes, job.processes))
    pins = [shlex.quote(installable(f"{one.key}=={one.usual}")) for one in found if one.usual and one.key != "Python"]
    extra = [shlex.quote(one.key) for one in found if not one.usual]
    commands = [f"  pip install {' '.join(pins)}"] * bool(pins) + [f"  pip uninstall {' '.join(extra)}"] * bool(extra)
    return Finding(
        "package-mismatch",
        Severity.FAIL if doomed else Severity.WARN,
        f"Its packages differ from its peers': {_contrast(found, 'absent')}. Ranks of different releases"
        f" {'cannot form one engine' if doomed else 'can hang or crash when they meet'}.",
        [one.evidence("absent") for one in found],
        "\n".join(
            [f"Give it the environment of its peers{', in the Python of the job:' if commands else '.'}", *commands]
        ),
    )


def _driver(found: list[Difference]) -> Finding:
    return Finding(
        "driver-mismatch",
        Severity.WARN,
        f"It has NVIDIA driver {found[0].own}, and its peers {found[0].usual}. A kernel that runs there may not here.",
        [found[0].evidence("unknown")],
        f"Have driver {found[0].usual} installed on it.",
    )


def _models(facts: Facts) -> str:
    return listing(f"{number} x {name}" for name, number in sorted(Counter(facts.gpus or ()).items())) or "no GPU"


def _gpus(found: Difference) -> Finding:
    return Finding(
        "gpu-not-visible",
        Severity.WARN,
        f"It has {found.own}, and its peers {found.usual}. Launchers expect every node to be alike.",
        [Evidence(f"NVML lists {found.own} here, and {found.usual} on {found.others}")],
        "If a card has dropped out, the kernel log there says why:\n  sudo dmesg | grep -i xid",
    )


def _rdma(found: list[Difference]) -> Finding:
    return Finding(
        "nccl-transport",
        Severity.WARN,
        f"Unlike on its peers, {_contrast(found, '0')}. NCCL hangs where only one side has RDMA, and crawls where one"
        " has less.",
        [found[0].evidence("0")],
        "See which port is down:\n  ibstat",
    )


def _nccl(found: list[Difference]) -> Finding:
    harmless = all(one.key in _NAMES_HARDWARE and one.own and one.usual for one in found)
    why = "That is right if its hardware has other names." if harmless else "Ranks that disagree on them can hang."
    return _variables("nccl-transport", found, why, Severity.INFO if harmless else Severity.WARN)


def _variables(cause: str, found: list[Difference], why: str, severity: Severity = Severity.WARN) -> Finding:
    lines = [
        f"  unset {shlex.quote(one.key)}"
        if one.usual is None
        else f"  export {shlex.quote(one.key)}={shlex.quote(one.usual)}"
        for one in found
    ]
    return Finding(
        cause,
        severity,
        f"Its variables differ from its peers': {_contrast(found, 'unset')}. {why}",
        [one.evidence("unset") for one in found],
        "\n".join(["Set them there as on the others:", *lines]),
    )


def _paths(ledger: Ledger, job: Job, facts: Mapping[str, Facts]) -> None:
    """A path that is nowhere is the `config` check's to report."""
    entries = {path: entry for process in job.local_processes for entry in process.paths if (path := known(entry.path))}
    for path, entry in entries.items():
        depths = {host: one.paths[path] for host, one in facts.items() if path in one.paths}
        deepest = WHOLE if WHOLE in depths.values() else max(depths.values(), key=len, default="")
        lacking = [host for host, depth in depths.items() if depth != deepest]
        # An output folder is made by the job; what counts is that the nodes share the place where it goes.
        if not lacking or (deepest != WHOLE and entry.use is not PathUse.OUTPUT):
            continue
        having = [host for host, depth in depths.items() if depth == deepest]
        what = f"The {entry.use} path {path}" if deepest == WHOLE else f"{deepest}, where checkpoints go,"
        doomed = entry.use is PathUse.MODEL and all(
            not one.conditional and (one.spans_nodes or not job.recognised) for one in job.local_processes
        )
        finding = Finding(
            entry.use.cause_if_missing,
            Severity.FAIL if doomed else Severity.WARN,
            f"{what} is on other nodes but not on this one, whose ranks will not find it.",
            [entry.path.evidence(), Evidence(f"it is there on {label(having)}")],
            "Mount the shared file system there, or keep the files on one that every node has.",
        )
        ledger.charge(lacking, CLUSTER, "a path of the job is missing", finding)


def compare_clocks(ledger: Ledger, offsets: Mapping[str, tuple[float, float]]) -> None:
    """Report the nodes whose clocks are off.

    Each offset from the coordinator's clock is known only between two bounds.
    """
    if len(offsets) < 2:
        return
    ordered = sorted(offsets.values())
    usual = ordered[len(ordered) // 2] if len(ordered) > 2 else next(iter(offsets.values()))
    for host, (least, most) in offsets.items():
        if max(least - usual[1], usual[0] - most) > _MOST_SKEW_S:
            skew = (least + most - sum(usual)) / 2
            finding = Finding(
                "clock-skew",
                Severity.WARN,
                f"Its clock is {abs(skew):.0f} s {'ahead of' if skew > 0 else 'behind'} its peers'. Credentials and"
                " certificates can be refused, and build caches on shared disks misjudge their age.",
                [Evidence(f"the offset is between {least - usual[1]:.1f} and {most - usual[0]:.1f} s")],
                "Set it from the time server:\n  sudo chronyc makestep",
            )
            ledger.charge([host], CLUSTER, "its clock is off", finding)
