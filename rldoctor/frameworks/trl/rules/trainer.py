"""What TRL's trainers demand of their settings."""

from rldoctor.plugin import PortUse, Role, known, to_paste
from rldoctor.plugin.readers import Behaviour
from rldoctor.plugin.rules import (
    Faults,
    Inapplicable,
    Rule,
    Subject,
    may_overlap,
    mention,
    one_of,
    other_tp,
    visible_count,
)

from ..keys import SERVER
from ..trainer import rollout_mode

PER_DEVICE, ACCUMULATION = "per_device_train_batch_size", "gradient_accumulation_steps"
GENERATIONS, STEPS, GENERATION_BATCH = "num_generations", "steps_per_generation", "generation_batch_size"
# The trainer made this test up to 0.17, and its config has since.
_GROUPS_FIT = Behaviour(
    ("trainer/grpo_*.py", "trainer/rloo_*.py"), r"num_generations not in possible_values|% \S*num_generations != 0"
)
_SERVER_KEYS = ("vllm_server_base_url", "vllm_server_host", "vllm_server_port", "vllm_group_port")


def _ranks(trainer: Subject) -> int:
    return trainer.size(trainer.process.gpus) * trainer.size(trainer.process.nodes, 1)


def _generations(trainer: Subject) -> int:
    """The completions of a prompt, for the trainers that group by prompt and in the releases that check it."""
    first = {"grpo": "0.15", "rloo": "0.22"}.get(trainer.settings.program)
    if first is None or trainer.release.before(first) or trainer.settings.skips_validation:
        raise Inapplicable
    return trainer.need(trainer.settings.integer(GENERATIONS))


def enough_generations(trainer: Subject) -> Faults:
    """`num_generations` is at least 2 (GRPO from 0.15, RLOO from 0.22)."""
    if (generations := _generations(trainer)) < 2:
        message = f"TRL compares the completions of each prompt, so it refuses {GENERATIONS} {generations}."
        yield trainer.fault(message, one_of(trainer.edit(GENERATIONS, 2)))


def generation_batch(trainer: Subject) -> Faults:
    """`num_generations` divides the generation batch, which is a whole number of global batches."""
    if (generations := _generations(trainer)) < 2:
        return
    modern = trainer.release.since("0.18")
    if modern and trainer.is_set(GENERATION_BATCH):
        yield from _stated_generation_batch(trainer, generations)
        return
    per_device = trainer.size(PER_DEVICE)
    steps_key = STEPS if modern and trainer.is_set(STEPS) else ACCUMULATION
    steps = trainer.size(steps_key) if trainer.release.since("0.17") else 1
    if per_device * steps % generations == 0:
        return
    ranks = _ranks(trainer)
    if (batch := per_device * ranks * steps) % generations == 0:
        return
    edits = trainer.nearest(GENERATIONS, lambda number: number > 1 and batch % number == 0)
    edits += trainer.nearest(PER_DEVICE, lambda number: number * ranks * steps % generations == 0)
    factors = f"{per_device} per device x {ranks} {'process' if ranks == 1 else 'processes'}"
    if trainer.release.since("0.17"):
        edits += trainer.nearest(steps_key, lambda number: per_device * ranks * number % generations == 0)
        factors += f" x {steps} {'step' if steps == 1 else 'steps'}"
    message = f"The generation batch of {batch} ({factors}) is not a multiple of {GENERATIONS} {generations}"
    yield trainer.fault(f"{message}, which TRL refuses.", one_of(*edits))


def _stated_generation_batch(trainer: Subject, generations: int) -> Faults:
    if trainer.is_set(STEPS):
        message = f"TRL takes {GENERATION_BATCH} or {STEPS}, and refuses both together."
        evidence = [mention(trainer.settings.origin(GENERATION_BATCH), f"{GENERATION_BATCH} is set too")]
        yield trainer.fault(
            message, f"Remove {trainer.settings.origin(STEPS).setting}.", about=STEPS, evidence=evidence
        )
        return
    batch, per_device, ranks = trainer.size(GENERATION_BATCH), trainer.size(PER_DEVICE), _ranks(trainer)
    step = per_device * ranks
    fix = one_of(*trainer.nearest(GENERATION_BATCH, lambda number: number % step == number % generations == 0))
    if batch % generations:
        message = f"{GENERATION_BATCH} {batch} is not a multiple of {GENERATIONS} {generations}, which TRL refuses."
        yield trainer.fault(message, fix, about=GENERATION_BATCH)
    elif batch % step:
        # Before 0.19.1 a missing bracket left the number of processes out of TRL's test.
        tested = trainer.release.since("0.19.1") or batch % per_device != 0 or batch < step
        message = f"{GENERATION_BATCH} {batch} is not a multiple of the global batch of {step} ({per_device} x {ranks})"
        outcome = "which TRL refuses" if tested else "so TRL will generate fewer completions at a time"
        yield trainer.fault(f"{message}, {outcome}.", fix, about=GENERATION_BATCH, certain=tested)


def evaluation_batch(trainer: Subject) -> Faults:
    """With evaluation on, the generations divide the evaluation batch (warns on 0.20 and 0.21)."""
    generations, key = _generations(trainer), GENERATIONS
    if trainer.text("eval_strategy") in (None, "no", "False", "false") or generations < 2:
        return
    if trainer.release.since("0.26.1") and trainer.is_set("num_generations_eval"):
        key = "num_generations_eval"
        generations = trainer.size(key)
    per_device, ranks = trainer.size("per_device_eval_batch_size"), _ranks(trainer)
    if per_device * ranks % generations:
        tested = trainer.release.before("0.20") or trainer.release.since("0.22")
        message = (
            f"The evaluation batch of {per_device * ranks} ({per_device} per device x {ranks}) is not a multiple of "
            f"{key} {generations}, {'which TRL refuses' if tested else 'so the first evaluation is likely to fail'}."
        )
        edits = trainer.nearest("per_device_eval_batch_size", lambda number: number * ranks % generations == 0)
        yield trainer.fault(message, one_of(*edits), about="per_device_eval_batch_size", certain=tested)


def colocated_layout(trainer: Subject) -> Faults:
    """In colocate mode, TP divides the processes."""
    engine = trainer.process.engine
    if engine is None or not engine.colocated or (tp := trainer.size(engine.tp)) == 1:
        return
    if (ranks := _ranks(trainer)) % tp:
        message = (
            f"In colocate mode TRL splits its {ranks} processes into engines of {tp}, which does not come out even."
        )
        yield trainer.fault(message, one_of(*other_tp(trainer, engine.tp, lambda n: ranks % n == 0)), about=engine.tp)


def rollout_mode_is_meant(trainer: Subject) -> Faults:
    """`vllm_mode` is valid, and a server that is named or started is used (warns; it is `colocate` from 1.0)."""
    settings = trainer.settings
    if settings.program == SERVER:
        return
    value = rollout_mode(settings)
    mode = value and trainer.need(value)
    if mode not in (None, "server", "colocate", "device"):
        fix = one_of(trainer.edit("vllm_mode", "server"), trainer.edit("vllm_mode", "colocate"))
        yield trainer.fault(f"TRL's vllm_mode is server or colocate, and it refuses {mode!r}.", fix)
        return
    named = [value.evidence() for key in _SERVER_KEYS if (value := settings.given.get(key))]
    servers = [
        other for other in trainer.processes if other.role is Role.SERVER and may_overlap(trainer.process, other)
    ]
    if not any(other.calls and other.role is Role.TRAINER for other in trainer.processes):
        named += [mention(server.origin, f"the job starts the {server.name}") for server in servers if server.sync]
    if mode in (None, "colocate") and named and settings.has("vllm_server_host"):
        key = "vllm_mode" if mode else "use_vllm"
        how = "runs vLLM inside its own processes" if mode else "generates without vLLM"
        edits = [] if mode else [trainer.edit("use_vllm", True)]
        edits += [trainer.edit("vllm_mode", "server")] if known(settings.text("vllm_mode")) == "colocate" else []
        message = f"A rollout server is named, but the trainer {how} and will never contact it."
        yield trainer.fault(
            message, "To use the server, set:" + to_paste(*edits), about=key, evidence=named, certain=False
        )


def spare_gpu(trainer: Subject) -> Faults:
    """Before 0.16, one GPU is left for vLLM after the trainer's."""
    if trainer.release.since("0.16") or trainer.settings.program != "grpo" or not trainer.on("use_vllm"):
        return
    if trainer.text("vllm_device") == "auto":
        ranks, (visible, source) = _ranks(trainer), visible_count(trainer)
        if 1 < visible == ranks:
            message = f"{trainer.release} runs vLLM on the GPU after the trainer's last, and all {ranks} are training."
            fix = one_of(*trainer.nearest(trainer.process.gpus, lambda number: number < visible))
            yield trainer.fault(message, fix, evidence=[source])


def master_port_is_a_number(trainer: Subject) -> Faults:
    """Before 0.24, `MASTER_PORT` is a number for a colocated trainer with no launcher."""
    process, launchers = trainer.process, trainer.process.program.launchers if trainer.process.program else ()
    if not (process.engine and process.engine.colocated) or trainer.release.since("0.24"):
        return
    if known(process.gpus) != 1 or {"torchrun", "deepspeed"} & set(launchers):
        return
    port = process.env.get("MASTER_PORT")
    if not any(own.use is PortUse.MASTER for own in process.ports) and not trainer.need(port).strip().isdecimal():
        message = f"{trainer.release} hands MASTER_PORT to torch as it is, and torch needs a number."
        yield trainer.fault(message, one_of("export MASTER_PORT=29500"))


RULES = (
    Rule("batch-config", "the batch sizes", enough_generations, lasting=True),
    Rule("batch-config", "the batch sizes", generation_batch, lasting=True, rests_on=_GROUPS_FIT),
    Rule("batch-config", "the evaluation batch", evaluation_batch, rests_on=_GROUPS_FIT),
    Rule("parallel-layout", "the parallel layout", colocated_layout, lasting=True),
    Rule("config-key", "the rollout mode", rollout_mode_is_meant, lasting=True),
    Rule("gpu-not-visible", "the number of GPUs", spare_gpu),
    Rule("config-key", "MASTER_PORT", master_port_is_a_number),
)
