"""Parse Python source from any thread."""

import ast
import threading
import warnings

# CPython 3.11 and 3.12 count a tree's depth once for all threads, and raise SystemError where two build one at a time
# (python/cpython#106905). The filters of `warnings` are shared too.
_ONE_AT_A_TIME = threading.RLock()


def parse_module(text: str) -> ast.Module:
    with _ONE_AT_A_TIME, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of bad escapes in someone else's strings
        return ast.parse(text)


def parse_expression(text: str) -> ast.expr:
    with _ONE_AT_A_TIME:
        return ast.parse(text, mode="eval").body
