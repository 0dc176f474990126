"""One step of a TRL trainer on a few completions, and what is judged before and after it."""

from __future__ import annotations

from collections import deque
from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import engines, epochs, following, models, trainers

from . import engine
from .prompts import Prompts
from .rewards import Rewards

_MOST_COMPLETIONS = 8


class OneStep(trainers.Script):
    def __init__(self, trainer: Any, plan: rehearsal.Plan) -> None:
        super().__init__(trainer)
        self._plan = plan
        self._group = getattr(trainer, "num_generations", None) or 1
        self._prompts = Prompts(trainer, engine.settings)
        self._rewards = Rewards(trainer, self._prompts.rows, self._group, well_formed=_is_constrained(trainer.args))
        self._following = following.Following(trainer.model) if getattr(trainer, "use_vllm", False) else None

    def shrink(self) -> None:
        trainer, args = self.trainer, self.trainer.args
        self._count_rows()
        self._prompts.judge_lengths()
        self.suspicion = self._prompts.suspicion()
        groups = self._groups_in_step()
        batch = groups * self._group
        self._rewards.listen(groups)
        if batch != args.per_device_train_batch_size * (getattr(args, "steps_per_generation", None) or 1):
            rehearsal.excuse(r"len\((?:completions|prompts)\)|batch_size", "it needs its whole batch", in_code=True)
        models.prompt_listeners.append(self._prompts.show_first)
        args.gradient_accumulation_steps, args.steps_per_generation, args.generation_batch_size = 1, 1, batch
        trainer.accelerator.gradient_accumulation_steps = 1
        # The columns of its table of completions must stay of one length, and later ones get that of the new batch.
        logs = getattr(trainer, "_logs", {})
        logs.update({name: deque(maxlen=batch) for name, column in logs.items() if isinstance(column, deque)})
        trainers.set_batch_sizes(trainer, batch, getattr(trainer, "num_generations_eval", None) or self._group)
        if self._following:
            engines.sample_listeners.append(self._following.observe)
            args.max_steps = 2 * following.LATE_STEP

    def is_last_step(self) -> bool:
        if self._following is None:
            return True
        is_done = self._following.after_step(self.trainer.state)
        engine.copying.is_on = self._following.is_lagging
        return is_done

    def end(self) -> None:
        if self._following and self._following.proven and engine.copying.mattered:
            self._following.proven = ""
            engine.report_unmerged_weights()
        self._prompts.raise_what_a_row_would()
        self._rewards.try_all()
        lora = " with its adapter" if getattr(self.trainer.model, "peft_config", None) else ""
        sync = f", and {self._following.proven}" if self._following and self._following.proven else ""
        rehearsal.finish(f"a step of {type(self.trainer).__name__} ran{lora}{sync}")

    def _groups_in_step(self) -> int:
        """Those of one rank, so that the rewards get as many completions as they will, if they are few."""
        args, dataset = self.trainer.args, self.trainer.train_dataset
        own = args.per_device_train_batch_size * (getattr(args, "steps_per_generation", None) or 1)
        groups = 1 if self._prompts.has_images else min(own, _MOST_COMPLETIONS) // self._group
        return int(max(1, min(groups, len(dataset)) if hasattr(dataset, "__len__") else groups))

    def _count_rows(self) -> None:
        dataset, args = self.trainer.train_dataset, self.trainer.args
        if not hasattr(dataset, "__len__"):
            return
        rows = len(dataset)
        epochs.show_rows(rows)
        if rehearsal.sampled() and not rows:
            rehearsal.stop("no row of the sample is left after the job's filters")
        prompts = epochs.show_steps(args, rows, self._group, self._plan)
        # The job's own sampler has the last word.
        if prompts and next(iter(self.trainer.get_train_dataloader()), None) is None:
            self._report_too_few(rows, prompts)

    def _report_too_few(self, rows: int, prompts: int) -> None:
        # A program may work out its batch from the ranks that it finds, which here is one.
        is_certain = rows * (self._plan.world_size or 1) < prompts
        rehearsal.finding(
            "batch-config",
            "fail" if is_certain else "warn",
            f"The trainer gets {rows} rows, and one batch takes {prompts} prompts. It will not make a single step.",
            "Use more rows, or lower per_device_train_batch_size or gradient_accumulation_steps.",
        )
        if not rows:
            rehearsal.stop("there is no row to train on")


def _is_constrained(args: Any) -> bool:
    """Whether vLLM will force the completions into a form."""
    extra = engine.settings.get("generation_kwargs") or {}
    regexes = (getattr(args, f"vllm_{name}_regex", None) for name in ("structured_outputs", "guided_decoding"))
    return bool(engine.settings) and (any(regexes) or "structured_outputs" in extra or "guided_decoding" in extra)
