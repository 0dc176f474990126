"""Run the job's own entry point, with the stand-ins in place, until a framework's rehearsal ends it."""

from __future__ import annotations

import errno
import gc
import importlib.util
import os
import runpy
import shutil
import sys
import tempfile
from typing import Any

from .rehearsal import (
    caught,
    confinement,
    data,
    devices,
    engines,
    events,
    files,
    frames,
    local_ray,
    models,
    services,
    trainers,
)
from .rehearsal.failures import fail, standing_in
from .rehearsal.hooks import silence, when_imported
from .rehearsal.plan import Plan

# A program that no rehearsal stops is ended after this many updates.
_MOST_UPDATES = 30
# Caches that native code writes to.
_CACHES = ("TMPDIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "VLLM_RPC_BASE_PATH")


def main(arguments: dict[str, Any]) -> None:
    __tracebackhide__ = True
    plan = Plan(**arguments)
    events.stage("start")
    # The imports make millions of objects that all live on, and the process is too brief to need them swept.
    gc.set_threshold(1_000_000)
    with standing_in("the rehearsal's setting"):
        _set_the_scene(plan)
    try:
        _run(plan)
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code:
            fail(caught.behind(error))
    why = "ended with no RL step" if "step" in events.stages else "ended before it began to train"
    if told := caught.last_word():
        fail(told, doubt=f"the program caught an error, and {why}")
    events.stop(f"the program {why}")


def _set_the_scene(plan: Plan) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    temporary = os.path.join(plan.scratch, "tmp")
    os.mkdir(temporary)
    os.environ.update(dict.fromkeys(_CACHES, temporary), HYDRA_FULL_ERROR="1", OMP_NUM_THREADS="1")
    tempfile.tempdir = None
    confinement.confine(plan)
    overlay = files.redirect(plan.scratch)
    # Imports do not see the overlay.
    sys.path[:0] = {overlay.root + os.path.dirname(path) for path in plan.files if path.endswith(".py")}
    home = os.path.dirname(os.path.realpath(os.path.join(plan.cwd, plan.target))) if plan.kind == "script" else plan.cwd
    sys.path.insert(sum(entry.startswith(overlay.root) for entry in sys.path), home)
    for folder in (*plan.folders, *map(os.path.dirname, plan.files)):
        os.makedirs(folder, exist_ok=True)
    for path, text in plan.files.items():
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)
    os.chdir(plan.cwd)
    caught.watch()
    services.switch_off(plan)
    devices.pretend(plan)
    models.shrink(plan)
    data.bound(plan)
    trainers.adapt(plan)
    engines.adapt(plan)
    local_ray.install()
    when_imported("torch", _count_updates)
    when_imported("torch", _keep_to_one_thread)
    for number, part in enumerate(plan.parts):
        _load(f"rldoctor_rehearsal{number}", part).prepare(plan)


def _load(name: str, file: str) -> Any:
    is_package = os.path.basename(file) == "__init__.py"
    frames.our_paths.append(os.path.dirname(file) + os.sep if is_package else file)
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _keep_to_one_thread(torch: Any) -> None:
    """A tiny model gains nothing from more, and on a busy login node they spin while they wait for each other."""
    torch.set_num_threads(1)
    silence(torch, "set_num_threads")


def _count_updates(torch: Any) -> None:
    updates = iter(range(_MOST_UPDATES))

    def count(*_: Any) -> None:
        if next(updates, None) is None:
            events.stage("step")
            events.finish(f"{_MOST_UPDATES} updates of the program's own training loop ran")

    importlib.import_module("torch.optim.optimizer").register_optimizer_step_post_hook(count)


def _run(plan: Plan) -> None:
    __tracebackhide__ = True
    sys.argv = [plan.target, *plan.arguments]
    if plan.kind == "module":
        runpy.run_module(plan.target, run_name="__main__", alter_sys=True)
        return
    path = plan.target if plan.kind == "script" else shutil.which(plan.target) or plan.target
    if not os.path.exists(path):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    # Not runpy, which gives the script a relative __file__, and reads it past the overlay.
    sys.modules["__main__"] = module = type(sys)("__main__")
    module.__file__ = os.path.abspath(path)
    with open(path, "rb") as file:
        code = compile(file.read(), module.__file__, "exec", dont_inherit=True)
    exec(code, vars(module))
