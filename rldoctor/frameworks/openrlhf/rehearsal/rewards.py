"""Puts made-up completions through the job's reward function, reward server or agent."""

from __future__ import annotations

import asyncio
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from rldoctor.probes import rehearsal

from .job import Job

ROWS = 8
_MOST_TURNS = 100

Score = Callable[[str, Any, str], Any]  # of a prompt, its label and a completion


def judge(job: Job) -> bool:
    """Whether the reward could be tried."""
    rehearsal.stage("rewards", cause="user-code")
    rehearsal.excuse(r"Request error for \d+ times", "the reward server does not answer")
    score, function = _through_executor(job) if _has_executors() else _through_remote_model(job)
    dataset = job.datasets[0]
    rows = [(dataset.prompts[row], dataset.labels[row]) for row in rehearsal.spread(len(dataset), ROWS)]

    def scores(texts: Sequence[str]) -> list[Any]:
        __tracebackhide__ = True
        return [_single(score(prompt, label, text)) for (prompt, label), text in zip(rows, texts)]

    name = getattr(function, "__name__", None) or job.reward_sources[0]
    truths = [rehearsal.ground_truth({"label": label}) or None for _, label in rows]
    found = rehearsal.try_reward(name, scores, truths, at=function)
    rehearsal.warn_if_all_constant([found])
    return bool(found)


def _single(reward: Any) -> Any:
    """Rewards come as tensors or lists, with one entry for the one completion."""
    reward = reward.tolist() if hasattr(reward, "tolist") else reward
    return _single(reward[0]) if isinstance(reward, list) and len(reward) == 1 else reward


def _has_executors() -> bool:
    return hasattr(sys.modules.get("openrlhf.utils.agent"), "SingleTurnAgentExecutor")


class _Engine:
    """Stands for vLLM: it gives one answer to whatever it is asked."""

    def __init__(self, tokenizer: Any, text: str) -> None:
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
        ids = tokenizer.encode(text + (tokenizer.eos_token or ""), add_special_tokens=False)
        self._answer = SimpleNamespace(token_ids=ids, text=text, finish_reason="stop", logprobs=None)
        self._turns = 0

    async def generate(self, *_: Any, **_keywords: Any) -> Any:
        self._turns += 1
        if self._turns > _MOST_TURNS:
            rehearsal.stop("the agent does not end on made-up answers")
        return SimpleNamespace(outputs=[self._answer])


def _through_executor(job: Job) -> tuple[Score, Any]:
    """From 0.9.1. The executor logs what a reward raises, and carries on with no reward (utils/agent.py)."""
    agent: Any = sys.modules["openrlhf.utils.agent"]
    if job.agent_file:
        executor = sys.modules["openrlhf.trainer.ray.vllm_engine"]._load_agent_executor(job.agent_file)
    else:
        executor = agent.SingleTurnAgentExecutor(job.reward_sources)
    swallowed: list[BaseException | None] = []
    agent.logger.info = lambda *_: swallowed.append(sys.exc_info()[1])
    rehearsal.excuse(r"SimpleNamespace' object has no attribute", "the agent needs more of a real engine")

    def score(prompt: str, label: Any, text: str) -> Any:
        __tracebackhide__ = True
        swallowed.clear()
        request = {
            "prompt": prompt,
            "label": label,
            "sampling_params": SimpleNamespace(max_tokens=job.most_new_tokens, logprobs=None),
            "max_length": job.most_tokens,
            "hf_tokenizer": job.tokenizer,
            "llm_engine": _Engine(job.tokenizer, text),
        }
        if "images" in inspect.signature(executor.execute).parameters:
            request["images"] = None
        output = asyncio.run(executor.execute(**request))
        error = next(filter(None, swallowed), None)
        if error and output.get("reward") is None:
            raise error
        return output.get("reward")

    return score, getattr(executor, "reward_func", None) or getattr(executor, "agent_instance_cls", None)


def _through_remote_model(job: Job) -> tuple[Score, Any]:
    """Late 0.8, and 0.9.0."""
    import ray

    name = "openrlhf.utils.remote_rm_utils"
    kind = getattr(importlib.util.find_spec(name) and importlib.import_module(name), "RemoteRewardModel", None)
    if kind is None or job.agent_file:
        rehearsal.stop("this release calls the reward only beside its engines")
    model = kind.remote(job.arguments, job.reward_sources)

    def score(prompt: str, label: Any, text: str) -> Any:
        __tracebackhide__ = True
        query = prompt + text + (job.tokenizer.eos_token or "")
        result = ray.get(model.get_rewards.remote([query], [prompt], [label]))[0]
        return result.get("rewards") if isinstance(result, Mapping) else result

    return score, getattr(model.instance.custom_reward_func, "function", None)
