"""Find out, by GET requests alone, whether a server is up and what it is."""

from dataclasses import dataclass

from ..core.frameworks import frameworks
from .server import Kind, Server
from .sglang import SGLANG
from .vllm_native import VLLM
from .web import PATIENCE_S, Client, NoReply, Reply, knock


@dataclass(frozen=True)
class Survey:
    """What answers at a server's address.

    With neither `server` nor `failure`, `reply` shows an error, or a server of a kind that we don't know.
    """

    client: Client
    reply: Reply | None = None
    server: Server | None = None
    failure: NoReply | None = None

    @property
    def is_up(self) -> bool:
        """Whether it has answered, so that waiting longer would change nothing."""
        return self.failure is None and self.reply is not None and self.reply.status < 500

    def __str__(self) -> str:
        return self.client.masked(str(self.failure or self.reply))


def server_kinds() -> list[Kind]:
    """List the known kinds of server. vLLM comes first, because it redirects others' routes to its own."""
    own = (getattr(framework.part("sync"), "SERVER", None) for framework in frameworks().values())
    return [VLLM, *filter(None, own), SGLANG]


def kind_for(protocol: str) -> Kind | None:
    """Find the kind of server that speaks it; None where a trainer hands weights to its engines without one."""
    return next((kind for kind in server_kinds() if kind.protocol == protocol), None)


def health(client: Client, patience: float = PATIENCE_S) -> Reply:
    """Ask for its health, by a route that ends in a slash on some servers. Raises NoReply."""
    reply = client.get("/health", patience)
    if reply.status == 404 or reply.redirect:
        with_slash = client.get("/health/", patience)
        return reply if with_slash.status == 404 else with_slash
    return reply


def survey(client: Client, patience: float = PATIENCE_S) -> Survey:
    reply = None
    try:
        if not client.proxy:
            knock(client.host, client.port, client.deadline.within(patience, share=0.7))
        reply = health(client, patience)
        if reply.status not in (200, 404):
            return Survey(client, reply)
        found = (kind.recognise(client) for kind in server_kinds())
        if server := next(filter(None, found), None):
            return Survey(client, reply, server)
        # SGLang's key guards all but its health routes.
        models = client.ask("/v1/models")
        return Survey(client, models if models.status in (401, 403) else reply)
    except NoReply as failure:
        return Survey(client, reply, failure=failure)
