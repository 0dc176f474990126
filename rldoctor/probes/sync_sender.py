"""Plays the trainer: joins a server's weight-sync group and sends tensors, by the plans of rldoctor.sync.protocol.

The requests that change the server are made here and not by the doctor, so that an update is finished and the group
released even when the doctor is interrupted or killed.
"""

from __future__ import annotations

import contextlib
import http.client
import json
import signal
import socket
import threading
import time
import urllib.parse
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import torch

from . import channel
from .sync_groups import Member, VllmMember, member_for, open_store

# Told to stop, we still give the step under way this long: cutting it short is what harms a server.
LAST_STEP_S = 10
# A server that says it has done its part has little left for us to wait for.
AFTER_REPLY_S = 15
TIDY_S = 4
Order = dict[str, Any]


class Refused(Exception):
    """The server answered with an error."""


class ServerAbsent(Exception):
    """Its communicator is disabled, or it never joined."""


def in_background(work: Callable[[], Any]) -> Future[Any]:
    """Run work in a thread. A collective cannot be interrupted, so the main thread only ever waits for one."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def load(tensor: Order, device: Any) -> Any:
    if not tensor["file"]:
        return torch.zeros(tensor["shape"], dtype=getattr(torch, tensor["dtype"]), device=device)
    from safetensors import safe_open

    with safe_open(tensor["file"], "pt") as file:
        return file.get_tensor(tensor["name"]).to(device)


class Sender:
    def __init__(self, member: Member, plan: Order) -> None:
        self.member = member
        self.plan = plan
        self.patience = float(plan["patience"])
        self.stop_at = float("inf")
        self.asked_to_join = False

    def stop_soon(self, *_: object) -> None:
        self.stop_at = min(self.stop_at, time.monotonic() + LAST_STEP_S)

    def next_order(self) -> Order | None:
        order = in_background(channel.receive)
        while self.stop_at == float("inf"):
            if wait([order], 0.1).done:
                result: Order | None = order.result()
                return result
        return None

    def join(self) -> None:
        group = self.plan["group"]
        self.enter("rendezvous")
        listener = socket.create_server((group["host"], group["port"])) if group["we_listen"] else None
        self.asked_to_join = True
        request = self.post(self.plan["join"])
        store = self.together(request, lambda: open_store(group["host"], group["port"], group["size"], listener))
        self.enter("communicator")
        self.together(request, lambda: self.member.join(store, group["rank"], group["size"], group["name"]))
        self.finish(request)

    def send(self, update: Order) -> None:
        self.enter("transfer")
        # Loaded first: nothing may go wrong on our side once the server is in mid-update.
        steps = [(step["call"], [load(one, self.member.device) for one in step["tensors"]]) for step in update["steps"]]
        try:
            for call in update["begin"]:
                self.finish(self.post(call))
            for call, tensors in steps:
                request = self.post(call)
                for tensor in tensors:
                    self.together(request, lambda tensor=tensor: self.broadcast(tensor))  # type: ignore[misc]
                self.finish(request)
            self.enter("load")
            for call in update["finish"]:
                self.finish(self.post(call))
        except Exception:
            self.recover(update["recover"])
            raise

    def broadcast(self, tensor: Any) -> None:
        start = time.perf_counter()
        self.member.broadcast(tensor, self.plan["group"]["rank"])
        channel.emit("sent", bytes=tensor.numel() * tensor.element_size(), seconds=time.perf_counter() - start)
        if self.plan["barrier"] and isinstance(self.member, VllmMember) and not self.member.barrier():
            channel.emit("other-barrier")

    def recover(self, calls: list[Order]) -> None:
        """Put the server right after a failed update. Every call is made, whatever the one before came to."""
        wait([in_background(self.member.leave)], 1)
        for call in calls:
            wait([self.post(call)], min(TIDY_S, self.patience / 4))

    def release(self, failed: bool) -> None:
        in_background(self.member.leave)
        if not (self.asked_to_join and self.plan["release"]):
            return
        request = self.post(self.plan["release"])
        in_haste = failed or self.stop_at < float("inf")
        # Not for our own side: NCCL may wait there for a server that only drops its end.
        with contextlib.suppress(Exception):
            request.result(min(TIDY_S, self.patience / 4) if in_haste else self.patience)
            channel.emit("released")

    def enter(self, stage: str) -> None:
        self.give_up_at = time.monotonic() + self.patience
        channel.stage(stage)

    def together(self, request: Future[Any], work: Callable[[], Any]) -> Any:
        """Our side of a step, which is given up as soon as the server reports that its side failed."""
        ours = in_background(work)
        replied_at = float("inf")
        while not ours.done():
            wait([ours] if request.done() else [ours, request], 0.1, FIRST_COMPLETED)
            if request.done():
                request.result()
                replied_at = min(replied_at, time.monotonic())
            if self.plan["replies_when_done"] and time.monotonic() > replied_at + AFTER_REPLY_S:
                raise ServerAbsent("the server answered that it was done, but took no part")
            self.check_time()
        if ours.exception() and wait([request], 2).done:
            request.result()  # the server's reason says more than a closed connection
        return ours.result()

    def finish(self, request: Future[Any]) -> None:
        while not wait([request], 0.1).done:
            self.check_time()
        request.result()

    def check_time(self) -> None:
        if time.monotonic() > min(self.give_up_at, self.stop_at):
            raise TimeoutError(f"no answer within {self.patience:.0f} s")

    def post(self, call: Order) -> Future[Any]:
        return in_background(lambda: self._post(call["path"], call["body"]))

    def _post(self, path: str, body: Order) -> None:
        url = urllib.parse.urlsplit(self.plan["url"])
        connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        with contextlib.closing(connect(url.netloc.rpartition("@")[2])) as connection:
            headers = {"Content-Type": "application/json", **self.plan["headers"]}
            connection.request("POST", url.path + path, json.dumps(body).encode(), headers)
            reply = connection.getresponse()
            text = reply.read(4000).decode(errors="replace")
        if reply.status != 200:
            raise Refused(f"POST {path} answered {reply.status}: {text}")


def main(arguments: dict[str, Any]) -> None:
    member = member_for(arguments["transport"])
    obstacle = member.obstacle()
    channel.emit("ready", obstacle=obstacle, transport=member.transport)
    plan = channel.receive()
    if obstacle or not plan:
        return
    sender = Sender(member, plan)
    signal.signal(signal.SIGTERM, sender.stop_soon)
    failed = True
    try:
        sender.join()
        channel.emit("idle")
        while (order := sender.next_order()) and order.get("update"):
            sender.patience = order["patience"]
            sender.send(order["update"])
            channel.emit("idle")
        failed = False
    finally:
        sender.release(failed)
