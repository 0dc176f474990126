"""Folding the nodes' reports, and comparing their facts."""

from dataclasses import replace

import pytest

from rldoctor.cluster.node.facts import WHOLE, Facts
from rldoctor.cluster.results.ledger import Ledger
from rldoctor.cluster.results.merge import merge
from rldoctor.cluster.schedulers import slurm
from rldoctor.cluster.schedulers.ray.findings import RayNode, excuse_spare_nodes, shortfall
from rldoctor.cluster.survey.compare import compare, compare_clocks
from rldoctor.core.findings import Finding, Severity, Status
from rldoctor.core.options import Options
from rldoctor.core.results import CheckReport, CheckResult
from rldoctor.job.model import Engine, Job, JobPath, PathUse, Process, Role
from rldoctor.job.values import Origin, Value
from rldoctor.report import check_text

HOSTS = [f"gpu{number:02}" for number in range(1, 9)]
PROCESS = Process("trainer", Role.TRAINER, Origin("train.py"), {})


def merged(messages, hosts=HOSTS):
    """`messages(host)` gives that node's failures."""
    nodes = []
    for host in hosts:
        findings = [Finding("port-in-use", Severity.FAIL, message, fix="Move it.") for message in messages(host)]
        nodes.append(
            CheckReport([CheckResult("ports", Status.FAIL if findings else Status.PASS, "so", 0, findings)], host=host)
        )
    (result,) = merge(nodes, slurm.exclusion)
    return result


def test_equal_findings_fold_and_none_of_a_nodes_own_is_lost():
    result = merged(lambda host: [f"Port {port} is taken." for port in range(8000, 8006)])
    assert [one.message for one in result.findings] == [
        f"gpu[01-08]: Port {port} is taken." for port in range(8000, 8006)
    ]
    assert result.findings[0].fix == "Move it."


def test_a_nodes_own_name_does_not_keep_findings_apart():
    (finding,) = merged(lambda host: [f"{host} does not resolve."]).findings
    assert finding.message == "gpu[01-08], as on gpu01: gpu01 does not resolve."


def test_nor_does_a_size_or_a_pid_and_no_node_is_singled_out_for_one():
    found = merged(lambda host: [f"pid {pid}{host[-1]} has {host[-1]} MiB." for pid in (1, 2, 3)], HOSTS[:2]).findings
    assert [(one.message.partition(":")[0], one.fix) for one in found] == [("gpu[01-02], as on gpu01", "Move it.")] * 3


def test_the_odd_node_comes_first_with_an_exclude_list():
    odd, usual = merged(lambda host: ["Port 1 is taken." if host == "gpu05" else "Port 2 is taken."]).findings
    assert (odd.message, usual.message) == (
        "gpu05 (of 8 nodes): Port 1 is taken.",
        "gpu[01-04,06-08]: Port 2 is taken.",
    )
    assert odd.fix.endswith("\n  --exclude=gpu05")


def test_the_summary_says_where_it_failed_and_where_it_passed():
    result = merged(lambda host: ["Taken."] * (host in ("gpu02", "gpu03")))
    assert (result.status, result.summary) == (Status.FAIL, "gpu[02-03]: so; pass on gpu[01,04-08]")


def test_a_thousand_variants_fit_one_screen_and_the_exclude_list_is_whole():
    hosts = [f"n{number}" for number in range(1024)]
    result = merged(
        lambda host: [f"Held by {host.encode().hex()}{chr(97 + int(host[1:]) % 26)}."] * (int(host[1:]) % 2), hosts
    )
    assert len(result.findings) <= 3
    assert len(check_text.render(CheckReport([result])).splitlines()) < 40
    excluded = ",".join(one.fix.rpartition("--exclude=")[2].strip("'") for one in result.findings)
    assert sorted(slurm.hostlist.expand(excluded)) == sorted(hosts[1::2])


def ledger_of(hosts, **options):
    ledger = Ledger(Options(**options), slurm.exclusion)
    for host in hosts:
        ledger.enter(host, CheckReport([]))
    return ledger


def charged(ledger):
    nodes = ledger.report(CheckReport([])).nodes
    return [(node.host, one.cause, one.severity) for node in nodes for one in node.findings]


def compared(odd, process=PROCESS, **options):
    usual = Facts(
        "", {"vllm": "0.11.0"}, {"NCCL_SOCKET_IFNAME": "eth0"}, {"/m": WHOLE, "/out/run": "/out"}, "580.1", ["H100"] * 8
    )
    ledger = ledger_of(HOSTS, **options)
    compare(
        ledger, Job((process,), "python"), {host: replace(usual, **odd) if host == "gpu01" else usual for host in HOSTS}
    )
    return [entry[1:] for entry in charged(ledger) if entry[0] == "gpu01"] + [
        entry for entry in charged(ledger) if entry[0] != "gpu01"
    ]


@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        ({}, []),
        ({"packages": {"vllm": "0.10.2"}}, [("package-mismatch", "warn")]),
        ({"packages": {}}, []),
        ({"driver": "570.2"}, [("driver-mismatch", "warn")]),
        ({"gpus": ["H100"] * 7}, [("gpu-not-visible", "warn")]),
        ({"gpus": None}, []),
        ({"rdma_ports": 1}, [("nccl-transport", "warn")]),
        ({"variables": {}}, [("nccl-transport", "warn")]),
        ({"variables": {"NCCL_SOCKET_IFNAME": "ens5", "NCCL_HOSTID": "a"}}, [("nccl-transport", "info")]),
    ],
)
def test_only_the_odd_node_is_charged(odd, expected):
    assert compared(odd) == expected


def test_another_vllm_fails_only_where_one_engine_spans_the_nodes():
    def number(value):
        return Value(value, Origin("flag"))

    spanning = replace(PROCESS, gpus=number(8), nodes=number(8), engine=Engine(tp=number(16)))
    assert compared({"packages": {"vllm": "0.10.2"}}, spanning) == [("package-mismatch", "fail")]


def test_a_checkpoint_folder_need_not_exist_but_its_mount_must():
    process = replace(PROCESS, paths=(JobPath(Value("/out/run", Origin("--output_dir")), PathUse.OUTPUT),))
    assert compared({}, process) == []
    assert compared({"paths": {"/out/run": "/"}}, process) == [("path-missing", "warn")]


@pytest.mark.parametrize("options", [{"ignore": ("driver-mismatch",)}, {"skip": ("gpus",)}])
def test_what_the_user_left_out_stays_out(options):
    assert compared({"driver": "570.2"}, **options) == []


def test_a_clock_is_off_only_beyond_what_the_delay_explains():
    ledger = ledger_of("abcde")
    compare_clocks(ledger, {"a": (-61, -60), "b": (0, 1), "c": (0, 1), "d": (-9, 20), "e": (0, 1)})
    assert charged(ledger) == [("a", "clock-skew", "warn")]


@pytest.mark.parametrize(("gpus", "severity"), [(8, "warn"), (16, "fail")])
def test_a_ray_node_fails_only_a_job_that_cannot_do_without_it(gpus, severity):
    ledger = ledger_of("ab")
    ledger.charge("b", "gpus", "occupied", Finding("gpu-occupied", Severity.FAIL, "Full."))
    nodes = [RayNode(name, name, name, True, name == "a", 8, 8, 8, None) for name in "ab"]
    excuse_spare_nodes(ledger, Job((replace(PROCESS, gpus=Value(gpus, Origin("--gpus"))),), "python"), nodes)
    assert charged(ledger) == [("b", "gpu-occupied", severity)]


@pytest.mark.parametrize(
    ("bundles", "room", "fits"),
    [
        ([1] * 8, [4, 4], True),
        ([8], [4, 4], False),
        ([2, 2], [3, 1], False),
        ([0.2] * 5, [1], True),
        ([1] * 3, [2], False),
    ],
)
def test_whether_bundles_fit_rays_nodes(bundles, room, fits):
    assert (shortfall(bundles, room) is None) == fits
