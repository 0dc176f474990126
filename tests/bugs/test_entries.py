"""Every built-in bug fires on its own example, and not on that example's neighbours."""

import re
import runpy
from pathlib import Path

import pytest
from packaging.version import Version

from rldoctor.bugs import bug_entries, conditions, reviewed_release
from rldoctor.causes import load_catalogue
from rldoctor.plugin import frameworks
from tests.bugs.stacks import Stack

ROOT = Path(__file__).resolve().parents[2]
BUGS = [entry.bug for entry in bug_entries()]
each_bug = pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.id)


def just_before(version):
    """No such release need exist."""
    if version.post is not None:
        return f"{version.base_version}.post{version.post - 1}" if version.post else version.base_version
    numbers = list(version.release)
    while not numbers[-1]:
        numbers.pop()
    return ".".join(map(str, [*numbers[:-1], numbers[-1] - 1, 99]))


def affected(bug):
    """The oldest releases with the bug; where it has always been there, the newest."""
    versions = {framework.distribution: str(reviewed_release(name) or 1) for name, framework in frameworks().items()}
    for span in bug.affects:
        if span.first or span.fixed:
            oldest = span.first and not (span.first.post is not None and span.fixed)  # key tables skip post-releases
            versions[span.package] = str(span.first if oldest else just_before(span.fixed))
        versions.setdefault(span.package, "1")
    return versions


def finding_of(bug, outcome):
    return dict(zip(outcome.data["bugs"], outcome.findings, strict=True)).get(bug.id)


def with_workaround(bug, fix):
    """The example, edited as the fix's first way out says."""
    way = re.split(r"^Or ", fix, flags=re.MULTILINE)[0]
    script = bug.example
    for setting in (
        re.split(", | and ", found[1]) if (found := re.match(r"Remove (.+?)(\.$|, and set)", way, re.M)) else ()
    ):
        script = re.sub(rf"(?<!\S)\+?{re.escape(setting)}(=\S+|( [^-\s]\S*)*)", "", script)
    for line in re.findall(r"^  (.+)", way, re.MULTILINE):
        script = f"{line}\n{script}" if line.startswith("export ") else f"{script} {line}"
    return script


@pytest.mark.slow
@each_bug
def test_a_bug_fires_on_its_example_and_not_on_its_neighbours(bug, tmp_path):
    versions = affected(bug)
    stack = Stack(tmp_path, versions)
    finding = finding_of(bug, stack.bugs(bug.example))
    assert (finding.cause, finding.severity) == (bug.cause, "fail" if bug.certain else "warn")
    assert bug.report in finding.fix

    for span in bug.affects:
        for outside in filter(None, (span.fixed, span.first and just_before(span.first))):
            neighbour = Stack(tmp_path, {**versions, span.package: str(outside)})
            assert finding_of(bug, neighbour.bugs(bug.example)) is None, f"{span.package} {outside}"
    if bug.sets or bug.unsets:
        assert finding_of(bug, stack.bugs(with_workaround(bug, finding.fix))) is None, finding.fix


def test_every_bug_has_a_report_a_cause_and_what_confirmed_it():
    causes = load_catalogue()
    for bug in BUGS:
        assert re.fullmatch(r"https://github\.com/[\w.-]+/[\w.-]+/(issues/\d+|pull/\d+|commit/\w{40})", bug.report)
        assert bug.cause in causes and (not bug.shows_as or bug.shows_as in causes), bug.id
        assert bug.marks or (bug.basis and not bug.certain), bug.id
        assert not bug.framework or isinstance(reviewed_release(bug.framework), Version)


def test_every_condition_is_valid():
    """Nothing else verifies those of the built-in files."""
    for bug in BUGS:
        conditions.verify(bug.when)
        conditions.verify(bug.likely)


def test_the_docs_page_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "generate_bugs_doc.py"))
    assert script["TARGET"].read_text(encoding="utf-8") == script["document"](), "run scripts/generate_bugs_doc.py"
