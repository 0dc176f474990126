"""An ms-swift trainer against its GPUs, its engine, and the servers that it calls."""

from rldoctor.plugin import Role, count, edit, known, to_paste
from rldoctor.plugin.rules import (
    Faults,
    Inapplicable,
    Rule,
    Subject,
    device_edit,
    may_overlap,
    mention,
    one_of,
    other_tp,
    server_of,
    visible_count,
)

from .. import framework
from ..command import NODES, RANKS
from ..keys import MEGATRON, RLHF
from ..parser import name_here
from ..server import GROUP_PORT_KEY
from ..trainer import COLOCATE, GENERATING, HOST, PORT, SERVER, URL, rollout_mode
from .base import has_teacher, listed, only, ranks, tests

_GPUS_DIVIDE = tests("n_gpu % local_world_size == 0")
_SPARE_GPUS = tests(r"device_count == local_world_size \+ num_infer_workers", "3.2.2", "3.5")
# What can't work on a model that is spread over several GPUs of one process.
_NEED_ONE_GPU = {"use_vllm": "vLLM", "deepspeed": "DeepSpeed", "fsdp": "FSDP", "use_liger_kernel": "Liger"}


def processes_fit_gpus(trainer: Subject) -> Faults:
    """The processes divide the visible GPUs; with vLLM, DeepSpeed, FSDP or Liger, there is one for each."""
    only(trainer, RLHF)
    process, settings = trainer.process, trainer.settings
    fast = trainer.release.before("3.6") and (trainer.on("use_vllm") or trainer.on("use_lmdeploy"))
    if fast or "SWIFT_SINGLE_DEVICE_MODE" in process.env or process.launched_by("srun") or trainer.on("use_cpu"):
        return
    (visible, source), processes = visible_count(trainer), trainer.size(process.gpus)
    if visible <= processes:
        return
    given = {key: known(settings.given.get(key)) for key in _NEED_ONE_GPU}
    users = [_NEED_ONE_GPU[key] for key, text in given.items() if text and known(settings.boolean(key)) is not False]
    if visible % processes:
        problem = "ms-swift refuses GPUs that it can't share out evenly"
    elif users and trainer.release.since("3.6"):
        problem = f"ms-swift would spread each model over {visible // processes}, which it refuses with {users[0]}"
    else:
        return
    message = f"The {process.name} sees {visible} GPUs with {processes} process{'es' * (processes > 1)}, and {problem}."
    seen = (known(process.env.get("CUDA_VISIBLE_DEVICES")) or "").split(",")[:processes]
    fewer = [device_edit(process, list(map(int, seen)))] if all(map(str.isdecimal, seen)) else []
    yield trainer.fault(message, one_of(*filter(None, [edit(process.gpus, visible), *fewer])), evidence=[source])


def gpus_for_inference_workers(trainer: Subject) -> Faults:
    """Before 3.5, the visible GPUs are the processes plus `num_infer_workers`, or all three numbers are equal."""
    only(trainer, RLHF, method="grpo")
    if "num_infer_workers" not in trainer.settings.defaults or trainer.is_set(HOST):
        return
    if not (trainer.on("use_vllm") or trainer.on("use_lmdeploy")):
        return
    (visible, source), processes = visible_count(trainer), trainer.size(trainer.process.gpus)
    workers = trainer.size("num_infer_workers")
    if visible != (processes if visible == workers else processes + workers):
        message = f"{processes} training and {workers} inference processes don't make up the {visible} visible GPUs."
        fix = one_of(trainer.edit("num_infer_workers", visible - processes if visible > processes else visible))
        yield trainer.fault(message, fix, evidence=[source])


def nodes_can_meet(trainer: Subject) -> Faults:
    """`NODE_RANK` is below `NNODES`, and a job on several nodes has a `NODE_RANK`."""
    only(trainer, RLHF, MEGATRON)
    process = trainer.process
    if not (process.nodes and process.nodes.origin.setting == NODES) or process.env_uncertain:
        return
    nodes, rank = trainer.size(process.nodes), process.env.get("NODE_RANK")
    if rank is None and nodes > 1:
        message = f"{NODES} is {nodes} and NODE_RANK is not set, so every node takes rank 0 and waits for the others."
        fix = f"Unless your platform sets it, give each node its own NODE_RANK, from 0 to {nodes - 1}."
        yield trainer.fault(message, fix, certain=False)
    elif rank and (text := trainer.need(rank)).isdecimal() and int(text) >= nodes:
        message = f"NODE_RANK is {text}, but a job of {count(nodes, 'node')} has no rank above {nodes - 1}."
        yield trainer.fault(message, f"Number the nodes from 0, or raise {NODES}.", about=rank)


def ranks_reach_the_command(trainer: Subject) -> Faults:
    """`swift rlhf` is not itself under torchrun, with `NPROC_PER_NODE` set too (warns)."""
    program = trainer.process.program
    if program and program.launchers.count("torchrun") > 1:
        message = f"With {RANKS} set, each process of the outer torchrun starts a torchrun of its own."
        yield trainer.fault(message, "Run the command without torchrun in front.", certain=False)


def colocated_layout(trainer: Subject) -> Faults:
    """In colocate mode, TP divides the processes."""
    engine = trainer.process.engine
    if engine is None or not engine.colocated or (tp := trainer.size(engine.tp)) == 1:
        return
    if (processes := ranks(trainer)) % tp:
        message = f"In colocate mode ms-swift splits its processes into engines of {tp}, and it has {processes}."
        edits = other_tp(trainer, engine.tp, lambda size: processes % size == 0)
        yield trainer.fault(message, one_of(*edits), about=engine.tp)


def completions_fit(trainer: Subject) -> Faults:
    """`max_completion_length` is within the engine's length (warns)."""
    only(trainer, RLHF, MEGATRON)
    engine = (server_of(trainer.process, trainer.processes) or trainer.process).engine
    if engine is None or engine.max_model_len is None:
        return
    limit, completion = trainer.need(engine.max_model_len), trainer.size("max_completion_length")
    if completion > limit > 0:
        message = f"Completions may take {completion} tokens, but the engine stops at {limit}, with the prompt."
        enough = completion + trainer.afresh().size("max_length", 1024)
        yield trainer.fault(message, one_of(edit(engine.max_model_len, enough)), certain=False)


def servers_are_listed_alike(trainer: Subject) -> Faults:
    """There are as many server ports and group ports as servers."""
    only(trainer, RLHF, MEGATRON)
    if rollout_mode(trainer.settings) != SERVER:
        return
    urls = listed(trainer, URL)
    servers = len(urls or listed(trainer, HOST))
    for key in (GROUP_PORT_KEY,) if urls else (PORT, GROUP_PORT_KEY):
        if (ports := len(listed(trainer, key))) and servers and ports != servers:
            message = f"The trainer names {count(servers, 'server')}, but {key} has {count(ports, 'port')}."
            yield trainer.fault(message, f"Give --{key} one port for each server, in the same order.", about=key)


def server_is_used(trainer: Subject) -> Faults:
    """A rollout server that the job starts is called by its trainer (warns)."""
    only(trainer, RLHF, MEGATRON)
    if trainer.text("rlhf_type") not in GENERATING or has_teacher(trainer):
        return
    if any(other.sync and other.role is Role.TRAINER for other in trainer.processes):
        return
    if rollout_mode(trainer.settings) != COLOCATE and trainer.on("use_vllm"):
        return
    for server in trainer.processes:
        if server.role is Role.SERVER and server.framework == framework.id and may_overlap(trainer.process, server):
            message = f"The job starts the {server.name}, but the trainer generates by itself and will never call it."
            fix = "To use the server, set:" + to_paste("--use_vllm true", "--vllm_mode server", f"--{HOST} 127.0.0.1")
            yield trainer.fault(message, fix, evidence=[mention(server.origin, "it starts here")], certain=False)
            return


def server_speaks_protocol(trainer: Subject) -> Faults:
    """The server that the trainer calls is `swift rollout`."""
    server = server_of(trainer.process, trainer.processes)
    if server and server.program and server.framework != framework.id:
        message = f"ms-swift sends prompts and weights by routes that the {server.name} does not have."
        fix = "Start its own server instead:" + to_paste(f"swift rollout --model {known(server.model) or 'MODEL'}")
        started = mention(server.origin, f"the job starts the {server.name} on the port that the trainer calls")
        yield trainer.fault(message, fix, evidence=[started], others=[server])


def adapters_fit_server(trainer: Subject) -> Faults:
    """A server that takes adapters has a `vllm_max_lora_rank` of at least the trainer's `lora_rank`."""
    server = server_of(trainer.process, trainer.processes)
    if server is None or server.settings is None or not known(server.settings.boolean("vllm_enable_lora")):
        raise Inapplicable
    if trainer.text(name_here(trainer.settings, "tuner_type")) != "lora" or trainer.is_set("adapters"):
        return
    most = server.settings.integer("vllm_max_lora_rank")
    if (rank := trainer.size("lora_rank")) > trainer.size(most):
        message = f"The trainer sends adapters of rank {rank}, and the server takes none above {known(most)}."
        enough = next((size for size in (8, 16, 32, 64, 128, 256, 320, 512) if size >= rank), rank)
        yield trainer.fault(message, "Start the server with:" + to_paste(edit(most, enough)), others=[server])


RULES = (
    Rule("parallel-layout", "the processes against the GPUs", processes_fit_gpus, rests_on=_GPUS_DIVIDE),
    Rule("parallel-layout", "the processes against the GPUs", gpus_for_inference_workers, rests_on=_SPARE_GPUS),
    Rule("parallel-layout", "the nodes' ranks", nodes_can_meet, lasting=True),
    Rule("parallel-layout", "the launcher", ranks_reach_the_command),
    Rule("parallel-layout", "the parallel layout", colocated_layout, lasting=True),
    Rule("context-overflow", "the context length", completions_fit),
    Rule("config-key", "the servers' ports", servers_are_listed_alike, lasting=True),
    Rule("config-key", "the rollout mode", server_is_used),
    Rule("server-api-mismatch", "the kind of server", server_speaks_protocol, lasting=True),
    Rule("weight-sync-mismatch", "the adapters' rank", adapters_fit_server, lasting=True),
)
