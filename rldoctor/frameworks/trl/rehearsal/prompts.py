"""A sample of the training rows, as the trainer turns them into tokens."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from typing import Any

from rldoctor.probes import rehearsal

_MOST_ROWS = 64
_SEVERAL = 4
_OWN_PROMPT_PATH = (
    "_prepare_inputs",
    "_generate_and_score_completions",
    "_generate",
    "_calculate_rewards",
    "get_train_dataloader",
)
_OTHER_SOURCES = ("rollout_func", "environments", "environment_factories")


class Prompts:
    def __init__(self, trainer: Any, engine_settings: Mapping[str, Any]) -> None:
        self._trainer, self._engine = trainer, engine_settings
        # Asked before the rehearsal wraps any of these methods itself.
        self.are_trls = self._are_as_trl_makes_them()
        self.rows = list(rehearsal.rows_of(trainer.train_dataset, _MOST_ROWS)) if self.are_trls else []
        self.has_images = bool(self.rows and {"image", "images"} & set(self.rows[0]))
        if self.has_images:
            self.rows = []  # the trainer first puts the images into the prompts
        self._error: Exception | None = None
        self._is_shown = False

    def show_first(self, ids: list[int]) -> None:
        if not self._is_shown:
            self._is_shown = True
            rehearsal.show("first prompt", self._trainer.processing_class.decode(ids))

    def judge_variety(self) -> None:
        """Rows that differ and share one prompt point to a template that was never filled in."""
        prompts = {repr(row.get("prompt")) for row in self.rows}
        truths = set(map(rehearsal.ground_truth, self.rows))
        if len(prompts) == 1 and "prompt" in self.rows[0] and len(truths) >= _SEVERAL:
            message = f"All {len(self.rows)} sampled rows have the same prompt, though their answers differ."
            fix = "Put each row's question into its prompt. A string with {braces} needs an f before it."
            rehearsal.finding("dataset-format", "warn", message, fix, [prompts.pop()[:200]])

    def judge_padding(self) -> None:
        tokenizer = getattr(self._trainer.processing_class, "tokenizer", self._trainer.processing_class)
        known = getattr(self._trainer.model.get_input_embeddings(), "num_embeddings", None)
        if known and (getattr(tokenizer, "pad_token_id", None) or 0) >= known:
            message = "The model has no embedding for the pad token, so the job dies at its first padded batch."
            fix = "Call model.resize_token_embeddings(len(tokenizer)), or pad with a token that the model has."
            rehearsal.finding("tokenizer-setup", "warn", message, fix)

    def judge_lengths(self) -> None:
        lengths = self._lengths()
        if not lengths:
            return
        usual, longest = int(statistics.median(lengths)), max(lengths)
        rehearsal.show("prompt tokens", f"{usual:,} as a rule, and at most {longest:,}, in {len(lengths)} rows")
        new = self._trainer.args.max_completion_length or 0
        positions = getattr(self._trainer.model.config.get_text_config(), "max_position_embeddings", None)
        is_colocated = self._engine.get("vllm_mode") == "colocate"
        limit = is_colocated and (self._engine.get("vllm_max_model_length") or positions)
        if limit and longest >= limit:
            _overflow("fail", f"A prompt has {longest:,} tokens, and vLLM refuses one of {limit:,} or more.")
        elif positions and longest + new > positions and not self._engine:
            is_fatal = _has_position_table(self._trainer.model, positions) and max(longest, usual + new) > positions
            message = f"A prompt of {longest:,} tokens and {new:,} more do not fit the model's {positions:,} positions."
            _overflow("fail" if is_fatal else "warn", message)

    def suspicion(self) -> str | None:
        """The cause of a failure in the step, if one is to be expected."""
        tokenizer = getattr(self._trainer.processing_class, "tokenizer", self._trainer.processing_class)
        if None in (getattr(tokenizer, "pad_token", ""), getattr(tokenizer, "eos_token", "")):
            return "tokenizer-setup"
        if hasattr(tokenizer, "__len__") and len(tokenizer) > self._trainer.model.config.get_text_config().vocab_size:
            return "tokenizer-setup"
        return "dataset-format" if self._error else None

    def raise_what_a_row_would(self) -> None:
        """Only after a step has run, since that shows that the other rows go the same way."""
        if self._error:
            rehearsal.fail(self._error, cause="dataset-format", during="One of the later rows cannot be made a prompt.")

    def _are_as_trl_makes_them(self) -> bool:
        is_stock = all(_is_stock(getattr(self._trainer, name, None)) for name in _OWN_PROMPT_PATH)
        collator = getattr(self._trainer.data_collator, "__module__", "")
        has_own_source = any(getattr(self._trainer, name, None) for name in _OTHER_SOURCES)
        return is_stock and collator.startswith("trl.") and not has_own_source

    def _lengths(self) -> list[int]:
        tokenize = getattr(self._trainer, "_tokenize_prompts", None)
        if not tokenize or hasattr(self._trainer.processing_class, "image_processor"):
            return []
        lengths = []
        for row in self.rows:
            try:
                lengths.append(len(tokenize([row["prompt"]])[0][0]))
            except Exception as error:
                self._error = self._error or error
        return lengths


def _is_stock(method: Any) -> bool:
    """A wrapper may bear the name of what it wraps, but keeps its own globals."""
    homes = (getattr(method, "__module__", ""), getattr(method, "__globals__", {}).get("__name__", ""))
    return method is None or all(str(home).startswith(("trl.", "transformers.")) for home in homes)


def _has_position_table(model: Any, positions: int) -> bool:
    """With learned positions a longer text is an error. With rotary ones it is only worse."""
    tables = (module for module in model.modules() if module is not model.get_input_embeddings())
    return any(positions <= getattr(table, "num_embeddings", 0) <= positions + 2 for table in tables)


def _overflow(severity: str, message: str) -> None:
    fix = "Filter or shorten the long prompts, lower max_completion_length, or use a longer context."
    rehearsal.finding("context-overflow", severity, message, fix)
    if severity == "fail":
        rehearsal.stop("its prompts are too long")
