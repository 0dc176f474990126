"""The rehearsal of OpenRLHF's `train_ppo_ray`. It runs in the job's Python.

The entry point runs, with Ray in one process and its GPU actors left hollow, until the trainer is told to fit. By then
it has parsed and validated its arguments and built its tokenizer and datasets. Sampled rows then go through the job's
reward function or agent, with completions that are made up.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import hollow

from . import prompts, rewards
from .job import Job

# OpenRLHF imports these at the top of modules that the driver needs, and uses them only on the GPUs.
_GPU_PACKAGES = ("deepspeed", "flash_attn", "ring_flash_attn", "vllm", "bitsandbytes")
_TRAINERS = {"ppo_trainer": "PPOTrainer", "ppo_trainer_async": "PPOTrainerAsync"}


def prepare(plan: rehearsal.Plan) -> None:
    job = Job()
    rehearsal.when_imported("openrlhf", lambda _: hollow.imports(never=_is_for_the_gpus))
    rehearsal.when_imported("openrlhf.cli", lambda _: rehearsal.stage("settings", cause="config-key"))
    rehearsal.when_imported("openrlhf.utils.utils", lambda module: _watch_start(module, job))
    rehearsal.when_imported("openrlhf.datasets.utils", _watch_reading)
    rehearsal.when_imported("openrlhf.datasets.prompts_dataset", lambda module: _watch_datasets(module, job))
    rehearsal.when_imported("openrlhf.trainer.ray.vllm_engine", _start_no_engine)
    rehearsal.when_imported("openrlhf.trainer.ray.launcher", _start_no_actor)
    for module, name in _TRAINERS.items():
        rehearsal.when_imported(f"openrlhf.trainer.{module}", _taking_over(name, job))


def _is_for_the_gpus(importer: str, module: str) -> bool:
    return importer.startswith("openrlhf.") and module.partition(".")[0] in _GPU_PACKAGES


def _watch_start(utils: ModuleType, job: Job) -> None:
    @rehearsal.wrap(utils, "get_strategy")
    def _keep_arguments(original: Callable[..., Any], arguments: Any) -> Any:
        job.arguments = arguments
        rehearsal.keep_rows(2 * job.rollout_batch)
        strategy = original(arguments)
        # The other programs join a process group themselves, and go straight on to the GPU.
        strategy.setup_distributed = lambda *_, **_keywords: rehearsal.stop("DeepSpeed needs a GPU")
        return strategy

    @rehearsal.wrap(utils, "get_tokenizer")
    def _keep_tokenizer(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        rehearsal.stage("tokenizer", cause="tokenizer-setup")
        job.tokenizer = original(*arguments, **keywords)
        return job.tokenizer


def _watch_reading(utils: ModuleType) -> None:
    @rehearsal.wrap(utils, "blending_datasets")
    def _(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        rehearsal.stage("data", cause="dataset-format")
        return original(*arguments, **keywords)


def _watch_datasets(module: ModuleType, job: Job) -> None:
    @rehearsal.wrap(module.PromptDataset, "__init__")
    def _(original: Callable[..., None], dataset: Any, *arguments: Any, **keywords: Any) -> None:
        original(dataset, *arguments, **keywords)
        job.datasets.append(dataset)


def _start_no_engine(module: ModuleType) -> None:
    vars(module)["create_vllm_engines"] = lambda *_, **_keywords: [hollow.Hollow]


def _start_no_actor(launcher: ModuleType) -> None:
    group = getattr(launcher, "RayActorGroup", None) or launcher.PPORayActorGroup

    @rehearsal.wrap(group, "_initiate_actors")
    def _with_hollow_actors(_original: object, actors: Any, *_arguments: Any) -> None:
        actors._actor_handlers = [hollow.Hollow]

    @rehearsal.wrap(group, "async_fit_actor_model")
    def _in_old_releases(*_arguments: Any, **_keywords: Any) -> None:
        rehearsal.stop("before 0.7, OpenRLHF reads its data on the GPUs")


def _taking_over(trainer: str, job: Job) -> Callable[[ModuleType], None]:
    def take_over(module: ModuleType) -> None:
        @rehearsal.wrap(getattr(getattr(module, trainer, None), "__ray_actor_class__", None), "fit")
        def _(*_arguments: Any, **_keywords: Any) -> None:
            _rehearse(job)

    return take_over


def _rehearse(job: Job) -> None:
    if not job.datasets:
        rehearsal.stop("this trainer has a dataset class of its own")
    prompts.judge(job)
    parts = "arguments, data and prompts"
    if not job.reward_sources:
        rehearsal.left_out("the reward, since the reward model needs a GPU")
    elif rewards.judge(job):
        parts = "arguments, data, prompts and reward"
    rehearsal.finish(f"OpenRLHF's {parts} work, up to its first rollout")
