"""What the trainers that are built on transformers share: its TrainingArguments, and DeepSpeed's config file."""

import json
from pathlib import Path

from ...core.errors import InputError
from ..command import Launch
from ..training import Sharding
from ..values import Value
from .base import read_file
from .definitions import Group, Source
from .pysource import classes, fields, read_python

TRAINING_ARGUMENTS = "TrainingArguments"
ZERO_STAGES = (Sharding.NONE, Sharding.ZERO1, Sharding.ZERO2, Sharding.ZERO3)
Zero = tuple[Value[str] | None, Value[bool] | None, Value[bool] | None]


def _read(folder: Path, group: str) -> Group | None:
    definition = classes(read_python(folder / "training_args.py")).get(group)
    return fields(definition) if definition and not definition.bases else None


TRANSFORMERS = Source(
    "transformers", "transformers", Path(__file__).with_name("transformers.json"), lambda _: [TRAINING_ARGUMENTS], _read
)


def read_zero(launch: Launch, path: Value[str]) -> Zero:
    """Read the stage from DeepSpeed's config file, and whether parameters and optimiser are offloaded."""
    try:
        zero = json.loads(read_file(launch, path.value or ""))["zero_optimization"]
        stage = ZERO_STAGES[zero["stage"]]
        params, optimizer = (zero.get(f"offload_{what}", {}).get("device", "none") for what in ("param", "optimizer"))
    except (InputError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return Value(None, path.origin, "no ZeRO stage could be read from that file"), None, None
    return Value(stage, path.origin), Value(params != "none", path.origin), Value(optimizer != "none", path.origin)
