"""Judge the first checkpoint without writing it, since that is where jobs upload their models."""

from __future__ import annotations

import inspect
import tempfile
from typing import Any

from . import events
from .failures import fail, summary
from .frames import is_users

# The methods that a checkpoint goes through, in order, with their arguments (transformers/trainer.py, 4.47 to 5.x).
_CALLS: dict[str, tuple[int, dict[str, Any]]] = {
    "_save_checkpoint": (2, {}),
    "save_model": (1, {"_internal_call": True}),
    "_save": (1, {}),
}


def judge(trainer: Any) -> None:
    """Follow the save as far as the first method that is not transformers' own, which may do anything."""
    import transformers

    if trainer.args.save_strategy == "no" or not hasattr(trainer, "_determine_best_metric"):  # that came with 4.47
        return
    for name, (count, named) in _CALLS.items():
        method = getattr(trainer, name, None)
        if not inspect.ismethod(method) or not inspect.isfunction(function := inspect.unwrap(method.__func__)):
            return
        if is_users(function.__code__.co_filename):
            _judge_signature(method, name, count, named)
            return
        only_adds = name == "_save_checkpoint" and "super" in function.__code__.co_names  # such as a model card
        if not (only_adds or function.__module__.startswith("transformers.")):
            return
    # An adapter is saved without the model's generation settings.
    if getattr(type(trainer.model), "save_pretrained", None) is transformers.PreTrainedModel.save_pretrained:
        _judge_generation_config(trainer.model)


def _judge_signature(method: Any, name: str, count: int, named: dict[str, Any]) -> None:
    try:
        inspect.signature(method, follow_wrapped=False).bind(*[None] * count, **named)
    except TypeError as error:
        message = f"The first checkpoint will end the job: {name} cannot take the arguments that the trainer gives it."
        fix = "Give it the parameters (self, *args, **kwargs), and pass them on to super()."
        events.finding("user-code", "fail", message, fix, [summary(error)], method)


def _judge_generation_config(model: Any) -> None:
    __tracebackhide__ = True
    if model.can_generate():
        try:
            model.generation_config.save_pretrained(tempfile.mkdtemp())
        except ValueError as error:
            fail(error, cause="config-key", during="The job will meet this at its first checkpoint.")
