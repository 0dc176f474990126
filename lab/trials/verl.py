"""verl: a healthy job, and faults. Some end the job, and some it trains through in silence."""

from ..jobs import VERL
from ..trial import Act, Fault, Foresight, Healthy, Paste

_MINI_BATCH = "actor_rollout_ref.actor.ppo_mini_batch_size"

TRIALS = (
    Healthy("verl", "GRPO with FSDP, a vLLM server and verl's weight sync", VERL),
    Healthy("verl-rehearsed", "The same job, checked with `--rehearse`", VERL, level="full", rehearse=True),
    Fault(
        "verl-stale-weights",
        "vLLM applies only the first weight update",
        VERL.given(
            'export PYTHONPATH="$PWD:$PYTHONPATH"',
            'export VERL_USE_EXTERNAL_MODULES="${VERL_USE_EXTERNAL_MODULES:+$VERL_USE_EXTERNAL_MODULES,}deaf_engine"',
        ),
        "rollout-mismatch",
        Foresight.NONE,
        Act("use an engine that loads the updates", VERL),
    ),
    Fault(
        "verl-reward-key",
        "The reward is given under its old key, which verl accepts and ignores",
        VERL.edit("reward.custom_reward_function.path", "custom_reward_function.path"),
        "known-bug",
        Foresight.WARN,
        Paste("reward.custom_reward_function.path", instead_of="custom_reward_function.path"),
        effect="no-learning-signal",
    ),
    Fault(
        "verl-key",
        "A misspelt override",
        VERL.edit("data.train_batch_size", "data.train_batchsize"),
        "config-key",
        Foresight.FAIL,
        Paste("data.train_batch_size", instead_of="data.train_batchsize"),
    ),
    Fault(
        "verl-mini-batch",
        "The mini-batch is larger than the batch",
        VERL.edit(f"{_MINI_BATCH}=8", f"{_MINI_BATCH}=16"),
        "batch-config",
        Foresight.FAIL,
        Paste(_MINI_BATCH),
    ),
    Fault(
        "verl-no-data",
        "The data file is not there",
        VERL.given("rm chats.parquet"),
        "path-missing",
        Foresight.WARN,
        Act("put the data there", VERL),
    ),
    # Without a rehearsal these only warn, since the lab's own plug-in may change what verl does.
    Fault(
        "verl-prompt-key",
        "`data.prompt_key` names no column, so the length filter drops every row",
        VERL.add("data.prompt_key=question"),
        "dataset-format",
        Foresight.FAIL,
        Act("remove the override", VERL),
        level="full",
        rehearse=True,
    ),
    Fault(
        "verl-no-template",
        "The model has no chat template",
        VERL.edit("./chat-model", "./model"),
        "tokenizer-setup",
        Foresight.FAIL,
        Act("name a model that has one", VERL),
        level="full",
        rehearse=True,
    ),
    Fault(
        "verl-long-prompts",
        "Every prompt is longer than `data.max_prompt_length`",
        VERL.edit("data.max_prompt_length=32", "data.max_prompt_length=4"),
        "context-overflow",
        Foresight.FAIL,
        Act("raise the limit", VERL),
        level="full",
        rehearse=True,
    ),
    Fault(
        "verl-dataset-class",
        "The job's own dataset class raises",
        VERL.add("data.custom_cls.path=own_dataset.py", "data.custom_cls.name=Graded"),
        "user-code",
        Foresight.FAIL,
        Act("use verl's dataset class", VERL),
        level="full",
        rehearse=True,
    ),
)
