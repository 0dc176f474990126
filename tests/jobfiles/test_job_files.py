"""SkyPilot tasks, Kubernetes manifests and notebooks: each with a mistake, and as its working neighbour."""

import json
import os
import sys
from textwrap import indent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rldoctor
from rldoctor import InputError
from rldoctor.job.jobfiles import read_job_file
from tests.rigs import doctor

pytestmark = pytest.mark.slow

VERL = """\
python3 -m verl.trainer.main_ppo algorithm.adv_estimator=grpo \\
  actor_rollout_ref.model.path=/models/m data.train_files=$HOME/train.parquet \\
  actor_rollout_ref.rollout.name=vllm actor_rollout_ref.rollout.n=4 \\
  actor_rollout_ref.actor.use_dynamic_bsz=True data.train_batch_size=$BATCH \\
  actor_rollout_ref.actor.ppo_mini_batch_size=64 \\
  trainer.n_gpus_per_node=8 trainer.nnodes=2
"""
SKYPILOT = f"""\
resources:
  accelerators: H100:8
num_nodes: 2
envs:
  BATCH: 128
  WANDB_API_KEY:
run: |
  if [ "$SKYPILOT_NODE_RANK" = 0 ]; then
    ray start --head --num-gpus $SKYPILOT_NUM_GPUS_PER_NODE
{indent(VERL, "    ")}\
  else
    ray start --address "$(echo "$SKYPILOT_NODE_IPS" | head -n1):6379"
  fi
"""
RAY_JOB = f"""\
apiVersion: ray.io/v1
kind: RayJob
spec:
  entrypoint: |
{indent(VERL, "    ")}\
  runtimeEnvYAML: |
    env_vars:
      BATCH: "128"
  rayClusterSpec:
    headGroupSpec:
      template:
        spec:
          containers: [{{name: head, image: "verl:1"}}]
    workerGroupSpecs:
      - replicas: 2
        maxReplicas: 4
        template:
          spec:
            containers: [{{name: worker, image: "verl:1", resources: {{limits: {{nvidia.com/gpu: 8}}}}}}]
"""
POD = """\
template:
  spec:
    containers:
      - name: trainer
        image: trl:1
        command: [torchrun, --nproc-per-node, "2", -m, trl.scripts.grpo]
        args:
          - --model_name_or_path=org/model
          - --per_device_train_batch_size
          - $(BATCH)
        env:
          - {name: BATCH, value: "4"}
          - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}
        resources: {limits: {nvidia.com/gpu: 2}}
        volumeMounts: [{name: shm, mountPath: /dev/shm}]
"""
JOB = f"apiVersion: v1\nkind: Service\n---\napiVersion: batch/v1\nkind: Job\nspec:\n{indent(POD, '  ')}"
PYTORCH_JOB = f"""\
apiVersion: kubeflow.org/v1
kind: PyTorchJob
spec:
  pytorchReplicaSpecs:
    Master:
{indent(POD.replace("template:", "template: &pod").replace('"4"', '"2"'), "      ")}\
    Worker:
      replicas: 1
      template: *pod
"""
CONFIG_MAP = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: scripts}
data:
  start.sh: |
    CUDA_VISIBLE_DEVICES=0 trl vllm-serve --model org/model &
    CUDA_VISIBLE_DEVICES=1 trl grpo --model_name_or_path org/model --use_vllm --vllm_mode server
---
apiVersion: v1
kind: Pod
spec:
  hostIPC: true
  volumes: [{name: code, configMap: {name: scripts}}]
  containers:
    - command: [bash, /code/start.sh]
      volumeMounts: [{name: code, mountPath: /code}]
      resources: {limits: {nvidia.com/gpu: 2}}
"""


def notebook(*cells):
    code = [{"cell_type": "code", "outputs": [], "source": cell.splitlines(keepends=True)} for cell in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": ["!rm -rf"]}, *code], "nbformat": 4}, indent=1)


NOTEBOOK = notebook(
    "%%capture\nimport os\nif 'COLAB' in os.environ:\n    !pip install \\\n  {packages}\n%pip install peft",
    "this cell isn't Python",
    "from trl import GRPOConfig, GRPOTrainer\nconfig = GRPOConfig(\n    per_device_train_batch_size=8,\n)",
    "GRPOTrainer('org/model', args=config).train()",
)
SHELL_NOTEBOOK = notebook(
    "%env BATCH=8",
    "%%writefile grpo.yaml\nnum_generations: 4",
    "!trl grpo --num_processes 1 --config grpo.yaml \\\n  --per_device_train_batch_size $BATCH --output_dir {out}",
)
FILES = {
    "task.yaml": SKYPILOT,
    "ray.yaml": RAY_JOB,
    "job.yaml": JOB,
    "pytorch.yaml": PYTORCH_JOB,
    "pod.yaml": CONFIG_MAP,
    "train.ipynb": NOTEBOOK,
    "shell.ipynb": SHELL_NOTEBOOK,
}


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))

    def write_and_check(name, text, **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return rldoctor.check(script=name, **options)

    return write_and_check


def problems(report):
    return [(one.severity, one.cause) for one in report.findings if one.severity != "info"]


@pytest.mark.parametrize("name", FILES)
def test_a_working_job_is_understood_and_this_machine_is_not_judged(check, name, setenv):
    setenv(http_proxy="http://127.0.0.1:9", BATCH=3, CUDA_VISIBLE_DEVICES="")
    report = check(name, FILES[name])
    assert (report.understood, report.level, report.exit_code, problems(report)) == (True, "static", 0, [])
    assert "runs on other machines" in report["gpus"].summary


@pytest.mark.parametrize(
    ("name", "right", "wrong", "severity", "cause"),
    [
        # verl's rule depends on the release, which only the image knows.
        ("task.yaml", "BATCH: 128", "BATCH: 32", "warn", "batch-config"),
        ("task.yaml", "H100:8", "{H100: 4, A100: 4}", "fail", "ray-resources"),
        ("task.yaml", "num_nodes: 2", "num_nodes: 1", "fail", "ray-resources"),
        ("ray.yaml", 'BATCH: "128"', 'BATCH: "32"', "warn", "batch-config"),
        ("ray.yaml", "- replicas: 2", "- replicas: 1", "fail", "ray-resources"),
        ("job.yaml", 'value: "4"', 'value: "3"', "fail", "batch-config"),
        ("job.yaml", "nvidia.com/gpu: 2", "nvidia.com/gpu: 1", "fail", "gpu-not-visible"),
        ("job.yaml", "mountPath: /dev/shm", "mountPath: /data", "warn", "shm-exhausted"),
        ("pytorch.yaml", "replicas: 1", "replicas: 2", "fail", "batch-config"),
        ("pytorch.yaml", "[torchrun,", "[torchrun, --nnodes=4,", "fail", "rendezvous-timeout"),
        ("pod.yaml", "DEVICES=1", "DEVICES=0", "fail", "gpu-shared"),
        ("train.ipynb", "batch_size=8", "batch_size=3", "fail", "batch-config"),
        ("shell.ipynb", "BATCH=8", "BATCH=6", "fail", "batch-config"),
    ],
)
def test_a_mistake_is_found_at_its_line(check, name, right, wrong, severity, cause):
    text = FILES[name].replace(right, wrong)
    report = check(name, text)
    assert problems(report) == [(severity, cause)]
    places = {(one.file, one.line) for one in report.findings[0].evidence}
    lines = [text.splitlines()[line - 1] for file, line in places if file == name]
    assert any(word in line for line in lines for word in (wrong, "batch_size", "trainer", "pytorchR", "workerG"))


@pytest.mark.parametrize(
    ("name", "right", "open_value"),
    [
        ("task.yaml", "BATCH: 128", "BATCH:"),
        ("task.yaml", "H100:8", "[H100:4, H100:8]"),
        ("job.yaml", 'value: "4"', 'value: "${BATCH}"'),
        ("job.yaml", "- $(BATCH)", '- "{{ batch }}"'),
        ("job.yaml", 'value: "4"', "valueFrom: {configMapKeyRef: {name: sizes, key: batch}}"),
        (
            "ray.yaml",
            "    workerGroupSpecs:\n      - replicas: 2",
            "    enableInTreeAutoscaling: true\n    workerGroupSpecs:\n      - replicas: 0",
        ),
    ],
)
def test_what_is_decided_later_draws_no_alarm(check, name, right, open_value):
    assert right in FILES[name]
    assert problems(check(name, FILES[name].replace(right, open_value))) == []


def test_a_fix_is_spelt_as_the_command_in_the_file_takes_it(check):
    assert (
        check("task.yaml", SKYPILOT.replace("H100:8", "H100:4")).findings[0].fix.endswith("trainer.n_gpus_per_node=4")
    )


def test_a_named_python_stands_for_the_jobs_packages(check, tmp_path):
    python = doctor.python_with(tmp_path / "env", trl="1.0.0")
    assert "TRL 1.0.0" in check("job.yaml", JOB, python=python)["config"].summary


def test_a_file_saved_on_windows_under_any_name_reads_the_same(check):
    wrong = JOB.replace('value: "4"', 'value: "3"')
    assert check("job", wrong.replace("\n", "\r\n").encode("utf-16")).findings == check("job", wrong).findings != []


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("grpo.yaml", "learning_rate: 1e-6\n", "give the command that reads it"),
        ("service.yaml", "apiVersion: v1\nkind: Service\n", "no container in it, only Service"),
        ("chart.yaml", "kind: Job\n{{- if .Values.gpu }}\nspec: 1\n", "not valid YAML"),
        ("train.ipynb", '{"cells": [', "not a notebook"),
        ("README.md", "python train.py\n", "not a shell or Python script"),
        ("Dockerfile", "FROM verl\n", "not a shell or Python script"),
    ],
)
def test_any_other_file_gets_one_clear_line(check, name, text, words):
    with pytest.raises(InputError, match=words):
        check(name, text)


@settings(max_examples=40)
@given(st.sampled_from([SKYPILOT, RAY_JOB, JOB, PYTORCH_JOB, CONFIG_MAP]), st.data())
def test_a_document_of_the_wrong_shape_is_read_or_refused(tmp_path_factory, text, data):
    lines = text.splitlines()
    at = data.draw(st.integers(0, len(lines) - 1))
    lines[at] = lines[at].partition(":")[0] + data.draw(st.sampled_from([": 1", ": []", ": {}", ":", ": [[]]", ': ""']))
    path = tmp_path_factory.getbasetemp() / "changed.yaml"
    path.write_text("\n".join(lines))
    try:
        assert read_job_file(str(path), "/").kind
    except InputError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize("job", [["--script", "task.yaml"], ["--", "./task.yaml"]])
def test_run_does_not_hand_a_job_file_to_a_shell(tmp_path, job):
    (tmp_path / "task.yaml").write_text("run: |\n  touch ran\n")
    (tmp_path / "task.yaml").chmod(0o755)
    run = doctor.rldoctor("run", *job, cwd=tmp_path)
    assert (run.code, len(run.err.splitlines()), "sky launch" in run.err) == (2, 1, True)
    assert not (tmp_path / "ran").exists()
