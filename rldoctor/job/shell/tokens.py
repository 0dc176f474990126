"""Scan a script into keywords, operators and simple commands, and refuse what bash would."""

import re
from dataclasses import dataclass

from .nodes import (
    Background,
    Calculation,
    Case,
    CaseArm,
    Document,
    For,
    Function,
    Literal,
    Node,
    Parts,
    Redirect,
    Simple,
    Test,
    Word,
)
from .source import Cursor, ShellSyntaxError
from .words import BLANKS_AND_LINES, WordScanner

Leaf = Node | CaseArm
_END = r"(?=[ \t\n;&|()<>]|\\\n|\Z)"
_BLANKS = re.compile(r"(?:[ \t]+|\\\n|\\\Z)*(?:#[^\n]*)?")
_CONTROL = re.compile(r"&&|\|\||\|&?|;;&?|;&?|&(?!>)|\)")
_KEYWORD = re.compile(rf"(?:if|then|elif|else|fi|do|done|while|until|for|select|case|esac|[!{{}}]|\[\[){_END}")
_IGNORED_KEYWORD = re.compile(r"time[ \t]+(?:-p[ \t]+)?(?=[^-\s;&|#])")
_COPROCESS = re.compile(r"coproc[ \t]+(?:\w+[ \t]+(?=[{(]))?")
_FUNCTION = re.compile(r"function[ \t]+([^\s;&|()<>]+)(?:[ \t]*\([ \t]*\))?|([^\s;&|()<>='\"$`\\]+)[ \t]*\([ \t]*\)")
_PLACEHOLDER = re.compile(r"<[A-Za-z][\w ./-]{0,80}\w>")
_REDIRECT = re.compile(r"(\d{0,4}|\{\w+\})(&>>?|<<<|<<-?|<>|[<>]&|>>|>\||[<>](?!\())")
_QUOTING = re.compile(r"""\$?'([^']*)'|\$?"([^"]*)"|\\(.)""")
_TEST_OPERATOR = re.compile(r"&&|\|\||[()<>]|!(?=\()")
_IN, _ESAC, _BRACE, _TEST_END = (re.compile(word + _END) for word in ("in", "esac", r"\{", r"\]\]"))
# Each keyword that goes on with a compound command, and the ones that it may follow.
_FOLLOWS = {
    "then": ("if", "elif"),
    "elif": ("then",),
    "else": ("then",),
    "fi": ("then", "else"),
    "do": ("while", "until", "for"),
    "done": ("do",),
    "}": ("{",),
    ")": ("(",),
    "esac": ("case",),
}
_CLOSERS = {"if": "fi", "while": "done", "until": "done", "for": "done", "{": "}", "(": ")", "case": "esac"}


@dataclass
class _Open:
    keyword: str
    offset: int
    latest: str
    arm: CaseArm | None = None
    braced: bool = False  # a loop with `{` and `}` for `do` and `done`


class Tokenizer:
    def __init__(self, source: Cursor) -> None:
        self.tokens: list[str | Leaf] = []
        self.offsets: list[int] = []  # in the source, for each token
        self._source = source
        self._scanner = WordScanner(source, self._skip_substitution)
        self._open: list[_Open] = []
        self._documents: list[Redirect] = []
        self._simple = Simple()
        self._complete = False  # a command has just ended, and no separator has followed
        self._expecting = False  # a command must come next
        self._in_substitution = False

    def read(self, opened_at: int | None = None) -> None:
        """Read tokens to the end, or with `opened_at` to the `)` that closes a substitution."""
        source = self._source
        self._in_substitution = opened_at is not None
        while source.take(_BLANKS) and source.char:
            if opened_at is not None and not self._open and source.skip(")"):
                return
            self._read_token()
        if self._open:
            keyword, last_line = self._open[-1].keyword, source.place(source.at).line
            end = f"the script ends on line {last_line}" if last_line else "it ends"
            raise source.error(
                self._open[-1].offset, f"`{keyword}` is never closed: {end} with no `{_CLOSERS[keyword]}`"
            )
        if opened_at is not None:
            raise source.error(opened_at, "$( is never closed")
        if self._expecting:
            raise source.error(source.at, "a command is missing at the end")
        self._read_documents()

    def read_document(self) -> Parts:
        """Take the whole source as the body of a here-document."""
        return self._scanner.parts("", escapable="$`\\")

    def _skip_substitution(self, opened_at: int) -> None:
        Tokenizer(self._source).read(opened_at)

    def _read_token(self) -> None:
        source = self._source
        start = source.at
        source.count_token()
        if source.skip("\n"):
            self._separate()
            self._read_documents()
        elif self._open and self._open[-1].keyword == "case" and not self._open[-1].arm and not source.peek(_ESAC):
            self._read_patterns()
        elif self._open and self._open[-1].latest == "for" and source.take(_BRACE):
            self._open[-1].braced = True
            self._continue_compound("do", start)
        elif (token := source.take(_CONTROL) or source.take(_KEYWORD)) and token[0] in _FOLLOWS:
            self._continue_compound(token[0], start)
        elif token and token[0][0] in ";&|":
            self._read_operator(token[0], start)
        elif self._complete:
            if token or not (redirect := self._read_redirect()):
                raise self._unexpected(start)
            self._simple.outer_redirects.append(redirect)
        elif token:
            self._read_keyword(token[0], start)
        elif source.take(_COPROCESS):
            self._emit(Background(None), expecting=True)
        elif not source.take(_IGNORED_KEYWORD):
            self._read_command(start)

    def _read_operator(self, operator: str, start: int) -> None:
        if operator in (";;", ";&", ";;&"):
            if self._expecting or not self._open or not (arm := self._open[-1].arm):
                raise self._unexpected(start)
            arm.terminator, self._open[-1].arm = operator, None
            self._emit(";;")
        elif self._complete:
            self._emit("|" if operator == "|&" else operator, expecting=operator not in (";", "&"))
        else:
            raise self._unexpected(start)

    def _continue_compound(self, keyword: str, start: int) -> None:
        if keyword == "}" and self._open and self._open[-1].braced:
            keyword = "done"
        if self._expecting or not self._open or self._open[-1].latest not in _FOLLOWS[keyword]:
            raise self._unexpected(start)
        self._separate()
        compound = self._open[-1]
        compound.latest = keyword
        if compound.arm:
            self._emit(";;")
        closes = keyword in _CLOSERS.values()
        self._emit(keyword, complete=closes, expecting=not closes)
        if closes:
            self._open.pop()

    def _read_keyword(self, keyword: str, start: int) -> None:
        if keyword == "[[":
            self._add(Test(self._read_test(start)))
        elif keyword == "!":
            self._emit("!", expecting=True)
        elif keyword in ("for", "select"):
            self._begin("for", start)
            self._add(self._read_loop_header())
        elif keyword == "case":
            self._begin("case", start)
            self._add(Case(self._require_word()))
            if not (self._source.take(BLANKS_AND_LINES) and self._source.take(_IN)):
                raise self._source.error(start, "`case` lacks its `in`")
            self._emit("in")
        else:
            self._begin(keyword, start)

    def _read_command(self, start: int) -> None:
        source = self._source
        if (parts := self._scanner.arithmetic()) is not None:
            self._add(Calculation(parts))
        elif source.skip("("):
            self._begin("(", start)
        elif definition := source.take(_FUNCTION):
            self._emit(Function(definition[1] or definition[2]), expecting=True)
        else:
            self._simple = simple = Simple()
            while source.take(_BLANKS):
                blank = source.peek(_PLACEHOLDER)
                if blank and simple.words and re.search(r"^--\w|=$", simple.words[-1].raw):
                    simple.placeholder = blank[0]
                if redirect := self._read_redirect():
                    simple.redirects.append(redirect)
                elif word := self._scanner.word(assigns=not simple.words):
                    simple.words.append(word)
                else:
                    break
            if source.at == start:
                raise self._unexpected(start)
            self._add(simple)

    def _read_redirect(self) -> Redirect | None:
        if not (match := self._source.take(_REDIRECT)):
            return None
        redirect = Redirect(match[2], self._require_word(), match[1])
        if redirect.operator in ("<<", "<<-"):
            self._documents.append(redirect)
        return redirect

    def _read_documents(self) -> None:
        source = self._source
        for redirect in self._documents:
            raw = redirect.target.raw.replace("\\\n", "")
            delimiter = _QUOTING.sub(lambda quoted: "".join(quoted.groups("")), raw)
            expands = delimiter == raw
            indent = r"\t*" if redirect.operator == "<<-" else ""
            unjoined = r"(?<![^\\]\\\n)" if expands else ""
            closer = r"|(?=\))" if self._in_substitution else ""
            ending = re.compile(rf"^{unjoined}{indent}{re.escape(delimiter)}(?:\n|\Z{closer})", re.M)
            end = ending.search(source.text, source.at)
            body = source.slice(source.at, end.start() if end else len(source.text))
            source.at = end.end() if end else len(source.text)
            if indent:
                body = tuple(piece._replace(text=piece.text.lstrip("\t")) for piece in body)
            redirect.target = redirect.target._replace(parts=(Document(body, expands),))
        self._documents = []

    def _read_patterns(self) -> None:
        source = self._source
        source.skip("(")
        arm = self._open[-1].arm = CaseArm([self._require_word()])
        while source.take(_BLANKS) and source.skip("|"):
            arm.patterns.append(self._require_word())
        if not source.skip(")"):
            raise source.error(source.at, "a pattern of `case` must end with )")
        self._add(arm)
        self._emit(")")

    def _read_loop_header(self) -> Leaf:
        source = self._source
        source.take(_BLANKS)
        if (parts := self._scanner.arithmetic()) is not None:
            return Calculation(parts)
        loop = For(self._require_word().raw, None)
        if source.take(BLANKS_AND_LINES) and source.take(_IN):
            loop.words = []
            while source.take(_BLANKS) and (word := self._scanner.word()):
                loop.words.append(word)
        return loop

    def _read_test(self, start: int) -> list[Word]:
        source = self._source
        words: list[Word] = []
        while source.take(BLANKS_AND_LINES) and not source.take(_TEST_END):
            word: Word | None
            if words and words[-1].raw == "=~":
                word = self._scanner.regex()
            elif operator := source.take(_TEST_OPERATOR):
                word = Word((Literal(source.slice(*operator.span())),), operator[0], source.place(start))
            else:
                word = self._scanner.word()
            if word is None:
                raise source.error(start, "`[[` is never closed")
            words.append(word)
        return words

    def _require_word(self) -> Word:
        self._source.take(_BLANKS)
        if word := self._scanner.word():
            return word
        raise self._unexpected(self._source.at)

    def _begin(self, keyword: str, start: int) -> None:
        self._open.append(_Open(keyword, start, keyword))
        self._source.check_depth(len(self._open))
        self._emit(keyword, expecting=True)

    def _add(self, leaf: Leaf) -> None:
        self._emit(leaf, complete=True)

    def _separate(self) -> None:
        if self._complete:
            self._emit(";")

    def _emit(self, token: str | Leaf, *, complete: bool = False, expecting: bool = False) -> None:
        self.tokens.append(token)
        self.offsets.append(self._source.at - 1)
        self._complete, self._expecting = complete, expecting

    def _unexpected(self, offset: int) -> ShellSyntaxError:
        found = re.match(r"[^\s;]{1,30}|;+", self._source.text[offset : offset + 30])
        return self._source.error(offset, f"unexpected `{found[0]}`" if found else "the line ends too early")
