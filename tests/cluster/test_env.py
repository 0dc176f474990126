"""`--cluster env`, on machines with networks of their own."""

import os
import signal
import subprocess
import sys
from functools import partial

import pytest

from rldoctor.cluster.schedulers.env.handshake import Run
from rldoctor.host.peers import place_of
from tests.cluster.reports import FAR_PORT, blamed, commands, findings, on_each, patience, problems, side_by_side
from tests.rigs.doctor import COMMAND, check, clean_env, job_python, python_with
from tests.rigs.namespaces import network, wait_until

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
QUICK = ("--level", "quick", "--python", sys.executable, "--timeout", 120)
NETWORK = (*QUICK, "--only", "network")


def agreed(runs):
    """All nodes end with the first one's verdict."""
    assert [run.json["checks"] for run in runs] == [runs[0].json["checks"]] * len(runs)
    assert {run.code for run in runs} == {runs[0].code}
    return runs[0]


def exports_of(finding):
    return dict(line.removeprefix("export ").split("=", 1) for line in commands(finding) if line.startswith("export "))


def test_healthy_nodes_pass_with_one_report(nodes):
    nodes[1].add_interface("docker0", "172.17.0.1/16")
    run = agreed(on_each(nodes, *QUICK, "--only", "network,ports,proxy"))
    assert (run.code, run.json["status"], findings(run.json)) == (0, "pass", [])
    assert [node["host"] for node in run.json["nodes"]] == ["node1", "node2", "node3"]
    assert "6 of 6 calls" in run.check("network")["summary"]
    assert f"3 of 3 to the master at node1:{FAR_PORT}" in run.check("network")["summary"]


def test_with_ephemeral_ports_filtered_on_the_first_node_they_meet_on_the_masters(nodes):
    nodes[0].filter_input("tcp dport 32768-60999 drop")
    run = agreed(on_each(nodes, *NETWORK))
    assert (run.code, blamed(run)) == (1, {"node1": [("rendezvous-timeout", "fail")]})


def test_a_firewall_between_nodes_only_warns_a_job_that_needs_one(nodes):
    nodes[1].filter_input("tcp dport 32768-60999 reject")
    run = agreed(on_each(nodes[:2], *NETWORK, "--", "vllm", "serve", "org/model"))
    assert (run.code, blamed(run)) == (0, {"node2": [("rendezvous-timeout", "warn")]})


def test_nodes_with_only_ipv6_pass(nodes):
    for number, node in enumerate(nodes[:2], 1):
        node.shell(f"ip -4 address flush dev eth0; ip address add fd77::{number}/64 dev eth0 nodad")
        for other in (1, 2):
            node.resolve(f"node{other}", f"fd77::{other}")
    run = agreed(on_each(nodes[:2], *NETWORK))
    assert (run.json["status"], problems(run.json)) == ("pass", [])
    assert "2 of 2 calls" in run.check("network")["summary"]


def test_a_filtered_master_port_is_pinned_on_the_master(nodes):
    nodes[0].filter_input(f"tcp dport {FAR_PORT} reject with tcp reset")
    run = agreed(on_each(nodes, *NETWORK))
    assert blamed(run) == {"node1": [("rendezvous-timeout", "fail")]}
    (finding,) = findings(run.json)
    assert str(FAR_PORT) in finding["message"]
    assert agreed(on_each(nodes, *NETWORK, env=exports_of(finding))).code == 0


def test_a_master_port_that_is_filtered_for_one_caller_is_pinned_on_that_caller(nodes):
    nodes[0].filter_input(f"ip saddr {nodes[2].address} tcp dport {FAR_PORT} reject")
    assert blamed(agreed(on_each(nodes, *NETWORK))) == {"node3": [("rendezvous-timeout", "fail")]}


def test_a_cut_link_is_pinned_on_both_its_ends(nodes):
    nodes[1].filter_input(f"ip saddr {nodes[2].address} reject")
    run = agreed(on_each(nodes, *NETWORK))
    assert set(blamed(run)) == {"node2", "node3"}
    assert "node3 cannot connect to node2" in findings(run.json)[0]["message"]


def test_a_bridge_that_wins_nccls_choice_is_pinned_and_the_fix_mends_it(nodes):
    # NCCL takes the interface with the lowest index. All have this address, so the caller reaches itself.
    for node in nodes:
        node.add_interface("br-4f2a", "172.18.0.1/16")
    nodes[2].shell(
        "ip link set eth0 down; ip link set eth0 name net0; ip link set net0 up; ip route add default via 10.77.0.254"
    )
    own = {"node3": {"NCCL_SOCKET_IFNAME": "br-"}}
    run = agreed(on_each(nodes, *NETWORK, env={"NCCL_SOCKET_IFNAME": "eth0"}, own=own))
    assert blamed(run) == {"node3": [("network-interface", "fail")]}
    mended = exports_of(findings(run.json, "network-interface")[0])
    assert mended == {"NCCL_SOCKET_IFNAME": "net0"}
    assert (
        agreed(on_each(nodes, *NETWORK, env={"NCCL_SOCKET_IFNAME": "eth0"}, own={"node3": mended})).json["status"]
        == "pass"
    )


def test_a_hostname_on_loopback_is_pinned(nodes):
    nodes[1].resolve("node2", "127.0.1.1")
    run = agreed(on_each(nodes, *NETWORK))
    assert blamed(run) == {"node2": [("hostname-resolution", "fail")]}
    assert exports_of(findings(run.json)[0]) == {"GLOO_SOCKET_IFNAME": "eth0"}
    # A program that is not recognised may well use NCCL alone.
    unknown = agreed(on_each(nodes[:2], *NETWORK, "--", "python", "train.py"))
    assert blamed(unknown) == {"node2": [("hostname-resolution", "warn")]}


def test_the_odd_node_stands_out(nodes, tmp_path):
    usual, odd = (python_with(tmp_path / name, vllm=version) for name, version in (("a", "0.11.0"), ("b", "0.10.2")))
    (tmp_path / "model").mkdir()
    (tmp_path / "model/m").mkdir()
    nodes[0].mount_tmpfs(tmp_path / "model", "size=1m")
    own = {"node2": {"NCCL_IB_DISABLE": "1", "https_proxy": "http://me:hunter2@proxy:3128"}}
    arguments = ("--only", "packages,network,proxy", "--python", usual, "--model", tmp_path / "model/m")
    run = agreed(on_each(nodes, *QUICK, *arguments, own=own, extra={"node3": ("--python", odd)}))
    assert blamed(run) == {
        "node1": [("model-access", "fail")],
        "node2": [("nccl-transport", "warn"), ("proxy-intercept", "warn")],
        "node3": [("package-mismatch", "warn")],
    }
    assert "pip install vllm==0.11.0" in commands(findings(run.json, "package-mismatch")[0])
    assert "hunter2" not in run.out


def test_a_node_that_never_comes_is_named_and_the_others_report(nodes):
    run = agreed(on_each(nodes[:2], *NETWORK, "--timeout", patience(12), size=3))
    assert (run.code, blamed(run)) == (1, {"node-rank-2": [("rendezvous-timeout", "fail")]})
    assert "2 of 2 calls" in run.check("network")["summary"]


def test_without_the_first_node_the_others_report_for_themselves(nodes):
    (run,) = on_each(nodes[1:2], *NETWORK, "--timeout", patience(4), size=3)
    assert (run.code, problems(run.json), run.check("network")["status"]) == (
        1,
        [("rendezvous-timeout", "fail")],
        "pass",
    )
    assert "node1" in findings(run.json)[0]["message"]


def test_a_node_that_dies_after_joining_is_named(nodes):
    place = {"MASTER_ADDR": "node1", "MASTER_PORT": FAR_PORT, "NNODES": 3}
    command = [*nodes[2].prefix, *COMMAND, "check", "--cluster", "env", *map(str, NETWORK)]

    def kill_the_third_then_start_the_second():
        with subprocess.Popen(command, env=clean_env(**place, NODE_RANK=2)) as victim:
            # Both ends have spoken twice once it is admitted.
            wait_until(lambda: "data_segs_in:2" in nodes[2].shell("ss -tni state established"), "node3 to join")
            os.kill(victim.pid, signal.SIGKILL)
        return on_each(nodes[1:2], *NETWORK, size=3)[0]

    run = agreed(side_by_side([lambda: on_each(nodes[:1], *NETWORK, size=3)[0], kill_the_third_then_start_the_second]))
    assert blamed(run) == {"node3": [("peer-died", "fail")]}


def test_a_caller_with_another_token_is_not_admitted(nodes):
    own = {"node1": {"RLDOCTOR_TOKEN": "ours"}, "node2": {"RLDOCTOR_TOKEN": "theirs"}}
    first, stranger = on_each(nodes[:2], *NETWORK, "--timeout", patience(6), own=own)
    assert list(blamed(first)) == ["node-rank-1"]
    assert "RLDOCTOR_TOKEN" in stranger.out


def test_nodes_on_one_machine_meet_over_loopback_past_a_taken_port(machine):
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(FAR_PORT), "WORLD_SIZE": "2"}
    taken = Run.of(env, place_of(env)).ports[0]
    holder = f"import socket; s = socket.create_server(('', {taken})); print(flush=True); input()"
    with subprocess.Popen(
        [*machine.prefix, sys.executable, "-c", holder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        arguments = ("--cluster", "env", *QUICK, "--only", "network,ports")
        run = agreed(
            side_by_side(
                [
                    lambda rank=rank: check(*arguments, env={**env, "RANK": rank}, prefix=machine.prefix)
                    for rank in (0, 1)
                ]
            )
        )
        other.communicate(b"\n")
    assert (run.json["status"], [node["host"] for node in run.json["nodes"]]) == ("pass", ["solo/0", "solo/1"])


def full(nodes):
    run = agreed(on_each(nodes, "--only", "collectives,network", "--python", job_python(), "--timeout", 300))
    assert "searched in" in run.check("collectives")["summary"]
    return run


def torchrun(nodes, rank):
    place = [f"--nnodes={len(nodes)}", f"--node-rank={rank}", "--master-addr=node1", f"--master-port={FAR_PORT}"]
    return [*nodes[rank].prefix, job_python(), "-m", "torch.distributed.run", *place, "--no-python"]


@pytest.mark.live
def test_under_torchrun_each_fault_is_pinned_on_its_node(rights, tmp_path):
    usual, odd = (python_with(tmp_path / name, vllm=version) for name, version in (("a", "0.11.0"), ("b", "0.10.2")))
    arguments = ("--cluster", "env", "--level", "quick", "--only", "network,packages", "--timeout", patience(18))
    with network(4) as cluster:
        nodes = cluster.nodes
        nodes[1].filter_input("tcp dport 32768-60999 reject")
        nodes[2].add_interface("ib0", "172.18.0.1/16")
        # torchrun would wait for a node that is dead from the start, so this one's worker dies instead.
        with subprocess.Popen([*torchrun(nodes, 3), "false"], env=clean_env(), stderr=subprocess.DEVNULL):
            runs = side_by_side(
                [
                    partial(check, *arguments, "--python", python, prefix=torchrun(nodes, rank))
                    for rank, python in enumerate((odd, usual, usual))
                ]
            )
    assert blamed(agreed(runs)) == {
        "node1": [("package-mismatch", "warn")],
        "node2": [("rendezvous-timeout", "fail")],
        "node3": [("network-interface", "fail")],
        "node-rank-3": [("rendezvous-timeout", "fail")],
    }


@pytest.mark.live
def test_under_torchrun_a_collective_runs_across_the_nodes(nodes):
    arguments = ("--cluster", "env", "--only", "ports,network,collectives", "--python", job_python())
    run = agreed(side_by_side([partial(check, *arguments, prefix=torchrun(nodes[:2], rank)) for rank in (0, 1)]))
    assert (run.code, run.json["status"], findings(run.json)) == (0, "pass", [])
    assert "gloo across node[1-2]: verified" in run.check("collectives")["summary"]
    assert "2 of 2 to the master" in run.check("network")["summary"]


@pytest.mark.live
def test_a_slow_node_is_found_by_testing_in_pairs(rights):
    with network(3) as cluster:
        for end, interface in ((cluster.nodes[1], "eth0"), (cluster.switch, "port2")):
            end.shell(f"tc qdisc add dev {interface} root tbf rate 24mbit burst 32kb latency 200ms")
        run = full(cluster.nodes)
    assert blamed(run) == {"node2": [("collective-timeout", "warn")]}


@pytest.mark.live
def test_a_node_that_loses_large_packets_is_found_by_testing_in_pairs(nodes):
    env = {"MASTER_PORT": str(FAR_PORT), "NNODES": "3"}
    meeting = ", ".join(map(str, [FAR_PORT, *Run.of(env, place_of(env)).ports]))  # the verdict is large too
    large = f"tcp sport != {{ {meeting} }} meta length > 1400 reject with tcp reset"
    nodes[2].shell(
        f"nft 'add table inet big; add chain inet big in {{ type filter hook input priority 0; iif eth0 {large}; }}'"
    )
    run = full(nodes)
    assert blamed(run) == {"node3": [("collective-timeout", "fail")]}
    assert "node3" in findings(run.json)[0]["fix"]
