"""A config.json, which anyone may have written: a value of the wrong type counts as absent."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.textfile import read_text_file

_LARGEST_NUMBER = 1 << 48


@dataclass(frozen=True)
class Config:
    """Each getter takes all the names that a setting goes by, and returns the first usable value."""

    values: Mapping[str, Any]

    def size(self, *keys: str) -> int | None:
        """A whole number above zero."""
        numbers = (self.number(key) for key in keys)
        return next((int(number) for number in numbers if number and number == int(number)), None)

    def number(self, key: str) -> float | None:
        """A number above zero."""
        value = self.values.get(key)
        if isinstance(value, bool) or not isinstance(value, int | float):
            return None
        return value if 0 < value < _LARGEST_NUMBER else None

    def text(self, *keys: str) -> str | None:
        return next((value for key in keys if isinstance(value := self.values.get(key), str) and value), None)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.values.get(key)
        return value if isinstance(value, bool) else default

    def items(self, key: str) -> list[Any]:
        value = self.values.get(key)
        return value if isinstance(value, list) else []

    def section(self, *keys: str) -> "Config | None":
        sections = (self.values.get(key) for key in keys)
        return next((Config(section) for section in sections if isinstance(section, dict) and section), None)


def read_json(path: Path, limit: int) -> Config | None:
    try:
        values = json.loads(read_text_file(path, limit).text)
    except (InputError, ValueError, RecursionError):
        return None
    return Config(values) if isinstance(values, dict) else None
