"""Judge what the job does after `train()`, without running it: a slip there costs the whole run."""

from __future__ import annotations

import argparse
import ast
import contextlib
import difflib
import inspect
import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from . import events
from .failures import standing_in
from .frames import is_users

# An expression within these may never be worked out.
_CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FIRST_RANK = r"[\w.]*(is_main_process|is_world_process_zero\(\)|rank(\(\))? == 0)"


def judge(trainer: Any) -> None:
    """Report the first attribute that the next lines read, and that the trainer or the job's settings lack."""
    frames = (one for one in traceback.walk_stack(sys._getframe()) if is_users(one[0].f_code.co_filename))
    with standing_in("the reading of what follows training"):
        for frame, line in frames:
            if _judge_frame(frame, line, trainer):
                return


def _judge_frame(frame: FrameType, line: int, trainer: Any) -> bool:
    source, names = "".join(linecache.getlines(frame.f_code.co_filename)), {**frame.f_globals, **frame.f_locals}
    is_saved = False
    for statement in _following(ast.parse(source), line):
        for node in _surely_read(statement):
            owner = names.get(getattr(node.value, "id", ""))
            is_known = owner is trainer or owner is trainer.args or type(owner) is argparse.Namespace
            if is_known and not hasattr(owner, node.attr) and not _may_be_set(node.attr, owner):
                _report(node, owner, frame, is_saved)
                return True
        is_saved = is_saved or bool(re.search(r"save|push|upload", ast.unparse(statement)))
        for name in ast.walk(statement):
            if isinstance(name, ast.Name) and not isinstance(name.ctx, ast.Load):
                names.pop(name.id, None)
    return False


def _following(node: ast.AST, line: int) -> Iterator[ast.stmt]:
    """Yield the statements after that line in its own block, up to one that may leave it."""
    blocks: Iterator[Any] = (getattr(node, name, None) for name in ("body", "orelse"))
    for body in (block for block in blocks if isinstance(block, list)):
        for place, statement in enumerate(body):
            if not statement.lineno <= line <= statement.end_lineno or isinstance(statement, ast.Try):
                continue
            yield from _following(statement, line) if hasattr(statement, "body") else _reached(body[place + 1 :])


def _reached(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        if re.search(r"\b(return|raise|break|continue|_?exit|quit)\b", ast.unparse(statement)):
            return
        if isinstance(statement, ast.If) and re.fullmatch(_FIRST_RANK, ast.unparse(statement.test)):
            yield from _reached(statement.body)
        else:
            yield statement


def _surely_read(node: ast.AST) -> Iterator[ast.Attribute]:
    if isinstance(node, _CONDITIONAL) or hasattr(node, "body"):
        return
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
        yield node
    for child in ast.iter_child_nodes(node):
        yield from _surely_read(child)


def _may_be_set(name: str, owner: Any) -> bool:
    """Whether its classes or the job's own modules set it somewhere, as they may on GPUs or as training ends."""
    files = {getattr(module, "__file__", None) or "" for module in list(sys.modules.values())}
    files = set(filter(is_users, files))
    for kind in type(owner).__mro__:
        with contextlib.suppress(TypeError, OSError):
            files.add(inspect.getfile(kind))
    sets = re.compile(rf"""\.{name}\b[^=(\n]*=(?!=)|["']{name}["']""")
    return any(sets.search(line) for file in files for line in linecache.getlines(file))


def _report(node: ast.Attribute, owner: Any, frame: FrameType, is_saved: bool) -> None:
    message = f"After training, the job reads `{ast.unparse(node)}`, which this {type(owner).__name__} does not have."
    close = difflib.get_close_matches(node.attr, [name for name in dir(owner) if name[0] != "_"], 3, 0.5)
    fix = f"Did you mean {' or '.join(f'`{name}`' for name in close)}?" if close else "Correct or remove that line."
    place = {"file": frame.f_code.co_filename, "line": node.lineno}
    events.finding("user-code", "warn" if is_saved else "fail", message, fix, at=place)
