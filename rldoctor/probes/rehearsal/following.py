"""Find out whether a rollout engine's log-probabilities follow the trainer's when its weights change."""

from __future__ import annotations

import statistics
from typing import Any

from . import events

# In float32 the two agree to about 1e-5.
_TOLERANCE = 0.02
_NUDGE = 0.1
# A trainer may sync only every so many steps. Every usual interval divides this number.
LATE_STEP = 252_000


class Following:
    """Give it each of the engine's samples as it is made, and call `after_step` until that says that it is done."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._gaps: list[float] = []
        self._moves: list[float] = []
        self._before: dict[str, Any] = {}
        self._first_gap = 0.0
        # The engine has missed one update, and gets a second chance.
        self.is_lagging = False
        self.proven = ""

    def observe(self, prompt: list[int], completion: list[int], logprobs: list[float]) -> None:
        now = self._logprobs(prompt, completion)
        self._gaps.append(_gap(now, logprobs))
        if self._before:
            self._swap()
            self._moves.append(_gap(now, self._logprobs(prompt, completion)))
            self._swap()

    def after_step(self, state: Any) -> bool:
        if not self._gaps:
            return not self._before and self._give_up("the engine was not asked in a way that the rehearsal can follow")
        # Of several engines, as with a judge, only one need follow.
        gap, move = min(self._gaps), max(self._moves, default=0.0)
        self._gaps, self._moves = [], []
        if not self._before:
            if gap > _TOLERANCE:
                return self._give_up(f"engine and trainer differ by {gap:.2f} on the stand-in from the start")
            self._first_gap = gap
            self._nudge()
            events.stage("weight sync")
            return False
        if gap <= max(_TOLERANCE, 20 * self._first_gap):
            return self._followed(gap, move)
        if not self.is_lagging:
            self.is_lagging, state.global_step = True, LATE_STEP
            return False
        self._report_mismatch(gap, move)
        return True

    def _followed(self, gap: float, move: float) -> bool:
        if move < 2 * _TOLERANCE:
            return self._give_up("changing the trained weights hardly moved the stand-in")
        events.show(
            "weight sync", f"an update moved the log-probabilities by {move:.2f}; the engine's are within {gap:.4f}"
        )
        self.proven = "the engine followed the trainer's weights" + (", though not at once" if self.is_lagging else "")
        return True

    def _report_mismatch(self, gap: float, move: float) -> None:
        events.finding(
            "rollout-mismatch",
            "fail",
            "The trainer's new weights do not reach the rollout engine, or not all of them. The job would run, and "
            "sample from a policy other than the one that it trains.",
            "Look at what the job changes in the trainer's weight sync: a subclass, a patch or a callback. "
            "If it changes nothing, try other releases of the trainer and of vLLM.",
            [
                f"after an update and the trainer's own sync, the two differ by {gap:.2f} in a token's log-probability",
                f"the update moved the trainer's by {move:.2f}; before it they differed by {self._first_gap:.4f}",
            ],
        )

    def _give_up(self, why: str) -> bool:
        events.left_out(f"the weight sync, since {why}")
        return True

    def _trained(self) -> dict[str, Any]:
        return {name: weight for name, weight in self._model.named_parameters() if weight.requires_grad}

    def _nudge(self) -> None:
        """A real update is too small to tell from rounding, and none at all where the rewards are equal."""
        import torch

        for name, weight in self._trained().items():
            self._before[name] = weight.data.clone()
            weight.data.add_(torch.randn_like(weight.data), alpha=_NUDGE)

    def _swap(self) -> None:
        for name, weight in self._trained().items():
            weight.data, self._before[name] = self._before[name], weight.data

    def _logprobs(self, prompt: list[int], completion: list[int]) -> list[float]:
        import torch

        ids = torch.tensor([[*prompt, *completion]], device=self._model.device)
        was_training = self._model.training
        self._model.eval()
        with torch.no_grad():
            logits = self._model(input_ids=ids).logits[0, -len(completion) - 1 : -1]
        self._model.train(was_training)
        return list(logits.float().log_softmax(-1).gather(1, ids[0, -len(completion) :, None])[:, 0].tolist())


def _gap(these: list[float], those: list[float]) -> float:
    return statistics.median(abs(this - that) for this, that in zip(these, those))
