"""How SkyRL's models and engines share GPUs, and whether Ray has them."""

import math

from rldoctor.plugin import count, known, to_paste
from rldoctor.plugin.readers import assignment
from rldoctor.plugin.rules import (
    Faults,
    Rule,
    Subject,
    known_nodes,
    more_gpus,
    node_size,
    one_of,
    tensor_parallel_problem,
)

from ..layout import KL_SWITCHES, pools, size_keys
from ..names import COLOCATED, CRITIC_MODEL, ENGINE, ENGINE_SIZES, PLACEMENT, POLICY, STRATEGY
from .assertions import asserts, only_in_training

_TITLES = {"policy": "policy", "ref": "reference model", "critic": "critic", "engines": "engines"}
_SAME_GPUS = {
    "engines": asserts("num_policy_gpus == num_rollout_gpus"),
    "ref": asserts("num_policy_gpus == num_ref_gpus", file="trainer.py"),
    "critic": asserts("num_policy_gpus == num_critic_gpus", file="trainer.py"),
}
_SAME_SHAPE = asserts(r"policy_num_nodes == \S*ref_num_nodes")
_WHOLE_COPIES = asserts(r"_world_size % \(pp \* cp \* tp\) == 0")
_LARGEST_NODE = 8


def gpus(skyrl: Subject, role: str) -> int:
    return math.prod(skyrl.size(key, 1) for key in size_keys(role))


def models(skyrl: Subject) -> list[str]:
    """List the roles that hold a model for training."""
    only_in_training(skyrl)
    others = {"ref": any(map(skyrl.on, KL_SWITCHES)), "critic": skyrl.is_set(CRITIC_MODEL)}
    return ["policy", *(role for role, is_there in others.items() if is_there)]


def copy_keys(skyrl: Subject, role: str) -> list[str]:
    """List the keys whose product is the GPUs that work on the same samples."""
    if skyrl.text(STRATEGY) != "megatron":
        return [f"trainer.{role}.sequence_parallel_size"]
    kinds = ("tensor_model", "pipeline_model", "context")
    return [f"trainer.{role}.megatron_config.{kind}_parallel_size" for kind in kinds]


def copy_size(skyrl: Subject, role: str) -> int:
    return math.prod(skyrl.size(key, 1) for key in copy_keys(skyrl, role))


def colocated_sizes(skyrl: Subject) -> Faults:
    """With `colocate_all`, the engines together, the reference and the critic each have the policy's GPUs."""
    only_in_training(skyrl)
    for role in ("engines", *models(skyrl)[1:]) if skyrl.on(COLOCATED) else ():
        one = skyrl.afresh()
        policy, theirs = gpus(one, "policy"), gpus(one, role)
        if policy != theirs and one.does(_SAME_GPUS[role]):
            first = size_keys(role)[0]
            if role != "engines":
                fix = "Use these settings:" + to_paste(*_like_the_policy(one, role))
            elif policy % (each := theirs // one.size(first)) == 0:
                fix = one_of(one.edit(first, policy // each))
            else:
                sizes = [one.edit(key, 1) for key in ENGINE_SIZES if one.size(key, 1) > 1]
                fix = "Use these settings:" + to_paste(one.edit(first, policy), *sizes)
            message = (
                f"With colocate_all, the {_TITLES[role]} must have as many GPUs as the policy: {policy}, not {theirs}."
            )
            yield one.fault(message, fix, about=first)


def _like_the_policy(skyrl: Subject, role: str) -> list[str]:
    pairs = zip(size_keys(role), map(skyrl.size, size_keys("policy")), strict=True)
    return [skyrl.edit(key, size) for key, size in pairs if skyrl.size(key) != size]


def reference_beside_policy(skyrl: Subject) -> Faults:
    """With `colocate_policy_ref` alone, the reference has the policy's nodes and GPUs on each."""
    shares = "ref" in models(skyrl) and not skyrl.on(COLOCATED) and skyrl.on(f"{PLACEMENT}.colocate_policy_ref")
    if shares and (edits := _like_the_policy(skyrl, "ref")):
        message = "The reference model shares the policy's GPUs, so it needs as many nodes, and GPUs on each."
        yield skyrl.fault(message, "Use these settings:" + to_paste(*edits))


def whole_copies(skyrl: Subject) -> Faults:
    """Megatron's TP x PP x CP, or the sequence-parallel size, divides each model's GPUs."""
    for role in models(skyrl):
        one = skyrl.afresh()
        keys, size = copy_keys(one, role), copy_size(one, role)
        if size > 1 and (total := gpus(one, role)) % size and (len(keys) == 1 or one.does(_WHOLE_COPIES)):
            edits = [edit for key in keys for edit in _dividing(one, key, size, total)]
            how = "The sequence-parallel size" if len(keys) == 1 else "Megatron's TP x PP x CP"
            message = f"{how} is {size}, which does not divide the {count(total, 'GPU')} of the {_TITLES[role]}."
            yield one.fault(message, one_of(*edits, otherwise=f"Give it a multiple of {size} GPUs."))


def _dividing(skyrl: Subject, key: str, size: int, total: int) -> list[str]:
    """Edits to one factor of `size`, after which it divides `total`."""
    now = skyrl.size(key, 1)
    return skyrl.nearest(key, lambda new: total % (size // now * new) == 0) if now > 1 else []


def whole_expert_groups(skyrl: Subject) -> Faults:
    """Megatron's EP x expert TP x PP divides the policy's GPUs."""
    only_in_training(skyrl)
    key = f"{POLICY}.megatron_config.expert_model_parallel_size"
    if skyrl.text(STRATEGY) == "megatron" and (experts := skyrl.size(key)) > 1:
        tensor, pipeline, _ = (skyrl.size(one, 1) for one in copy_keys(skyrl, "policy"))
        rest = skyrl.size(f"{POLICY}.megatron_config.expert_tensor_parallel_size", tensor) * pipeline
        if (total := gpus(skyrl, "policy")) % (experts * rest):
            message = f"Megatron's EP x expert TP x PP is {experts * rest}, which does not divide {total} GPUs."
            edits = skyrl.nearest(key, lambda size: total % (size * rest) == 0)
            yield skyrl.fault(message, one_of(*edits, otherwise="Lower the expert TP or PP."), about=key)


def heads_divide(skyrl: Subject) -> Faults:
    """Megatron's TP, or the sequence-parallel size, splits the heads."""
    only_in_training(skyrl)
    key = copy_keys(skyrl, "policy")[0]
    if (size := skyrl.size(key)) > 1 and (problem := tensor_parallel_problem(model := skyrl.model(), size)):
        total = gpus(skyrl, "policy")
        edits = skyrl.nearest(key, lambda new: not (total % new or tensor_parallel_problem(model, new)))
        yield skyrl.fault(f"Training splits {model.name} {size} ways, and {problem}.", one_of(*edits), about=key)


def engine_experts(skyrl: Subject) -> Faults:
    """The engine's expert-parallel size is 1, or its TP x DP."""
    key = f"{ENGINE}.expert_parallel_size"
    if (experts := skyrl.size(key)) > 1 and experts != (group := math.prod(map(skyrl.size, ENGINE_SIZES[::2]))):
        message = f"The engine's expert-parallel size must equal its TP x DP, which is {group}, not {experts}."
        yield skyrl.fault(message, one_of(skyrl.edit(key, group)), about=key)


def engine_on_one_node(skyrl: Subject) -> Faults:
    """With the `mp` executor, a colocated engine's TP x PP fits on a node."""
    key = f"{ENGINE}.distributed_executor_backend"
    if skyrl.text(key) == "mp" and skyrl.on(COLOCATED):
        size, node = math.prod(map(skyrl.size, ENGINE_SIZES[:2])), skyrl.size(size_keys("policy")[0])
        if size > node:
            message = f"An engine takes {size} GPUs, and the `mp` executor can't reach beyond a node's {node}."
            yield skyrl.fault(message, one_of(skyrl.edit(key, "ray")), about=key)


def fits_the_cluster(skyrl: Subject) -> Faults:
    """Ray has the GPUs of all roles together (warns where nodes may join from outside the script)."""
    shares = {role: gpus(skyrl, role) for role in pools(skyrl.settings)}
    wanted, (size, source, head) = sum(shares.values()), node_size(skyrl)
    cluster = known_nodes(skyrl, head)
    nodes = cluster or (1 if head else known(skyrl.process.nodes) or 1)
    if wanted <= size * nodes:
        return
    parts = " + ".join(f"{share} for the {_TITLES[role]}" for role, share in shares.items())
    asked = count(wanted, "GPU") + (f" ({parts})" if len(shares) > 1 else "")
    message = f"SkyRL asks Ray for {asked}, and Ray has {size * nodes}. It stops when its wait for them runs out."
    needed = math.ceil(wanted / nodes)
    more = assignment(head.gpus.origin, needed) if head and head.gpus else more_gpus(skyrl.process, needed, source)
    fix = f"Lower the sizes under {PLACEMENT} and the number of engines, or give Ray more GPUs"
    fix += f":{to_paste(more)}" if needed <= _LARGEST_NODE else " by joining more nodes."
    certain = cluster is not None or (known(skyrl.process.nodes) == 1 and (len(shares) == 1 or wanted <= _LARGEST_NODE))
    yield skyrl.fault(message, fix, evidence=[source], others=[head] if head else [], certain=certain)


_CAUSE = "parallel-layout"
RULES = (
    Rule(_CAUSE, "the colocated sizes", colocated_sizes, lasting=True),
    Rule(_CAUSE, "the reference model's GPUs", reference_beside_policy, lasting=True, rests_on=_SAME_SHAPE),
    Rule(_CAUSE, "the training layout", whole_copies, lasting=True),
    Rule(_CAUSE, "the experts' layout", whole_expert_groups, lasting=True),
    Rule(_CAUSE, "the heads in training", heads_divide, lasting=True),
    Rule(_CAUSE, "the engine's experts", engine_experts, True, rests_on=asserts(r"dp_size \* tp_size == ep_size")),
    Rule(
        _CAUSE, "the engine's executor", engine_on_one_node, rests_on=asserts("tp_pp_size > num_gpus_per_node", "0.2")
    ),
    Rule("ray-resources", "the GPUs asked of Ray", fits_the_cluster, lasting=True),
)
