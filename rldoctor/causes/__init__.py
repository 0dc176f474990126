"""The catalogue of causes, and the frameworks' log data: TOML files in the format of docs/cause-files.md."""

from .catalogue import Catalogue, load_catalogue
from .log_data import LogData, Measure, load_log_data
from .model import Cause, Code, Fix, Phase, Role, Signature, Strength, Variant
from .pages import page

__all__ = [
    "Catalogue",
    "Cause",
    "Code",
    "Fix",
    "LogData",
    "Measure",
    "Phase",
    "Role",
    "Signature",
    "Strength",
    "Variant",
    "load_catalogue",
    "load_log_data",
    "page",
]
