"""Give TRL's trainer a real vLLM where one can run, and otherwise let it generate with transformers."""

from __future__ import annotations

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import engines, models, trainers
from rldoctor.probes.rehearsal.devices import LOOPBACK, free_port

# The job's own vLLM settings, where it has any, as they were before the rehearsal changed them.
settings: dict[str, Any] = {}
_SAMPLING = {"top_p": 1.0, "min_p": None, "vllm_tensor_parallel_size": 1}
# Whether the weights are copied as they are handed to the client, and whether one then changed before it was sent.
copying = SimpleNamespace(is_on=False, mattered=False)


def adapt_trainer(trainer_class: Any, plan: rehearsal.Plan) -> None:
    trainers.await_trainer(trainer_class.__name__)

    @rehearsal.wrap(trainer_class, "__init__")
    def _(original: Any, trainer: Any, *given: Any, **named: Any) -> None:
        rehearsal.stage("trainer")
        args = next((one for one in (*given, *named.values()) if hasattr(one, "output_dir")), None)
        if args is not None:
            datasets = (one for one in (*given, *named.values()) if hasattr(one, "column_names"))
            has_images = any({"image", "images"} & set(one.column_names or ()) for one in datasets)
            _adapt_settings(args, named.get("model", given[0] if given else None), has_images, plan)
        original(trainer, *given, **named)


def _adapt_settings(args: Any, model: Any, has_images: bool, plan: rehearsal.Plan) -> None:
    for name in ("log_completions_hub_repo", "use_transformers_paged", "use_transformers_continuous_batching"):
        if getattr(args, name, None):
            setattr(args, name, None)
    # With no vLLM installed, the trainer raises what the job would get.
    if not (getattr(args, "use_vllm", False) and engines.is_installed()):
        return
    settings.update(vars(args), model=model if isinstance(model, str) else getattr(model, "name_or_path", ""))
    if not has_images and engines.can_start(plan):
        vars(args).update(_SAMPLING, top_k=type(args).top_k)
        return
    args.use_vllm, args.generation_kwargs = False, None
    if plan.engine:
        why = "they are not rehearsed with images" if has_images else "they need a free GPU"
        rehearsal.left_out(f"vLLM and the weight sync, since {why}")
    rehearsal.excuse("`model_kwargs` are not used", "it generates with vLLM, which takes other arguments")
    for in_code in (False, True):
        rehearsal.excuse(r"vllm|\bllm\b|_last_loaded_step", "it uses vLLM by itself", in_code=in_code)


def adapt_client(client_class: Any, plan: rehearsal.Plan) -> None:
    """A client never reaches the job's real server, whose weights it would overwrite."""

    def server_arguments(folder: str, port: int, context: int) -> list[str]:
        return [
            *("-m", "trl.scripts.vllm_serve", "--model", folder, "--host", LOOPBACK, "--port", str(port)),
            *("--dtype", "float32", "--enforce_eager", "true", "--max_model_len", str(context)),
            *("--gpu_memory_utilization", str(engines.SHARE_OF_GPU)),
        ]

    @rehearsal.wrap(client_class, "__init__")
    def connect(original: Any, client: Any, *args: Any, **kwargs: Any) -> None:
        if not settings:
            rehearsal.stop("the program calls a vLLM server by itself")
        url = engines.serve(plan, settings["model"], server_arguments)
        with rehearsal.standing_in("a throwaway vLLM server"):
            original(client, base_url=url, group_port=free_port(), connection_timeout=60)

    @rehearsal.wrap(client_class, "init_communicator")
    def join(original: Any, client: Any, *args: Any, **kwargs: Any) -> None:
        # TRL insists on a CUDA device, and before 1.11 on one that is not the server's.
        device = mock.patch("torch.cuda.get_device_properties", return_value=SimpleNamespace(uuid="rehearsal"))
        with rehearsal.standing_in("a weight sync over gloo"), device:
            original(client, "cuda")
        rehearsal.stage("trainer")

    @rehearsal.wrap(client_class, "update_named_params")
    def send(original: Any, client: Any, metadata: Any, named_params: Any) -> None:
        original(client, metadata, _copied(named_params) if copying.is_on else named_params)

    @rehearsal.wrap(client_class, "generate")
    def generate(original: Any, client: Any, prompts: Any, *args: Any, **kwargs: Any) -> Any:
        with rehearsal.standing_in("a throwaway vLLM server"):
            output = original(client, prompts, *args, **{**kwargs, "max_tokens": models.NEW_TOKENS})
            sample = original(client, prompts[:1], max_tokens=models.NEW_TOKENS)
            logprobs = [place[0] if isinstance(place, list) else place for place in sample["logprobs"][0]]
            engines.sampled(sample["prompt_ids"][0], sample["completion_ids"][0], logprobs)
        return output


def _copied(weights: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    pairs = []
    for name, weight in weights:
        pairs.append((weight, weight.clone()))
        yield name, pairs[-1][1]
    copying.mattered = copying.mattered or not all(weight.equal(copy) for weight, copy in pairs)


def report_unmerged_weights() -> None:
    """TRL 1.17 unmerges the adapter in place before vLLM 0.32 packs the last buffer (packed_tensor.py, 1 GiB).

    The stand-in fits in that buffer, and a large model's last one may hold no adapted layer. So it only warns.
    """
    rehearsal.finding(
        "rollout-mismatch",
        "warn",
        "This TRL takes the adapter out of the weights before the last GiB of them is sent to the server. The layers "
        "in it never get an update there, and a model under 1 GiB gets none at all.",
        "Run vLLM inside the trainer, which sends each weight at once:\n  --vllm_mode colocate",
        ["the server did not follow an update, and did once each weight was copied before it was packed"],
    )
