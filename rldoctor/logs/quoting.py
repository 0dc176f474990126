"""Tell the lines that only quote an error: a model's prompts and completions, echoed commands, source code."""

import re
from collections.abc import Iterable

from .lines import Line

_TAGS = "think|answer|tool_call|tool_response|observation|interpreter|output|result|solution|reasoning"
_SAMPLE = r"(?:sample |model |generated )?(?:prompt|completion|generation|question|assistant)"
_SAMPLE += r"|(?:sample|model) (?:output|response)|generated text"
_NUMBER = r"(?: ?#?\d+| ?\[\d+\])?"
_OPENS = (
    rf"\[(?:prompt|response|output|completion|generation)\]|<(?:{_TAGS})>|</think>|<\|im_start\|>|<\|start_header_id\|>"
    rf"|^(?i:[-=*#]+ ?(?:{_SAMPLE}|response){_NUMBER} ?[-=*#:]+$|(?:{_SAMPLE}){_NUMBER}:"
    rf"|response{_NUMBER}: (?=[a-z]+[ ,!]))"
)
_CLOSES = (
    rf"\[(?:ground_truth|score|reward)\]|</(?:{_TAGS})>|<\|im_end\|>|<\|endoftext\|>|<\|eot_id\|>"
    r"|^\W*(?i:reward|score|ground[ _]truth)[:=] ?\S{1,20}\W*$"
)
_FIELDS = (
    r"['\"](?:prompts?|completions?|response|content|generated_text)['\"]: ?\[?['\"]"
    r"|\b(?:prompt|completion|response|generated_text)[:=] ?['\"](?!\{)"
)
_MARKER = re.compile(rf"(?P<opens>{_OPENS})|(?P<closes>{_CLOSES})|{_FIELDS}")
_CODE = re.compile(r"\++ \S|raise [A-Z]\w*\(|except [(A-Z][\w., ()]*:$|[│┃].*[│┃]$|(?:logger\.\w+|print)\(f?['\"]")
_OWN_ERROR = re.compile(r"[\w.]{0,100}(?:Error|Exception)(?:\(\w+\))?: ")
_TALK = re.compile(
    r"(?i)\b(?:you(?:'re| are| may| might| will|'ll)? (?:see|get|hit|run into|encounter)|(?:I|we)(?:'m|'d| am| would"
    r"| might| could| first)? (?:get|got|see|had)|the (?:error|message|exception|traceback) [`\"']|for example|such as"
    r"|let me|let's|the user (?:says|asks|is|has|got|wants)|if (?:it|the \w+) (?:says|prints|raises|throws))"
)
_LONGEST_UNCLOSED = 40


def quoted_lines(lines: Iterable[Line]) -> set[Line]:
    quoted: set[Line] = set()
    # For each process that is in the middle of printing a sample, the lines so far.
    samples: dict[str, list[Line]] = {}
    for line in lines:
        marker = _MARKER.search(line.message, 0, 4000)
        sample = samples.get(line.process)
        if marker and (sample is not None or not _OWN_ERROR.search(line.message, 0, marker.start())):
            quoted.add(line)
            if marker.lastgroup:
                quoted.update(samples.pop(line.process, ()))
                if _last_marker(line) == "opens":
                    samples[line.process] = [line]
        elif sample is not None and (line.level or line.excerpt != sample[0].excerpt):
            quoted.update(_unclosed(samples.pop(line.process)))
        elif sample is not None:
            sample.append(line)
        if _CODE.match(line.message):
            quoted.add(line)
    for sample in samples.values():
        quoted.update(_unclosed(sample))
    return quoted


def _last_marker(line: Line) -> str | None:
    """Say whether the line opens or closes a sample. Only tags, labels and headings promise an end."""
    *_, last = _MARKER.finditer(line.message, 0, 4000)
    return last.lastgroup if last[0][0] in "[<" or last[0] == line.message else None


def is_talked_about(line: Line, matched: str) -> bool:
    """Whether what matched stands in a sentence about it, as in "If you see ..."."""
    before = line.message[: max(line.message.find(matched), 0)][-300:]
    return not line.level and not _OWN_ERROR.match(line.message) and bool(_TALK.search(before))


def _unclosed(sample: list[Line]) -> Iterable[Line]:
    """Yield the prose of a sample that has no end. The job's death may have cut it off."""
    for line in sample[:_LONGEST_UNCLOSED]:
        if line.message.startswith(("Traceback (", "*** ", "Fatal ", "terminate ", "ray.")) or not line.process:
            return
        if not _OWN_ERROR.match(line.message):
            yield line
