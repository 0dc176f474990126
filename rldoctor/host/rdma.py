"""InfiniBand and RoCE ports, as the kernel lists them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RdmaPort:
    device: str
    number: str
    kind: str  # "InfiniBand", "RoCE", or "RDMA" for any other link type
    state: str  # "ACTIVE", "DOWN", "INIT"...
    physical_state: str
    rate: str

    @property
    def active(self) -> bool:
        return self.state == "ACTIVE"

    @property
    def needs_plugin(self) -> bool:
        """Whether its link type is one that NCCL itself skips, as that of AWS's EFA (net_ib/init.cc, 2.30)."""
        return self.kind == "RDMA"

    def __str__(self) -> str:
        detail = self.rate if self.active else self.physical_state
        return f"{self.device}:{self.number} ({self.kind}) is {self.state}" + (f", {detail}" if detail else "")


def rdma_ports(root: Path = Path("/")) -> list[RdmaPort]:
    kinds = {"InfiniBand": "InfiniBand", "Ethernet": "RoCE"}
    return [
        RdmaPort(
            device=folder.parents[1].name,
            number=folder.name,
            kind=kinds.get(_read(folder / "link_layer"), "RDMA"),
            state=_read(folder / "state") or "unknown",
            physical_state=_read(folder / "phys_state"),
            rate=_read(folder / "rate"),
        )
        for folder in sorted(root.glob("sys/class/infiniband/*/ports/*"))
    ]


def has_rdma_devices(root: Path = Path("/")) -> bool:
    """Whether the ports' device files can be opened. A container sees the ports in /sys even without them."""
    return any(os.access(path, os.R_OK | os.W_OK) for path in root.glob("dev/infiniband/uverbs*"))


def selected_by(setting: str, ports: Sequence[RdmaPort]) -> list[RdmaPort]:
    """The ports that NCCL_IB_HCA leaves: `mlx5`, `=mlx5_0:1,mlx5_1` or `^mlx5_2`."""
    excludes, setting = setting.startswith("^"), setting.removeprefix("^")
    exact, setting = setting.startswith("="), setting.removeprefix("=")
    entries = [(*entry.split(":"), "")[:2] for entry in setting.split(",") if entry]

    def listed(port: RdmaPort) -> bool:
        return any(
            (port.device == name if exact else port.device.startswith(name)) and number in ("", port.number)
            for name, number in entries
        )

    return [port for port in ports if not entries or listed(port) != excludes]


def _read(path: Path) -> str:
    """Read one attribute, without the number in a state such as `4: ACTIVE`."""
    try:
        return path.read_text(errors="replace").rpartition(": ")[2].strip()
    except OSError:
        return ""
