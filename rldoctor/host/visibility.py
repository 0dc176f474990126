"""CUDA_VISIBLE_DEVICES, as CUDA and torch read it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from .gpus import Gpu

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class DeviceList:
    """The GPUs that a variable lists, as indices or UUID prefixes.

    `problem` says why the list is shorter than it was written.
    """

    entries: tuple[int, ...] | tuple[str, ...]
    problem: str | None = None


@dataclass(frozen=True)
class Visible:
    gpus: tuple[Gpu, ...]
    problem: str | None = None


def parse_device_list(value: str) -> DeviceList:
    """Parse the variable's value. With no GPU at hand, it cannot tell that an entry names an absent card."""
    words = [word.strip() for word in value.split(",")]
    while words and not words[-1]:
        words.pop()
    if words and words[0].startswith(("GPU-", "MIG-")):
        return _uuids(words)
    indices: list[int] = []
    for word in words:
        number = re.match(r"\+?([0-9]{1,9})", word)
        if not number:
            return DeviceList(tuple(indices), f"the list ends at {word!r}, which is no GPU index")
        if int(number[1]) in indices:
            return DeviceList((), f"GPU {number[1]} is listed twice, which hides them all")
        indices.append(int(number[1]))
    spaced = next((word for word in words if re.search(r"\d\s+\d", word)), None)
    return DeviceList(tuple(indices), spaced and f"only the first number of {spaced!r} counts; use commas")


def _uuids(words: list[str]) -> DeviceList:
    uuids: list[str] = []
    for word in words:
        if word[:4] != words[0][:4]:
            return DeviceList(tuple(uuids), f"the list ends at {word!r}, which is of another kind than the first")
        if word in uuids:
            return DeviceList((), f"{word} is listed twice, which hides them all")
        uuids.append(word)
    return DeviceList(tuple(uuids))


def visible_gpus(cards: Sequence[Gpu], value: str | None) -> Visible:
    """The devices that a process with this value sees, in its order. None stands for unset."""
    listed = DeviceList(tuple(range(len(cards)))) if value is None else parse_device_list(value)
    devices = [*cards, *(instance for card in cards for instance in card.instances or ())]
    seen: list[Gpu] = []
    for entry in listed.entries:
        if isinstance(entry, int):
            matches = list(cards[entry : entry + 1])
        else:
            matches = [device for device in devices if device.uuid.startswith(entry)]
        if len(matches) != 1:
            why = "matches several GPUs" if matches else "is no GPU of this machine"
            return Visible(tuple(seen), f"the list ends at {entry}, which {why}")
        # A card in MIG mode runs nothing itself; CUDA takes its first instance.
        seen.extend(matches if matches[0].instances is None else matches[0].instances[:1])
    return Visible(tuple(seen), listed.problem)
