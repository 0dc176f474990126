import argparse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rldoctor.core.errors import InputError
from rldoctor.job.flags import Flags
from rldoctor.job.program import Argument
from rldoctor.job.values import known
from rldoctor.job.yamlfile import parse_yaml
from tests.shell.reading import read

_SPELLINGS = st.sampled_from(["--port", "--po", "--max_len", "--max", "--model"])
_VALUES = st.sampled_from(["1", "-2", "a b", "x=y", "-0.5"])
_FLAGS = st.one_of(st.tuples(_SPELLINGS, _VALUES), st.tuples(_SPELLINGS, _VALUES).map(lambda pair: ["=".join(pair)]))


def flags_of(folder, text, **options):
    return Flags(read(folder, f"run {text}").commands[-1].words[1:], **options)


@given(st.lists(_FLAGS, max_size=5))
def test_flags_are_read_as_argparse_reads_them(flags):
    names = ("port", "max_len", "model")
    words = [word for flag in flags for word in flag]
    parser = argparse.ArgumentParser()
    for name in names:
        parser.add_argument(f"--{name}")
    ours = Flags([Argument(word) for word in words], names=names)
    assert {name: known(ours.text(name)) for name in names} == vars(parser.parse_args(words))


@pytest.mark.parametrize(
    ("text", "value"), [("--a", True), ("--a False --b", False), ("--a --no-a", False), ("--a=$(x)", None)]
)
def test_booleans(tmp_path, text, value):
    assert flags_of(tmp_path, text).boolean("a").value is value


def test_an_unknown_word_may_set_any_flag_that_does_not_follow_it(tmp_path):
    flags = flags_of(tmp_path, '--a 1 --x $(value) $(more) --b 2 "$UNSET" $(folder)/file')
    assert [flags.integer(name, default=9).value for name in "abc"] == [None, 2, None]


def test_a_default_points_at_the_command(tmp_path):
    origin = flags_of(tmp_path, "--a 1").integer("b", default=2).origin
    assert (origin.setting, origin.line, origin.default) == ("--b", 1, True)


def test_yaml_keeps_lines_and_follows_merges():
    file = parse_yaml("base: &base\n  a: 1\nuse:\n  <<: *base\n  b: [x, true]\n", "f.yaml")
    assert (file.data["use"], file.origin("use", "b").line) == ({"a": 1, "b": ["x", True]}, 5)


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30)),
        "a: &a [*a]",
        "a: " + "[" * 100_000,
        "a: b: c",
        "- a",
    ],
    ids=["aliases", "cycle", "depth", "syntax", "list"],
)
def test_bad_yaml_is_refused(text):
    with pytest.raises(InputError, match=r"^f\.yaml"):
        parse_yaml(text, "f.yaml")
