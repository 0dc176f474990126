"""A budget as bars, in plain ASCII."""

from rldoctor.core.text import one_line
from rldoctor.models.budget import Phase
from rldoctor.models.sizes import GIB

from .plan import Plan

WIDTH = 76
_LABEL = 17
_BAR = 44


def draw(plan: Plan) -> list[str]:
    """All bars of one process share a scale."""
    cards = plan.cards
    assert cards
    scale = _BAR / max(cards.total, *(phase.likely for phase in plan.phases))
    lines = []
    for phase in plan.phases:
        title = f"{plan.process.name}, {phase.name}: GiB per GPU (# least, + likely)"
        lines += [one_line(title, WIDTH).encode("ascii", "replace").decode(), *_rows(phase, scale)]
        if "rollout" in phase.name:
            lines.append(_row(f"{plan.engine_name}'s share", plan.share.size, plan.share.size, scale, "="))
        lines.append(_row("free", cards.free, cards.free, scale, "="))
    return lines


def _rows(phase: Phase, scale: float) -> list[str]:
    parts = [_row(part.name, part.least, part.likely, scale) for part in phase.parts]
    return [*parts, _row("total", phase.least, phase.likely, scale)]


def _row(label: str, least: int, likely: int, scale: float, mark: str = "#") -> str:
    bar = (mark * round(least * scale)).ljust(round(likely * scale), "+")
    return f"  {label:<{_LABEL}}|{bar:<{_BAR}}| {likely / GIB:8.1f}"
