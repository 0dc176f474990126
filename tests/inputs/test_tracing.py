"""A trace is held against Python itself: what it knows must be what running the program gives."""

import contextlib
import io
import runpy
import sys
import types

import pytest

from rldoctor.job.model import Process, Role
from rldoctor.job.program import Argument, Program
from rldoctor.job.values import Origin
from rldoctor.tracing import Trace
from rldoctor.tracing.values import is_known


def trace_of(folder, code, *words):
    (folder / "main.py").write_text(f"import sink\n{code}\n")
    arguments = tuple(word if isinstance(word, Argument) else Argument(word) for word in words)
    program = Program("script", Argument("main.py"), arguments)
    trace = Trace(Process("main.py", Role.OTHER, Origin("main.py"), {}, str(folder), program=program), None)
    trace.run()
    return trace


def really(folder, monkeypatch, *words):
    """What the program hands to `sink.take`."""
    taken = []
    monkeypatch.setitem(sys.modules, "sink", types.SimpleNamespace(take=taken.append, unknown=lambda: True))
    monkeypatch.setattr(sys, "argv", ["main.py", *words])
    with contextlib.suppress(SystemExit), contextlib.redirect_stderr(io.StringIO()):
        runpy.run_path(str(folder / "main.py"), run_name="__main__")
    return taken


KNOWN = [
    "n = 3\nsink.take(f'data/{n * 2}.json'.replace('json', 'csv'))",
    "def f(a, b=2, *rest, **named):\n    return [a, b, len(rest), named['c']]\nsink.take(f(1, c=4))",
    "def outer(n):\n    return lambda: n + 1\nsink.take(outer(1)())",
    "x = 1\ndef f():\n    global x\n    x = 2\nf()\nsink.take(x)",
    "table = {'a': 1, 'b': 2}\nsink.take([table[key] for key in ['b', 'a'] if key != 'a'])",
    "items = []\nfor n in range(3):\n    items.append(n)\nsink.take(items)",
    "from dataclasses import dataclass, field\n@dataclass\nclass A:\n    x: int = 1\n"
    "    y: list = field(default_factory=lambda: [2])\n    def __post_init__(self):\n        self.x += 1\n"
    "sink.take([A().x, A(5).x, A().y])",
    "class A:\n    n = 1\n    @property\n    def m(self):\n        return self.n + 1\n"
    "class B(A):\n    n = 5\nsink.take(B().m)",
    "import os\nfrom pathlib import Path\nsink.take(os.path.join(str(Path(__file__).parent / 'a'), 'b'))",
    "try:\n    x = 1\nexcept Exception:\n    raise\nsink.take(x)",
    "x = 1\nif sink.unknown():\n    y = 2\nsink.take(x)",
    "import functools\nsink.take(functools.partial(lambda a, b: a - b, b=1)(5))",
]


@pytest.mark.parametrize("code", KNOWN)
def test_what_is_known_is_what_python_gives(tmp_path, monkeypatch, code):
    (call,) = trace_of(tmp_path, code).calls("sink", "take")
    assert call.sure
    assert call.call.args == really(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    "change",
    [
        "if sink.unknown():\n    x = [2]",
        "if sink.unknown():\n    x.append(2)",
        "while sink.unknown():\n    x = [2]",
        "try:\n    x = [2]\nexcept Exception:\n    pass",
        "y = x if sink.unknown() else []\ny.append(2)",
        "y = x\ny += [2]",
        "x.sort(key=sink.unknown)",
        "x[sink.unknown()] = 2",
        "def f():\n    if sink.unknown():\n        return [2]\n    return [1]\nx = f()",
        "@sink.decorate\ndef f(items):\n    items.append(2)\nf(x)",
        "async def f(items):\n    items.append(2)\nsink.run(f(x))",
        "exec(sink.unknown())",
        "globals()[sink.unknown()] = [2]",
        "for item in sink.unknown():\n    x.append(item)",
    ],
)
def test_what_may_have_changed_is_not_known(tmp_path, change):
    (call,) = trace_of(tmp_path, f"x = [1]\n{change}\nimport sink\nsink.take(x)").calls("sink", "take")
    assert not is_known(call.call.args[0])


@pytest.mark.parametrize(
    "code",
    [
        "if sink.unknown():\n    sink.take(1)",
        "def f():\n    if sink.unknown():\n        return\n    sink.take(1)\nf()",
        "import sys\nif sink.unknown():\n    sys.exit(0)\nsink.take(1)",
        "import contextlib\nwith contextlib.suppress(Exception):\n    sink.take(1)",
        "sink.unknown() and sink.take(1)",
    ],
)
def test_what_may_not_run_is_not_sure(tmp_path, code):
    (call,) = trace_of(tmp_path, code).calls("sink", "take")
    assert not call.sure


@pytest.mark.parametrize(
    "code",
    [
        "def f(n):\n    return f(n) + f(n)\nf(1)",
        "x = 'a'\n" + "x = x + x\n" * 200,
        "x = 9\n" + "x = x * x\n" * 200,
        "x = [1]\nx.append(x)\nsink.take(x == x)\nsink.unknown()(x)",
        pytest.param(
            "".join(f"{' ' * n}for _ in range(60):\n" for n in range(6)) + "      pass", marks=pytest.mark.slow
        ),
    ],
)
def test_a_program_that_would_not_end_is_traced_to_an_end(tmp_path, code):
    assert trace_of(tmp_path, code).entry


PARSER = """\
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--steps", "-n", type=int, default=2)
parser.add_argument("--mode", choices=["a", "b"], default="a")
parser.add_argument("--fast", action=argparse.BooleanOptionalAction)
parser.add_argument_group("more").add_argument("--tags", nargs="+", dest="labels")
parser.add_argument("--name", required=True)
sink.take(vars(parser.parse_args()))
"""


@pytest.mark.parametrize(
    "words",
    [
        "",
        "-n 3",
        "--ste=4",
        "--no-fast --tags x y",
        "--steps x",
        "--mode c",
        "--nope 1",
        "stray",
        "--fast yes",
        "--tags",
    ],
)
def test_flags_are_taken_and_refused_as_argparse_does(tmp_path, monkeypatch, words):
    words = ["--name", "x", *words.split()]
    trace, taken = trace_of(tmp_path, PARSER, *words), really(tmp_path, monkeypatch, *words)
    assert bool(trace.refusals) == (not taken)
    assert not taken or trace.calls("sink", "take")[0].call.args == taken


def test_an_unknown_word_may_be_any_flag(tmp_path):
    trace = trace_of(tmp_path, PARSER, Argument("", why_unknown="it comes from outside", may_split=True))
    assert not trace.refusals
    assert not is_known(trace.calls("sink", "take")[0].call.args[0])


@pytest.mark.parametrize(
    "change",
    [
        "sink.add_flags(parser)",
        "if sink.unknown():\n    parser.add_argument('--nope')",
        "parser.add_argument(sink.unknown())",
        "parser.add_subparsers()",
        "import sys\nsys.argv.remove('--nope')",
    ],
)
def test_a_parser_that_may_know_more_refuses_nothing(tmp_path, change):
    assert trace_of(tmp_path, PARSER, "--name", "x", "--nope").refusals
    assert not trace_of(tmp_path, PARSER.replace("sink.take", f"{change}\nsink.take"), "--name", "x", "--nope").refusals
