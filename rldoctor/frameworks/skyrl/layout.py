"""Which of SkyRL's models take GPUs of their own (`build_models` in train/trainer.py, 0.4.0)."""

from rldoctor.plugin import Value, known
from rldoctor.plugin.readers import Settings, product

from .names import ALGORITHM, COLOCATED, CRITIC_MODEL, ENGINE, ENGINE_SIZES, PLACEMENT

KL_SWITCHES = (f"{ALGORITHM}.use_kl_loss", f"{ALGORITHM}.use_kl_in_reward")


def is_on(settings: Settings, key: str) -> bool:
    return bool(known(settings.boolean(key)))


def size_keys(role: str) -> tuple[str, ...]:
    """List the keys whose product is the GPUs of "policy", "ref", "critic" or "engines"."""
    if role == "engines":
        return (f"{ENGINE}.num_engines", *ENGINE_SIZES)
    return f"{PLACEMENT}.{role}_num_gpus_per_node", f"{PLACEMENT}.{role}_num_nodes"


def gpus_of(settings: Settings, role: str) -> Value[int] | None:
    return product(f"the GPUs of the {role}", *map(settings.integer, size_keys(role)))


def has_reference(settings: Settings) -> bool:
    return any(is_on(settings, key) for key in KL_SWITCHES)


def pools(settings: Settings) -> list[str]:
    """List the roles that surely take GPUs which no other in the list shares."""
    engines = ["engines"] if is_on(settings, f"{ENGINE}.run_engines_locally") else []
    if settings.program != "train":
        return engines
    if known(settings.boolean(COLOCATED)) is not False:
        return ["policy"]
    if is_on(settings, "trainer.fully_async.simulate_training"):
        return engines
    is_apart = known(settings.boolean(f"{PLACEMENT}.colocate_policy_ref")) is False
    others = {"ref": is_apart and has_reference(settings), "critic": known(settings.text(CRITIC_MODEL))}
    return ["policy", *(role for role, is_there in others.items() if is_there), *engines]
