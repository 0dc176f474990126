"""Facts about this machine, and the probes that several checks share."""

from typing import TYPE_CHECKING

from ..core.lazy import on_first_use

if TYPE_CHECKING:
    from ..host import scheduler
    from ..host.addresses import Lookup, ip_literal, is_local, means_this_machine, resolve
    from ..host.cgroup import Cgroup, read_cgroup
    from ..host.disks import FULL, Disk, inspect_disk
    from ..host.gpus import Gpu, GpuInventory, vllm_loads_newer_cuda
    from ..host.interfaces import Address, local_addresses, owner, source_address
    from ..host.interpreter import Interpreter
    from ..host.kernel import recent_kernel_lines
    from ..host.nccl import COMM_ID, FAMILY, IFNAME, nccl_settings, socket_addresses
    from ..host.peers import awaits_allocation, has_peers, place_of
    from ..host.picks import GLOO, INTERFACE_VARIABLES, NCCL, VLLM, Pick, picks_for, setting_for
    from ..host.processes import ProcessInfo, process_info, shares_the_hosts_pids, user_name, with_descendants
    from ..host.proxies import NO_PROXY, Proxy, exemption, is_proxy_variable, proxy_for
    from ..host.rdma import RdmaPort, has_rdma_devices, rdma_ports, selected_by
    from ..host.scheduler import job_id
    from ..host.sockets import Hold, PortState, free_port, inspect_port
    from ..host.visibility import VISIBLE_DEVICES, parse_device_list, visible_gpus
    from ..job.allocation import Claim, allocated_gpus, claims, job_gpus
    from ..job.rank_env import rank_env
    from ..probing.collective import STAGES, GroupResult, run_local_group
    from ..probing.failure import shared_fault, unless_job_differs
    from ..probing.ownership import in_our_allocation, running_server_ports, running_servers, server_pids
    from ..snapshot import UNKNOWN, Snapshot, snapshot
else:
    __getattr__ = on_first_use(__name__)

__all__ = [
    "COMM_ID",
    "FAMILY",
    "FULL",
    "GLOO",
    "IFNAME",
    "INTERFACE_VARIABLES",
    "NCCL",
    "NO_PROXY",
    "STAGES",
    "UNKNOWN",
    "VISIBLE_DEVICES",
    "VLLM",
    "Address",
    "Cgroup",
    "Claim",
    "Disk",
    "Gpu",
    "GpuInventory",
    "GroupResult",
    "Hold",
    "Interpreter",
    "Lookup",
    "Pick",
    "PortState",
    "ProcessInfo",
    "Proxy",
    "RdmaPort",
    "Snapshot",
    "allocated_gpus",
    "awaits_allocation",
    "claims",
    "exemption",
    "free_port",
    "has_peers",
    "has_rdma_devices",
    "in_our_allocation",
    "inspect_disk",
    "inspect_port",
    "ip_literal",
    "is_local",
    "is_proxy_variable",
    "job_gpus",
    "job_id",
    "local_addresses",
    "means_this_machine",
    "nccl_settings",
    "owner",
    "parse_device_list",
    "picks_for",
    "place_of",
    "process_info",
    "proxy_for",
    "rank_env",
    "rdma_ports",
    "read_cgroup",
    "recent_kernel_lines",
    "resolve",
    "run_local_group",
    "running_server_ports",
    "running_servers",
    "scheduler",
    "selected_by",
    "server_pids",
    "setting_for",
    "shared_fault",
    "shares_the_hosts_pids",
    "snapshot",
    "socket_addresses",
    "source_address",
    "unless_job_differs",
    "user_name",
    "visible_gpus",
    "vllm_loads_newer_cuda",
    "with_descendants",
]
