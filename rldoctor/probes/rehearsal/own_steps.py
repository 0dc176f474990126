"""The job's own code inside a training step: its callbacks, and its subclass of the trainer."""

from __future__ import annotations

import inspect
import linecache
import re
import sys
import traceback
from typing import Any

from . import events
from .failures import may_come_of_counts, summary
from .frames import is_users


def has_own_code(trainer: Any) -> bool:
    """Whether it has callbacks or a class of the job's own, or methods that the job has replaced."""
    members = (member for owner in (trainer, *type(trainer).__mro__) for member in vars(owner).values())
    functions = (member.__func__ if inspect.ismethod(member) else member for member in members)
    files = (member.__code__.co_filename for member in functions if inspect.isfunction(member))
    return bool(_own_callbacks(trainer)) or _is_own(type(trainer)) or any(map(is_users, files))


def may_need_more(error: BaseException) -> bool:
    """Whether the job's own code may have raised this for want of the batches or steps that it would have seen."""
    files = {frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)}
    source = "".join(line for file in files if is_users(file) for line in linecache.getlines(file))
    if isinstance(error, AttributeError) and (name := re.search(r"has no attribute '(\w+)'", str(error))):
        return bool(re.search(rf"\.{name[1]}\s*=[^=]", source))  # a later step may set it
    return bool(source) and may_come_of_counts(error)


def judge_later_events(trainer: Any) -> None:
    """Report a callback that cannot take the arguments of an event that comes after the rehearsal's end.

    They are not called, since this is where jobs upload their models.
    """
    saves = getattr(trainer.args, "save_strategy", "no") != "no"
    for callback in _own_callbacks(trainer):
        for event in ("on_epoch_end", "on_train_end", *["on_save"] * saves):
            method = getattr(callback, event, None)
            try:
                # CallbackHandler.call_event of transformers 4.46 to 5 passes at least these.
                named = dict.fromkeys(("model", "optimizer", "lr_scheduler", "train_dataloader", "eval_dataloader"))
                if inspect.ismethod(method):
                    inspect.signature(method, follow_wrapped=False).bind_partial(None, None, None, **named)
            except TypeError as error:
                message = f"{type(callback).__name__}.{event} cannot take the arguments that the trainer gives it."
                fix = "Give it the parameters (self, args, state, control, **kwargs)."
                events.finding("user-code", "fail", message, fix, [summary(error)], method)


def _own_callbacks(trainer: Any) -> list[Any]:
    return [callback for callback in trainer.callback_handler.callbacks if _is_own(type(callback))]


def _is_own(kind: type) -> bool:
    return is_users(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
