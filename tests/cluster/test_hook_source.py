"""The hooks install rldoctor from where this copy came from, and the lines that they print really install it."""

import json
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import yaml

from rldoctor import InputError
from rldoctor.cluster.hooks import Hook, kubernetes, skypilot
from tests.rigs.doctor import ROOT, clean_env


@pytest.fixture
def installed_from(tmp_path, monkeypatch):
    def record(origin):
        if origin:
            (tmp_path / "direct_url.json").write_text(json.dumps(origin))
        monkeypatch.setattr(metadata, "distributions", lambda name: [metadata.PathDistribution(tmp_path)])

    return record


def task(source=None):
    return yaml.safe_load(skypilot.whole(Hook(source=source)))


def test_a_copy_from_git_is_installed_at_its_commit(installed_from):
    installed_from({"url": "https://git.example/rl.git", "vcs_info": {"vcs": "git", "commit_id": "c0ffee"}})
    assert task()["setup"] == "pip install git+https://git.example/rl.git@c0ffee\n"
    assert "file_mounts" not in task()
    assert "ARG RLDOCTOR=git+https://git.example/rl.git@c0ffee\n" in kubernetes.dockerfile(Hook())


@pytest.mark.parametrize("origin", [None, {"url": "file:///gone", "dir_info": {}}])
def test_a_copy_of_unknown_origin_asks_for_a_source(installed_from, origin):
    installed_from(origin)
    with pytest.raises(InputError, match="--source"):
        task()
    assert task("https://files.example/rl.whl")["setup"] == "pip install https://files.example/rl.whl\n"


def install(line, target, **variables):
    """Run a printed line with the real pip, and no index to fall back on."""
    pip = {"PIP_NO_INDEX": 1, "PIP_NO_DEPS": 1, "PIP_NO_BUILD_ISOLATION": 0, "PIP_TARGET": target}
    env = clean_env(PATH=f"{Path(sys.executable).parent}:/usr/bin:/bin", **pip, **variables)
    subprocess.run(["sh", "-ec", f'pip() {{ python3 -m pip "$@"; }}; {line}'], env=env, check=True, capture_output=True)
    assert (target / "bin" / "rldoctor").exists()


@pytest.mark.slow
def test_the_printed_lines_install_it(tmp_path, installed_from):
    checkout = tmp_path / "my checkout"
    for folder in ("rldoctor", "checks"):
        shutil.copytree(ROOT / folder, checkout / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, checkout)
    installed_from({"url": checkout.as_uri(), "dir_info": {}})

    assert task()["file_mounts"] == {str(checkout): str(checkout)}
    install(task()["setup"], tmp_path / "on-skypilot")

    # A link stands in for Docker's mount of the build context.
    text = kubernetes.dockerfile(Hook()).replace("/tmp/rldoctor", f"{tmp_path}/mounted")
    (tmp_path / "mounted").symlink_to(re.search(r"--build-context 'rldoctor=(.*?)'", text)[1])
    argument, command = re.search(r"^ARG (.*)\nRUN --mount=from=rldoctor,\S+ (.*)", text, re.M).groups()
    install(f"{argument}; {command}", tmp_path / "in-the-image")
