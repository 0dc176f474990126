"""`--cluster slurm` and the Slurm hook, on a real Slurm whose nodes have networks of their own."""

import os
import signal
import subprocess
import sys

import pytest

from tests.cluster.reports import blamed, commands, findings, our_processes, patience, problems
from tests.rigs import slurm as rig
from tests.rigs.doctor import COMMAND, check, clean_env, missing, python_with, rldoctor

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
QUICK = ("--level", "quick", "--python", sys.executable, "--timeout", "120")
TRL = {"trl": "0.23.0", "vllm": "0.10.2", "torch": "2.8.0", "transformers": "4.56.1", "accelerate": "1.10.1"}


@pytest.fixture(scope="module", autouse=True)
def installed():
    if why := rig.unavailable():
        missing(why)


@pytest.fixture(scope="module")
def slurm():
    with rig.slurm(2) as cluster:
        yield cluster


@pytest.fixture
def breakable():
    with rig.slurm(3) as cluster:
        yield cluster


def across(slurm, variables, *arguments, **env):
    return check("--cluster", "slurm", *QUICK, *arguments, env={**variables, **env}, prefix=slurm.prefix)


def save(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


def hook(*arguments):
    printed = rldoctor("hook", "slurm", *arguments)
    assert printed.code == 0, printed.err
    return printed.out


def test_a_healthy_allocation_passes_and_leaves_no_step(slurm):
    with slurm.allocation() as variables:
        run = across(slurm, variables, "--skip", "oom,limits", SLURM_NTASKS=24, SLURM_LABELIO=1)
        assert (run.code, run.json["status"], problems(run.json)) == (0, "pass", [])
        assert [node["host"] for node in run.json["nodes"]] == ["node1", "node2"]
        assert "hostname node2 is 10.77.0.2" in str(run.json["nodes"][1])
        rig.wait_until(lambda: "rldoctor" not in slurm.run("squeue", "--steps").stdout, "the steps to end")


def test_each_fault_is_pinned_on_its_node_with_an_exclude_list(breakable, tmp_path):
    one, two, three = breakable.network.nodes
    python = python_with(tmp_path / "env", vllm="0.11.0")
    python_with(tmp_path / "other", vllm="0.10.2")
    one.replace_file(tmp_path / "env", tmp_path / "other")
    two.filter_input("tcp dport 32768-60999 reject")
    three.add_interface("ib0", "172.18.0.1/16")
    with breakable.allocation() as variables:
        run = across(breakable, variables, "--only", "network,packages", "--python", python)
    assert blamed(run) == {
        "node1": [("package-mismatch", "warn")],
        "node2": [("rendezvous-timeout", "fail")],
        "node3": [("network-interface", "fail")],
    }
    assert {one["cause"]: commands(one)[-1] for one in findings(run.json)} == {
        "package-mismatch": "--exclude=node1",
        "rendezvous-timeout": "--exclude=node2",
        "network-interface": "--exclude=node3",
    }


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "hung"])
def test_a_silent_node_is_a_finding_and_the_others_report(breakable, blow):
    with breakable.allocation() as variables:
        os.kill(breakable.daemons["node2"].pid, blow)
        run = across(breakable, variables, "--only", "network", "--timeout", patience(16))
    assert (run.code, blamed(run)) == (1, {"node2": [("rendezvous-timeout", "fail")]})
    assert "2 of 2 calls" in run.check("network")["summary"]
    assert "--exclude=node2" in commands(findings(run.json)[0])


def test_nodes_that_shared_a_step_with_a_dead_one_get_their_own(breakable):
    program = (
        "from rldoctor.cluster.schedulers import slurm; slurm._MOST_STEPS = 1; from rldoctor.cli import main; main()"
    )
    with breakable.allocation() as variables:
        arguments = ("check", "--cluster", "slurm", *QUICK, "--only", "network", "--timeout", patience(25))
        healthy = breakable.run(sys.executable, "-c", program, *arguments, env=clean_env(**variables))
        breakable.daemons["node3"].kill()
        broken = breakable.run(sys.executable, "-c", program, *arguments, env=clean_env(**variables))
    assert (healthy.returncode, "6 of 6 calls" in healthy.stdout) == (0, True)
    assert (broken.returncode, "2 of 2 calls" in broken.stdout, "--exclude=node3" in broken.stdout) == (1, True, True)


def test_nodes_whose_names_only_slurm_knows_pass():
    with rig.slurm(2, one_machine=True) as slurm, slurm.allocation() as variables:
        run = across(slurm, variables, "--only", "network,ports", MASTER_PORT=29517)
    assert (run.json["status"], problems(run.json)) == ("pass", [])
    assert "2 of 2 to the master at 10.77.0.254:29517" in run.check("network")["summary"]


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL], ids=["interrupted", "killed"])
def test_an_ended_run_leaves_nothing_on_any_node(slurm, tmp_path, blow):
    python, nodes = python_with(tmp_path / "env", torch="2.8.0"), slurm.network.nodes
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "torch").mkdir()
    (site / "torch/__init__.py").write_text("import time; time.sleep(900)")
    command = [*slurm.prefix, *COMMAND, "check", "--cluster", "slurm", "--only", "collectives", "--python", python]
    with slurm.allocation() as variables:
        with subprocess.Popen(command, env=clean_env(**variables)) as doctor:
            rig.wait_until(lambda: all("collective" in str(node.processes()) for node in nodes), "the ranks")
            doctor.send_signal(blow)
        rig.wait_until(lambda: not our_processes([slurm.network.switch, *nodes]), "our processes to end")
        rig.wait_until(lambda: "rldoctor" not in slurm.run("squeue", "--steps").stdout, "the steps to end")
        assert slurm.run("srun", "true", env=clean_env(**variables)).returncode == 0


def test_a_node_without_rldoctor_is_an_error_and_no_failure(breakable):
    import rldoctor as package

    breakable.network.nodes[1].mount_tmpfs(os.path.join(package.__path__[0], "cluster"), "size=1m")
    with breakable.allocation() as variables:
        run = across(breakable, variables, "--only", "network")
    assert (run.code, problems(run.json)) == (3, [])
    assert run.check("cluster")["summary"].startswith("node2: could not be checked")


def hooked_job(slurm, tmp_path, generations):
    """Submit a TRL job with the whole hook pasted in. Seven generations doom it."""
    python = python_with(tmp_path / "env", **TRL)
    save(tmp_path / "env/bin/accelerate", "#!/bin/sh\necho the job ran\n")
    script = f"""#!/bin/bash
#SBATCH --nodes=2
set -euo pipefail
export PATH={os.path.dirname(python)}:$PATH
{hook("--level", "quick", "--timeout", "120", "--only", "config,network,ports,limits")}
accelerate launch --num_processes 2 -m trl.scripts.grpo --model_name_or_path org/model --dataset_name org/data \\
    --output_dir out --per_device_train_batch_size 4 --num_generations {generations}
"""
    return slurm.batch(save(tmp_path / "job.sh", script), env=clean_env(), cwd=tmp_path)


@pytest.mark.parametrize(("generations", "state"), [(8, "COMPLETED"), (7, "FAILED")], ids=["healthy", "doomed"])
def test_the_hook_in_a_batch_script_stops_only_a_doomed_job(slurm, tmp_path, generations, state):
    job = hooked_job(slurm, tmp_path, generations)
    assert job.state == state, job.output
    assert "on 2 nodes" in job.output
    assert ("the job ran" in job.output, "batch-config" in job.output) == (state == "COMPLETED", state == "FAILED")
    assert "drain" not in str(slurm.node_states())


def test_the_task_prolog_stops_a_doomed_task_and_drains_nothing(slurm, tmp_path):
    prolog = save(tmp_path / "prolog", hook("--part", "prolog", "--only", "network"))
    step = slurm.run("srun", "-N2", f"--task-prolog={prolog}", "echo", "ran", env=clean_env(GLOO_SOCKET_IFNAME="eth7"))
    assert step.returncode != 0
    assert "FAIL network-interface" in step.stdout
    assert "ran" not in step.stdout.split()
    assert "drain" not in str(slurm.node_states())


def test_the_task_prolog_lets_many_ranks_start_beside_the_jobs_own_server(slurm, tmp_path):
    prolog = save(tmp_path / "prolog", hook("--only", "ports,network,limits", "--port", "8000", "--port", "29600"))
    serve = "import socket, time; s = socket.create_server(('', 8000)); open('up', 'w'); time.sleep(600)"
    script = f"""#!/bin/sh
#SBATCH --nodes=1 --ntasks=8
srun --overlap -n1 {sys.executable} -c "{serve}" &
until [ -e up ]; do sleep 0.1; done
srun --overlap -n8 --task-prolog={prolog} echo ran
"""
    job = slurm.batch(save(tmp_path / "job.sh", script), env=clean_env(), cwd=tmp_path)
    assert (job.state, job.output.split().count("ran")) == ("COMPLETED", 8), job.output


def test_a_check_that_ends_in_error_does_not_stop_the_task(slurm, tmp_path):
    python = save(tmp_path / "python", "#!/bin/sh\nsleep 900\n")
    prolog = save(tmp_path / "prolog", hook("--only", "packages", "--python", python, "--timeout", 2))
    step = slurm.run("srun", "-N1", f"--task-prolog={prolog}", "echo", "ran", env=clean_env())
    assert (step.returncode, "ran" in step.stdout.split(), "1 could not finish" in step.stdout) == (0, True, True)


def test_installed_as_a_node_prolog_by_mistake_it_drains_nothing(tmp_path):
    prolog = save(tmp_path / "prolog", hook("--gpus", "512"))
    with rig.slurm(2, f"Prolog={prolog}\n") as slurm:
        assert slurm.run("srun", "-N2", "true").returncode == 0
        assert "drain" not in str(slurm.node_states())


@pytest.fixture(scope="module")
def leaking():
    """A Slurm of 23.02 or later, whose site TaskProlog leaves SLURM_SCRIPT_CONTEXT set in every job."""
    if not rig.NEWER.is_dir():
        missing("no newer Slurm: run scripts/test, which unpacks one")
    with rig.slurm(2, "TaskProlog=/bin/true\n", newer=True) as cluster:
        assert cluster.run("srun", "printenv", "SLURM_SCRIPT_CONTEXT").stdout == "prolog_task\n"
        yield cluster


def test_after_a_site_prolog_the_batch_hook_still_checks_the_script_and_every_node(leaking, tmp_path):
    job = hooked_job(leaking, tmp_path, generations=7)
    assert (job.state, "on 2 nodes" in job.output, "batch-config" in job.output) == ("FAILED", True, True)


def test_after_a_site_prolog_the_same_hook_still_serves_as_a_task_prolog(leaking, tmp_path):
    prolog = save(tmp_path / "prolog", hook("--only", "network", "--cluster", "slurm"))
    step = leaking.run("srun", f"--task-prolog={prolog}", "echo", "ran", env=clean_env(GLOO_SOCKET_IFNAME="eth7"))
    assert (step.returncode != 0, "FAIL network-interface" in step.stdout) == (True, True), step
    assert "ran" not in step.stdout.split()
