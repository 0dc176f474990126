"""Whether common programs succeed, and whether they end or outwait other jobs, told from their arguments."""

import re
from collections.abc import Sequence

from ..program import Argument
from .state import ExitStatus

# Scripts run these to ask a question, so `grep ... && x` may well not run x.
QUESTIONS = re.compile(
    r"[ezp]?grep|rg|which|type|hash|command|curl|nc|ping|lsof|ss|netstat|ls|stat|cmp|diff|id|nvidia-smi|rocm-smi|npu-smi"
    r"|mountpoint|squeue|ps|bc|awk|jq|getent|lspci|kill|expr"
)
_STOPS = re.compile(r"(?<![a-z])(?:p?kill(?! -0)|stop|shut_?down|clean|tear_?down|terminate|scancel|fuser)", re.I)
_LIST_PROCESSES = {"jobs", "ps", "pgrep", "pidof", "nvidia-smi", "squeue"}
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGER_THAN_A_START = 1800  # seconds


def may_stop_others(words: Sequence[Argument]) -> bool:
    """Whether its name says that it may stop others, as `pkill`, `xargs kill` and `bash stop_server.sh`.

    `ray stop` is read by its launcher.
    """
    if _may_outwait_others(words):
        return True
    names = [word.text + word.suffix for word in words[:5] if not word.text.startswith("-") and "=" not in word.text]
    return words[0].basename != "ray" and any(_STOPS.search(name.rpartition("/")[2]) for name in names[:3])


def _may_outwait_others(words: Sequence[Argument]) -> bool:
    name, texts = words[0].basename, [word.text for word in words[1:]]
    if name == "sleep":
        times = (re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})?)([smhd]?)", text, re.ASCII) for text in texts)
        return sum(float(time[1]) * _SECONDS[time[2]] for time in times if time) >= _LONGER_THAN_A_START
    return name in ("flock", "pidwait") or (name == "tail" and any(text.startswith("--pid") for text in texts))


def polls_for_an_end(programs: set[str]) -> bool:
    """Whether a loop of these programs sleeps until a process or a file says so, and not until a server answers."""
    return "sleep" in programs and (bool(programs & _LIST_PROCESSES) or programs <= {"sleep", "date"})


def status_of(words: Sequence[Argument]) -> ExitStatus:
    asks = QUESTIONS.fullmatch(words[0].basename) or any(word.text in ("-c", "show", "status") for word in words[1:2])
    return ExitStatus.UNKNOWN if asks else ExitStatus.EXPECTED
