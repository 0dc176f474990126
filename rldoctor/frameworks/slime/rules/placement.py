"""The GPUs that slime asks Ray for, against those that the job gives Ray."""

from rldoctor.plugin import count, to_paste
from rldoctor.plugin.rules import Faults, Rule, Subject, known_nodes, mention, node_size

from ..layout import layout_of

_PER_NODE = "actor_num_gpus_per_node"


def fits_the_cluster(job: Subject) -> Faults:
    """The actor, critic and engines, after colocation, fit Ray's GPUs (warns, unless Slurm fixes the nodes)."""
    size, source, head = node_size(job)
    cluster, layout = known_nodes(job, head), layout_of(job.settings)
    total = sum(job.afresh().need(share) for share in layout.shares.values())
    if cluster is None and layout.actor and job.size("actor_num_nodes") > 1:
        # The other nodes are meant to join from elsewhere.
        if (each := job.size(_PER_NODE)) > size:
            message = f"The actor expects {each} GPUs on each node, and Ray's first has {size}."
            fix = "Use the size of the nodes:" + to_paste(job.edit(_PER_NODE, size))
            yield job.fault(message, fix, about=_PER_NODE, evidence=[source], certain=False)
        return
    if total <= (given := size * (cluster or 1)):
        return
    parts = "; ".join(f"{role} {share.value}" for role, share in layout.shares.items())
    evidence = [
        mention(share.origin, f"{count(share.value or 0, 'GPU')} for {role}") for role, share in layout.shares.items()
    ]
    outcome = "so it will wait for ever" + ("" if cluster else " unless more nodes join")
    message = f"slime asks Ray for {total} GPUs ({parts}), and Ray has {given}, {outcome}."
    fix = f"Free {count(total - given, 'GPU')} by shrinking a role."
    if layout.actor and job.afresh().need(layout.actor) <= given and not (layout.colocated or layout.critic):
        can_share = job.settings.program == "train"
        fix = fix[:-1] + ", or let the engines share the actor's:" + to_paste("--colocate") if can_share else fix
    yield job.fault(message, fix, evidence=[source, *evidence], others=[head] if head else [], certain=bool(cluster))


RULES = (Rule("ray-resources", "the GPUs asked of Ray", fits_the_cluster, lasting=True),)
