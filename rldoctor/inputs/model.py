"""The description of a trainer's inputs. A `doubt` says why a fault may not hit the job, and makes it a warning."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..core.findings import Evidence, Word
from ..job.values import Origin, Value
from ..tracing import Function

# A value that only running the job could tell is an `Unknown`.
Row = dict[str, Any]


@dataclass(frozen=True)
class Source:
    """A file, a pattern, a folder or a name on the hub, as the job gives it.

    `format` is "json", "csv", "parquet" or "arrow" for files; "saved" for `load_from_disk`; "named" for what
    `load_dataset` takes as its first argument; and "any" where the framework picks among all these.
    """

    path: Value[str]
    format: str
    split: str = "train"
    subset: str | None = None
    # The loader's own settings: `field` for JSON, and `delimiter` for CSV.
    options: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Column:
    """A column that is read from every row. A dot in `name` leads to a field within it."""

    name: str
    reader: str  # such as "the reward function `correctness`"
    at: Evidence | None = None
    # The setting that names it, where there is one.
    setting: Origin | None = None
    # Whether the reader can do with a value, and what is wrong if not: "has no scorer in ...".
    accepts: Callable[[Any], bool] | None = None
    refusal: str = ""
    fix: str = ""
    doubt: str = ""


class MissingColumn(Exception):
    """The job's own code reads a column that the row does not have."""

    def __init__(self, column: Column, row: Row) -> None:
        self.column, self.row = column, row


@dataclass(frozen=True)
class Dataset:
    sources: Sequence[Source]
    purpose: str = "training"
    columns: Sequence[Column] = ()
    # What the job does to each row before the trainer gets it. Gives None where that can't be told.
    reshape: Callable[[Row], Row | None] = lambda row: row
    # The job leaves some rows out, so a fault in a few of them may never show.
    filtered: bool = False
    most_rows: int | None = None
    # The job may repeat rows, or make several of one.
    may_grow: bool = False
    # The prompts of one step. With fewer rows than that, nothing is trained.
    batch: Value[int] | None = None
    batch_fix: str = ""
    # The job may write the files itself before it reads them.
    may_be_rewritten: bool = False
    doubt: str = ""


class Form(Word):
    CHAT = "chat"  # a list of messages
    PLAIN = "plain"
    EITHER = "either"  # messages get the chat template, and text does not
    TEMPLATED = "templated"  # text is made into a user's message


class Overlong(Word):
    """What becomes of a prompt above the limit."""

    CUT = "cut"
    DROPPED = "dropped"
    FATAL = "fatal"


@dataclass(frozen=True)
class Prompts:
    column: Column
    form: Form
    # Who demands that form, if not the column's reader, and what to do about prompts of the other.
    form_reader: str = ""
    form_at: Evidence | None = None
    form_fix: str = ""
    # The chat template is applied whatever the data holds.
    needs_template: bool = False
    limit: Value[int] | None = None
    overlong: Overlong = Overlong.CUT
    # A setting to paste, with which long prompts are left out.
    dropping: str = ""


@dataclass(frozen=True)
class Tokenizer:
    name: Value[str]
    # The job brings a chat template or special tokens of its own.
    own_template: bool = False
    own_tokens: bool = False
    template_options: Mapping[str, Any] = field(default_factory=dict)
    # Why the job may get over a template that raises an error.
    retries: str = ""
    doubt: str = ""


@dataclass(frozen=True)
class Reward:
    """A function that the framework calls with `positional` arguments and `keywords`. None where it is absent."""

    name: str
    function: Function | None
    at: Evidence
    positional: Sequence[str] = ()
    keywords: Sequence[str] = ()
    # It also gets the row's columns as keywords, so a further parameter is the data's to supply.
    gets_columns: bool = False
    # For one that is absent: the file that lacks it, the functions that it has, and the setting that names it.
    file: str = ""
    others: Sequence[str] = ()
    setting: Origin | None = None
    # For one that the job names where the framework does not look: how to name it instead.
    ignored: str = ""
    doubt: str = ""


@dataclass(frozen=True)
class Tracker:
    """A service that the trainer logs in to, such as "wandb". `without` is a setting to paste that turns it off."""

    name: str
    at: Evidence
    without: str = ""
    doubt: str = ""


@dataclass(frozen=True)
class Inputs:
    datasets: Sequence[Dataset] = ()
    prompts: Prompts | None = None
    tokenizer: Tokenizer | None = None
    rewards: Sequence[Reward] = ()
    trackers: Sequence[Tracker] = ()
    # The model, where the trace tells more of it than the process does.
    model: Value[str] | None = None
    # Why the job may have changed its framework's modules by the time that it imports them.
    patched: str = ""
    # Why the training data is not among `datasets`.
    data_unread: str = ""
    # Why the job may load a kind of model that transformers does not know.
    own_models: str = ""
    # False where a model's name is not looked up on the Hugging Face hub.
    uses_hub: bool = True
