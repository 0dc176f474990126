"""Rejoin the lines that a terminal or an editor broke at its right edge."""

import itertools
import re
from collections.abc import Container

# (the number of the line that it starts on, text)
Row = tuple[int, str]

_NARROWEST, _WIDEST = 40, 260
_USUAL_WIDTHS = (60, 72, 79, 80, 100, 120, 132, 160, 200)
_STARTS_WITH_PREFIX = re.compile(
    r"\s*$|\[(?:rank|default)\d|\[[IWEF]\d{3}|\[?\d{4}-\d\d-\d\d|[IWEF]\d{4} |\([\w.]* ?(?:pid|rank)=|\(raylet"
    r"|\[?(?:INFO|WARNING|ERROR|DEBUG)\b|srun: |slurmstepd|\s*\d+: \S|\[ *\d+\.\d{6}\]|[\w.-]+:\d+:\d+ \["
)
_STARTS_A_MESSAGE = re.compile(
    r"\s*File \"|Traceback \(|[\w.]*(?:Error|Exception)(?::|$)|Killed$|\{['\"]|\s*\d+%\||\+ |  +\S|During handling"
    r"|The above exc|[│╭╰]|Segmentation fault|terminate called|```"
)
_WHOLE_FRAME = re.compile(r"\", line \d+, in \S+$")


def unwrap(rows: list[Row], words: Container[str]) -> list[Row]:
    """Rejoin the rows, with a width of its own for what is pasted between Markdown's fences."""
    parts = itertools.groupby(rows, key=lambda row: row[1].startswith("```"))
    return [row for _, part in parts for row in _unwrap(list(part), words)]


def _unwrap(rows: list[Row], words: Container[str]) -> list[Row]:
    """Rejoin the lines that run up against a right edge. `words` tell a cut word from a lost space."""
    texts = [text for _, text in rows]
    width = max(map(len, texts), default=0)
    if not _NARROWEST <= width <= _WIDEST:
        return rows
    full = [index for index in range(len(texts) - 1) if _runs_on(texts[index], texts[index + 1], width)]
    breaks = {
        index
        for index in full
        if not (_STARTS_A_MESSAGE.match(texts[index + 1]) or _ends_a_frame(texts[index], texts[index + 1]))
    }
    is_plain = len({_shape(texts[index]) for index in breaks}) > 1
    if not is_plain and not any(width in _USUAL_WIDTHS or texts[index + 1][0].islower() for index in breaks):
        return rows
    near_edge = [len(texts[index]) for index in breaks if len(texts[index]) > width - 8]
    by_column = is_plain and near_edge.count(width) > 1 and min(near_edge) >= width - 1
    if by_column:
        breaks = {index for index in full if len(texts[index]) >= width - (index in breaks)}
    elif is_plain:
        breaks |= {index for index in full if texts[index].rstrip().endswith("]") and "%|" not in texts[index]}
    joined: list[tuple[int, list[str]]] = []
    for index, (number, text) in enumerate(rows):
        if index - 1 in breaks:
            joined[-1][1].extend((_glue(texts[index - 1], text, width, by_column, words), text))
        else:
            joined.append((number, [text]))
    return [(number, "".join(parts)) for number, parts in joined]


def _runs_on(text: str, following: str, width: int) -> bool:
    """Whether the next line's first word would not have fitted."""
    is_full = bool(text) and len(text) + 1 + len(following.lstrip().partition(" ")[0]) > width
    return is_full and not _STARTS_WITH_PREFIX.match(following) and _shape(text)[:6] != _shape(following)[:6]


def _shape(text: str) -> str:
    return re.sub(r"\d", "", text)


def _ends_a_frame(text: str, following: str) -> bool:
    """Whether a source line follows, though pasting has lost its indentation."""
    return bool(_WHOLE_FRAME.search(text)) and not following.isidentifier()


def _glue(text: str, following: str, width: int, by_column: bool, words: Container[str]) -> str:
    if text.endswith(" ") or following.startswith(" ") or re.search(r"[a-z]-$", text):
        return ""
    if len(text) < width:
        return " "
    before, after = re.split(r"[^A-Za-z]", text)[-1], re.split(r"[^A-Za-z]", following)[0]
    if before and after and before + after in words:
        return ""
    ends_a_word = before in words or text[-1] in "),:;"
    if (ends_a_word and after in words) or (not by_column and " " in text[-30:] and following[0] in "('\"`["):
        return " "
    return "" if by_column or width in _USUAL_WIDTHS or " " not in text[-30:] else " "
