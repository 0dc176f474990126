"""A dataset class for verl with a mistake that no reading of the files finds."""

from typing import Any

from verl.utils.dataset.rl_dataset import RLHFDataset


class Graded(RLHFDataset):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.weights = [1 / (row["extra_info"]["index"] % 8) for row in self.dataframe]
