"""The `network` check on one node."""

import shlex
import subprocess
import sys

import pytest

import rldoctor as api
from rldoctor.host import addresses
from rldoctor.host.rdma import RdmaPort
from rldoctor_checks.network import fabric as fabric_rules
from tests.cluster.reports import commands, findings, problems
from tests.rigs.doctor import check, job_python

TWO_NODES = "torchrun --nnodes 2 --nproc-per-node 8 --master-addr {} train.py"
WIDE_SERVER = "vllm serve org/model --tensor-parallel-size 16 --nnodes 2 --node-rank 0 --master-addr 127.0.0.1"


def network(machine, command="", **env):
    job = ("--", *shlex.split(command)) if command else ()
    return check("--only", "network", "--python", sys.executable, *job, env=env, prefix=machine.prefix)


def in_process(command=None, **options):
    return api.check(command, only="network", python=sys.executable, **options).findings


@pytest.mark.cluster
@pytest.mark.slow
class TestOnAMachineOfItsOwn:
    def test_a_laptop_with_docker_and_its_name_on_loopback_is_quiet(self, machine):
        machine.add_interface("br-12ab", "172.18.0.1/16")
        for command in ("", "torchrun --nproc-per-node 2 train.py"):
            run = network(machine, command)
            assert (run.json["status"], findings(run.json)) == ("pass", [])

    def test_a_hostname_that_does_not_resolve_warns(self, machine):
        machine.resolve("solo", None)
        assert problems(network(machine).json) == [("hostname-resolution", "warn")]

    @pytest.mark.parametrize(
        ("launcher", "severity"),
        [("torchrun --master-port 29517 --master-addr", "fail"), ("deepspeed --master_addr", "warn")],
    )
    def test_on_one_node_only_torchrun_dies_of_a_masters_name(self, machine, launcher, severity):
        assert problems(network(machine, f"{launcher} head train.py").json) == [("hostname-resolution", severity)]

    def test_a_user_without_rights_in_a_default_container_is_not_warned(self, machine):
        machine.mount_tmpfs("/dev/shm", "size=64m")
        machine.mount_tmpfs("/mnt", "size=2g")
        # A user namespace, since the interpreter may lie in a folder that only its owner can enter.
        prefix = [*machine.prefix, "unshare", "--user", "--map-user=1000", "--map-group=1000"]
        env = {"HOME": "/mnt", "TMPDIR": "/mnt", "XDG_CACHE_HOME": "", "HF_HOME": ""}
        run = check("--only", "network,limits", "--python", sys.executable, env=env, prefix=prefix)
        assert (run.json["status"], problems(run.json)) == ("pass", [])

    def test_across_nodes_a_hostname_on_loopback_warns_until_it_is_fixed(self, nodes):
        nodes[1].resolve("node2", "127.0.1.1")
        (finding,) = findings(network(nodes[1], TWO_NODES.format("node1")).json)
        assert (finding["cause"], commands(finding)) == ("hostname-resolution", ["export GLOO_SOCKET_IFNAME=eth0"])
        assert findings(network(nodes[1], TWO_NODES.format("node1"), GLOO_SOCKET_IFNAME="eth0").json) == []

    @pytest.mark.parametrize(
        ("master", "env", "expected"),
        [
            ("node1", {}, []),
            ("nodeone", {}, [("hostname-resolution", "fail")]),
            ("nodeone", {"KUBERNETES_SERVICE_HOST": "10.77.0.254"}, [("hostname-resolution", "warn")]),
            ("localhost", {}, [("hostname-resolution", "warn")]),
            ("node1", {"NCCL_SOCKET_IFNAME": "lo"}, [("network-interface", "fail")]),
            ("node1", {"NCCL_SOCKET_IFNAME": "docker"}, [("network-interface", "warn")]),
            ("node1", {"NCCL_SOCKET_IFNAME": "^lo"}, [("network-interface", "warn")]),
        ],
    )
    def test_a_job_on_two_nodes(self, nodes, master, env, expected):
        nodes[1].add_interface("docker0", "172.17.0.1/16")
        assert problems(network(nodes[1], TWO_NODES.format(master), **env).json) == expected

    @pytest.mark.parametrize(
        ("env", "fix"),
        [
            ({"NCCL_SOCKET_FAMILY": "AF_INET6"}, "export NCCL_SOCKET_FAMILY=AF_INET"),
            ({"NCCL_COMM_ID": "10.9.9.9:7000"}, "unset NCCL_COMM_ID"),
        ],
    )
    def test_the_fix_names_the_variable_that_leaves_nccl_no_address(self, machine, env, fix):
        (finding,) = findings(network(machine, "vllm serve org/model -tp 2", **env).json)
        assert (finding["severity"], commands(finding)) == ("fail", [fix])

    def test_it_needs_no_proc(self, machine):
        hidden = [*machine.prefix, "unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /proc; exec "$@"', "sh"]
        run = check("--only", "network,limits", "--python", sys.executable, prefix=hidden)
        assert "error" not in [result["status"] for result in run.json["checks"]]

    @pytest.mark.live
    def test_real_gloo_agrees_on_which_names_it_takes(self, nodes):
        for name, status in (("eth0", "pass"), ("eth", "fail")):
            arguments = ("--only", "network,collectives", "--python", job_python())
            run = check(*arguments, env={"GLOO_SOCKET_IFNAME": name}, prefix=nodes[0].prefix)
            assert [result["status"] for result in run.json["checks"]] == [status, status]


def test_an_interface_that_is_not_there_fails_and_the_fix_mends_it(setenv):
    setenv(NCCL_SOCKET_IFNAME="nosuch0")
    (finding,) = [one for one in in_process(gpus=2) if one.cause == "network-interface"]
    assert finding.severity == "fail"
    setenv(finding.exports)
    assert "network-interface" not in [one.cause for one in in_process(gpus=2)]


@pytest.mark.parametrize(
    ("script", "severity"),
    [
        ("export NCCL_SOCKET_IFNAME=nosuch0\nvllm serve org/model -tp 2", "fail"),
        ("export NCCL_SOCKET_IFNAME=nosuch0\nvllm serve org/model", "warn"),
        ("#SBATCH --nodes=1\nexport NCCL_SOCKET_IFNAME=nosuch0\nvllm serve org/model -tp 2", "warn"),
        ("export GLOO_SOCKET_IFNAME=nosuch0\nvllm serve org/model", "fail"),
        ("export GLOO_SOCKET_IFNAME=nosuch0\ntrl grpo --model_name_or_path org/model", "warn"),
    ],
    ids=["two GPUs", "a lone GPU", "a login node", "gloo in vLLM", "TRL without gloo"],
)
def test_a_missing_interface_fails_only_a_job_that_will_use_it_here(tmp_path, script, severity):
    (tmp_path / "job.sh").write_text(f"#!/bin/sh\n{script}\n")
    found = in_process(script=tmp_path / "job.sh")
    assert [one.severity for one in found if one.cause == "network-interface"] == [severity]


def test_an_interface_that_only_the_running_script_knows_is_not_judged(tmp_path, setenv):
    setenv(NCCL_SOCKET_IFNAME="nosuch0")
    (tmp_path / "job.sh").write_text("export NCCL_SOCKET_IFNAME=$(pick-one)\ntorchrun --nproc-per-node 2 train.py\n")
    assert "network-interface" not in [one.cause for one in in_process(script=tmp_path / "job.sh")]


def test_rays_runtime_environment_overrides_the_interface(setenv):
    setenv(NCCL_SOCKET_IFNAME="nosuch0")
    verl = "python -m verl.trainer.main_ppo trainer.n_gpus_per_node=2"
    override = "+ray_kwargs.ray_init.runtime_env.env_vars.NCCL_SOCKET_IFNAME=lo"
    causes = [[one.cause for one in in_process(command)] for command in (verl, f"{verl} {override}")]
    assert ["network-interface" in found for found in causes] == [True, False]


def test_a_resolver_that_does_not_answer_only_warns(monkeypatch):
    def silent(name, deadline):
        raise TimeoutError("no answer in time")

    monkeypatch.setattr(addresses, "resolve", silent)
    assert {one.severity for one in in_process(TWO_NODES.format("head"))} == {"warn"}


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    """A folder with a libibverbs that counts as many devices as VERBS_DEVICES says, and under it a plug-in's."""
    folder = tmp_path_factory.mktemp("verbs")
    source = b'#include <stdlib.h>\nvoid ibv_get_device_list(int *count) { *count = atoi(getenv("VERBS_DEVICES")); }'
    subprocess.run(["cc", "-shared", "-xc", "-o", folder / "libibverbs.so", "-"], input=source, check=True)
    (folder / "plugin").mkdir()
    (folder / "plugin" / "libnccl-net.so").symlink_to(folder / "libibverbs.so")
    return folder


@pytest.fixture
def fabric(monkeypatch, setenv, libraries):
    def run(command, states, devices=True, kind="InfiniBand"):
        ports = [RdmaPort(f"mlx5_{at}", "1", kind, state, "", "") for at, state in enumerate(states)]
        monkeypatch.setattr(fabric_rules, "rdma_ports", lambda: ports)
        monkeypatch.setattr(fabric_rules, "has_rdma_devices", lambda: devices)
        return [one for one in in_process(command) if one.cause in ("nccl-transport", "parallel-layout")]

    setenv(LD_LIBRARY_PATH=libraries, VERBS_DEVICES=2)
    return run


@pytest.mark.parametrize(
    ("states", "devices", "env", "words"),
    [
        (["ACTIVE", "DOWN"], True, {}, None),
        ([], False, {}, None),
        (["DOWN"], True, {"NCCL_IB_DISABLE": 1}, None),
        (["DOWN", "DOWN"], True, {}, "No RDMA port is active"),
        (["ACTIVE"], False, {}, "/dev/infiniband"),
        (["ACTIVE"], True, {"VERBS_DEVICES": 0}, "libibverbs has no driver"),
        (["ACTIVE", "DOWN"], True, {"NCCL_IB_HCA": "mlx5_1"}, "selects no active port"),
        (["ACTIVE", "INIT"], True, {"NCCL_IB_HCA": "mlx5_0,mlx5_1"}, "cannot be used"),
    ],
)
def test_rdma_ports_across_nodes(fabric, setenv, states, devices, env, words):
    setenv(env)
    found = fabric(TWO_NODES.format("127.0.0.1"), states, devices)
    assert [words in one.message for one in found] == [True] * bool(words)


def test_active_ports_are_of_no_use_without_libibverbs(fabric, setenv, tmp_path):
    for name in ("libibverbs.so", "libibverbs.so.1"):  # these hide any that this machine has
        (tmp_path / name).write_text("no library")
    setenv(LD_LIBRARY_PATH=tmp_path)
    (finding,) = fabric(TWO_NODES.format("127.0.0.1"), ["ACTIVE"])
    assert (finding.severity, "libibverbs is not installed" in finding.message) == ("warn", True)


def test_a_link_type_that_nccl_skips_needs_its_providers_plugin(fabric, setenv, libraries):
    assert [one.cause for one in fabric(WIDE_SERVER, ["ACTIVE"], kind="RDMA")] == ["nccl-transport", "parallel-layout"]
    setenv(LD_LIBRARY_PATH=f"{libraries}:{libraries}/plugin")
    assert fabric(WIDE_SERVER, ["ACTIVE"], kind="RDMA") == []


def test_on_one_node_dead_rdma_ports_do_not_matter(fabric):
    assert fabric("torchrun --nproc-per-node 8 train.py", ["DOWN"]) == []


def test_tensor_parallelism_across_nodes_without_rdma_gets_a_better_layout(fabric):
    (finding,) = fabric(WIDE_SERVER, [])
    assert finding.fix.endswith("\n  --tensor-parallel-size 8 --pipeline-parallel-size 2")
    assert fabric(WIDE_SERVER, ["ACTIVE"]) == []
