"""What one run of the job's program told of itself."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rldoctor.plugin import Event, ProbeResult


@dataclass(frozen=True)
class Performance:
    result: ProbeResult
    scratch: Path
    # Why another run, with a real engine, came to nothing.
    engine_trouble: str = ""
    # Why its error may be none of the job's, as another run has shown.
    doubt: str = ""

    def events(self, kind: str) -> list[Event]:
        return [event for event in self.result.events if event["event"] == kind]

    @property
    def ending(self) -> Event:
        """Its `how` is finished, stopped or failed; or lost, where the process died or ran out of time."""
        return self.result.last("ended") or {"how": "lost", "why": self.result.problem or "the program ended itself"}

    @property
    def stages(self) -> list[str]:
        return list(dict.fromkeys(event["name"] for event in self.events("stage")))

    @property
    def facts(self) -> dict[str, Any]:
        return {event["label"]: event["value"] for event in self.events("fact")}

    @property
    def stand_ins(self) -> list[str]:
        return list(dict.fromkeys(event["what"] for event in self.events("stand-in")))

    @property
    def left_out(self) -> list[str]:
        own = list(dict.fromkeys(event["what"] for event in self.events("left-out")))
        if not self.engine_trouble:
            return own
        return [f"vLLM and the weight sync, since {self.engine_trouble}", *(one for one in own if "vLLM" not in one)]

    @property
    def is_finished(self) -> bool:
        return bool(self.ending["how"] == "finished")

    @property
    def needs_gpu(self) -> bool:
        return bool(self.events("needs-gpu")) and self.ending["how"] != "failed"

    @property
    def failed_to_load_weights(self) -> bool:
        """The engine refused names or shapes that the trainer sent, which is the same at any width."""
        return self.ending["how"] == "failed" and ", in load_weights" in self.ending["traceback"]

    @property
    def was_stopped_by_engine(self) -> bool:
        if "engine" not in self.stages or self.is_finished or self.failed_to_load_weights:
            return False
        if self.ending["how"] == "failed":
            return "vllm" in self.ending["raised_in"] or "/vllm/" in self.ending["traceback"]
        return not any(event["severity"] == "fail" for event in self.events("finding"))

    def without_engine(self, attempt: "Performance") -> "Performance":
        why, error = attempt.ending.get("why", "it failed on the stand-in"), attempt.ending.get("error")
        return replace(self, engine_trouble=why + (f" ({error[:120]})" if error else ""))

    def held_against(self, fuller: "Performance") -> "Performance":
        """Choose between this run, which failed, and one with more rows and tokens. An error must come again."""
        doubt = f"it may need more {' or '.join(self.ending['may_need_more'])} than the rehearsal gives it"
        first, second = self.ending, fuller.ending
        if second["how"] == "lost":
            return replace(self, doubt=doubt)
        is_still_short = set(first["may_need_more"]) & set(second.get("may_need_more", ()))
        # The same line with other sizes in its error.
        has_moved = first["places"][:1] == second.get("places", ())[:1] and first["error"] != second["error"]
        return replace(fuller, doubt=doubt) if is_still_short and has_moved else fuller

    def as_the_job_sees(self, text: str) -> str:
        """With the paths in scratch turned back into those that the job gave."""
        return text.replace(str(self.scratch / "written"), "")
