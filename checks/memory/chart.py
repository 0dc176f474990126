"""A budget as bars, in plain ASCII."""

from rldoctor.plugin import one_line

from .plan import Plan
from .sizes import GIB

WIDTH = 76
_LABEL = 27
_BAR = 34


def draw(plan: Plan) -> list[str]:
    """One bar for each phase, and under the one that matters most, a bar for each of its parts."""
    cards = plan.cards
    assert cards
    scale = _BAR / max(cards.total, plan.fullest.likely)
    shown = [problem.phase for problem in plan.reported] or [plan.fullest]
    title = f"{plan.process.name}: GiB per GPU (# least, + likely)"
    lines = [one_line(title, WIDTH).encode("ascii", "replace").decode()]
    for phase in plan.phases:
        lines.append(_row(phase.name, phase.least, phase.likely, scale))
        lines += [_row(f"  {part.name}", part.least, part.likely, scale) for part in phase.parts if phase in shown]
    if any(phase.serves for phase in plan.phases):
        lines.append(_row(f"{plan.engine_name}'s share", plan.share.size, plan.share.size, scale, "="))
    return [*lines, _row("free", cards.free, cards.free, scale, "=")]


def _row(label: str, least: int, likely: int, scale: float, mark: str = "#") -> str:
    bar = (mark * round(least * scale)).ljust(round(likely * scale), "+")
    label = label if len(label) <= _LABEL else label.partition(" and ")[0]
    return f"  {label:<{_LABEL}} |{bar:<{_BAR}}| {likely / GIB:7.1f}"
