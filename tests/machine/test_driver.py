"""torch's CUDA against the driver: when it fails, and which build the fix names."""

import re

import pytest

import rldoctor
from tests.rigs.doctor import python_with
from tests.rigs.nvml import Card, gpu_machine


@pytest.fixture
def too_new(setenv, tmp_path):
    def finding(torch, capability=(9, 0), **env):
        setenv(gpu_machine(Card(capability=capability), driver="570.86.15", cuda=12080), **env)
        python = python_with(tmp_path, torch=f"{torch}+cu130")
        (found,) = rldoctor.check(only="packages", level="quick", python=python).findings
        return found

    return finding


@pytest.mark.slow
@pytest.mark.parametrize(
    ("torch", "capability", "builds"),
    [
        ("2.11.0", (9, 0), ["cu126"]),
        ("2.11.0", (10, 0), ["cu128"]),
        ("2.13.0", (10, 0), ["cu129"]),
        ("2.14.0", (10, 0), []),
    ],
)
def test_the_fix_names_only_a_build_that_runs_on_the_card(too_new, torch, capability, builds):
    finding = too_new(torch, capability)
    assert (finding.severity, re.findall(r"whl/(cu\d+)", finding.fix)) == ("fail", builds)


@pytest.mark.parametrize(("value", "severity"), [("1", "warn"), ("0", "fail")])
def test_vllms_compatibility_libraries_may_save_the_job(too_new, value, severity):
    assert too_new("2.11.0", VLLM_ENABLE_CUDA_COMPATIBILITY=value).severity == severity
