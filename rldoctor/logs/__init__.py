"""Find the root cause in a job's logs; docs/explain.md describes the steps."""

from .explanation import Confidence, Diagnosis, Ending, Explanation, Moment
from .monitor import Monitor, News
from .reading import EmptyLogError, explain_paths, explain_text

__all__ = [
    "Confidence",
    "Diagnosis",
    "EmptyLogError",
    "Ending",
    "Explanation",
    "Moment",
    "Monitor",
    "News",
    "explain_paths",
    "explain_text",
]
