"""A framework's knowledge stays in its folder, and the docs keep up with it."""

import ast
import re
import runpy

from rldoctor.plugin import frameworks
from tests.rigs.doctor import ROOT


def code_of(path):
    """Its names and strings, without comments and docstrings, which may cite a framework as an example."""
    tree = ast.parse(path.read_text())
    prose = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in (node for node in ast.walk(tree) if id(node) not in prose):
        for name in ("id", "attr", "name", "module", "value"):
            if isinstance(text := getattr(node, name, None), str):
                yield getattr(node, "lineno", 0), text


def test_no_trainers_id_stands_outside_its_folder():
    trainers = [one for one in frameworks().values() if one.trainer]
    assert {"trl", "verl", "openrlhf"} <= {one.id for one in trainers}
    words = {one.data(""): re.compile(rf"(?<![a-z])({one.id}|{one.module})(?![a-z])", re.I) for one in trainers}
    found = [
        f"{path.relative_to(ROOT)}:{line}: {text[:60]}"
        for path in (*ROOT.glob("rldoctor/**/*.py"), *ROOT.glob("checks/**/*.py"))
        if (
            others := [
                word for folder, word in words.items() if folder not in path.parents and word.search(path.read_text())
            ]
        )
        for line, text in code_of(path)
        if any(word.search(text) for word in others)
    ]
    assert found == []


def test_the_page_of_rules_is_current():
    document = runpy.run_path(str(ROOT / "scripts/generate_rules_doc.py"))["document"]()
    assert (ROOT / "docs/rules.md").read_text() == document, "run scripts/generate_rules_doc.py"
