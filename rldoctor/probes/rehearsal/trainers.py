"""Run transformers' `Trainer`, and whatever is built on it, for one step on one CPU."""

from __future__ import annotations

import functools
import gc
import os
import re
import traceback
from collections.abc import Callable
from typing import Any

from . import afterwards, events, own_steps, saving
from .failures import excuse, excusers, fail
from .hooks import silence, when_imported, wrap
from .plan import Plan

# Settings that need GPUs, other ranks or the hub, with the values that they get.
_ON_ONE_CPU = {
    **dict.fromkeys(("bf16", "fp16", "bf16_full_eval", "fp16_full_eval", "torch_compile", "use_liger_kernel"), False),
    **dict.fromkeys(("use_liger_loss", "push_to_hub", "dataloader_pin_memory", "activation_offloading"), False),
    **dict.fromkeys(("tf32", "deepspeed", "ddp_backend", "parallelism_config"), None),
    **dict.fromkeys(("torch_compile_mode", "torch_compile_backend"), None),
}
_GPU_OPTIMIZERS = ("bit", "paged", "apex", "fused", "bnb")
_EVALUATED_ROWS = 2


class Script:
    """What a framework does with one of its trainers. This one is for any other: one step, and the program goes on."""

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        # The cause of an error in the step that `explain` does not know.
        self.suspicion: str | None = None
        # What the job's own callbacks and methods would have had more of, or None.
        self.lacking: str | None = "its whole batch"

    def shrink(self) -> None:
        """Called once, before the trainer first trains or evaluates, while its settings are still the job's."""
        args = self.trainer.args
        args.gradient_accumulation_steps = 1
        set_batch_sizes(self.trainer, min(args.per_device_train_batch_size, 2), 1)

    def is_last_step(self) -> bool:
        """Called after each step. Code of the job's own gets two whole ones, since it often acts on the one before."""
        state = self.trainer.state
        return bool(self.lacking or state.global_step >= min(2, state.max_steps))

    def end(self) -> None:
        """Called after the last step, its log and its evaluation."""
        if _plan and _plan.framework is None and not _awaited:
            events.finish(f"one step of {type(self.trainer).__name__} ran")


_plan: Plan | None = None
_choosers: list[Callable[[Any], Script | None]] = []
_scripts: dict[int, Script] = {}
_awaited: set[str] = set()


def direct(chooser: Callable[[Any], Script | None]) -> None:
    """Have `chooser(trainer)` asked for each trainer's Script. It gives None for one that is not its framework's."""
    _choosers.append(chooser)


def await_trainer(name: str) -> None:
    """Say that the program has imported a framework's trainer, so that it goes on after others, such as a warm-up's."""
    _awaited.add(name)


def set_batch_sizes(trainer: Any, train: int, evaluate: int) -> None:
    trainer.args.per_device_train_batch_size = trainer._train_batch_size = train
    trainer.args.per_device_eval_batch_size = evaluate


def adapt(plan: Plan) -> None:
    global _plan
    _plan = plan
    for name in ("ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_FSDP", "ACCELERATE_MIXED_PRECISION"):
        os.environ.pop(name, None)
    if plan.world_size != 1:
        events.stand_in(f"one process for {plan.world_size or 'all'} ranks")
    if plan.world_size is None:
        excuse("divisible|must divide", "the number of ranks is not known before the job runs")
    excusers.append(_misses_a_checkpoint)
    when_imported("transformers.training_args", lambda module: _adapt_arguments(module.TrainingArguments, plan))
    when_imported("transformers.trainer", lambda module: _adapt_trainer(module, plan))


def _misses_a_checkpoint(error: BaseException) -> str | None:
    """Excuse a search for a checkpoint that a trainer would have saved by then."""
    trained = (script.trainer for script in _scripts.values() if script.trainer.state.global_step)
    if not any(trainer.args.save_strategy != "no" for trainer in trained):
        return None
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    asked = [
        value for frame in frames[1:] for value in frame.f_locals.values() if isinstance(value, (str, os.PathLike))
    ]
    lines = (one.line or "" for one in traceback.extract_tb(error.__traceback__)[-1:])
    is_sought = any(re.search(r"checkpoint-[\d{*]|_checkpoint\(", str(text)[:1000]) for text in (error, *asked, *lines))
    return "it needs a checkpoint, and the rehearsal saves none" if is_sought else None


def _adapt_arguments(arguments: Any, plan: Plan) -> None:
    def world_size(args: Any) -> int:
        """The job's own until its batch is shrunk, so that the framework checks the true batch sizes."""
        is_shrunken = any(script.trainer.args is args for script in _scripts.values())
        return 1 if is_shrunken else plan.world_size or getattr(args, "num_generations", None) or 1

    arguments.world_size = property(world_size)

    @wrap(arguments, "__post_init__")
    def _(original: Any, args: Any) -> None:
        events.stage("settings")
        # Asking for both is the job's own mistake, which the original reports.
        both = {"bf16": True, "fp16": True} if args.bf16 and args.fp16 else {}
        _fit_one_cpu(args, plan)
        vars(args).update(both)
        original(args)


def _fit_one_cpu(args: Any, plan: Plan) -> None:
    from transformers.training_args import OptimizerNames

    for name in ("deepspeed", "fsdp"):
        if getattr(args, name, None):
            events.stand_in(f"plain training for {name}")
            setattr(args, name, getattr(type(args), name, None))
    vars(args).update({name: value for name, value in _ON_ONE_CPU.items() if getattr(args, name, None)})
    args.use_cpu = not plan.gpus
    optimizer = str(getattr(args.optim, "value", args.optim))
    if optimizer in list(OptimizerNames) and any(word in optimizer for word in _GPU_OPTIMIZERS):
        args.optim = OptimizerNames.ADAMW_TORCH


def _adapt_trainer(module: Any, plan: Plan) -> None:
    silence(module.Trainer, "_save_checkpoint", "push_to_hub", "init_hf_repo")

    @wrap(module, "get_reporting_integration_callbacks")
    def no_trackers(original: Any, report_to: Any) -> list[Any]:
        from transformers import integrations

        for name, callback in zip(report_to or (), original(report_to)):
            if not getattr(integrations, f"is_{name}_available", lambda: True)():
                __tracebackhide__ = True
                callback()  # raises what the job would get
        return []

    @wrap(module.Trainer, "__init__")
    def build(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> None:
        events.stage("trainer")
        for given in (*args, *kwargs.values()):
            if isinstance(given, module.TrainingArguments):
                _fit_one_cpu(given, plan)
        original(trainer, *args, **kwargs)
        # On the object, so that a subclass's own methods are covered.
        wrap(trainer, "train")(lambda original, *args, **kwargs: _train(original, trainer, *args, **kwargs))
        for name in ("get_eval_dataloader", "get_test_dataloader"):
            wrap(trainer, name)(lambda original, *args, **kwargs: _few_batches(original, trainer, *args, **kwargs))


def _script_for(trainer: Any) -> Script:
    if id(trainer) not in _scripts:
        script = next(filter(None, (chooser(trainer) for chooser in _choosers)), Script(trainer))
        args = trainer.args
        args.dataloader_num_workers, args.dataloader_prefetch_factor = 0, None
        args.dataloader_persistent_workers = False
        script.shrink()
        gc.freeze()  # the trainer collects garbage as it starts, which would walk all that was imported
        _scripts[id(trainer)] = script
    return _scripts[id(trainer)]


def _few_batches(original: Any, trainer: Any, dataset: Any = None, **named: Any) -> Any:
    _script_for(trainer)
    dataset = next(iter(named.values()), dataset)
    if dataset is None or isinstance(dataset, str):
        dataset = trainer.eval_dataset[dataset] if dataset else trainer.eval_dataset
    if hasattr(dataset, "take"):
        dataset = dataset.take(min(_EVALUATED_ROWS, len(dataset)) if hasattr(dataset, "__len__") else _EVALUATED_ROWS)
    elif hasattr(dataset, "__len__"):
        dataset = [dataset[index] for index in range(min(_EVALUATED_ROWS, len(dataset)))]
    return original(dataset)


def _train(original: Any, trainer: Any, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    from transformers import TrainerCallback

    _require_checkpoint(trainer, resume_from_checkpoint)
    script = _script_for(trainer)
    is_over = False

    class Conductor(TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            nonlocal is_over
            is_over = script.is_last_step()
            control.should_training_stop, control.should_save = is_over, False
            if is_over and args.logging_strategy != "no" and not control.should_log:
                control.should_log, script.lacking = True, script.lacking or "more steps before its first log"
            control.should_evaluate = is_over and getattr(args, "eval_strategy", "no") != "no"
            if control.should_evaluate:
                script.lacking = script.lacking or "more steps, or its whole evaluation set"
                events.stage("evaluation")

    @wrap(trainer, "_maybe_log_save_evaluate")
    def _(original: Any, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        if is_over:
            own_steps.judge_later_events(trainer)
            saving.judge(trainer)
            afterwards.judge(trainer)
            script.end()

    _judge_learning(trainer)
    trainer.add_callback(Conductor())
    events.stage("step", cause=script.suspicion)
    try:
        result = original(*args, **kwargs)
    except Exception as error:
        is_doubtful = script.lacking and own_steps.may_need_more(error)
        # Here, before a handler of the job's saves or uploads anything.
        fail(error, doubt=f"its own code may need {script.lacking}" if is_doubtful else None)
    if not is_over:
        events.stop("its train() returned with no step that the rehearsal could follow")
    excusers.append(functools.partial(_lacks_training, events.stages.count("trainer")))
    return result


def _lacks_training(built: int, error: BaseException) -> str | None:
    """Excuse a test of what a warm-up has learnt, until the next trainer is built."""
    is_test = isinstance(error, (AssertionError, ZeroDivisionError)) and events.stages.count("trainer") == built
    return "it may need the model that its first training gives" if is_test else None


def _judge_learning(trainer: Any) -> None:
    """A callback may yet change any of these, so none fails."""
    args, weights = trainer.args, getattr(trainer, "reward_weights", None)
    if not any(weight.requires_grad for weight in trainer.model.parameters()):
        message = "Every parameter of the model is frozen as training starts, so no step can change it."
        fix = "Leave some with requires_grad=True. PeftModel.from_pretrained needs is_trainable=True."
    elif args.learning_rate == 0 and trainer.optimizer is None:
        message = "The learning rate is 0, so no step changes the model."
        fix = "Set learning_rate; 1e-6 is usual for a whole model."
    elif args.num_train_epochs == 0 and args.max_steps <= 0:
        message, fix = "The job trains for 0 epochs, so it makes no step.", "Set num_train_epochs or max_steps."
    elif hasattr(weights, "any") and len(weights) and not weights.any():  # type: ignore[union-attr, arg-type]
        message, fix = "Every reward has the weight 0, so every advantage is zero.", "Correct reward_weights."
    else:
        return
    events.finding("no-learning-signal", "warn", message, fix)


def _require_checkpoint(trainer: Any, checkpoint: Any) -> None:
    """A checkpoint does not fit the shrunken model, so it is only looked for."""
    __tracebackhide__ = True
    from transformers.trainer_utils import get_last_checkpoint

    folder = trainer.args.output_dir
    if checkpoint is True and not (os.path.isdir(folder) and get_last_checkpoint(folder)):
        raise ValueError(f"No valid checkpoint found in output directory ({folder})")
    if checkpoint and isinstance(checkpoint, (str, os.PathLike)) and not os.path.isdir(checkpoint):
        raise ValueError(f"Can't find a valid checkpoint at {checkpoint}")
    if checkpoint:
        events.stand_in("a fresh start for the checkpoint")
