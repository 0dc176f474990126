"""`--cluster ray` on a real Ray cluster: a head without GPUs and two workers, none of which has rldoctor."""

import json
import os
import shlex
import shutil
import subprocess

import pytest

from tests.cluster.reports import blamed, commands, findings, our_processes, patience, problems
from tests.rigs.doctor import ROOT, check, clean_env, job_python
from tests.rigs.namespaces import wait_until
from tests.rigs.nvml import Card, gpu_machine
from tests.rigs.ray import ray_cluster

pytestmark = [pytest.mark.cluster, pytest.mark.live, pytest.mark.slow]


@pytest.fixture(scope="module")
def only_on_node3(tmp_path_factory):
    """A folder of packages."""
    return tmp_path_factory.mktemp("packages")


@pytest.fixture(scope="module")
def ray(rights, only_on_node3):
    cards = gpu_machine(Card(), Card())
    variables = {"node2": {**cards, "NCCL_DEBUG": "WARN"}, "node3": {**cards, "PYTHONPATH": only_on_node3}}
    with ray_cluster(job_python(), gpus=(0, 2, 2), variables=variables) as cluster:
        for worker in cluster.network.nodes[1:]:
            for folder in ("rldoctor", "checks"):
                worker.mount_tmpfs(ROOT / folder, "size=1m")
        yield cluster


def across(ray, *arguments, **env):
    options = ("--cluster", "ray", "--level", "quick", "--python", ray.python, "--timeout", 200)
    run = check(*options, *arguments, env={**ray.env, **env}, prefix=ray.head.prefix)
    print(run.json["checks"])  # shown if the test fails
    return run


def test_every_check_runs_on_every_node_and_a_job_that_fits_passes(ray):
    run = across(ray, "--tp", 4, "--executor", "ray", "--ignore", "gpu-not-visible")
    assert [node["host"] for node in run.json["nodes"]] == ["node1", "node2", "node3"]
    assert [one["summary"] for one in run.json["checks"] if one["status"] == "error"] == []
    assert "the job's 4 GPUs fit" in run.check("cluster")["summary"]
    assert "2 of 2 calls" in run.check("network")["summary"]
    assert "hostname node2 is 10.77.0.2" in str(run.json["nodes"][1])
    assert findings(run.json, "ray-resources") == []


def test_the_workers_gpus_are_tested_though_ray_names_none(ray):
    if os.path.exists("/dev/nvidiactl"):
        pytest.skip("needs the CPU build of torch, whose failure shows that it was asked")
    run = across(ray, "--only", "gpus", "--level", "full", "--gpus", 2)
    assert blamed(run) == {node: [("gpu-not-visible", "fail")] for node in ("node2", "node3")}
    assert "torch sees 0 of the 2 GPUs" in findings(run.json, "gpu-not-visible")[0]["message"]


def test_a_job_that_would_wait_for_ever_fails_and_stranded_variables_are_named(ray):
    run = across(ray, "--only", "limits", "--gpus", 5, NCCL_DEBUG="WARN", HF_TOKEN="hf_" + "a" * 30)
    (waiting,) = findings(run.json, "ray-resources")
    assert (run.code, waiting["severity"]) == (1, "fail")
    assert "needs 5 GPUs, and there are 4" in waiting["message"]
    stranded = {node["host"]: findings(node, "ray-cluster")[0] for node in run.json["nodes"]}
    assert [host for host, one in stranded.items() if "NCCL_DEBUG" in one["message"]] == ["node1", "node3"]
    (option,) = shlex.split(commands(stranded["node3"])[0])
    assert json.loads(option.partition("=")[2]) == {"env_vars": {"NCCL_DEBUG": "WARN"}}
    assert "a" * 30 not in run.out


def test_variables_of_the_runtime_environment_reach_the_workers(ray):
    submit = (
        "ray",
        "job",
        "submit",
        "--runtime-env-json",
        '{"env_vars": {"NCCL_DEBUG": "INFO"}}',
        "--",
        "python",
        "t.py",
    )
    run = across(ray, "--only", "network", "--", *submit, NCCL_DEBUG="INFO")
    assert problems(run.json) == []
    assert "reach the workers" in run.check("cluster")["summary"]


def test_gpus_that_other_work_holds_do_not_count(ray):
    holder = "import ray; ray.util.placement_group([{'GPU': 2}]).wait(300); print('held', flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*ray.head.prefix, ray.python, "-c", holder], env=clean_env(**ray.env), **pipes) as other:
        assert "held\n" in other.stdout
        run = across(ray, "--only", "limits", "--gpus", 3)
        other.communicate("\n")
    assert "until other work ends" in findings(run.json, "ray-resources")[0]["message"]


def test_each_fault_is_pinned_on_its_node(ray, only_on_node3):
    _, two, three = ray.network.nodes
    info = only_on_node3 / "vllm-0.10.2.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: vllm\nVersion: 0.10.2\n")
    two.add_interface("ib0", "172.18.0.1/16")
    three.filter_input(f"ip saddr {two.address} tcp dport 32768-60999 reject")
    try:
        run = across(ray, "--only", "network,packages")
    finally:
        shutil.rmtree(info)
        two.shell("ip link delete ib0")
        three.shell("nft flush ruleset")
    found = blamed(run)
    assert (run.code, found["node2"], "node1" in found) == (1, [("network-interface", "fail")], False)
    assert {("rendezvous-timeout", "fail"), ("package-mismatch", "warn")} <= set(found["node3"])
    assert any("vllm is 0.10.2, not" in one["message"] for one in findings(run.json, "package-mismatch"))
    wait_until(lambda: not our_processes(ray.network.nodes), "our processes to end")


def test_a_dead_node_is_a_finding_and_the_others_report(ray):
    """The last to use the cluster."""
    ray.network.switch.shell("ip link set port3 down")
    run = across(ray, "--only", "network", "--timeout", patience(30))
    assert (run.code, blamed(run)) == (1, {"node3": [("rendezvous-timeout", "fail")]})
    assert run.check("network")["summary"].startswith("node[1-2]")


def test_with_no_address_and_no_ray_running_it_is_wrong_usage(machine, tmp_path):
    # Ray looks for a cluster among all processes, so it is shown none but its own.
    prefix = [*machine.prefix, "unshare", "--pid", "--fork", "--mount-proc"]
    run = check("--cluster", "ray", "--python", job_python(), env={"RAY_TMPDIR": tmp_path}, prefix=prefix)
    assert (run.code, "no Ray cluster runs here" in run.err) == (2, True)


def test_no_cluster_at_the_address_fails_at_once(machine):
    run = check(
        "--cluster", "ray", "--python", job_python(), env={"RAY_ADDRESS": "127.0.0.1:6379"}, prefix=machine.prefix
    )
    assert (run.code, problems(run.json)) == (1, [("ray-cluster", "fail")])
