"""Read the fields of a TOML data file, and refuse a broken one by its name and field."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NoReturn, TypeVar

import tomli

from .errors import InputError
from .findings import Word
from .text import listing

W = TypeVar("W", bound=Word)


class Table:
    """A TOML table that knows where it stands, and which of its fields were never asked for."""

    def __init__(self, fields: Mapping[str, Any], path: str, place: str = "") -> None:
        self._unread = dict(fields)
        self._path = path
        self._place = place

    @classmethod
    def parse(cls, text: str, path: str) -> "Table":
        try:
            return cls(tomli.loads(text), path)
        except (tomli.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{path}: not valid TOML: {error}") from None

    def __contains__(self, key: str) -> bool:
        return key in self._unread

    def refuse(self, key: str, problem: str) -> NoReturn:
        raise InputError(f"{self._path}: {self._place}{key}: {problem}")

    def text(self, key: str, default: str | None = None) -> str:
        value = self._unread.pop(key, default)
        if value is None:
            self.refuse(key, "is missing")
        if not isinstance(value, str) or (default is None and not value.strip()):
            self.refuse(key, "must be text")
        return value

    def texts(self, key: str, default: tuple[str, ...] = (), among: Collection[str] = ()) -> tuple[str, ...]:
        value = self._unread.pop(key, list(default))
        values = [value] if isinstance(value, str) else value
        if not isinstance(values, list) or not all(isinstance(item, str) for item in values):
            self.refuse(key, "must be a list of texts")
        if among and not all(item in among for item in values):
            self.refuse(key, f"must be among {listing(among)}")
        return tuple(values)

    def choice(self, key: str, among: type[W], default: W | None = None) -> W:
        try:
            return among(self.text(key, default))
        except ValueError:
            self.refuse(key, f"must be {listing(among, 'or')}")

    def switch(self, key: str) -> bool:
        value = self._unread.pop(key, False)
        return value if isinstance(value, bool) else self.refuse(key, "must be true or false")

    def mapping(self, key: str) -> dict[str, object]:
        value = self._unread.pop(key, {})
        return value if isinstance(value, dict) else self.refuse(key, "must be a table")

    def table(self, key: str) -> "Table":
        return Table(self.mapping(key), self._path, f"{self._place}{key}.")

    def text_by_key(self, key: str) -> dict[str, str]:
        inner = self.table(key)
        return {name: inner.text(name) for name in list(inner._unread)}

    def tables(self, key: str) -> Iterator["Table"]:
        value = self._unread.pop(key, [])
        if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
            self.refuse(key, "must be a list of tables, each under a [[...]] heading")
        for number, fields in enumerate(value, 1):
            table = Table(fields, self._path, f"{self._place}{key}[{number}].")
            yield table
            table.finish()

    def finish(self) -> None:
        for key in self._unread:
            self.refuse(key, "is not a known field")
