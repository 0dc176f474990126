import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rldoctor.causes import load_catalogue, page
from rldoctor.causes.literals import required_literals
from rldoctor.causes.templates import render
from rldoctor.core.errors import InputError
from rldoctor.logs import explain_text
from tests.rigs.doctor import ROOT

MANUALS_EXAMPLE = re.search(r"```toml\n(.*?)```", (ROOT / "docs/cause-files.md").read_text(), re.DOTALL)[1]
LINE = "SimError: licence for physics expired on 2026-03-01"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_manuals_example_teaches_a_new_cause(tmp_path, encoding):
    (tmp_path / "ours.toml").write_text(MANUALS_EXAMPLE, encoding=encoding, newline="\r\n")
    root = explain_text(LINE, cause_folders=[str(tmp_path)]).root_cause
    assert (root.cause, root.confidence) == ("license-expired", "high")
    assert root.message == "The licence for physics ran out on 2026-03-01."
    assert "export SIM_LICENSE_SERVER" in page(load_catalogue([str(tmp_path)])["license-expired"])
    assert explain_text(LINE).root_cause.cause == "unknown"


@pytest.mark.parametrize(("example", "cause"), [("WARNING: ", "license-expired"), ("", None)])
def test_a_warning_line_counts_if_the_example_is_one(tmp_path, example, cause):
    text, changed = re.subn(r"(?m)^(example = [\"']+\n?)", rf"\1{example}", MANUALS_EXAMPLE)
    (tmp_path / "ours.toml").write_text(text)
    root = explain_text(f"WARNING: {LINE}", cause_folders=[str(tmp_path)]).root_cause
    assert changed
    assert (root and root.cause) == cause


def test_a_plugin_adds_causes(tmp_path, monkeypatch):
    for folder in ("site_causes", "site-1.dist-info"):
        (tmp_path / folder).mkdir()
    (tmp_path / "site_causes/ours.toml").write_text(MANUALS_EXAMPLE)
    (tmp_path / "site-1.dist-info/METADATA").write_text("Name: site\nVersion: 1\n")
    (tmp_path / "site-1.dist-info/entry_points.txt").write_text("[rldoctor.causes]\nsite = site_causes\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert explain_text(LINE).root_cause.cause == "license-expired"


def test_a_site_extends_a_built_in_cause(tmp_path):
    (tmp_path / "ours.toml").write_text('id = "disk-full"\nfix = "Use /scratch."')
    ours, theirs = load_catalogue([str(tmp_path)])["disk-full"], load_catalogue()["disk-full"]
    assert (ours.fix, ours.title, ours.variants) == ("Use /scratch.", theirs.title, theirs.variants)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('id = "', 'id == "', "not valid TOML"),
        ("license-expired", "Licence Expired", "id: must be lower-case"),
        ("title =", "titel =", "title: is missing"),
        ('group = "software"', "group = 3", "group: must be text"),
        ('group = "software"', 'group = "software"\nsymptom_of = ["nothing"]', "symptom_of: there is no cause"),
        ('name = "expired"', 'name = "expired"\nstrenght = "likely"', "variants[1].strenght: is not a known field"),
        ('name = "expired"', 'name = "expired"\nstrength = "strong"', "variants[1].strength: must be certain"),
        ("{day}", "{date}", "variants[1].message: uses date"),
        ("{day}", "{open(day)}", "variants[1].message: {open(day)} calls"),
        ("(?P<day>", "(?P<day", "variants[1].signatures[1].pattern: is not a valid regular expression"),
        ("'SimError: ", "'oh|SimError: ", "variants[1].signatures[1].pattern: needs a run"),
        ("example =", "sample =", "variants[1].signatures[1].example: is missing"),
        ("[[variants.signatures]]", "[variants.signatures]", "variants[1].signatures: must be a list of tables"),
    ],
)
def test_a_broken_file_is_refused_with_its_name_and_field(tmp_path, old, new, complaint):
    (tmp_path / "ours.toml").write_text(MANUALS_EXAMPLE.replace(old, new))
    with pytest.raises(InputError) as refusal:
        load_catalogue([str(tmp_path)])
    assert f"ours.toml: {complaint}" in str(refusal.value)


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{heads} and {absent|none}[[ on {absent}]][[ by {tp}]]", "28 and none by 8"),
        ("{divisors(heads, 8)}; {nearest_divisors(heads, tp)}; {divisor_below(heads, tp)}", "1, 2, 4 or 7; 7 or 14; 7"),
        ("{round_up(heads, tp)} {round_down(heads, tp)} {heads / tp} {gib(free)}", "32 24 3.5 0.5"),
        ("{heads // 0|n/a} {path + 1|n/a}", "n/a n/a"),
        ('${HOME} {"a": 1} [[ -d x ]] {package(module)}', '${HOME} {"a": 1} [[ -d x ]] flash-attn'),
        ("See {path}:\n  ls {path}", "See a; rm b:\n  ls 'a; rm b'"),
        ("needs {absent}", None),
    ],
)
def test_templates(template, text):
    values = {"heads": "28", "tp": "8", "free": "512.00 MiB", "path": "a; rm b", "module": "flash_attn.ops"}
    assert render(template, values) == text


def test_literals_come_from_each_alternative_and_never_from_optional_parts():
    assert required_literals(r"ab(?:long one|other one)c\.d") == ("long one", "other one")
    assert required_literals(r"(?:optional text)?short(?!never this)s?") == ("short",)
    assert required_literals(r"some text|\d+") == required_literals("(?i)some text") == ()


ATOMS = st.sampled_from(["a", "bc", "def", r"\.", r"\d", "[])|]", r"\x41", " ", r"\("])
PATTERNS = st.recursive(
    st.builds(str.__add__, ATOMS, st.sampled_from(["", "", "", "?", "+", "{0,2}", "{2}", "*?"])),
    lambda inner: (
        st.lists(inner, min_size=2, max_size=3).map("".join)
        | st.builds(
            str.format, st.sampled_from(["(?:{}|{})", "({}){}", "(?:{})?{}", "(?i:{}){}", "{}|{}"]), inner, inner
        )
    ),
    max_leaves=6,
)


@pytest.mark.slow
@settings(max_examples=60)
@given(PATTERNS, st.data())
def test_every_match_holds_a_required_literal(pattern, data):
    literals = required_literals(pattern)
    text = data.draw(st.from_regex(pattern, fullmatch=True))
    assert not literals or any(literal in text for literal in literals)
