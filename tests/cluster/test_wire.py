"""What passes between nodes, and who is listened to."""

import contextlib
import json
import queue
import socket
import subprocess
import sys
import threading
import zipfile
from dataclasses import replace
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rldoctor import __version__
from rldoctor.checking.context import open_context
from rldoctor.cluster.link import connection as lines
from rldoctor.cluster.link import wire
from rldoctor.cluster.node import orders
from rldoctor.cluster.node.agent import Agent
from rldoctor.cluster.node.briefing import Briefing, briefings, context_from
from rldoctor.cluster.node.facts import Facts
from rldoctor.cluster.node.main import frames, unframed
from rldoctor.cluster.node.traffic import Call, Listener, call_all
from rldoctor.cluster.results.ledger import Ledger
from rldoctor.cluster.schedulers.env.handshake import Introduction, Run, Welcome
from rldoctor.cluster.schedulers.env.other_nodes import Caller
from rldoctor.cluster.schedulers.ray.bundle import build_bundle
from rldoctor.cluster.survey.compare import compare
from rldoctor.cluster.survey.fleet import Fleet
from rldoctor.core.deadline import Deadline
from rldoctor.core.findings import Evidence, Finding, Severity, Status
from rldoctor.core.options import Level, Options
from rldoctor.core.results import CheckReport, CheckResult
from rldoctor.host.interfaces import Address
from rldoctor.host.picks import NCCL, Pick
from rldoctor.job.manual import unread_job
from rldoctor.job.values import known, known_variables
from rldoctor.probing.collective import Rank
from rldoctor.report import check_json, check_text
from tests.rigs.doctor import check, python_with

TOKEN = "0" * 32
FINDING = Finding("port-in-use", Severity.FAIL, "Taken.", (Evidence("so", "job.sh", 3),), "Move.", {"PATH": "/x"})
REPORT = CheckReport((CheckResult("ports", Status.FAIL, "taken", 0.1, (FINDING,), {"free": 1}),))
ETH0 = Address("eth0", "10.0.0.1")
FACTS = Facts(
    "a", {"vllm": "1"}, {"NCCL_DEBUG": "INFO"}, {}, "580", ("H100",), True, 1, (ETH0,), (Pick(NCCL, ETH0, None),)
)
CHECKED = orders.Checked(REPORT, FACTS)
RANK = Rank("gloo", 0, 2, bytes=orders.PAYLOAD["gloo"])


@pytest.mark.parametrize(
    "text",
    [
        '{"$": "subprocess:Popen", "args": "true"}',
        '{"$": "Listener", "port": 0, "token": "", "name": ""}',
        '{"$": "Context"}',
        '{"$": "Evidence", "colour": 1}',
        '{"$": "RunChecks", "seconds": NaN}',
        '{"$": "RunChecks", "seconds": "1"}',
        '{"$": []}',
        pytest.param("[" * 100_000, id="deep"),
        b"\x80\x04\x95",
    ],
)
def test_a_message_can_build_nothing_but_plain_data(text):
    with pytest.raises(ValueError):
        wire.decode(text, orders.Order, orders.Checked)


@pytest.mark.parametrize(
    "make",
    [
        lambda: orders.CallPeers("GET / HTTP/1.0\r\n", [], 1),
        lambda: orders.CallPeers(TOKEN, [Call("127.0.0.1", 1, "a")] * 10_000, 1),
        lambda: orders.CallPeers(TOKEN, [], 1e9),
        lambda: orders.Listen("a\nb", TOKEN, None),
        lambda: orders.PrepareRank(replace(RANK, bytes=1 << 40), 1),
        lambda: orders.PrepareRank(replace(RANK, backend="mpi"), 1),
        lambda: orders.PrepareRank(replace(RANK, address="file:///x"), 1),
        lambda: Introduction(1, "a; reboot", __version__, ""),
        lambda: replace(FACTS, addresses=[Address("eth0", "$(reboot)")]),
    ],
)
def test_what_a_stranger_could_misuse_is_refused(make):
    with pytest.raises(ValueError):
        make()


def test_a_node_at_quick_starts_no_rank_and_takes_no_new_job():
    with open_context(Options(level=Level.QUICK, python=sys.executable, cluster="env")) as context:
        agent = Agent(context)
        assert "--level quick" in agent.answer(orders.PrepareRank(RANK, 1)).problem
        assert isinstance(agent.answer(briefings(context, ["a"], {})["a"]), orders.Broke)


class Parrots(Fleet):
    """Each node gives one fixed reply, or none."""

    def __init__(self, **replies):
        super().__init__(list(replies), lambda names: "")
        self.replies = replies

    def send(self, name, line):
        if self.replies[name] is not None:
            self.deliver(name, self.replies[name])


def slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


@pytest.mark.slow
@settings(max_examples=300)
@given(st.integers(0, 999), st.sampled_from([None, -1, 10**400, 1e400, True, "", "\ud800\x1b", [], [[]], {}, {"": []}]))
def test_a_mangled_reply_is_refused_or_reported_and_breaks_nothing(at, junk):
    document = json.loads(wire.encode(CHECKED))
    places = list(slots(document))
    holder, key = places[at % len(places)]
    holder[key] = junk
    fleet = Parrots(a=wire.encode(CHECKED), b=json.dumps(document))
    replies = fleet.ask(dict.fromkeys("ab", orders.RunChecks(1)), Deadline.after(60))
    assert replies["a"] == CHECKED
    assert "b" in replies or fleet.lost["b"].ours
    ledger = Ledger(Options())
    for name, reply in replies.items():
        ledger.enter(name, reply.report)
    compare(ledger, unread_job({}, "python"), {name: one.facts for name, one in replies.items() if one.facts})
    report = ledger.report(CheckReport([]))
    assert "Taken." in check_text.render(report)
    assert json.loads(check_json.render(report))["status"] == "fail"


def test_a_node_that_had_no_fair_time_is_not_called_hung():
    fleet = Parrots(a=wire.encode(orders.Done()), b=None)
    fleet.ask(dict.fromkeys("ab", orders.StopListening()), Deadline.after(0))
    assert (fleet.live, "raise --timeout" in fleet.lost["b"].what) == (["a"], True)


def test_a_line_that_never_ends_is_given_up():
    near, far = socket.socketpair()
    with near, far:
        far.sendall(b"x" * 5000)
        with pytest.raises(OSError, match="longer than"):
            lines.Connection(near).read(Deadline.after(60), 2048)


def test_callers_beyond_the_limit_wait_their_turn(monkeypatch):
    monkeypatch.setattr(lines, "_MOST_CALLERS", 1)
    greeted = queue.SimpleQueue()

    def greet(line):
        greeted.put("in")
        greeted.put(line.read(Deadline.after(60), 9))

    with contextlib.closing(lines.TcpServer(0, greet)) as server:
        first, second = (socket.create_connection(("127.0.0.1", server.port)) for _ in range(2))
        with first, second:
            second.sendall(b"2\n")
            first.sendall(b"1\n")
            assert [greeted.get(timeout=60) for _ in range(4)] == ["in", b"1", "in", b"2"]


def test_a_dropped_call_is_made_again_and_a_verdict_sets_no_variable():
    run, dropped = Run(b"", b""), threading.Event()

    def first_node(line):
        if dropped.is_set():
            run.answer(line, run.hear(line), Welcome(60, __version__, None))
            line.write(wire.encode(orders.Verdict(REPORT)))
        dropped.set()

    with contextlib.closing(lines.TcpServer(0, first_node)) as server:
        report = Caller(None, 1, run).attend("127.0.0.1", [server.port], Deadline.after(60))
    assert report.findings == [replace(FINDING, exports={})]


def test_frames_survive_mixing_with_other_output():
    replies = {"a": "x y" * 900, "b": "z" * 700}
    first, second = ([f"0: {line}\n".encode() for line in frames(*item)] for item in replies.items())
    mixed = [first[0], b"a prolog says hello\n", *second, *first[1:]]
    assert {name: reply.decode() for name, reply in unframed(mixed, replies)} == replies


def test_a_node_gets_the_scripts_variables_over_its_own(tmp_path, setenv):
    script = tmp_path / "job.sh"
    script.write_text(
        "export NCCL_DEBUG=INFO\nunset http_proxy\nvllm serve org/model --port 8001 --tensor-parallel-size 2\n"
    )
    setenv(http_proxy="http://proxy:1", CUDA_VISIBLE_DEVICES="0,1", HF_TOKEN="the-coordinators-secret")
    with open_context(Options(script=str(script), python=sys.executable, cluster="slurm")) as context:
        lines = [wire.encode(order) for order in briefings(context, ["a", "b"], {}).values()]
        setenv(CUDA_VISIBLE_DEVICES="6,7")
        first, second = (
            context_from(wire.decode(line, Briefing), context.workspace).job.processes[0] for line in lines
        )
    env = known_variables(second.env)
    assert (env["NCCL_DEBUG"], env["CUDA_VISIBLE_DEVICES"], env["NODE_RANK"], "http_proxy" in env) == (
        "INFO",
        "6,7",
        "1",
        False,
    )
    assert (known(second.engine.tp), second.ports) == (2, context.job.processes[0].ports)
    assert "the-coordinators-secret" not in lines[1]
    # Without srun the server starts on the first node alone, so no other node's state may fail it.
    assert (first.conditional, second.conditional) == (False, True)


def test_a_listener_tells_its_name_only_to_this_run():
    with contextlib.closing(Listener(0, "token", "a")) as listener:
        right, wrong = (Call("127.0.0.1", listener.port, name) for name in "ab")
        assert [answer.problem for answer in call_all([right, wrong], "token", 30)] == [
            None,
            "another machine answered",
        ]
        with socket.create_connection(("127.0.0.1", listener.port)) as stranger:
            stranger.sendall(b"guess\n")
            assert stranger.recv(10) == b""


@pytest.mark.slow
def test_the_bundle_runs_the_checks_in_a_python_with_no_packages(tmp_path):
    zipfile.ZipFile(BytesIO(build_bundle())).extractall(tmp_path)
    python = python_with(tmp_path / "bare")
    with open_context(
        Options(python=python, cluster="slurm", only=("network", "limits", "ports", "gpus", "oom"))
    ) as context:
        briefing = wire.encode(briefings(context, ["a"], {})["a"])
    command = [python, "-c", "from rldoctor.cluster.node.main import serve; serve()"]
    env = {"PYTHONPATH": f"{tmp_path}/own:{tmp_path}/libraries"}
    with subprocess.Popen(command, env=env, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as node:
        node.stdin.write(f"{briefing}\n{wire.encode(orders.RunChecks(120))}\n".encode())
        node.stdin.flush()
        reply = wire.decode([node.stdout.readline() for _ in range(2)][-1], orders.Checked)
    assert len(reply.report.checks) == 5
    assert [result.summary for result in reply.report.checks if result.status == "error"] == []
    assert reply.facts.picks


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "env", "words"),
    [
        ("slurm", {}, "no allocation"),
        ("ray", {}, "has no Ray"),
        ("env", {"NNODES": 2}, "MASTER_ADDR"),
        ("env", {"NNODES": 2, "NODE_RANK": 2, "MASTER_ADDR": "localhost"}, "rank 2"),
    ],
)
def test_outside_a_cluster_it_is_wrong_usage(engine, env, words):
    run = check("--cluster", engine, "--python", sys.executable, env=env)
    assert (run.code, run.out, words in run.err) == (2, "", True)
