"""One step of an ms-swift trainer on a few completions, and what is judged before and after it."""

from __future__ import annotations

import functools
from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import engines, epochs, following, models, spies, trainers

from . import engine
from .settings import original_settings

_MOST_ROWS = 1000


class OneStep(trainers.Script):
    def __init__(self, trainer: Any, plan: rehearsal.Plan) -> None:
        super().__init__(trainer)
        self._plan = plan
        self._spies: spies.Spies | None = None
        self._following = following.Following(trainer.model) if getattr(trainer.args, "use_vllm", False) else None

    def shrink(self) -> None:
        trainer, args = self.trainer, self.trainer.args
        models.prompt_listeners.append(self._show_first)
        if self._following:
            engine.listen(trainer)
            engines.sample_listeners.append(self._following.observe)
            args.max_steps = 2 * following.LATE_STEP
        if not hasattr(trainer, "reward_funcs"):
            super().shrink()
            return
        group = trainer.num_generations
        self._count_rows(group)
        whole = args.per_device_train_batch_size * (args.steps_per_generation or 1)
        self._spies = spies.Spies(trainer, whole, _answering, by_place=True)
        args.gradient_accumulation_steps, args.steps_per_generation, args.generation_batch_size = 1, 1, group
        trainer.accelerator.gradient_accumulation_steps = 1
        trainers.set_batch_sizes(trainer, group, getattr(trainer, "num_generations_eval", None) or group)

    def is_last_step(self) -> bool:
        return self._following is None or self._following.after_step(self.trainer.state)

    def end(self) -> None:
        if self._spies:
            rows = functools.partial(rehearsal.rows_of, self.trainer.train_dataset, _MOST_ROWS)
            is_constrained = bool(original_settings.get("structured_outputs_regex"))
            self._spies.try_all(rows, constrained=is_constrained, reworked=False)
        lora = " with its adapter" if getattr(self.trainer.model, "peft_config", None) else ""
        sync = f", and {self._following.proven}" if self._following and self._following.proven else ""
        rehearsal.finish(f"a step of ms-swift's {type(self.trainer).__name__} ran{lora}{sync}")

    def _show_first(self, ids: list[int]) -> None:
        models.prompt_listeners.remove(self._show_first)
        rehearsal.show("first prompt", self.trainer.template.tokenizer.decode(ids))

    def _count_rows(self, group: int) -> None:
        dataset, args = self.trainer.train_dataset, self.trainer.args
        if not hasattr(dataset, "__len__"):
            return
        rows = len(dataset)
        epochs.show_rows(rows)
        if prompts := epochs.show_steps(args, rows, group, self._plan):
            message = f"The trainer gets {rows} rows, and one batch takes {prompts} prompts. It will make no step."
            fix = "Use more rows, or lower per_device_train_batch_size or gradient_accumulation_steps."
            rehearsal.finding("batch-config", "fail", message, fix)
            rehearsal.stop("there are too few rows")


def _answering(arguments: spies.Arguments, texts: list[str]) -> spies.Arguments:
    prompts = (
        chat[:-1] if chat and chat[-1]["role"] == "assistant" else chat for chat in arguments.get("messages", ())
    )
    chats = [[*prompt, {"role": "assistant", "content": text}] for prompt, text in zip(prompts, texts)]
    return {"completions": texts, **({"messages": chats} if chats else {})}
