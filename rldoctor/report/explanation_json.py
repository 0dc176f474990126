"""`explain --format json`. Keys may be added, but none is removed or changes its meaning."""

import json
from dataclasses import asdict
from typing import Any

from ..logs import Diagnosis, Explanation

SCHEMA = 1


def render(explanation: Explanation) -> str:
    return json.dumps(document(explanation), indent=2)


def document(explanation: Explanation) -> dict[str, Any]:
    root = explanation.root_cause
    return {
        "schema": SCHEMA,
        "root_cause": _entry(root) if root else None,
        "ending": explanation.ending,
        "interruption": asdict(explanation.interruption) if explanation.interruption else None,
        "symptoms": [_entry(symptom) for symptom in explanation.symptoms],
        "other": [_entry(other) for other in explanation.other],
        "timeline": [asdict(moment) for moment in explanation.timeline],
        "notes": list(explanation.notes),
        "frameworks": list(explanation.frameworks),
        "finished": explanation.finished,
        "input": {
            "files": explanation.files,
            "lines": explanation.lines,
            "bytes": explanation.size,
            "passed_over": dict(explanation.passed_over),
        },
    }


def _entry(diagnosis: Diagnosis) -> dict[str, Any]:
    entry = asdict(diagnosis)
    del entry["patterns"]
    return entry
