"""The GPUs that slime gives each role (ray/placement_group.py, 0.1.0 to 0.3.1)."""

from dataclasses import dataclass

from rldoctor.plugin import Value, known
from rldoctor.plugin.readers import Behaviour, Settings, product

_SIZES = ("num_nodes", "num_gpus_per_node")
_CRITIC_APART = Behaviour(("ray/placement_group.py",), r"^num_gpus \+= args.critic_num_nodes", "0.2.0", "0.3.0")
_ENGINES_FILL_ACTOR = Behaviour(
    ("utils/arguments.py",), "overriding rollout_num_gpus to match actor_num_gpus_per_node", before="0.3.1"
)


@dataclass(frozen=True)
class Layout:
    """None is a role that does not run, or for `rollout` one whose size the job fails to give."""

    actor: Value[int] | None
    critic: Value[int] | None  # where it has GPUs of its own
    rollout: Value[int] | None
    colocated: bool

    @property
    def shares(self) -> dict[str, Value[int]]:
        """The GPUs that it asks Ray for, by who holds them."""
        sizes = {"the actor": self.actor, "the critic": self.critic, "the engines": self.rollout}
        shares = {role: size for role, size in sizes.items() if size and size.value != 0}
        if not (self.colocated and self.rollout):
            return shares
        trainers = {role: size for role, size in shares.items() if role != "the engines"}
        is_larger = (self.rollout.value or 0) > sum(size.value or 0 for size in trainers.values())
        return {"the engines": self.rollout} if is_larger else trainers


def is_on(settings: Settings, key: str) -> bool:
    return bool(known(settings.boolean(key)))


def trains(settings: Settings) -> bool:
    return not is_on(settings, "debug_rollout_only")


def starts_engines(settings: Settings) -> bool:
    elsewhere = is_on(settings, "rollout_external") or settings.given.get("rollout_external_engine_addrs")
    return not (elsewhere or is_on(settings, "debug_train_only") or settings.given.get("load_debug_rollout_data"))


def uses_megatron(settings: Settings) -> bool:
    return trains(settings) and known(settings.text("train_backend")) in (None, "megatron")


def _gpus(settings: Settings, role: str) -> Value[int] | None:
    sizes = (settings.integer(f"{role}_{key}") or settings.integer(f"actor_{key}") for key in _SIZES)
    return product(f"the {role}'s nodes x GPUs", *sizes)


def layout_of(settings: Settings) -> Layout:
    colocate = settings.boolean("colocate")
    actor, rollout = _gpus(settings, "actor"), settings.integer("rollout_num_gpus")
    has_critic = known(settings.text("advantage_estimator")) == "ppo" and _CRITIC_APART.find(settings.release)
    if colocate and colocate.value is None:
        rollout = Value(None, colocate.origin, colocate.why_unknown)
    elif known(colocate) and (rollout is None or (trains(settings) and _ENGINES_FILL_ACTOR.find(settings.release))):
        rollout = actor
    if not trains(settings):
        return Layout(None, None, rollout if starts_engines(settings) else None, False)
    critic = _gpus(settings, "critic") if has_critic else None
    return Layout(actor, critic, rollout if starts_engines(settings) else None, bool(known(colocate)))
