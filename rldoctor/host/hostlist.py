"""Sets of hosts in Slurm's notation: `gpu[01-04,09],login`."""

import itertools
import re
from collections.abc import Iterable


def compress(names: Iterable[str]) -> str:
    families: dict[tuple[str, str], list[str]] = {}
    for name in dict.fromkeys(names):
        # In a dotted name the number that counts is in the first label; in an address it is the last.
        match = re.fullmatch(r"([^.]*?)(\d{1,9})((?:\.\D.*)?)", name) or re.fullmatch(r"(.*?)(\d{1,9})(\D*)", name)
        stem, number, tail = match.groups() if match else (name, "", "")
        families.setdefault((stem, tail if number else "\0"), []).append(number)
    return ",".join(_family(stem, numbers, tail.strip("\0")) for (stem, tail), numbers in sorted(families.items()))


def _family(stem: str, numbers: list[str], tail: str) -> str:
    if len(numbers) == 1:
        return stem + numbers[0] + tail
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda number: (len(number), number)):
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(number)
        else:
            runs.append([number])
    return f"{stem}[{','.join(run[0] if len(run) == 1 else f'{run[0]}-{run[-1]}' for run in runs)}]{tail}"


def expand(text: str) -> list[str]:
    """List the hosts of a range such as `node[1-3]`. Raises ValueError."""
    names: list[str] = []
    for item in re.findall(r"(?:[^,\[\s]|\[[^\]]*\]?)+", text):
        parts = re.split(r"\[([^\]]*)\]", item)
        if any("[" in part for part in parts):
            raise ValueError(f"a bracket is not closed in {item}")
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        names += map("".join, itertools.product(*choices))
    return names


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for piece in ranges.split(","):
        match = re.fullmatch(r"(\d+)(?:-(\d+))?", piece)
        if not match or not 0 <= int(match[2] or match[1]) - int(match[1]) < 1 << 16:
            raise ValueError(f"{piece!r} is no range of nodes")
        numbers += (str(number).zfill(len(match[1])) for number in range(int(match[1]), int(match[2] or match[1]) + 1))
    return numbers
