"""Ray inside the rehearsal's one process: no cluster is started or joined, and no job is submitted.

Tasks and actors are plain calls. As in Ray, an actor with `async` methods has an event loop and a thread of its own,
and the others run on the main thread, where signals work. An actor that asks for a GPU is never made: it is `Hollow`.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import inspect
import os
import threading
from collections.abc import Callable, Generator, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

from . import events
from .events import stop
from .failures import excuse
from .hollow import Hollow
from .hooks import when_imported, wrap

_NODE_ID = "1" * 56
_ADDRESS = "127.0.0.1"
_started = threading.Event()
_named: dict[str, Actor] = {}
# The object behind each actor, in the order of their making.
instances: list[Any] = []


class Ref:
    """An object reference, for `ray.get` or `await`."""

    def __init__(self, future: concurrent.futures.Future[Any]) -> None:
        self._future = future

    @classmethod
    def to_result_of(cls, call: Callable[[], Any]) -> Ref:
        __tracebackhide__ = True
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)
        return cls(future)

    def future(self) -> concurrent.futures.Future[Any]:
        return self._future

    def __await__(self) -> Generator[Any, None, Any]:
        return asyncio.wrap_future(self._future).__await__()


def get(refs: Any, timeout: float | None = None) -> Any:
    __tracebackhide__ = True
    if isinstance(refs, list):
        return [get(ref) for ref in refs]
    return refs.future().result() if isinstance(refs, Ref) else refs


def _wait(refs: Sequence[Ref], *, num_returns: int = 1, **_: Any) -> tuple[list[Ref], list[Ref]]:
    concurrent.futures.wait([ref.future() for ref in refs[:num_returns]])
    return list(refs[:num_returns]), list(refs[num_returns:])


def _bound(function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> Callable[[], Any]:
    """Ray hands a task the values of the references among its arguments."""
    values = [get(value) if isinstance(value, Ref) else value for value in arguments]
    named = {name: get(value) if isinstance(value, Ref) else value for name, value in keywords.items()}
    return functools.partial(function, *values, **named)


class _Method:
    """A remote function, or an actor's method."""

    def __init__(self, function: Callable[..., Any], run: Callable[[Callable[[], Any]], Ref]) -> None:
        self.function, self._run = function, run

    def options(self, **_: Any) -> _Method:
        return self

    def remote(self, *arguments: Any, **keywords: Any) -> Ref:
        return self._run(_bound(self.function, arguments, keywords))


def _on_a_new_loop() -> Callable[[Callable[[], Any]], Ref]:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    async def awaited(call: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        result = call()
        return await result if inspect.iscoroutine(result) else result

    return lambda call: Ref(asyncio.run_coroutine_threadsafe(awaited(call), loop))


class Actor:
    """An actor's handle. `instance` is the object behind it."""

    def __init__(self, kind: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        is_async = bool(inspect.getmembers(kind, inspect.iscoroutinefunction))
        self._run = _on_a_new_loop() if is_async else Ref.to_result_of
        self.instance = kind.__new__(kind)
        instances.append(self.instance)
        get(self._run(_bound(self.instance.__init__, arguments, keywords)))

    def __getattr__(self, name: str) -> _Method:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Method(getattr(self.instance, name), self._run)


class ActorClass:
    def __init__(self, kind: type, options: dict[str, Any]) -> None:
        self.__ray_actor_class__, self._options = kind, options
        self.__ray_metadata__ = SimpleNamespace(modified_class=kind)  # how recipes get at a class to derive from

    def options(self, **options: Any) -> ActorClass:
        return ActorClass(self.__ray_actor_class__, {**self._options, **options})

    def remote(self, *arguments: Any, **keywords: Any) -> Any:
        if self._options.get("num_gpus") or hasattr(self._options.get("scheduling_strategy"), "placement_group"):
            return Hollow
        name = self._options.get("name", "")
        if not (self._options.get("get_if_exists") and name in _named):
            _named[name] = Actor(self.__ray_actor_class__, arguments, keywords)
        return _named[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__ray"):
            raise AttributeError(name)
        return getattr(self.__ray_actor_class__, name)


def _remote(target: Any = None, **options: Any) -> Any:
    if target is None:
        return functools.partial(_remote, **options)
    return ActorClass(target, options) if isinstance(target, type) else _Method(target, Ref.to_result_of)


def _get_actor(name: str, namespace: str | None = None) -> Actor:
    if name not in _named:
        raise ValueError(f"Failed to look up actor with name '{name}'.")
    return _named[name]


def _init(*_: Any, runtime_env: Any = None, **_options: Any) -> None:
    """The actors would get the runtime environment's variables. Those that are set keep the rehearsal harmless."""
    for name, value in ((runtime_env or {}).get("env_vars") or {}).items():
        os.environ.setdefault(name, str(value))
    _started.set()


def _nodes() -> list[dict[str, Any]]:
    """A program that looks at its cluster may well refuse this one."""
    until = () if "rewards" in events.stages else ("rewards",)
    excuse(r"^(?:Assertion|Runtime|Value|ZeroDivision)Error", "it may need the job's own Ray cluster", before=until)
    resources = {"CPU": float(os.cpu_count() or 1), "GPU": 1.0}
    return [{"NodeID": _NODE_ID, "Alive": True, "NodeManagerAddress": _ADDRESS, "Resources": resources}]


def _replace(ray: ModuleType) -> None:
    vars(ray).update(
        dict.fromkeys(("shutdown", "kill", "cancel", "timeline"), lambda *_, **_options: None),
        init=_init,
        is_initialized=_started.is_set,
        remote=_remote,
        get=get,
        put=lambda value: Ref.to_result_of(lambda: value),
        wait=_wait,
        get_actor=_get_actor,
        nodes=_nodes,
        get_runtime_context=lambda: SimpleNamespace(get_node_id=lambda: _NODE_ID),
    )
    ray.util.get_node_ip_address = lambda: _ADDRESS


def _reserve_nothing(module: ModuleType) -> None:
    vars(module)["placement_group"] = Hollow


def _refuse_jobs(sdk: ModuleType) -> None:
    @wrap(sdk.JobSubmissionClient, "__init__")
    def _(*_arguments: Any, **_keywords: Any) -> None:
        stop("the program hands its work to a Ray cluster")


@functools.cache
def install() -> None:
    """Any part of Ray that is not replaced finds no cluster, and starts none."""
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    excuse(r"Ray has not been started yet|RaySystemError", "the program needs a running Ray cluster")
    when_imported("ray", _replace)
    when_imported("ray.util.placement_group", _reserve_nothing)
    when_imported("ray.dashboard.modules.job.sdk", _refuse_jobs)
