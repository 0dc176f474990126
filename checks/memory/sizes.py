"""Amounts of GPU memory."""

from dataclasses import dataclass

from rldoctor.plugin.rules import Model

GIB = 1 << 30
# A checkpoint may hold tensors that are never loaded, such as a draft head.
_LOADED_AT_LEAST = 0.9


@dataclass(frozen=True)
class Part:
    """Bytes on one GPU. `least` takes the cheapest reading of every unknown, and `likely` the usual one."""

    name: str
    least: int
    likely: int


def least_parameters(model: Model) -> float:
    """The fewest parameters that are loaded: without a vision tower, which may be frozen or left out."""
    return model.counted.total if model.counted else (model.parameters or 0) * _LOADED_AT_LEAST


def element_bytes(dtype: str | None) -> int:
    """The bytes of one element of this dtype; two where it is unknown or `auto`."""
    dtype = (dtype or "").lower().removeprefix("torch.")
    if dtype in ("float32", "fp32", "float"):
        return 4
    return 1 if "8" in dtype else 2


def quantized_bytes(method: str, bits: int | None = None) -> tuple[float, float]:
    """The least and the likely bytes for one parameter."""
    if bits:
        return bits / 8, bits / 8 * 1.1
    if "fp8" in method or "int8" in method:
        return 1, 1.05
    return (0.5, 0.6) if any(mark in method for mark in ("awq", "fp4", "bitsandbytes")) else (0.25, 0.6)
