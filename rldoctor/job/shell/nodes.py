"""The syntax tree: words and their parts, then statements."""

from dataclasses import dataclass, field
from typing import NamedTuple, Union

from ..pieces import Piece, Text

Part = Union["Literal", "Quoted", "Parameter", "Arithmetic", "Substitution", "ArrayLiteral", "Document"]
Parts = tuple[Part, ...]


class Literal(NamedTuple):
    text: Text
    quoted: bool = False


class Quoted(NamedTuple):
    parts: Parts


class Parameter(NamedTuple):
    """`${<prefix><name>[<subscript>]<operator><operand>/<replacement>}`."""

    name: str
    prefix: str = ""
    subscript: Parts | None = None
    operator: str = ""
    operand: Parts = ()
    replacement: Parts = ()


class Arithmetic(NamedTuple):
    parts: Parts


class Substitution(NamedTuple):
    body: Text
    is_process: bool = False  # `<(...)`


class ArrayLiteral(NamedTuple):
    words: tuple["Word", ...]


class Document(NamedTuple):
    """The body of a here-document, which is scanned only when it is used, as in bash."""

    body: Text
    expands: bool


class Word(NamedTuple):
    parts: Parts
    raw: str
    place: Piece


@dataclass
class Redirect:
    """A redirection. For a here-document, `target` becomes the body once its lines are reached."""

    operator: str
    target: Word
    descriptor: str = ""


@dataclass
class Simple:
    words: list[Word] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)
    # A flag's value as a page would write it, `<MODEL>`, which to bash is two redirections.
    placeholder: str = ""
    # Those of the compound command that this one ends.
    outer_redirects: list[Redirect] = field(default_factory=list)


class Test(NamedTuple):
    """`[[ ... ]]`."""

    words: list[Word]


class Calculation(NamedTuple):
    """`(( ... ))`."""

    parts: Parts


class Block(NamedTuple):
    statements: list["Node"]


class Subshell(NamedTuple):
    body: "Node"


@dataclass
class Background:
    body: "Node | None"


@dataclass
class Pipeline:
    stages: list["Node"]
    negated: bool = False


class AndOr(NamedTuple):
    first: "Node"
    rest: list[tuple[str, "Node"]]


@dataclass
class If:
    arms: list[tuple["Node", "Node"]]  # condition and body
    otherwise: "Node"


class While(NamedTuple):
    condition: "Node"
    body: "Node"
    until: bool = False
    step: "Node | None" = None  # of `for ((...))`


@dataclass
class For:
    name: str
    words: list[Word] | None  # None: the arguments
    body: "Node | None" = None


@dataclass
class CaseArm:
    patterns: list[Word]
    terminator: str = ";;"
    body: "Node | None" = None


@dataclass
class Case:
    subject: Word
    arms: list[CaseArm] = field(default_factory=list)


@dataclass
class Function:
    name: str
    body: "Node | None" = None


Node = (
    Simple | Test | Calculation | Block | Subshell | Background | Pipeline | AndOr | If | While | For | Case | Function
)
