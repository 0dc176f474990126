"""The GPUs that verl asks Ray for, against those that the job gives Ray."""

from rldoctor.plugin import count, to_paste
from rldoctor.plugin.machine import VISIBLE_DEVICES
from rldoctor.plugin.readers import assignment
from rldoctor.plugin.rules import (
    Faults,
    Rule,
    Subject,
    known_nodes,
    more_gpus,
    node_size,
    one_of,
    ray_workers,
    worker_variable,
)

from .. import behaviours


def fits_the_cluster(verl: Subject) -> Faults:
    """Ray has the GPUs on each node, and the nodes (warns where nodes may join from outside the script)."""
    gpus, nodes = verl.process.gpus, verl.process.nodes
    per_node, wanted_nodes = verl.size(gpus), verl.size(nodes)
    size, source, head = node_size(verl)
    cluster = known_nodes(verl, head)
    others = [head] if head else []
    if per_node > size and gpus:
        message = f"verl asks Ray for {count(per_node, 'GPU')} on a node, and Ray has {size}."
        smaller = [assignment(gpus.origin, size)] if size else []
        if head and head.gpus:
            larger = "If the node has more, give `ray start`:" + to_paste(assignment(head.gpus.origin, per_node))
            fix = f"{one_of(*smaller)}\n{larger}".lstrip()
        else:
            fix = one_of(*smaller, more_gpus(head or verl.process, per_node, source))
        certain = wanted_nodes == 1 or cluster is not None
        yield verl.fault(message, fix, about=gpus, evidence=[source], others=others, certain=certain)
    elif wanted_nodes > (cluster or 1) and nodes and (head or cluster):
        has = f"Slurm gives {cluster}" if cluster else "the script starts Ray on only one"
        message = f"verl asks Ray for {wanted_nodes} nodes and stops if they aren't there; {has}."
        fix = one_of(assignment(nodes.origin, cluster or 1))
        fix += "" if cluster else "\nOr join the other nodes first, with `ray start --address`."
        yield verl.fault(message, fix, about=nodes, evidence=[source], others=others, certain=cluster is not None)
    elif wanted_nodes > 1 and cluster and not ray_workers(verl, head):
        message = f"verl asks Ray for {wanted_nodes} nodes, but the script joins no other node to Ray."
        fix = "Run `ray start --head` on the first node and `ray start --address` on the others, before the trainer."
        yield verl.fault(message, fix, about=nodes, others=others, certain=False)


def one_vendor(verl: Subject) -> Faults:
    """`ROCR_VISIBLE_DEVICES` is not set beside `CUDA_VISIBLE_DEVICES`, from 0.4."""
    rocr, cuda = worker_variable(verl, "ROCR_VISIBLE_DEVICES"), worker_variable(verl, VISIBLE_DEVICES)
    if rocr and rocr.value and cuda and cuda.value != "":
        message = f"verl's workers refuse ROCR_VISIBLE_DEVICES beside {VISIBLE_DEVICES}."
        fix = "Before Ray starts:" + to_paste("unset ROCR_VISIBLE_DEVICES")
        yield verl.fault(message, fix, about=rocr, evidence=[cuda.evidence()])


RULES = (
    Rule("gpu-not-visible", VISIBLE_DEVICES, one_vendor, rests_on=behaviours.REFUSES_TWO_VENDORS),
    Rule("ray-resources", "the GPUs asked of Ray", fits_the_cluster, lasting=True),
)
