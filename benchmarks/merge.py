"""Merge the reports of 1,024 simulated nodes. Target: under 2 s, and one screen of text.

Usage: .venv/bin/python benchmarks/merge.py [NODES]

Each node's reply is this machine's real one at `quick`, under another name and with some faults mixed in. The time
covers all that the coordinator does with the replies: decoding, comparing, merging and rendering.
"""

import sys
import time
from dataclasses import replace

from rldoctor.checking.context import open_context
from rldoctor.cluster.link import wire
from rldoctor.cluster.node.agent import Agent
from rldoctor.cluster.node.briefing import options_for_node
from rldoctor.cluster.node.orders import Checked
from rldoctor.cluster.results.ledger import Ledger
from rldoctor.cluster.schedulers import slurm
from rldoctor.cluster.survey.compare import compare
from rldoctor.core.findings import Evidence, Finding, Severity, Status
from rldoctor.core.options import Level, Options
from rldoctor.core.results import CheckReport, CheckResult
from rldoctor.report import check_text

TARGET_S = 2
SCREEN_LINES = 50


def simulated(reply: Checked, number: int) -> str:
    """Every 100th node has a taken port, each with its own holder, and one has another vLLM."""
    report, facts = reply.report, reply.facts
    assert facts
    checks = [replace(check, summary=check.summary.replace(report.host, f"gpu{number:04}")) for check in report.checks]
    if number % 100 == 7:
        message = f"Port 8000 is held by pid {4000 + number} (vllm), so the server cannot listen on it."
        taken = Finding("port-in-use", Severity.FAIL, message, [Evidence("--port is 8000")], "Move it:\n  --port 8001")
        failed = CheckResult("ports", Status.FAIL, "8000 is taken", findings=[taken])
        checks = [failed if check.id == "ports" else check for check in checks]
    packages = {"torch": "2.8.0", "trl": "0.23.0", "vllm": "0.10.1" if number == 613 else "0.10.2"}
    return wire.encode(Checked(replace(report, checks=checks), replace(facts, packages=packages)))


def main(nodes: int) -> int:
    options = Options(level=Level.QUICK, python=sys.executable, cluster="slurm")
    with open_context(options) as context:
        reply = Agent(replace(context, options=options_for_node(options, 0))).check(60)
    lines = {f"gpu{number:04}": simulated(reply, number) for number in range(1, nodes + 1)}

    started, cpu_started = time.perf_counter(), time.process_time()
    replies = {name: wire.decode(line, Checked) for name, line in lines.items()}
    ledger = Ledger(options, slurm.exclusion)
    for name, one in replies.items():
        ledger.enter(name, one.report)
    compare(ledger, context.job, {name: one.facts for name, one in replies.items() if one.facts})
    text = check_text.render(ledger.report(CheckReport([], level=options.level)), width=120)
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started

    height = len(text.splitlines())
    print(text)
    print(f"\n{nodes} nodes: {seconds:.2f} s ({cpu_seconds:.2f} s of CPU), {height} lines")
    return 0 if seconds < TARGET_S and height <= SCREEN_LINES else 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1024))
