"""The examples of docs/plugins.md, and the names that `rldoctor.plugin` offers."""

import sys
from importlib import import_module
from pkgutil import iter_modules

import pytest

import rldoctor.plugin
from rldoctor.checking.context import open_context
from rldoctor.core.options import Level, Options
from tests.rigs.docs import install_example
from tests.rigs.doctor import check


@pytest.mark.parametrize("part", ["", *(f".{each.name}" for each in iter_modules(rldoctor.plugin.__path__))])
def test_each_name_can_be_imported_and_no_other(part):
    module = import_module(f"rldoctor.plugin{part}")
    assert [name for name in module.__all__ if not hasattr(module, name)] == []
    assert not hasattr(module, "Absent")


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
