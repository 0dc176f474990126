"""One step of a TRL trainer on a few completions, and what is judged before and after it."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import engines, epochs, following, models, own_steps, spies, trainers

from . import engine
from .prompts import Prompts

_MOST_COMPLETIONS = 8
_MOST_ROWS = 1000
# Completions x characters of a row x layers. About a second on one core.
_MOST_WORK = 200_000
# These keep some tokens out of a completion.
_NARROWING = ("suppress", "allowed", "bad_words", "bias", "logits_processor")


class OneStep(trainers.Script):
    def __init__(self, trainer: Any, plan: rehearsal.Plan) -> None:
        super().__init__(trainer)
        self._plan = plan
        self._group = getattr(trainer, "num_generations", None) or 1
        self._prompts = Prompts(trainer, engine.settings)
        args = trainer.args
        # The completions that one rank generates at once.
        self._whole = args.per_device_train_batch_size * (getattr(args, "steps_per_generation", None) or 1)
        self._spies = spies.Spies(trainer, self._whole, self._answering)
        self._has_too_few_rows = False
        self._following = following.Following(trainer.model) if getattr(trainer, "use_vllm", False) else None

    def shrink(self) -> None:
        trainer, args = self.trainer, self.trainer.args
        self._count_rows()
        self._prompts.judge_variety()
        self._prompts.judge_padding()
        self._prompts.judge_lengths()
        self.suspicion = self._prompts.suspicion()
        models.prompt_listeners.append(self._prompts.show_first)
        if self._can_keep_batch():
            self.lacking = None
        else:
            self._shrink_batch()
        evaluated = getattr(trainer, "num_generations_eval", None) or self._group
        trainers.set_batch_sizes(trainer, args.per_device_train_batch_size, evaluated)
        if self._following:
            engines.sample_listeners.append(self._following.observe)
            args.max_steps = 2 * following.LATE_STEP

    def _can_keep_batch(self) -> bool:
        """Whether the job has code of its own that may count on its batch, and that batch is cheap."""
        trainer, args = self.trainer, self.trainer.args
        if self._following or self._plan.world_size != 1 or self._has_too_few_rows:
            return False
        completions = max(self._whole, args.per_device_train_batch_size * args.gradient_accumulation_steps)
        return own_steps.has_own_code(trainer) and completions <= self._affordable()

    def _affordable(self) -> int:
        """Count the completions that a step can take in about a second."""
        row = None if self._prompts.has_images else next(rehearsal.rows_of(self.trainer.train_dataset, 1), None)
        layers = getattr(self.trainer.model.config.get_text_config(), "num_hidden_layers", 1)
        return 0 if row is None else _MOST_WORK // (len(str(row)) * layers)

    def _shrink_batch(self) -> None:
        trainer, args = self.trainer, self.trainer.args
        batch = self._groups_in_step() * self._group
        args.gradient_accumulation_steps, args.steps_per_generation, args.generation_batch_size = 1, 1, batch
        args.per_device_train_batch_size, trainer.accelerator.gradient_accumulation_steps = batch, 1
        # The columns of its table of completions must stay of one length, and later ones get that of the new batch.
        logs = getattr(trainer, "_logs", {})
        logs.update({name: deque(maxlen=batch) for name, column in logs.items() if isinstance(column, deque)})

    def is_last_step(self) -> bool:
        if self._following is None:
            return super().is_last_step()
        is_done = self._following.after_step(self.trainer.state)
        engine.copying.is_on = self._following.is_lagging
        return is_done

    def end(self) -> None:
        if self._following and self._following.proven and engine.copying.mattered:
            self._following.proven = ""
            engine.report_unmerged_weights()
        self._prompts.raise_what_a_row_would()
        self._spies.try_all(self._rows, constrained=_is_constrained(self.trainer.args), reworked=self._is_reworked())
        lora = " with its adapter" if getattr(self.trainer.model, "peft_config", None) else ""
        sync = f", and {self._following.proven}" if self._following and self._following.proven else ""
        rehearsal.finish(f"a step of {type(self.trainer).__name__} ran{lora}{sync}")

    def _rows(self) -> Iterator[dict[str, Any]]:
        rows = rehearsal.rows_of(self.trainer.train_dataset, _MOST_ROWS) if self._prompts.rows else ()
        return ({**row, "prompts": row["prompt"]} for row in rows)

    def _answering(self, arguments: spies.Arguments, texts: list[str]) -> spies.Arguments:
        is_chat = not isinstance(arguments["completions"][0], str)
        made: spies.Arguments = {
            "completions": [[{"role": "assistant", "content": text}] if is_chat else text for text in texts]
        }
        if "completion_ids" in arguments:
            tokenizer = getattr(self.trainer.processing_class, "tokenizer", self.trainer.processing_class)
            encoded = (tokenizer.encode(text, add_special_tokens=False) for text in texts)
            made["completion_ids"] = [[*ids, tokenizer.eos_token_id] for ids in encoded]
        return made

    def _is_reworked(self) -> bool:
        """Whether the job has a hand in its completions, so that the rewards may never get free text."""
        options = getattr(self.trainer.args, "generation_kwargs", None) or {}
        is_narrowed = any(word in option for option in options for word in _NARROWING)
        return is_narrowed or not self._prompts.are_trls

    def _groups_in_step(self) -> int:
        """Those of one rank, so that the rewards get as many completions as they will, if they are few."""
        dataset = self.trainer.train_dataset
        groups = min(self._whole, _MOST_COMPLETIONS, self._affordable()) // self._group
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
        self._has_too_few_rows = True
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
