import shlex

import pytest
from packaging.requirements import Requirement

from rldoctor_checks.packages import check
from rldoctor_checks.packages.demands import FRAMEWORKS, recorded_releases
from tests.rigs.sizing import cards, engine, install, judge, pasted, process, verdicts

BROKEN, RISKY = [("fail", "package-mismatch")], [("warn", "package-mismatch")]


def run(site, framework, versions, kind="vllm", **options):
    for pair in versions.split():
        install(site, *pair.split("="))
    return judge(check, site, process(framework, engine=engine(kind=kind) if kind else None), **options)


def fitting_versions(finding):
    """What the printed pip command would leave installed, taking the lowest version of each range."""
    requirements = [Requirement(word) for word in shlex.split(pasted(finding)[0])[4:]]
    lowest = {one.name: [it.version for it in one.specifier if it.operator in ("==", ">=")] for one in requirements}
    return " ".join(f"{name}={versions[0]}" for name, versions in lowest.items())


@pytest.mark.parametrize(
    ("framework", "versions", "expected"),
    [
        ("trl", "trl=0.23.0 vllm=0.10.2 torch=2.8.0+cu128 transformers=4.56.1", []),
        ("trl", "trl=0.25.1 vllm=0.12.0 torch=2.9.0 transformers=4.57.1", RISKY),
        ("verl", "verl=0.4.1 vllm=0.8.5.post1 torch=2.6.0 transformers=4.51.3 ray=2.46.0", []),
        ("verl", "verl=0.9.0 vllm=0.11.0 torch=2.8.0 transformers=5.9.0", BROKEN),
        ("verl", "verl=0.9.0.dev0 vllm=0.11.0 torch=2.8.0 transformers=5.9.0", RISKY),
        ("openrlhf", "openrlhf=0.8.5 vllm=0.10.2 torch=2.8.0 transformers=4.56.1", BROKEN),
        ("openrlhf", "openrlhf=0.11.2 vllm=0.8.5 torch=2.6.0 transformers=5.15.0", BROKEN),
        ("vllm", "vllm=0.24.0 torch=2.11.0 transformers=4.52.4", BROKEN),
        ("vllm", "vllm=0.24.0 torch=2.11.0 transformers=5.4.0", RISKY),
        ("vllm", "vllm=0.12.0 torch=2.9.0 transformers=5.4.0", RISKY),
        ("vllm", "vllm=0.9.1 torch=2.7.0 transformers=4.55.0", RISKY),
        ("vllm", "vllm=0.9.1 torch=2.8.0 transformers=4.52.4", RISKY),
        ("vllm", "vllm=0.99.0 torch=3.0.0 transformers=6.0.0", []),
        ("vllm", "vllm=0.24.0 torch=2.11.0 transformers=5.9.0 verl=0.4.1 sglang=0.5.5", []),
    ],
)
def test_versions_and_the_set_that_fits(tmp_path, framework, versions, expected):
    outcome = run(tmp_path / "before", framework, versions)
    assert verdicts(outcome) == expected
    for finding in outcome.findings:
        assert run(tmp_path / "after", framework, fitting_versions(finding)).status == "pass"


@pytest.mark.parametrize("framework", [name for name in FRAMEWORKS if recorded_releases(name)])
def test_newest_recorded_release_has_a_set_that_fits(tmp_path, framework):
    versions = f"{framework}={max(recorded_releases(framework))} vllm=0.7.3 torch=2.0.0 transformers=4.0.0 ray=2.0.0"
    (finding,) = run(tmp_path / "before", framework, versions).findings
    assert run(tmp_path / "after", framework, fitting_versions(finding)).status == "pass"


def test_a_floor_does_not_bind_a_job_that_uses_the_other_engine(tmp_path):
    versions = "verl=0.9.0 vllm=0.11.0 sglang=0.5.8 torch=2.9.1"
    assert run(tmp_path, "verl", versions, kind="sglang").status == "pass"


@pytest.mark.parametrize(("command", "expected"), [((), BROKEN), (("python", "mine.py"), RISKY)])
def test_a_job_that_was_not_recognised_may_not_use_the_package(tmp_path, command, expected):
    assert verdicts(run(tmp_path, None, "vllm=0.24.0 transformers=4.52.4", kind=None, command=command)) == expected


@pytest.mark.parametrize(
    ("requires", "torch", "expected"),
    [
        (["torch==2.7.0"], "2.8.0", BROKEN),
        (["torch==2.7.0"], "2.7.1", RISKY),
        (["torch==2.7.0+cpu"], "2.7.0+cpu", []),
        (["torch==2.7.0"], "2.7.0a0+nv25.03", []),
        (["numpy"], "2.8.0", []),
        (["torch==2.7.0; sys_platform == 'other'", "torch=>nonsense"], "2.8.0", []),
    ],
)
def test_installed_metadata_outranks_the_table(tmp_path, requires, torch, expected):
    install(tmp_path, "vllm", "0.9.1", requires)
    assert verdicts(run(tmp_path, "vllm", f"torch={torch}")) == expected


@pytest.mark.parametrize(("built_for", "expected"), [("2.6", RISKY), ("2.8", [])])
def test_prebuilt_flash_attn_names_its_torch(tmp_path, built_for, expected):
    outcome = run(tmp_path, "vllm", f"vllm=0.11.0 torch=2.8.0 flash-attn=2.8.3+cu12torch{built_for}cxx11abiTRUE")
    assert verdicts(outcome) == expected
    assert all("--no-build-isolation" in finding.fix for finding in outcome.findings)


def test_missing_framework(tmp_path):
    outcome = run(tmp_path, "verl", "vllm=0.11.0")
    assert verdicts(outcome) == RISKY
    assert pasted(outcome.findings[0]) == ["python -m pip install verl"]


def test_skips(tmp_path):
    assert run(tmp_path, None, "numpy=2.0", kind=None).status == "skip"
    assert "not on this machine" in run(tmp_path, "verl", "", python=str(tmp_path / "absent")).summary
    contained = run(tmp_path, "vllm", "vllm=0.24.0 transformers=4.52.4", container="image:1")
    assert (contained.status, "not the job's" in contained.summary) == ("skip", True)


@pytest.mark.parametrize(
    ("built", "driver", "env", "expected"),
    [
        ("'13.0'", (12, 4), {}, [("fail", "driver-mismatch")]),
        ("'13.0'", (12, 4), {"LD_LIBRARY_PATH": "/usr/local/cuda/compat"}, [("warn", "driver-mismatch")]),
        ("'12.9'", (12, 2), {}, []),
        ("None", (12, 2), {}, []),
    ],
)
def test_cuda_against_the_driver(tmp_path, built, driver, env, expected):
    install(tmp_path, "torch", "2.11.0", files={"torch/version.py": f"cuda: Optional[str] = {built}\n"})
    machine = cards(0, driver="550.54", cuda=driver)
    assert verdicts(judge(check, tmp_path, process(None, env=env), gpus=machine)) == expected
    assert judge(check, tmp_path, process(None, env=env)).status == "pass"  # static leaves the machine out
