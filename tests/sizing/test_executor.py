import re

import pytest

from rldoctor.core.options import Options
from rldoctor.host.interpreter import Interpreter
from rldoctor.job.manual import with_flags
from rldoctor.job.reader import read_job
from rldoctor_checks.executor import check
from tests.rigs.sizing import QWEN_HALF_B, engine, install, judge, pasted, process, save_model, unknown, verdicts

REFUSED, RISKY = [("fail", "pp-executor-unsupported")], [("warn", "pp-executor-unsupported")]


def serve(site, version, env=None, model=None, **layout):
    if not any(site.glob("vllm-*")):
        install(site, "vllm", version)
    return judge(check, site, process("vllm", model, env=env, engine=engine(**layout)))


@pytest.mark.parametrize(
    ("version", "executor", "use_v1", "expected"),
    [
        ("0.8.5", "ray", "1", []),
        ("0.8.5", "mp", "1", REFUSED),
        ("0.8.5.post1", None, "1", REFUSED),
        ("0.8.5", "mp", None, RISKY),
        ("0.8.5", "mp", "0", []),
        ("0.8.5", "external_launcher", "0", REFUSED),
        ("0.8.6.dev900+g1234", "mp", "1", RISKY),
        ("0.11.1rc2.dev5+g123", "uni", None, REFUSED),
        ("0.9.0", "mp", "1", []),
        ("0.9.0", "external_launcher", "1", []),
        ("0.9.0.1", None, "1", REFUSED),
        ("0.9.0", None, None, RISKY),
        ("0.9.1", None, "1", []),
        ("0.10.0", "my.Executor", None, REFUSED),
        ("0.10.2", "uni", None, REFUSED),
        ("0.11.0", "uni", None, REFUSED),
        ("0.11.1", "my.Executor", None, REFUSED),
        ("0.35.0", "mp", "1", []),
        ("0.35.0", "uni", None, REFUSED),
        ("0.36.0", "uni", None, REFUSED),
        ("0.37.0", "uni", None, RISKY),
        ("0.36.0", "mp", None, []),
    ],
)
def test_pipeline_parallelism_by_release(tmp_path, version, executor, use_v1, expected):
    env = {"VLLM_USE_V1": use_v1} if use_v1 else {}
    outcome = serve(tmp_path, version, env, pp=2, executor=executor)
    assert verdicts(outcome) == expected
    for finding in outcome.findings:
        assert "upgrad" not in finding.fix.lower()
        assert serve(tmp_path, version, env, pp=2, executor=pasted(finding)[0].split()[1]).status == "pass"


@pytest.mark.parametrize(
    ("version", "layout", "expected"),
    [
        ("0.24.0", {"executor": "uni"}, []),
        ("0.24.0", {"executor": "uni", "tp": 2}, [("fail", "parallel-layout")]),
        ("0.24.0+cpu", {"executor": "uni", "tp": 2}, [("warn", "parallel-layout")]),
        ("0.10.1", {"executor": "my.Executor"}, [("fail", "parallel-layout")]),
        ("0.10.2", {"executor": "my.Executor"}, []),
    ],
)
def test_executors_without_pipeline_parallelism(tmp_path, version, layout, expected):
    assert verdicts(serve(tmp_path, version, **layout)) == expected


def test_misspelt_executor_gets_the_name_that_was_meant(tmp_path):
    (finding,) = serve(tmp_path, "0.24.0", executor="Rey").findings
    assert (finding.severity, pasted(finding)) == ("fail", ["--its-executor ray"])


def test_what_cannot_be_judged_is_a_skip_that_says_why(tmp_path):
    job = process("vllm", engine=engine(pp=2, executor="uni"))
    skips = {
        "--tp": judge(check, tmp_path, process(None)),
        "not installed": judge(check, tmp_path, job),
        "SGLang": judge(check, tmp_path, process("sglang", engine=engine(kind="sglang", pp=2))),
        "not known": serve(tmp_path, "0.24.0", pp=unknown("--pp"), executor="uni"),
        "container image:1": judge(check, tmp_path, job, container="image:1"),
    }
    for why, outcome in skips.items():
        assert outcome.status == "skip"
        assert why in outcome.summary


def test_a_command_that_may_not_run_only_warns(tmp_path):
    install(tmp_path, "vllm", "0.24.0")
    job = process("vllm", engine=engine(pp=2, executor="uni"), conditional=True)
    assert verdicts(judge(check, tmp_path, job)) == RISKY


def test_heads_are_judged_for_a_job_described_by_flags(tmp_path):
    model = save_model(tmp_path / "model", QWEN_HALF_B)
    outcome = judge(check, tmp_path, process(None, model, engine=engine(tp=4)))
    assert verdicts(outcome) == [("fail", "parallel-layout")]
    assert pasted(outcome.findings[0]) == ["--tensor-parallel-size 2"]
    assert not judge(check, tmp_path, process(None, model, engine=engine(tp=2))).findings


@pytest.mark.parametrize(
    ("bases", "expected"), [("nn.Module, SupportsLoRA", REFUSED), ("nn.Module,\n SupportsPP", []), ("Llama", [])]
)
def test_model_class_without_pipeline_parallelism(tmp_path, bases, expected):
    files = {
        "vllm/model_executor/models/registry.py": '_MODELS = {"NovelLM": (\n "novel", "Novel")}',
        "vllm/model_executor/models/novel.py": f"class Novel({bases}):\n    pass\n",
    }
    install(tmp_path, "vllm", "0.24.0", files=files)
    model = save_model(tmp_path / "model", {**QWEN_HALF_B, "architectures": ["NovelLM"]})
    assert verdicts(serve(tmp_path, "0.24.0", model=model, pp=2)) == expected


VERL = "python -m verl.trainer.main_ppo actor_rollout_ref.rollout.name=vllm"
VERL_PP = f"{VERL} actor_rollout_ref.rollout.pipeline_model_parallel_size"
OPENRLHF = "python -m openrlhf.cli.train_ppo_ray --vllm.num_engines 1 --vllm.tensor_parallel_size 2"


def read_and_judge(site, command, **flags):
    folders = {path.name: str(path) for path in site.iterdir() if "." not in path.name}
    python = Interpreter("python", (3, 12, 0), (str(site),), folders)
    job = read_job(command=command.split(), script=None, python="python", env={}, cwd="/", interpreter=lambda _: python)
    return judge(check, site, *with_flags(job, Options(**flags), {}).processes)


@pytest.mark.parametrize(
    ("framework", "version", "command", "expected"),
    [
        ("verl", "0.5.0", VERL, REFUSED),
        ("verl", "0.6.1", VERL, REFUSED),
        ("verl", "0.9.1", VERL, REFUSED),
        ("verl", "0.10.0", VERL, RISKY),
        ("trl", "1.10.0", "trl vllm-serve --model m --tensor_parallel_size 2", REFUSED),
        ("trl", "1.11.0", "trl vllm-serve --model m --tensor_parallel_size 2", []),
        ("openrlhf", "0.11.2", OPENRLHF, REFUSED),
    ],
)
def test_frameworks_without_rollout_pp(tmp_path, framework, version, command, expected):
    install(tmp_path, "vllm", "0.24.0")
    install(tmp_path, framework, version)
    outcome = read_and_judge(tmp_path, command, pp=2)
    assert verdicts(outcome) == expected
    assert all(re.search("parallel_size.4$", pasted(finding)[-1]) for finding in outcome.findings)
    assert read_and_judge(tmp_path, command).status == "pass"


@pytest.mark.parametrize(
    ("source", "expected"), [("raise E('not implemented pipeline_model_parallel_size > 1 yet')", REFUSED), ("", [])]
)
def test_installed_verl_outranks_the_table(tmp_path, source, expected):
    install(tmp_path, "verl", "0.10.0", files={"verl/workers/config/rollout.py": source})
    assert verdicts(read_and_judge(tmp_path, f"{VERL_PP}=2")) == expected
