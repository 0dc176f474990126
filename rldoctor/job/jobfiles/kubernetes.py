"""A Kubernetes manifest: a RayJob, a PyTorchJob, or the Pods of anything else, such as a Job or a JobSet."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...core.errors import InputError
from ...core.findings import Evidence, Finding, Severity
from ...core.text import listing
from ..values import Origin, Value, known
from .containers import ConfigMaps, gpus_of, task_of
from .document import Node, documents
from .task import JobFile, Task, in_bash, unknown_variables

_SHM_FIX = """\
Give the Pod a volume in memory, and mount it in the container:
  volumes: [{name: shm, emptyDir: {medium: Memory}}]
  volumeMounts: [{name: shm, mountPath: /dev/shm}]"""
_OPERATOR_SETS = ("MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE", "PET_MASTER_ADDR", "PET_MASTER_PORT")


def read(parts: Sequence[Node], cwd: str) -> JobFile | None:
    """Read a manifest; None if these are not Kubernetes objects.

    Raises InputError if none of them starts a container.
    """
    objects = [one for part in parts for one in (part["items"] or [part]) if one["apiVersion"] and one["kind"]]
    if not objects:
        return None
    maps = {one["metadata"]["name"].text: one for one in objects if one["kind"].text == "ConfigMap"}
    readers = {"RayJob": _ray_job, "PyTorchJob": _pytorch_job}
    tasks = [task for one in objects for task in readers.get(one["kind"].text, _containers)(one["spec"], maps, cwd)]
    if not tasks:
        kinds = listing(dict.fromkeys(one["kind"].text for one in objects))
        raise InputError(f"{parts[0].document.file}: a Kubernetes manifest with no container in it, only {kinds}")
    # KubeRay mounts one by itself: BuildPod, in ray-operator/controllers/ray/common/pod.go.
    pods = [pod for one in objects if not one["kind"].text.startswith("Ray") for pod in _pods(one["spec"])]
    started = [task for task in tasks if task.words]
    return JobFile("a Kubernetes manifest", "kubectl apply -f", started, list(_shared_memory(pods)))


def _pods(node: Node) -> Iterator[Node]:
    if node["containers"]:
        yield node
    else:
        yield from (pod for child in node for pod in _pods(child))


def _containers(spec: Node, maps: ConfigMaps, cwd: str) -> list[Task]:
    return [task_of(container, pod, maps, cwd, {}) for pod in _pods(spec) for container in pod["containers"]]


def _pytorch_job(spec: Node, maps: ConfigMaps, cwd: str) -> list[Task]:
    """The master's containers stand for every replica's. The operator hands torchrun its flags as PET_ variables."""
    replicas = sorted(spec["pytorchReplicaSpecs"], key=lambda replica: replica.key != "Master")
    counts = [known(replica["replicas"].integer()) if replica["replicas"] else 1 for replica in replicas]
    is_fixed = None not in counts and not spec["elasticPolicy"]
    origin = spec["pytorchReplicaSpecs"].origin("the number of replicas")
    nodes = Value(sum(filter(None, counts)), origin) if is_fixed else None
    given = unknown_variables("the training operator sets it", *_OPERATOR_SETS, "PET_NODE_RANK", "PET_NNODES")
    given |= {"PET_NNODES": Value(str(nodes.value), origin)} if nodes else {}
    ranks = spec["nprocPerNode"] or spec["elasticPolicy"]["nProcPerNode"]
    tasks = []
    for pod in _pods(replicas[0]) if replicas else ():
        for container in pod["containers"]:
            number = ranks.integer() or (gpus_of(container) if ranks.text in ("", "auto", "gpu") else None)
            given["PET_NPROC_PER_NODE"] = _as_variable(number, ranks.origin())
            tasks.append(replace(task_of(container, pod, maps, cwd, given), nodes=nodes))
    return tasks


def _as_variable(number: Value[int] | None, origin: Origin) -> Value[str]:
    return Value(str(number.value), number.origin) if number else Value(None, origin, "the training operator sets it")


def _ray_job(spec: Node, maps: ConfigMaps, cwd: str) -> list[Task]:
    """The entrypoint runs in the head's container, and takes its GPUs from the whole cluster."""
    cluster = spec["rayClusterSpec"]
    pod = cluster["headGroupSpec"]["template"]["spec"]
    head = task_of(next(iter(pod["containers"]), pod["containers"]), pod, maps, cwd, {})
    runtime = spec["runtimeEnvYAML"]
    settings = documents(runtime.text, str(spec.document.file), (runtime.line or 0) + 1)
    variables = {entry.key: entry.variable(entry.key) for part in settings for entry in part["env_vars"]}
    gpus, nodes = _ray_cluster_size(cluster)
    words = in_bash(spec["entrypoint"].texts()[0]) if spec["entrypoint"].text else ()
    return [replace(head, words=words, env={**head.env, **variables}, runtime_env=variables, gpus=gpus, nodes=nodes)]


def _ray_cluster_size(cluster: Node) -> tuple[Value[int] | None, Value[int] | None]:
    """The GPUs of its largest node, and the most nodes with GPUs that it can have."""
    scales = cluster["enableInTreeAutoscaling"].data is True
    sizes: list[Value[int]] = []
    counts: list[int | None] = []
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        container = next(iter(group["template"]["spec"]["containers"]), group["containers"])
        if (gpus := group["rayStartParams"]["num-gpus"].integer() or gpus_of(container)) and gpus.value:
            sizes.append(gpus)
            counts.append(1 if group.key == "headGroupSpec" else _most_pods(group, scales))
    largest = max(sizes, key=lambda size: size.value or 0, default=None)
    origin = (cluster["workerGroupSpecs"] or cluster).origin("the number of Pods with GPUs")
    return largest, Value(sum(filter(None, counts)), origin) if counts and None not in counts else None


def _most_pods(group: Node, scales: bool) -> int | None:
    most = known(group["maxReplicas" if scales else "replicas"].integer())
    least, hosts = (known(group[key].integer()) for key in ("minReplicas", "numOfHosts"))
    return None if most is None else max(most, least or 0) * (hosts or 1)


def _shared_memory(pods: Sequence[Node]) -> Iterator[Finding]:
    """One warning for all the containers that have GPUs and the runtime's own 64 MiB of /dev/shm."""
    lacking = [
        container
        for pod in pods
        for container in pod["containers"]
        if known(gpus_of(container)) and pod["hostIPC"].data is not True
        if not any(mount["mountPath"].text.rstrip("/") in ("/dev/shm", "/dev") for mount in container["volumeMounts"])
    ]
    if lacking:
        message = (
            "A container with GPUs mounts nothing at /dev/shm, and so gets 64 MiB there. NCCL, vLLM and data loaders "
            "share memory through it, and die of a bus error when it runs out."
        )
        names = [one["name"] for one in lacking]
        evidence = [Evidence(f"the container {name.text}", name.document.file, name.line) for name in names]
        yield Finding("shm-exhausted", Severity.WARN, message, evidence, _SHM_FIX)
