"""Fold the nodes' reports into one, in which what is equal is said once and the odd node stands out."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from ...core.findings import Finding, Severity, Status
from ...core.results import CheckReport, CheckResult
from ...core.text import count
from ...host import hostlist

# With more variants of one finding than this, the rest are only listed by host.
_MOST_VARIANTS = 3
_LONGEST_LABEL = 60
# Figures in which the same fault differs from node to node.
_READINGS = re.compile(r"\b[\d.]+ [KMGT]?i?B\b|\bpid \d+")
# Given the hosts at fault, the lines that keep the next job off them.
Exclusion = Callable[[Sequence[str]], str]


def label(hosts: Collection[str]) -> str:
    """A host range that fits in a line."""
    text = hostlist.compress(hosts)
    if len(text) <= _LONGEST_LABEL:
        return text
    return f"{text[:_LONGEST_LABEL].rpartition(',')[0] or text[:_LONGEST_LABEL]},... ({len(hosts)} nodes)"


def with_exclusion(finding: Finding, hosts: Sequence[str], exclusion: Exclusion) -> Finding:
    return replace(finding, fix="\n".join(filter(None, (finding.fix, exclusion(hosts)))))


@dataclass
class _Group:
    """Hosts that share a finding.

    `finding` is that of the first host; the others' may differ from it in detail unless `exact`.
    """

    finding: Finding
    hosts: list[str]
    exact: bool = True


def merge(nodes: Sequence[CheckReport], exclusion: Exclusion) -> list[CheckResult]:
    results: dict[str, dict[str, CheckResult]] = {}
    for node in nodes:
        for result in node.checks:
            results.setdefault(result.id, {})[node.host] = result
    return [_merge_check(by_host, exclusion) for by_host in results.values()]


def _merge_check(results: Mapping[str, CheckResult], exclusion: Exclusion) -> CheckResult:
    by_status: dict[Status, list[str]] = {}
    for host, result in results.items():
        by_status.setdefault(result.status, []).append(host)
    status = Status.worst(by_status)
    summaries = Counter(results[host].summary for host in by_status[status])
    summary = summaries.most_common(1)[0][0]
    speaker = next(host for host in by_status[status] if results[host].summary == summary)
    rest = [f"{other} on {label(by_status[other])}" for other in Status if other in by_status and other is not status]
    who = label(by_status[status]) + (f", as on {speaker}" if len(summaries) > 1 else "")
    skipped_alike = status is Status.SKIP and len(summaries) == 1
    groups = _fold(results)
    groups.sort(key=lambda group: (list(Severity).index(group.finding.severity), len(group.hosts)))
    return replace(
        results[speaker],
        summary="; ".join([summary if skipped_alike else f"{who}: {summary}", *rest]),
        duration_s=max(result.duration_s for result in results.values()),
        findings=[_folded(group, len(results), exclusion) for group in groups],
        data={
            **results[speaker].data,
            "hosts": {str(key): hostlist.compress(hosts) for key, hosts in by_status.items()},
        },
    )


def _fold(results: Mapping[str, CheckResult]) -> list[_Group]:
    kinds: dict[tuple[str, Severity], dict[str, _Group]] = {}
    for host, result in results.items():
        own_name = re.compile(rf"(?<![\w/-]){re.escape(host)}(?![\w/-])") if result.findings else None
        for finding in result.findings:
            wording = _READINGS.sub("\0", own_name.sub("\0", finding.message) if own_name else finding.message)
            kind = kinds.setdefault((finding.cause, finding.severity), {})
            while wording in kind and kind[wording].hosts[-1] == host:  # a node's own findings are different faults
                wording += "\0"
            group = kind.setdefault(wording, _Group(finding, []))
            group.exact &= finding.message == group.finding.message
            group.hosts.append(host)
    return [group for kind in kinds.values() for group in _thin_out(list(kind.values()), len(results))]


def _thin_out(groups: list[_Group], total: int) -> list[_Group]:
    """What most nodes say stays as it is. Variants that differ only in numbers fold; then whatever is left."""
    common = [group for group in groups if len(group.hosts) * 2 > total]
    rare = [group for group in groups if len(group.hosts) * 2 <= total]
    if len(rare) > _MOST_VARIANTS:
        shapes: dict[str, list[_Group]] = {}
        for group in rare:
            shapes.setdefault(re.sub(r"[\d.]+", "", group.finding.message), []).append(group)
        rare = sorted((joined for alike in shapes.values() for joined in _join(alike)), key=lambda one: len(one.hosts))
    if len(rare) > _MOST_VARIANTS:
        rare[_MOST_VARIANTS - 1 :] = _join(rare[_MOST_VARIANTS - 1 :][::-1])
    return common + rare


def _join(groups: list[_Group]) -> list[_Group]:
    """Join groups into one, but only across hosts: the first host's findings are different faults, and each stays."""
    first = groups[0].hosts[0]
    kept = [group for group in groups[1:] if first in group.hosts]
    hosts = dict.fromkeys(host for group in groups for host in group.hosts)
    return [_Group(groups[0].finding, list(hosts), groups[0].exact and len(hosts) == len(groups[0].hosts)), *kept]


def _folded(group: _Group, total: int, exclusion: Exclusion) -> Finding:
    who = label(group.hosts)
    if not group.exact:
        who += f", as on {group.hosts[0]}"
    elif len(group.hosts) * 2 < total:
        who += f" (of {count(total, 'node')})"
    # Variables that suit one node may not suit the next, so `exports` stays with each node's own report.
    finding = replace(group.finding, message=f"{who}: {group.finding.message}", exports={})
    most = {Severity.FAIL: total - 1, Severity.WARN: total // 2, Severity.INFO: 0}[finding.severity]
    if len(group.hosts) <= most:
        return with_exclusion(finding, group.hosts, exclusion)
    return finding
