import pytest

from rldoctor_checks.config import check
from tests.bugs.stacks import Stack

START, EXPORT = "ray start --head", "export VLLM_ATTENTION_BACKEND=XFORMERS"
TRAIN = "python -m verl.trainer.main_ppo"
PASSED_ON = "+ray_kwargs.ray_init.runtime_env.env_vars.VLLM_ATTENTION_BACKEND=XFORMERS"


@pytest.mark.parametrize(
    ("lines", "warns"),
    [
        ((START, EXPORT, TRAIN), True),
        ((EXPORT, START, TRAIN), False),
        ((EXPORT, TRAIN), False),
        ((START, EXPORT, f"{TRAIN} {PASSED_ON}"), False),
        ((START, "export HYDRA_FULL_ERROR=1", TRAIN), False),
    ],
)
def test_a_variable_exported_after_ray_starts_misses_the_workers(tmp_path, lines, warns):
    findings = check.run(Stack(tmp_path, {"verl": "0.6.1"}).context("\n".join(lines))).findings
    late = [finding for finding in findings if "workers will not see" in finding.message]
    assert [(finding.severity, finding.fix.splitlines()[-1].strip()) for finding in late] == [("warn", EXPORT)] * warns


@pytest.mark.parametrize(
    ("runtime", "said"),
    [
        ("""'{"env_vars": {"A": "1",}}'""", "script-format"),
        ("""'{"env_vars": {"A": "1" "B": "'"$(x)"'"}}'""", "script-format?"),
        ("""'{"env_vars": {"A": "1", "B": "'"$(x)"'"}}'""", ""),
        ("""'{"env_vars": {"A": "1"'"$(x)"'}}'""", ""),
    ],
)
def test_the_runtime_environment_is_valid_json(project, runtime, said):
    assert project.judge(f"ray job submit --runtime-env-json {runtime} -- python -m own").said == said
