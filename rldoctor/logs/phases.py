"""Say in which phase of the job an event happened."""

import re

from ..causes import Phase, load_log_data
from .events import Event
from .lines import Line
from .milestones import Kind
from .tracebacks import Traceback

# The first that is among a traceback's functions decides, since a training step can hold the rollout and the sync.
_PHASE_OF_CODE = {
    Phase.CHECKPOINT: r"(?:save|load|from)_(?:\w+_)?(?:checkpoint|ckpt)|save_model|save_pretrained|^_?save$",
    Phase.WAKE_UP: r"wake_up|resume_memory",
    Phase.WEIGHT_SYNC: r"init_communicator|update_(?:weight|named_param|params)|to_vllm|sync_\w*weights"
    r"|weight_transfer",
    Phase.START_UP: r"init_(?:model|worker|device|process_group|distributed)|from_pretrained|load_model"
    r"|engine_startup|rendezvous|^__post_init__$|parse_args|initialize_kv_cache|launch_server|_build_rollout"
    r"|_move_model_to_device|prepare_deepspeed|^prepare_model$",
    Phase.ROLLOUT: r"generate|execute_model|rollout$|^_?sample$|compute_score|_rewards?$",
    Phase.UPDATE: r"backward|compute_loss|training_step|optimizer_step|log_prob"
    r"|train_batch|_inner_training_loop",
}
_PHASE_OF_WORDS = {
    Phase.CHECKPOINT: r"(?i)saving (?:\w+ )?(?:checkpoint|model)|resuming from",
    Phase.WAKE_UP: r"(?i)wak(?:e|ing)[ _-]?up",
    Phase.WEIGHT_SYNC: r"(?i)(?:sync|broadcast|updat)\w* (?:\w+ )?weights\b|weight[ -](?:sync|update)",
    Phase.START_UP: r"(?i)loading (?:\w+ )?(?:checkpoint shards|model|weights)|initializ|failed to start|not up yet",
    Phase.ROLLOUT: r"Processed prompts|(?i:generating (?:rollouts|completions|sequences))",
}


def phase_of(event: Event, process: str | None) -> Phase | None:
    """Find the phase in the event's traceback, or else in the last words of the process that it befell."""
    file = event.file
    start = event.first_line.index
    steps = [each.line.index for each in file.milestones if each.kind in (Kind.STEP, Kind.SERVING)]
    last_step = max((index for index in steps if index < start), default=-1)
    # A message from native code comes just before the traceback that it causes.
    nearby = (file.traceback_of.get(line) for line in file.lines[start : start + 10])
    traceback = event.traceback or next(filter(None, nearby), None)
    phase = _phase_of_code(traceback, has_started=last_step >= 0) if traceback else None
    recent = [
        line
        for line in file.lines[max(start - 12, last_step, 0) : start]
        if line.label in ("", process, event.line.label)
    ]
    return phase or _phase_of_words([event.line, *reversed(recent)], has_started=last_step >= 0)


def _phase_of_code(traceback: Traceback, has_started: bool) -> Phase | None:
    functions = [frame.function for frame in traceback.frames]
    called = [name for line in traceback.code for name in re.findall(r"\.(\w+)\(", line.message[:300])]
    remote = [name for line in traceback.lines for name in re.findall(r"ray::\w+\.(\w+)\(\)", line.message[:1000])]
    names = "\n".join({*functions, *called, *remote})
    for phase, common in _PHASE_OF_CODE.items():
        patterns = (common, *(pattern for data in load_log_data() for pattern in data.phases.get(phase, ())))
        if any(re.search(pattern, names, re.MULTILINE) for pattern in patterns):
            # An engine loads its first weights with the code that later takes the trainer's.
            return Phase.WEIGHT_SYNC if phase is not Phase.START_UP and "load_weights" in names.split() else phase
    is_importing = "<module>" in functions[1:] or any(
        "Import" in each.name or "Module" in each.name for each in traceback.chain
    )
    return Phase.START_UP if not has_started and (is_importing or "__init__" in functions[:4] + remote) else None


def _phase_of_words(lines: list[Line], has_started: bool) -> Phase | None:
    for line in lines:
        has_started = has_started or "?it/s]" in line.message  # the training bar, before its first step
        for phase, pattern in _PHASE_OF_WORDS.items():
            if re.search(pattern, line.message[:500]) and not (phase is Phase.START_UP and has_started):
                return phase
    return None
