"""What OpenRLHF demands of its roles, engines and batches."""

from functools import partial

from rldoctor.plugin import Value, to_paste
from rldoctor.plugin.readers import Behaviour
from rldoctor.plugin.rules import Faults, Rule, Subject, Undecided, mention, one_of

from ..reader import active_roles

ENGINES, TP = "vllm.num_engines", "vllm.tensor_parallel_size"
SAMPLES, ESTIMATOR = "rollout.n_samples_per_prompt", "algo.advantage.estimator"
# The release from which each estimator that compares a prompt's samples refuses a single one.
_GROUPED = {"rloo": "0.5.3", "reinforce_baseline": "0.6", "group_norm": "0.6", "dr_grpo": "0.11"}
# Its tests are all in the entry point, which forks copy.
_tests = partial(Behaviour, ("cli/train_ppo_ray.py",), replaced_by="add_argument")
_NEEDS_REWARD_CODE = _tests(
    r"^args\.(remote_rm_url|reward\.remote_url)($| or )", "0.7", under="__name__|eval|dynamic_filtering"
)
_NEEDS_ASYNC = _tests(r"^args\.(async_train|train\.async_enable)$", "0.10")
_NEEDS_ENGINES = _tests(r"^args\.vllm.num_engines > 0")
_REFUSES_SLEEP = _tests(r"^not args\.vllm.enable_sleep")
_PAIRS_MATCH = _tests(r"^args\.actor.num_nodes == args\.ref.num_nodes")
_ENGINES_FILL_ACTOR = _tests(r"== args\.vllm.num_engines \* ", "0.6.1", under=r"^(?!.*gpu_memory)")
_CRITIC_DIVIDES_ACTOR = _tests(r"^actor_world_size % critic_world_size == 0", before="0.7.1")
_ENGINES_DIVIDE_ACTOR = _tests(r"^actor_world_size % args.vllm_num_engines == 0", "0.6", "0.7.1")
_ROLLOUT_DIVIDES = _tests(r"^args.rollout_batch_size % actor_world_size == 0", before="0.7.1")
_ROLLOUT_COVERS_RANKS = _tests(r"n_samples_per_prompt \* \S+ // \S+ >= args.actor", "0.7.2")


def _roles(job: Subject) -> list[str]:
    roles = active_roles(job.settings)
    if isinstance(roles, Value):
        raise Undecided(roles)
    return roles


def _shape(job: Subject, role: str) -> tuple[int, int]:
    return job.size(f"{role}.num_nodes"), job.size(f"{role}.num_gpus_per_node")


def _gpus(job: Subject, role: str) -> int:
    nodes, gpus = _shape(job, role)
    return nodes * gpus


def _copy_size(job: Subject) -> int:
    """The GPUs that work on the same samples."""
    return job.size("ds.ring_attn_size", 1) * job.size("ds.tensor_parallel_size", 1)


def models_are_named(job: Subject) -> Faults:
    """A model is named, and a reward model, function or server."""
    needed = {"actor.model_name_or_path": "the model to train"}
    if "reward" in _roles(job):
        needed["reward.model_name_or_path"] = f"a reward model, or {job.settings.spell('reward.remote_url')}"
    for key, what in needed.items():
        is_fork = key.startswith("reward") and job.settings.own_rules  # it may bring rewards by flags of its own
        if not (job.is_set(key) or job.settings.refusals or is_fork):
            flag = job.settings.spell(key)
            evidence = [mention(job.process.origin, f"{flag} is not given")]
            yield job.fault(f"OpenRLHF needs {what}.", one_of(f"{flag} PATH_OR_NAME"), evidence=evidence)


def rewards_come_from_code(job: Subject) -> Faults:
    """Evaluation and dynamic filtering have a reward function or server, from 0.7.

    Evaluation and filtering can't use a reward model that the job holds itself.
    """
    key = "eval.dataset" if job.text("eval.dataset") else "algo.dynamic_filtering_enable"
    if (job.text(key) or "False") != "False" and "reward" in _roles(job):
        flag, remote = job.settings.spell(key), job.settings.spell("reward.remote_url")
        fix = f"Remove {flag}, or give a reward function or server:" + to_paste(f"{remote} FILE_OR_URL")
        yield job.fault(f"OpenRLHF refuses {flag} without {remote}.", fix, about=key)


def needs_async(job: Subject) -> Faults:
    """Partial rollouts and over-sampling have async training, from 0.10."""
    partial, larger = "train.partial_rollout_enable", "rollout.vllm_generate_batch_size"
    if job.on("train.async_enable"):
        return
    for key, used in ((partial, job.on(partial)), (larger, job.size(larger, 0) > job.size("rollout.batch_size"))):
        if used:
            what = job.settings.spell(key) + (" above the rollout batch" if key == larger else "")
            fix = one_of(job.settings.spell("train.async_enable"))
            yield job.fault(f"OpenRLHF takes {what} only in async training.", fix, about=key)


def engines_are_given(job: Subject) -> Faults:
    """Packing has vLLM engines."""
    if job.process.engine is None and job.on("ds.packing_samples") and not job.settings.refusals:
        message = f"OpenRLHF refuses {job.settings.spell('ds.packing_samples')} without vLLM engines."
        yield job.fault(message, one_of(job.edit(ENGINES, 1)), about="ds.packing_samples")


def colocated_pairs(job: Subject) -> Faults:
    """Colocated pairs have the same nodes x GPUs."""
    roles, pairs = _roles(job), []
    if "ref" in roles and (job.on("train.colocate_actor_ref") or job.on("train.colocate_all")):
        pairs.append(("actor", "ref"))
    if "critic" in roles and job.on("train.colocate_critic_reward"):
        pairs.append(("critic", "reward"))
    for first, second in pairs:
        pair = job.afresh()
        if (shape := _shape(pair, first)) != (other := _shape(pair, second)):
            keys = (f"{second}.num_nodes", f"{second}.num_gpus_per_node")
            message = (
                f"The {first} and the {second} are colocated, so OpenRLHF needs them on the same nodes x GPUs; "
                f"they have {shape[0]} x {shape[1]} and {other[0]} x {other[1]}."
            )
            yield pair.fault(message, one_of(" ".join(map(job.edit, keys, shape))))


def colocated_engines(job: Subject) -> Faults:
    """With all models colocated and no async training, engines x TP equals the actor's GPUs."""
    if not job.on("train.colocate_all") or job.on("train.async_enable") or job.process.engine is None:
        return
    actor, engines, tp = _gpus(job, "actor"), job.size(ENGINES), job.size(job.process.engine.tp)
    if actor != engines * tp:
        size = tp if actor % tp == 0 else 1
        fix = one_of(f"{job.edit(ENGINES, actor // size)} {job.edit(TP, size)}")
        message = (
            f"With all models colocated, the engines must fill the actor's {actor} GPUs exactly; "
            f"{engines} engines x TP {tp} take {engines * tp}."
        )
        refused = job.does(_ENGINES_FILL_ACTOR)
        if refused or not (job.release.source or job.settings.own_code):
            yield job.fault(message, fix, about=ENGINES, certain=refused)


def roles_fit_the_actors_gpus(job: Subject) -> Faults:
    """A critic or reward model that is colocated with the actor asks for no more GPUs (warns)."""
    if not job.on("train.colocate_all") or job.on("train.colocate_critic_reward"):
        return
    for role in (role for role in _roles(job) if role in ("critic", "reward")):
        if (gpus := _gpus(job, role)) > (actor := _gpus(job, "actor")):
            keys = (f"{role}.num_nodes", f"{role}.num_gpus_per_node")
            message = f"The {role} is colocated with the actor, but asks for {gpus} GPUs of the actor's {actor}."
            fix = one_of(" ".join(map(job.edit, keys, _shape(job, "actor"))))
            yield job.fault(message, fix, about=keys[1], certain=False)


def early_ratios(job: Subject) -> Faults:
    """Up to 0.7.0, the critic's GPUs divide the actor's, and of engines and actor one divides the other."""
    if not job.does(_CRITIC_DIVIDES_ACTOR):
        return
    actor = _gpus(job, "actor")
    if "critic" in _roles(job) and actor % (critic := _gpus(job, "critic")):
        edits = job.nearest("critic.num_gpus_per_node", lambda size: actor % (size * _shape(job, "critic")[0]) == 0)
        message = f"{job.release} needs the critic's {critic} GPUs to divide the actor's {actor}."
        yield job.fault(message, one_of(*edits, otherwise="Give the critic fewer nodes."))
    engines = job.size(ENGINES) if job.process.engine else 1
    if actor % engines and engines % actor and job.does(_ENGINES_DIVIDE_ACTOR):
        edits = job.nearest(ENGINES, lambda number: actor % number == 0 or number % actor == 0)
        message = f"{job.release} needs one of the {engines} engines and the actor's {actor} GPUs to divide the other."
        yield job.fault(message, one_of(*edits), about=ENGINES)


def training_layout(job: Subject) -> Faults:
    """Ring attention x DeepSpeed TP divides each role's GPUs."""
    if (size := _copy_size(job)) == 1:
        return
    for role in _roles(job):
        if (gpus := _gpus(job, role)) % size:
            message = f"The {role}'s {gpus} GPUs can't be split into groups of {size} (ring attention x DeepSpeed TP)."
            edits = job.nearest(f"{role}.num_gpus_per_node", lambda number: number % size == 0)
            yield job.fault(message, one_of(*edits), about=f"{role}.num_gpus_per_node")


def sleep_with_async(job: Subject) -> Faults:
    """Async training has no vLLM sleep."""
    if job.on("train.async_enable") and job.on("train.colocate_all") and job.on("vllm.enable_sleep"):
        fix = "Remove:" + to_paste(job.settings.spell("vllm.enable_sleep"))
        yield job.fault("OpenRLHF refuses vLLM's sleep mode in async training.", fix, about="vllm.enable_sleep")


def samples_per_prompt(job: Subject) -> Faults:
    """Estimators that compare samples, and dynamic filtering, get more than one a prompt."""
    estimator, filters = job.text(ESTIMATOR) or "", job.on("algo.dynamic_filtering_enable")
    if (estimator in _GROUPED or filters) and job.size(SAMPLES) == 1:
        asserted = _tests(r"n_samples_per_prompt > 1", _GROUPED.get(estimator, "0"), under=f"__name__|'{estimator}'")
        refused = filters or job.does(asserted)
        what = estimator if estimator in _GROUPED else "Dynamic filtering"
        outcome = "OpenRLHF refuses a single one" if refused else "a single one teaches nothing"
        message = f"{what} compares the samples of each prompt, and {outcome}."
        yield job.fault(message, one_of(job.edit(SAMPLES, 4)), about=SAMPLES, certain=refused)


def rollout_batch(job: Subject) -> Faults:
    """A rollout gives each actor rank at least one micro batch; up to 0.7.0, the GPUs divide it."""
    key, micro_key = "rollout.batch_size", "rollout.micro_batch_size"
    batch, gpus = job.size(key), _gpus(job, "actor")
    if batch % gpus and job.does(_ROLLOUT_DIVIDES):
        message = f"The rollout batch of {batch} is not a multiple of the actor's {gpus} GPUs, which OpenRLHF refuses."
        yield job.fault(message, one_of(*job.nearest(key, lambda number: number % gpus == 0)), about=key)
    if job.does(_ROLLOUT_COVERS_RANKS):
        samples, micro, ranks = job.size(SAMPLES), job.size(micro_key), gpus // _copy_size(job)
        if batch * samples // micro < ranks:
            message = (
                f"A rollout's {batch * samples} samples make {batch * samples // micro} micro batches of {micro}, "
                f"fewer than the {ranks} actor ranks, which OpenRLHF refuses."
            )
            edits = job.nearest(micro_key, lambda number: batch * samples // number >= ranks)
            edits += job.nearest(key, lambda number: number * samples // micro >= ranks)
            yield job.fault(message, one_of(*edits), about=micro_key)


def train_batch(job: Subject) -> Faults:
    """Without dynamic batching, the train batch is a multiple of micro batch x ranks."""
    key = "train.batch_size"
    if job.on("train.dynamic_batch_enable"):
        return
    batch, micro, size = job.size(key), job.size("train.micro_batch_size"), _copy_size(job)
    ranks = {role: _gpus(job, role) // size or 1 for role in _roles(job) if role in ("actor", "critic")}

    def works(number: int) -> bool:
        return all(number % (micro * count) == 0 for count in ranks.values())

    if role := next((role for role, count in ranks.items() if batch % (micro * count)), None):
        message = (
            f"The train batch of {batch} is not a multiple of {micro * ranks[role]} (a micro batch of {micro} x "
            f"{ranks[role]} {role} ranks), which DeepSpeed refuses."
        )
        yield job.fault(message, one_of(*job.nearest(key, works)), about=key)


RULES = (
    Rule("config-key", "the models", models_are_named, lasting=True),
    Rule("config-key", "the rewards", rewards_come_from_code, lasting=True, rests_on=_NEEDS_REWARD_CODE),
    Rule("config-key", "async training", needs_async, rests_on=_NEEDS_ASYNC),
    Rule("config-key", "the engines", engines_are_given, lasting=True, rests_on=_NEEDS_ENGINES),
    Rule("config-key", "the sleep mode", sleep_with_async, lasting=True, rests_on=_REFUSES_SLEEP),
    Rule("parallel-layout", "the layout of the roles", colocated_pairs, lasting=True, rests_on=_PAIRS_MATCH),
    Rule("parallel-layout", "the layout of the roles", colocated_engines, lasting=True),
    Rule("parallel-layout", "the layout of the roles", roles_fit_the_actors_gpus),
    Rule("parallel-layout", "the layout of the roles", early_ratios),
    Rule("parallel-layout", "the layout of the roles", training_layout, lasting=True),
    Rule("batch-config", "the batch sizes", samples_per_prompt),
    Rule("batch-config", "the batch sizes", rollout_batch),
    Rule("batch-config", "the batch sizes", train_batch, lasting=True),
)
