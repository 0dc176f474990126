"""The printed hooks, run by a real shell. test_slurm.py runs Slurm's under Slurm."""

import os
import subprocess

import pytest
import yaml
from click.testing import CliRunner

from rldoctor.cli.hook import command
from rldoctor.cluster import hooks
from rldoctor.core.errors import InputError
from tests.rigs.doctor import clean_env

JOB = ("echo", "the job's $HOME `ran`")
# What a stand-in for rldoctor does, and whether the job may start after it.
ENDINGS = {
    "passes": ("echo fine", True),
    "fails": ("echo FAIL here; exit 1", False),
    "ends in error": ("echo error; exit 3", True),
    "is misused": ("echo usage >&2; exit 2", True),
    "crashes": ("echo Traceback >&2; exit 1", True),
    "is killed": ("kill -9 $$", True),
    "is missing": (None, True),
}


def printed(*arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False).stdout


def init_container(text):
    return yaml.safe_load(text)["spec"]["template"]["spec"]["initContainers"][0]


def script_of(kind, folder):
    """Shell text that ends by running JOB, as the scheduler would after this hook."""
    hook, job = hooks.Hook(command=JOB), 'echo "the job\'s \\$HOME \\`ran\\`"'
    if kind == "kubernetes":
        script = init_container(hooks.kubernetes.whole(hook))["command"][2]
        return script.replace("/dev/termination-log", f"{folder}/message") + job
    if kind == "skypilot":
        return yaml.safe_load(hooks.skypilot.whole(hook))["run"]
    if kind == "prolog":
        return f"({hooks.slurm.prolog(hook)}) && {job}"
    return hooks.ray.whole(hook) if kind == "ray" else hooks.slurm.whole(hook) + job


def run(script, folder, doctor, **env):
    if doctor:
        (folder / "rldoctor").write_text(f"#!/bin/sh\n{doctor}\n")
        (folder / "rldoctor").chmod(0o755)
    env = clean_env(PATH=f"{folder}:/usr/bin:/bin", **env)
    return subprocess.run(["sh", "-euc", script], env=env, capture_output=True, text=True)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("kind", ["slurm", "prolog", "kubernetes", "ray", "skypilot"])
def test_only_a_failed_check_stops_the_job(kind, ending, tmp_path):
    doctor, starts = ENDINGS[ending]
    done = run(script_of(kind, tmp_path), tmp_path, doctor)
    assert (done.returncode, JOB[1] in done.stdout) == (0 if starts else 1, starts)


def test_a_report_cannot_set_variables_through_the_task_prolog(tmp_path):
    doctor = "echo 'export LD_PRELOAD=x'; echo 'unset PATH' >&2; echo \"$@\"; exit 1"
    done = run(printed("slurm", "--level", "full"), tmp_path, doctor, SLURM_SCRIPT_CONTEXT="prolog_task")
    assert (done.stdout + done.stderr).splitlines() == [
        "print export LD_PRELOAD=x",
        "print check --level full --level quick --mid-job",
    ]


def test_a_task_that_has_started_is_no_prolog_whatever_it_inherited(tmp_path):
    leaked = {"SLURM_SCRIPT_CONTEXT": "prolog_task", "SLURM_TASK_PID": os.getpid()}
    assert run(printed("slurm"), tmp_path, 'echo "$@"', **leaked).stdout == "check --cluster slurm --script sh\n"


@pytest.mark.parametrize("part", [(), ("--part", "prolog")])
@pytest.mark.parametrize(
    "env", [{"SLURM_SCRIPT_CONTEXT": "prolog_slurmd"}, {"SLURM_SCRIPT_CONTEXT": "prolog_task", "RLDOCTOR_RUN": "1"}]
)
def test_it_does_nothing_in_a_node_prolog_or_in_our_own_step(part, env, tmp_path):
    done = run(printed("slurm", *part), tmp_path, ENDINGS["fails"][0], **env)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_termination_message_holds_the_failure_and_fits(tmp_path):
    run(script_of("kubernetes", tmp_path), tmp_path, "echo pass ports; echo FAIL port-in-use; seq 5000; exit 1")
    message = (tmp_path / "message").read_text()
    assert message.startswith("FAIL port-in-use")
    assert len(message) <= 4096


@pytest.mark.slow
def test_the_manifest_validates_against_the_kubernetes_schema():
    from kubernetes_validate import utils

    text = printed("kubernetes", "--image", "registry:5000/team/rl", "--level", "quick", "--", "python", "a b.py")
    manifest = yaml.safe_load(text)
    utils.validate(manifest, utils.latest_version(), strict=True)
    assert init_container(text)["args"][-5:] == ["--level", "quick", "--", "python", "a b.py"]
    assert "#   FROM registry:5000/team/rl\n" in text
    manifest["spec"]["template"]["spec"]["initContainers"][0]["terminationMessage"] = "misspelt"
    with pytest.raises(utils.ValidationError):
        utils.validate(manifest, utils.latest_version(), strict=True)


@pytest.mark.parametrize(
    "arguments",
    [
        ("ray", "--part", "prolog"),
        ("kubernetes", "--image", "a\nRUN b"),
        ("slurm", "train.py"),
        ("skypilot", "--source", "no/such.whl"),
        ("slurm", "--", "a\nb"),
    ],
)
def test_wrong_usage_shows_when_the_hook_is_printed(arguments):
    with pytest.raises(InputError):
        printed(*arguments)


def test_a_misspelt_option_of_check_is_refused():
    assert CliRunner().invoke(command, ["slurm", "--levle", "quick"]).exit_code == 2
