"""The catalogue of causes, and `explain` for text that a check has gathered."""

from typing import TYPE_CHECKING

from ..core.lazy import on_first_use

if TYPE_CHECKING:
    from ..causes import load_catalogue
    from ..logs import Diagnosis, EmptyLogError, explain_paths, explain_text
else:
    __getattr__ = on_first_use(__name__)

__all__ = [
    "Diagnosis",
    "EmptyLogError",
    "explain_paths",
    "explain_text",
    "load_catalogue",
]
