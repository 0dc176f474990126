"""Puts sampled rows through slime's own rollout of a group, with made-up answers in place of the router's."""

from __future__ import annotations

import asyncio
import contextvars
import copy
import importlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

from rldoctor.probes import rehearsal

ROWS = 8
_ROUTER = "router.invalid"
_DEFAULT_ROLLOUT = "slime.rollout.sglang_rollout.generate_rollout"
_MOST_TURNS = 100
# The reply to every request of the sample that is being rolled out, and a count of those requests.
_playing: contextvars.ContextVar[tuple[dict[str, Any], Iterator[int]]] = contextvars.ContextVar("playing")


def answer_for_the_router(http: ModuleType) -> None:
    @rehearsal.wrap(http, "post")
    async def _(original: Callable[..., Any], url: str, payload: Any, *_arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        if _ROUTER not in url:  # a tool or judge of the job's, which slime would try for a minute
            return await original(url, payload, **{**keywords, "max_retries": 1})
        reply, turns = _playing.get()
        if not url.endswith("/generate") or next(turns) > _MOST_TURNS:
            rehearsal.stop("the generate function needs more of a real engine")
        return copy.deepcopy(reply)


def why_not(args: Any, source: Any) -> str:
    if args.rollout_function_path != _DEFAULT_ROLLOUT:
        return "the job has a rollout function of its own"
    if args.debug_train_only or getattr(source, "dataset", None) is None:
        return "the job has no engines" if args.debug_train_only else "the data source is the job's own"
    if args.rm_type == "remote_rm" and not args.custom_rm_path:
        return "slime would retry the reward server for minutes"
    return ""


def judge(args: Any, samples: Sequence[Any]) -> bool:
    """Whether the reward could be tried."""
    __tracebackhide__ = True
    rehearsal.stage("rewards", cause="user-code")
    rehearsal.excuse(r"router\.invalid|KeyError: '\w*(tokens?|logprobs|experts)'", "it needs more of a real engine")
    args.sglang_router_ip, args.sglang_router_port, args.use_distributed_post = _ROUTER, 1, False
    # These make slime expect more of the engine's reply.
    args.rollout_top_p, args.use_rollout_routing_replay = 1.0, False
    rollouts: Any = importlib.import_module("slime.rollout.sglang_rollout")
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    importlib.import_module("slime.utils.http_utils").init_http_client(args)
    state = rollouts.GenerateState(args)
    rows = [samples[row] for row in rehearsal.spread(len(samples), ROWS)]

    async def score(index: int, row: Any, text: str) -> Any:
        __tracebackhide__ = True
        _playing.set((_reply(state.tokenizer, text), itertools.count()))
        group = [copy.deepcopy(row) for _ in range(args.n_samples_per_prompt if args.group_rm else 1)]
        for number, sample in enumerate(group):
            sample.group_index, sample.index = index, index * len(group) + number
        done = (await rollouts.generate_and_rm_group(args, group, dict(state.sampling_params)))[0]
        last = done[-1] if isinstance(done, list) else done
        return last.reward[args.reward_key] if args.reward_key and last.reward is not None else last.reward

    def scores(texts: Sequence[str]) -> list[Any]:
        __tracebackhide__ = True
        found = [loop.run_until_complete(score(index, *pair)) for index, pair in enumerate(zip(rows, texts))]
        if getattr(args, "custom_reward_post_process_path", None):
            rehearsal.finish("slime's arguments, data and generate function work, and the reward runs")
        return found

    path = args.custom_rm_path or args.custom_generate_function_path
    function = importlib.import_module("slime.utils.misc").load_function(path) if path else None
    truths = [rehearsal.ground_truth({"label": row.label}) for row in rows]
    found = rehearsal.try_reward(path or str(args.rm_type), scores, truths, at=function)
    rehearsal.warn_if_all_constant([found])
    return bool(found)


def _reply(tokenizer: Any, text: str) -> dict[str, Any]:
    """Answer as SGLang's /generate does (managers/tokenizer_manager.py, 0.5.9)."""
    ids = tokenizer.encode(text + (tokenizer.eos_token or ""), add_special_tokens=False)
    about = {
        "id": "rehearsal",
        "finish_reason": {"type": "stop", "matched": tokenizer.eos_token_id},
        "output_token_logprobs": [[-1.0, token, None] for token in ids],
        "prompt_tokens": 1,
        "completion_tokens": len(ids),
        "cached_tokens": 0,
        "weight_version": "1",
    }
    return {"text": text, "output_ids": ids, "meta_info": about}
