"""What a framework says of a job's data, tokenizer, rewards and trackers."""

from typing import TYPE_CHECKING

from ..core.lazy import on_first_use

if TYPE_CHECKING:
    from ..inputs.loading import NotFollowed, dataset_of, then
    from ..inputs.model import (
        Column,
        Dataset,
        Form,
        Inputs,
        MissingColumn,
        Overlong,
        Prompts,
        Reward,
        Row,
        Source,
        Tokenizer,
        Tracker,
    )
    from ..inputs.reading import Reading, judge_each, model_folder, read_inputs, tokenizer_folder
    from ..inputs.rewards import function_of, reward_in, reward_in_file, unfilled, unwelcome
else:
    __getattr__ = on_first_use(__name__)

__all__ = [
    "Column",
    "Dataset",
    "Form",
    "Inputs",
    "MissingColumn",
    "NotFollowed",
    "Overlong",
    "Prompts",
    "Reading",
    "Reward",
    "Row",
    "Source",
    "Tokenizer",
    "Tracker",
    "dataset_of",
    "function_of",
    "judge_each",
    "model_folder",
    "read_inputs",
    "reward_in",
    "reward_in_file",
    "then",
    "tokenizer_folder",
    "unfilled",
    "unwelcome",
]
