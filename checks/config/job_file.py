"""The GPUs and nodes that a SkyPilot task or a Kubernetes manifest asks for, against those that its programs take."""

from rldoctor.plugin import Role, Service, Value, count, known, to_paste
from rldoctor.plugin.readers import assignment
from rldoctor.plugin.rules import Faults, Rule, Subject


def ranks_fit(subject: Subject) -> Faults:
    """A program in a job file takes no more GPUs on its node than the file asks for."""
    process = subject.process
    if not subject.context.job.elsewhere or process.role is Role.RAY or process.needs_ray:
        return
    if process.gpus and (given := known(process.allotted_gpus)) and (taken := subject.size(process.gpus)) > given:
        message = f"The {process.name} takes {count(taken, 'GPU')} on a node, and the file asks for {given}."
        fix = _either(process.allotted_gpus, f"{taken} GPUs on a node", process.gpus, given)
        certain = process.framework is not None and not process.spans_nodes
        yield subject.fault(
            message, fix, about=process.allotted_gpus, certain=certain or process.launched_by("torchrun")
        )


def nodes_fit(subject: Subject) -> Faults:
    """A launcher waits for no more nodes than its job file starts."""
    process = subject.process
    if process.needs_ray or process.nodes is None or not (given := known(process.allotted_nodes)):
        return
    if (awaited := subject.size(process.nodes)) > given:
        message = f"The {process.name} waits for {awaited} nodes, and the file starts {given}."
        fix = _either(process.allotted_nodes, f"{awaited} nodes", process.nodes, given)
        yield subject.fault(message, fix, about=process.allotted_nodes)


def ray_has_enough(subject: Subject) -> Faults:
    """The Ray cluster that a job file starts has the GPUs that its trainer asks for."""
    process = subject.process
    size, nodes = process.allotted_gpus, process.allotted_nodes
    if not (subject.context.job.elsewhere and process.placement_groups and size):
        return
    # A cluster that the file does not start may have any size.
    if process.joins_ray or "RAY_ADDRESS" in process.env or not (nodes or known(process.nodes) == 1):
        return
    wanted, has = sum(map(sum, process.placement_groups)), subject.need(size) * (subject.need(nodes) if nodes else 1)
    stated = [value.evidence() for value in (process.gpus, process.nodes) if value]
    if wanted > has:
        message = f"The {process.name} asks Ray for {wanted:g} GPUs, and the file gives it at most {has}."
        edits = [(process.gpus, known(size)), (process.nodes, known(nodes))]
        smaller = [assignment(one.origin, most) for one, most in edits if one and most and (one.value or 0) > most]
        fix = f"Ask for {wanted:g} GPUs in all" + (f", or set:{to_paste(*smaller)}" if len(smaller) == 1 else ".")
        is_its_own = all(call.started_by_job for call in process.calls if call.service is Service.RAY_DASHBOARD)
        yield subject.fault(message, fix, evidence=stated, certain=nodes is not None and is_its_own)


def _either(in_file: Value[int] | None, needed: str, in_program: Value[int], given: int) -> str:
    """Raise the file's figure, or lower the program's."""
    fix = f"Ask for {needed}" + (f" at {in_file.origin.file}:{in_file.origin.line}" if in_file else "")
    return (
        f"{fix}, or set:{to_paste(assignment(in_program.origin, given))}"
        if in_program.origin.is_editable
        else f"{fix}."
    )


RULES = (
    Rule("gpu-not-visible", "the number of GPUs", ranks_fit, any_job=True),
    Rule("rendezvous-timeout", "the number of nodes", nodes_fit, any_job=True),
    Rule("ray-resources", "Ray's GPUs", ray_has_enough),
)
