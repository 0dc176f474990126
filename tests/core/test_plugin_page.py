"""The examples of docs/plugins.md, and the names that `rldoctor.plugin` offers."""

import ast
import sys
from importlib import import_module
from pathlib import Path

import pytest

import rldoctor.plugin
from rldoctor.checking.context import open_context
from rldoctor.core.options import Level, Options
from tests.rigs.docs import install_example
from tests.rigs.doctor import check


def test_each_name_is_found_where_the_type_checker_is_told():
    imports = [
        node for node in ast.walk(ast.parse(Path(rldoctor.plugin.__file__).read_text())) if getattr(node, "level", 0)
    ]
    homes = {alias.name: import_module(f"rldoctor.{node.module}") for node in imports for alias in node.names}
    assert sorted(homes) == sorted(rldoctor.plugin.__all__)
    assert [name for name, home in homes.items() if getattr(rldoctor.plugin, name) is not getattr(home, name)] == []


@pytest.mark.slow
def test_the_check_and_the_probe_work_as_printed(tmp_path):
    env = install_example("plugins.md", tmp_path)
    assert check("--only", "scratch", env={**env, "SCRATCH": tmp_path}).check("scratch")["status"] == "pass"
    assert check("--only", "scratch", env={**env, "SCRATCH": tmp_path / "absent"}).causes("warn") == ["path-missing"]

    with open_context(Options(level=Level.QUICK, python=sys.executable)) as context:
        probe = tmp_path / "source/torch_probe.py"
        found, absent = (context.probe(probe, {"module": name}) for name in ("pytest", "absent"))
    assert (found.problem, found.last("found")["version"]) == (None, pytest.__version__)
    assert (absent.stage, "No module named 'absent'" in absent.problem) == ("import", True)
