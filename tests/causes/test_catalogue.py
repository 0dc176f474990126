"""Holds the built-in cause files together. `-k CAUSE_ID` tests one of them."""

import runpy
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from rldoctor.causes import Role, Strength, load_catalogue
from rldoctor.causes.catalogue import BUILT_IN, verify_links
from rldoctor.causes.files import read_cause
from rldoctor.causes.tables import read_table
from rldoctor.core.sitefiles import toml_files
from rldoctor.logs import explain_text
from rldoctor.logs.index import load_signatures
from tests.logs.samples import HEALTHY
from tests.rigs.doctor import ROOT

CATALOGUE = load_catalogue()
each_cause = pytest.mark.parametrize("cause", CATALOGUE.values(), ids=list(CATALOGUE))


def signatures_of(cause):
    return [(variant, signature) for variant in cause.variants for signature in variant.signatures]


def verdict(text, strength):
    """The diagnoses among which an example of that strength must be found."""
    explanation = explain_text(text)
    if explanation.root_cause:
        return [explanation.root_cause]
    return explanation.other if strength is Strength.HARMLESS else []


@pytest.mark.parametrize("path", toml_files(BUILT_IN), ids=lambda path: Path(path).stem)
def test_file_meets_what_is_asked_of_a_sites_file(path):
    cause = read_cause(read_table(path), {})
    verify_links(path, cause, CATALOGUE)
    assert cause.id == Path(path).stem
    assert set(cause.checks) <= {entry.name for entry in entry_points(group="rldoctor.checks")}


@each_cause
def test_each_example_is_explained_by_its_own_signature(cause):
    wrong = []
    for variant, signature in signatures_of(cause):
        if variant.role is Role.INTERRUPT:
            assert explain_text(signature.example).ending == "interrupted"
            continue
        found = verdict(signature.example, signature.strength)
        own = [each for each in found if (each.cause, each.variant) == (cause.id, variant.name)]
        if not own or signature.pattern not in own[0].patterns:
            said = [(each.cause, each.variant, each.patterns) for each in found]
            wrong.append(f"{variant.name}: {signature.pattern}\n    gave {said}")
        elif own[0].message.startswith(cause.title) and not variant.message.startswith(cause.title):
            wrong.append(f"{variant.name}: {signature.pattern}\n    leaves a value of the message missing")
    assert not wrong, "\n".join(wrong)


@each_cause
def test_look_alikes_are_not_taken_for_the_variant(cause):
    taken = [
        text
        for variant, signature in signatures_of(cause)
        for text in signature.look_alikes
        if (cause.id, variant.name) in [(each.cause, each.variant) for each in verdict(text, signature.strength)]
    ]
    assert not taken


def test_no_error_is_searched_for_by_text_that_healthy_logs_are_full_of():
    assert [literal for literal in load_signatures(()).sieve.alarms if literal in HEALTHY.encode()] == []


def test_the_page_of_causes_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "generate_causes_doc.py"))
    assert script["TARGET"].read_text(encoding="utf-8") == script["document"](), "run scripts/generate_causes_doc.py"
