"""One step of an ms-swift trainer on a few completions, and what is judged before and after it."""

from __future__ import annotations

from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import engines, epochs, following, models, trainers

from . import engine
from .rewards import Reward
from .settings import original_settings

_MOST_ROWS = 64


class OneStep(trainers.Script):
    def __init__(self, trainer: Any, plan: rehearsal.Plan) -> None:
        super().__init__(trainer)
        self._plan = plan
        self._rewards: list[Reward] = []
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
        self._listen_to_rewards()
        args.gradient_accumulation_steps, args.steps_per_generation, args.generation_batch_size = 1, 1, group
        trainer.accelerator.gradient_accumulation_steps = 1
        trainers.set_batch_sizes(trainer, group, getattr(trainer, "num_generations_eval", None) or group)

    def is_last_step(self) -> bool:
        return self._following is None or self._following.after_step(self.trainer.state)

    def end(self) -> None:
        if self._rewards:
            self._try_rewards()
        lora = " with its adapter" if getattr(self.trainer.model, "peft_config", None) else ""
        sync = f", and {self._following.proven}" if self._following and self._following.proven else ""
        rehearsal.finish(f"a step of ms-swift's {type(self.trainer).__name__} ran{lora}{sync}")

    def _show_first(self, ids: list[int]) -> None:
        models.prompt_listeners.remove(self._show_first)
        rehearsal.show("first prompt", self.trainer.template.tokenizer.decode(ids))

    def _listen_to_rewards(self) -> None:
        functions = self.trainer.reward_funcs
        for index, function in enumerate(functions):
            # A reward model is shrunken and random too, so its scores say nothing.
            if not hasattr(function, "state_dict"):
                self._rewards.append(Reward(function, getattr(function, "__name__", type(function).__name__)))
                functions[index] = self._rewards[-1].spy()

    def _try_rewards(self) -> None:
        rehearsal.stage("rewards")
        dataset = self.trainer.train_dataset
        indices = rehearsal.spread(len(dataset), _MOST_ROWS) if hasattr(dataset, "__len__") else ()
        rows = [dataset[index] for index in indices]
        is_constrained = bool(original_settings.get("structured_outputs_regex"))
        results = [reward.judge(rows, is_constrained) for reward in self._rewards]
        if len(results) == len(self.trainer.reward_funcs):
            rehearsal.warn_if_all_constant(results)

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
