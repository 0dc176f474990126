"""Parse shell text into the syntax tree."""

from dataclasses import replace

from ..pieces import Text, literal, with_holes
from . import nodes
from .nodes import Node
from .source import Cursor
from .tokens import Leaf, Tokenizer

_END_OF_BLOCK = ("", "then", "elif", "else", "fi", "do", "done", "}", ")", ";;", "esac")


def parse(text: Text) -> Node:
    """Build the tree of a script. Raises ShellSyntaxError."""
    source = Cursor(text)
    tokenizer = Tokenizer(source)
    tokenizer.read()
    return _Parser(source, tokenizer).block_before("")


class _Parser:
    def __init__(self, source: Cursor, tokenizer: Tokenizer) -> None:
        self._source = source
        self._tokens = [*tokenizer.tokens, ""]
        self._offsets = [*tokenizer.offsets, source.at]
        self._at = 0

    def block_before(self, closer: str) -> Node:
        block = self._block()
        self._expect(closer)
        return block

    def _block(self) -> Node:
        statements: list[Node] = []
        while self._tokens[self._at] not in _END_OF_BLOCK:
            statement = self._and_or()
            statements.append(nodes.Background(statement) if self._take(";", "&") == "&" else statement)
        return statements[0] if len(statements) == 1 else nodes.Block(statements)

    def _and_or(self) -> Node:
        first, rest = self._pipeline(), []
        while operator := self._take("&&", "||"):
            rest.append((operator, self._pipeline()))
        return nodes.AndOr(first, rest) if rest else first

    def _pipeline(self) -> Node:
        pipeline = nodes.Pipeline([])
        while not pipeline.stages or self._take("|"):
            while self._take("!"):
                pipeline.negated ^= True
            pipeline.stages.append(self._command())
        return pipeline if pipeline.negated or len(pipeline.stages) > 1 else pipeline.stages[0]

    def _command(self) -> Node:
        match token := self._next():
            case "(":
                return nodes.Subshell(self.block_before(")"))
            case "{":
                return self.block_before("}")
            case "if":
                return self._if()
            case "while" | "until":
                return nodes.While(self.block_before("do"), self.block_before("done"), token == "until")
            case "for":
                header = self._command()
                self._take(";")
                self._expect("do")
                return _loop(header, self.block_before("done"))
            case "case":
                return self._case()
            case nodes.Function() | nodes.Background():
                return replace(token, body=self._command())
            case str() | nodes.CaseArm():
                raise self._incomplete()
        return token

    def _if(self) -> Node:
        statement = nodes.If([], nodes.Block([]))
        while not statement.arms or self._take("elif"):
            statement.arms.append((self.block_before("then"), self._block()))
        if self._take("else"):
            statement.otherwise = self._block()
        self._expect("fi")
        return statement

    def _case(self) -> Node:
        statement = self._next()
        assert isinstance(statement, nodes.Case)
        self._expect("in")
        while not self._take("esac"):
            arm = self._next()
            assert isinstance(arm, nodes.CaseArm)
            self._expect(")")
            statement.arms.append(replace(arm, body=self.block_before(";;")))
        return statement

    def _next(self) -> str | Leaf:
        self._at += 1
        return self._tokens[self._at - 1]

    def _take(self, *wanted: str) -> str:
        """Pass over the next token if it is one of these, and return it."""
        token = self._tokens[self._at]
        return str(self._next()) if token in wanted else ""

    def _expect(self, token: str) -> None:
        if self._next() != token:
            raise self._incomplete()

    def _incomplete(self) -> Exception:
        return self._source.error(self._offsets[self._at - 1], "this is not a complete command")


def _loop(header: Node, body: Node) -> Node:
    if isinstance(header, nodes.For):
        return replace(header, body=body)
    assert isinstance(header, nodes.Calculation)
    clauses: list[nodes.Parts] = [()]
    for part in header.parts:
        if not isinstance(part, nodes.Literal):
            clauses[-1] += (part,)
            continue
        first, *others = (nodes.Literal(literal(text)) for text in with_holes(part.text).split(";"))
        clauses[-1] += (first,)
        clauses += [(other,) for other in others]
    start, condition, step = (nodes.Calculation(parts) for parts in [*clauses, (), ()][:3])
    if all(isinstance(part, nodes.Literal) and not with_holes(part.text).strip() for part in condition.parts):
        condition = nodes.Calculation((nodes.Literal(literal("1")),))
    return nodes.Block([start, nodes.While(condition, body, step=step)])
