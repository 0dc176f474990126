"""The rollout servers that the job will call, and what their trainers expect of them."""

from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from packaging.version import Version

from rldoctor.plugin import (
    Context,
    Endpoint,
    Evidence,
    Finding,
    Process,
    Service,
    Severity,
    frameworks,
    known,
    known_variables,
)
from rldoctor.plugin.machine import ProcessInfo, inspect_port, is_local
from rldoctor.plugin.servers import Client, Kind, kind_for


@dataclass(frozen=True)
class Expectation:
    """The kinds of server that a trainer may call. `stated` is false for a guess from what is installed."""

    kinds: tuple[Kind, ...]
    stated: bool
    framework: str = ""  # its title
    version: Version | None = None
    vllm: Version | None = None

    @property
    def trainer(self) -> str:
        if self.version is None:
            return "the trainer"
        release = f"{self.framework} {self.version}"
        return f"the trainer ({release})" if self.stated else f"a trainer on the installed {release}"

    @property
    def severity(self) -> Severity:
        return Severity.FAIL if self.stated else Severity.WARN


@dataclass(frozen=True)
class Target:
    context: Context
    process: Process
    endpoint: Endpoint
    url: str

    @property
    def env(self) -> dict[str, str]:
        return known_variables(self.process.env)

    @property
    def source(self) -> Evidence:
        return self.endpoint.url.evidence()

    @property
    def should_be_up(self) -> bool:
        return not (self.endpoint.guess or self.endpoint.started_by_job)

    def client(self, proxy: str | None = None) -> Client:
        return Client(self.url, self.env, self.context.deadline, proxy)

    @property
    def host(self) -> str:
        return self.client().host

    @property
    def port(self) -> int:
        return self.client().port

    @property
    def is_local(self) -> bool:
        context = self.context
        return bool(context.host.once(("local", self.host), lambda: is_local(self.host, context.deadline.within(2))))

    def listeners(self) -> list[ProcessInfo]:
        """The server's own processes, where it is on this machine and in sight."""
        return [owner for owner in inspect_port(self.port).owners if owner.pid] if self.is_local else []

    def expectation(self) -> Expectation | None:
        """The kind of server that the trainer needs; None where nothing says how it will send its weights."""
        process, own = self.process, frameworks().get(self.process.framework or "")
        stated = kind_for(process.sync.protocol) if process.sync else None
        for framework in [own] if own else frameworks().values():
            servers_called = getattr(framework.part("sync"), "servers_called", None)
            version = self._version(framework.distribution)
            kinds = servers_called(version) if servers_called and (version or stated) else ()
            if kinds:
                kinds = (stated,) if stated and version else kinds
                return Expectation(kinds, bool(stated), framework.title, version, version and self._version("vllm"))
        return Expectation((stated,), True) if stated else None

    def _version(self, package: str) -> Version | None:
        return None if self.context.job.container else self.context.python.version(package)

    def softened(self, finding: Finding) -> Finding:
        """Lower a failure to a warning, unless the job surely needs the server as it is now."""
        certain = self.should_be_up and not self.process.conditional
        return finding if certain or finding.severity is not Severity.FAIL else replace(finding, severity=Severity.WARN)

    @property
    def model(self) -> str | None:
        return known(self.process.model)


def targets(context: Context) -> tuple[list[Target], list[str]]:
    """List the job's rollout servers that can be called, and why the others can't."""
    found: dict[str, Target] = {}
    unknown = []
    for process in context.job.local_processes:
        for endpoint in process.calls:
            if endpoint.service is Service.ROLLOUT:
                if url := _usable(endpoint.url.value):
                    found.setdefault(url, Target(context, process, endpoint, url))
                else:
                    unknown.append(f"{endpoint.url.origin.setting} is no address yet; name the server with --server")
    return list(found.values()), unknown


def _usable(url: str | None) -> str | None:
    try:
        parts = urlsplit(url or "")
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    # As TRL's client does, this drops a query.
    return f"{parts.scheme}://{parts.netloc}{parts.path}".rstrip("/") if valid else None
