"""Shows the first prompt, and finds data that OpenRLHF would refuse at its first rollout, or cut."""

from __future__ import annotations

from rldoctor.probes import rehearsal

from .job import Job

SAMPLE = 128


def judge(job: Job) -> None:
    rehearsal.stage("prompts", cause="dataset-format")
    prompts = job.datasets[0].prompts
    _judge_size(job, len(prompts))
    if other := [prompt for prompt in prompts if not isinstance(prompt, str)]:
        flag = job.flag("data.apply_chat_template", "apply_chat_template")
        rehearsal.finding(
            "dataset-format",
            "fail",
            f"{len(other)} of {len(prompts)} prompts are not text, so the tokenizer will refuse them.",
            evidence=[f"the first is {other[0]!r:.200}"],
            fix=f"If they are lists of messages, add:\n  --{flag}",
        )
        rehearsal.stop("the prompts are not text")
    rehearsal.show("first prompt", prompts[0])
    _judge_lengths(job, [max(prompts, key=len), *(prompts[row] for row in rehearsal.spread(len(prompts), SAMPLE))])


def _judge_size(job: Job, rows: int) -> None:
    if rehearsal.sampled():
        rehearsal.show("rows kept", f"a sample of {rows}")
        return
    rehearsal.show("rows kept", rows)
    rehearsal.show("steps in an epoch", rows // job.rollout_batch)
    if rows < job.rollout_batch:
        flag = job.flag("rollout.batch_size", "rollout_batch_size")
        rehearsal.finding(
            "batch-config",
            "warn" if rows else "fail",
            f"The {rows} rows don't fill one rollout batch of {job.rollout_batch}.",
            evidence=[f"--{flag} {job.rollout_batch}"],
            fix=f"Add rows, or lower --{flag}.",
        )
    if not rows:
        rehearsal.stop("there is no row")


def _judge_lengths(job: Job, prompts: list[str]) -> None:
    room = job.value("prompt_max_len") or job.most_tokens - (job.most_new_tokens or 1)
    lengths = [len(ids) for ids in job.tokenizer(text=sorted(set(prompts)), add_special_tokens=False)["input_ids"]]
    if over := [length for length in lengths if length > room]:
        flag = job.flag("prompt_max_len", "data.max_len", "max_len")
        rehearsal.finding(
            "context-overflow",
            "warn",
            f"{len(over)} of {len(lengths)} sampled prompts are over {room} tokens, and OpenRLHF cuts them.",
            evidence=[f"the longest has {max(over)} tokens"],
            fix=f"Make room for them:\n  --{flag} {job.value(flag) + max(over) - room}",
        )
