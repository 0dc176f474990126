"""The index of signatures that is kept beside the bytecode."""

import sys

import pytest

from rldoctor.logs import index


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_CACHE", tmp_path / "index.pickle")
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    return index._CACHE


def patterns():
    return [rule.signature.pattern for rule in index._built_in.__wrapped__().rules]


def test_it_is_used_until_a_source_changes(cache, monkeypatch):
    made = patterns()
    monkeypatch.setattr(index, "load_catalogue", lambda: pytest.fail("the sources were read again"))
    assert patterns() == made
    monkeypatch.setattr(index, "_sources", lambda: [("new.toml", 1, 1)])
    with pytest.raises(pytest.fail.Exception):
        patterns()


def test_one_that_was_cut_short_is_made_anew(cache):
    made, whole = patterns(), cache.read_bytes()
    cache.write_bytes(whole[:-1000])
    assert patterns() == made
    assert cache.stat().st_size > len(whole) - 1000


def test_none_is_written_where_bytecode_is_not(cache, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert patterns()
    assert list(cache.parent.iterdir()) == []
