"""A SkyPilot task: its `run`, as the first node runs it, with `envs`, `accelerators` and `num_nodes`."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from ..values import Origin, Value
from .document import Node
from .task import JobFile, Task, in_bash


def read(documents: Sequence[Node], cwd: str) -> JobFile | None:
    """Read a SkyPilot task, or a pipeline of several; None if the documents hold no task."""
    tasks = [_task(document, cwd) for document in documents if document["run"].text]
    is_task = tasks or any(document["resources"] and document["setup"] for document in documents)
    return JobFile("a SkyPilot task", "sky launch", tasks) if is_task else None


def _task(task: Node, cwd: str) -> Task:
    gpus = _gpus(task["resources"])
    one = Value(1, replace(task["run"].origin("num_nodes"), default=True))
    nodes = task["num_nodes"].integer() if task["num_nodes"] else one
    env = {entry.key: entry.variable(entry.key, "it is given at launch") for entry in (*task["envs"], *task["secrets"])}
    env["SKYPILOT_NODE_RANK"] = Value("0", Origin("SKYPILOT_NODE_RANK"))
    for name, number in (("SKYPILOT_NUM_NODES", nodes), ("SKYPILOT_NUM_GPUS_PER_NODE", gpus)):
        if number:
            env[name] = Value(str(number.value), replace(number.origin, setting=name))
    return Task(
        in_bash(task["run"].texts()[0]),
        env,
        os.path.normpath(os.path.join(cwd, os.path.expanduser(task["workdir"].text))),
        task["resources"]["image_id"].text.removeprefix("docker:") or "that the task sets up",
        gpus,
        nodes,
    )


def _gpus(resources: Node) -> Value[int] | None:
    """The count in `H100:8`, `H100` or `{H100: 8}`; of several choices, the one that they agree on."""
    choices = [one["accelerators"] for one in (resources, *resources["any_of"], *resources["ordered"])]
    counts = set()
    for choice in filter(None, choices):
        if isinstance(choice.data, dict):
            names = [f"{one.key}:{one.text}".removesuffix(":") for one in choice]
        else:
            names = [one.text for one in choice] or [choice.text]
        counts |= {_count(name) for name in names}
    if len(counts) != 1 or None in counts:
        return None
    return Value(counts.pop(), next(filter(None, choices)).origin())


def _count(name: str) -> int | None:
    found = re.fullmatch(r"(?!tpu)[\w.+-]+(?::\s*([0-9]{1,4}))?", name.strip(), re.IGNORECASE)
    return int(found[1] or 1) if found else None
