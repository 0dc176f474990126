"""Start ms-swift's colocated vLLM on the shrunken model, and listen to what it samples."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import engines, models

MODULE = "swift.infer_engine.vllm_engine"  # from 4.0


def adapt(module: Any, plan: rehearsal.Plan) -> None:
    @rehearsal.wrap(module.VllmEngine, "_prepare_engine")
    def _(original: Any, engine: Any) -> None:
        folder, options = engines.shrunken(plan, engine.model_dir)
        vars(engine.engine_args).update(options, model=folder, tokenizer=folder)
        vars(engine.engine_args).update(hf_overrides={}, quantization=None, load_format="auto")
        with rehearsal.standing_in("vLLM"):
            original(engine)
        rehearsal.stage("trainer")


def listen(trainer: Any) -> None:
    @rehearsal.wrap(trainer, "_engine_infer")
    def _(original: Any, infer_requests: Any, request_config: Any, **options: Any) -> Any:
        short = replace(request_config, max_tokens=models.NEW_TOKENS)
        unfiltered = {"temperature": 1.0, "top_p": 1.0, "top_k": -1, "repetition_penalty": 1.0}
        with rehearsal.standing_in("vLLM"):
            outputs = original(infer_requests, short, **options)
            plain = replace(short, **unfiltered, n=1, logprobs=True, return_details=True)
            sample = original(infer_requests[:1], plain, **options)[0].response
            logprobs = [place["logprob"] for place in sample.choices[0].logprobs["content"]]
            engines.sampled(list(sample.prompt_token_ids), list(sample.choices[0].token_ids), logprobs)
        return outputs
