"""The GPUs that OpenRLHF asks Ray for, against those that the job gives Ray."""

from dataclasses import replace

from rldoctor.plugin import Value, count, known, listing, to_paste
from rldoctor.plugin.readers import Settings
from rldoctor.plugin.rules import Faults, Rule, Subject, known_nodes, mention, node_size

from ..reader import shares


def _pairs_that_fit(settings: Settings, gpus: int) -> str:
    """The fewest flags that pair roles of one shape so that all fit; empty if none do."""
    keys = [
        f"train.colocate_{one}_{other}"
        for one, other in (("actor", "ref"), ("critic", "reward"))
        if all(
            known(settings.integer(f"{one}.{size}")) == known(settings.integer(f"{other}.{size}"))
            for size in ("num_nodes", "num_gpus_per_node")
        )
    ]
    for chosen in (*([key] for key in keys), keys):
        paired = replace(settings, given={**settings.given, **dict.fromkeys(chosen, Value(True, settings.at))})
        if sum(share.gpus.value or 0 for share in shares(paired)) <= gpus:
            return " ".join(map(settings.spell, chosen))
    return ""


def fits_the_cluster(job: Subject) -> Faults:
    """The roles and engines, after colocation, fit Ray's GPUs (warns, unless Slurm fixes the nodes)."""
    size, source, head = node_size(job)
    cluster, layout = known_nodes(job, head), shares(job.settings)
    total, given = sum(job.afresh().need(share.gpus) for share in layout), size * (cluster or 1)
    if total <= given or job.settings.own_rules:  # a copy may start other roles
        return
    parts = [f"{listing(share.roles)} {share.gpus.value}" for share in layout]
    evidence = [mention(share.gpus.origin, f"{part} GPUs") for share, part in zip(layout, parts, strict=True)]
    outcome = "so it will wait for ever" + ("" if cluster else " unless more nodes join")
    message = f"OpenRLHF asks Ray for {total} GPUs ({'; '.join(parts)}), and Ray has {given}, {outcome}."
    roles = [role for share in layout for role in share.roles if role != "vLLM"]
    together = [job.settings.spell("train.colocate_all"), job.edit("vllm.num_engines", size)]
    together += [job.edit("vllm.tensor_parallel_size", 1), job.settings.spell("vllm.enable_sleep")]
    together += [f"{job.edit(f'{role}.num_nodes', 1)} {job.edit(f'{role}.num_gpus_per_node', size)}" for role in roles]
    fix = f"Free {count(total - given, 'GPU')} by shrinking a role, or let them all share one node:"
    fix += to_paste(" ".join(together))
    if pairs := _pairs_that_fit(job.settings, given):
        fix = "Let two roles share their GPUs, by adding:" + to_paste(pairs)
    yield job.fault(message, fix, evidence=[source, *evidence], others=[head] if head else [], certain=bool(cluster))


RULES = (Rule("ray-resources", "the GPUs asked of Ray", fits_the_cluster, lasting=True),)
