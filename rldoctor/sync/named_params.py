"""The routes that several trainers' own rollout servers share: one request and one broadcast for each tensor."""

from collections.abc import Sequence

from .protocol import Call, Group, Protocol, Step, Tensor, Update


class NamedParams(Protocol):
    """The server listens for the group, and the trainer is its last rank. A subclass says how it generates."""

    def group(self, host: str, port: int) -> Group:
        workers = self.server.world_size or 1
        return Group(host, port, workers + 1, rank=workers, we_listen=False)

    def join(self, group: Group, gpu_uuid: str) -> Call:
        # A trainer's client has the server listen everywhere, which a server that we reach on loopback is spared.
        host = group.host if group.host == "127.0.0.1" else "0.0.0.0"
        body = {"host": host, "port": group.port, "world_size": group.size}
        return Call("/init_communicator/", {**body, **self.about_the_sender(gpu_uuid)})

    def about_the_sender(self, gpu_uuid: str) -> dict[str, str]:
        """Give further fields for the request that forms the group."""
        return {}

    def update(self, group: Group, tensors: Sequence[Tensor]) -> Update:
        bodies = ({"name": one.name, "dtype": f"torch.{one.dtype}", "shape": one.shape} for one in tensors)
        return Update(
            [Step(Call("/update_named_param/", body), [one]) for body, one in zip(bodies, tensors, strict=True)]
        )

    def release(self, group: Group) -> Call:
        return Call("/close_communicator/")
