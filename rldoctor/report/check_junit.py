"""The report of `check` as JUnit XML: a test case a check."""

from xml.etree import ElementTree

from ..core.findings import Finding, Status
from ..core.results import CheckReport, CheckResult
from ..core.text import safe
from .markup import located

_ELEMENTS = {Status.FAIL: "failure", Status.ERROR: "error", Status.SKIP: "skipped"}
_COUNTERS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: CheckReport) -> str:
    suites = ElementTree.Element("testsuites", name="rldoctor")
    suite = ElementTree.SubElement(suites, "testsuite", name="rldoctor check", hostname=safe(report.host))
    suite.extend([_case(check, report.strict) for check in report.checks])
    for element in (suites, suite):
        element.attrib.update(tests=str(len(suite)), time=f"{report.duration_s:.3f}")
        element.attrib.update({counter: str(len(suite.findall(f"*/{tag}"))) for counter, tag in _COUNTERS.items()})
    ElementTree.indent(suites)
    # Character references keep it valid whatever the locale's encoding is.
    body = ElementTree.tostring(suites, encoding="unicode").encode("ascii", "xmlcharrefreplace").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}'


def _case(check: CheckResult, strict: bool) -> ElementTree.Element:
    case = ElementTree.Element("testcase", classname="rldoctor", name=safe(check.id), time=f"{check.duration_s:.3f}")
    text = safe("\n".join([f"{check.status}: {check.summary}", *check.details, *map(_finding, check.findings)]))
    tag = "failure" if strict and check.status is Status.WARN else _ELEMENTS.get(check.status)
    if tag:
        verdict = ElementTree.SubElement(case, tag, message=safe(check.summary))
        verdict.text = text
        if tag == "failure" and check.findings:
            verdict.set("type", safe(check.findings[0].cause))
    else:
        ElementTree.SubElement(case, "system-out").text = text
    return case


def _finding(finding: Finding) -> str:
    evidence = [f"  | {located(one)}" for one in finding.evidence]
    fix = [f"Fix: {finding.fix}"] if finding.fix else []
    return "\n".join([f"\n{finding.severity} {finding.cause}: {finding.message}", *evidence, *fix])
