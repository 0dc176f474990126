"""ms-swift: a healthy job, and faults."""

from ..jobs import SWIFT
from ..trial import Act, Fault, Foresight, Healthy, Paste

TRIALS = (
    Healthy("swift", "GRPO that generates with transformers", SWIFT, level="full", rehearse=True),
    Fault(
        "swift-old-flag",
        "`--train_type`, which 4.0 renamed",
        SWIFT.edit("--tuner_type", "--train_type"),
        "config-key",
        Foresight.FAIL,
        Paste("--tuner_type", instead_of="--train_type"),
    ),
    Fault(
        "swift-batch",
        "`num_generations` does not divide the batch",
        SWIFT.edit("--num_generations 4", "--num_generations 5"),
        "batch-config",
        Foresight.FAIL,
        Paste("--num_generations"),
    ),
    Fault(
        "swift-reward-name",
        "A misspelt reward function",
        SWIFT.edit("--reward_funcs even_words", "--reward_funcs even_word"),
        "config-key",
        Foresight.FAIL,
        Act("spell it as the plug-in does", SWIFT),
    ),
    Fault(
        "swift-no-solution",
        "The accuracy reward, on rows that have no solution",
        SWIFT.edit("--reward_funcs even_words", "--reward_funcs accuracy"),
        "dataset-format",
        Foresight.FAIL,
        Act("use a reward that the data can serve", SWIFT),
    ),
)
