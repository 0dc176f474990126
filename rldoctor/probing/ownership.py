"""Tell the job's own processes, started a step earlier, from a neighbour's."""

from urllib.parse import urlsplit

from ..host.addresses import is_local
from ..host.processes import ProcessInfo, with_descendants
from ..host.scheduler import job_id
from ..host.sockets import inspect_port
from ..job.model import Service
from ..judging.check import Context


def running_server_ports(context: Context) -> set[int]:
    """The ports on this machine at which the job expects a server that it does not start itself."""

    def read() -> set[int]:
        calls = (call for process in context.job.local_processes for call in process.calls)
        urls = (
            call.url.value
            for call in calls
            if call.service is Service.ROLLOUT and not (call.guess or call.started_by_job)
        )
        ports = set()
        for url in filter(None, urls):
            try:
                parts = urlsplit(url)
                port = parts.port or (443 if parts.scheme == "https" else 80)
            except ValueError:
                continue
            if is_local(parts.hostname or "", context.deadline.within(2, share=0.3)):
                ports.add(port)
        return ports

    return context.host.once("running server ports", read)


def running_servers(context: Context) -> list[ProcessInfo]:
    def read() -> list[ProcessInfo]:
        return [owner for port in running_server_ports(context) for owner in inspect_port(port).owners]

    return context.host.once("running servers", read)


def server_pids(context: Context) -> set[int]:
    pids = [server.pid for server in running_servers(context) if server.pid]
    return with_descendants(pids) if pids else set()


def in_our_allocation(context: Context, process: ProcessInfo) -> bool:
    ours = job_id(context.host.environ)
    return ours is not None and job_id(process.environ) == ours
