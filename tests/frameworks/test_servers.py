"""Servers by themselves, and with the trainers of the same script."""

import pytest

from rldoctor.job.model import IfBusy, PortUse
from rldoctor.job.values import known
from rldoctor.plugin import Level

TRANSFER = """--weight-transfer-config '{"backend": "nccl"}'"""
OLD = {"trl": "0.23.0", "vllm": "0.10.2", "transformers": "4.56.1", "torch": "2.8.0"}
NEW = {"trl": "1.15.0", "vllm": "0.28.0", "transformers": "5.9.0"}
SERVER = "CUDA_VISIBLE_DEVICES=0 trl vllm-serve --model models/small"
TRAINER = "CUDA_VISIBLE_DEVICES=1 python train.py --model_name_or_path models/small --use_vllm --vllm_mode server"
VLLM = "CUDA_VISIBLE_DEVICES=0 vllm serve models/small"
SGLANG = "python -m sglang.launch_server --model-path models/small"
EXPANDABLE = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"


@pytest.mark.parametrize(
    ("script", "vllm", "said"),
    [
        ("vllm serve models/small -tp 4", "0.11.0", ""),
        ("vllm serve models/small -tp 8", "0.11.0", "parallel-layout"),
        ("sed -i s/12/16/ models/small/config.json; vllm serve models/small -tp 8", "0.11.0", ""),
        ("sed s/12/16/ models/small/config.json; vllm serve models/small -tp 8", "0.11.0", "parallel-layout"),
        ("vllm serve models/small --tensor_parallel_size=3", "0.11.0", "parallel-layout"),
        ("python -m vllm.entrypoints.openai.api_server --model models/small -tp 5", "0.9.1", "parallel-layout"),
        ("CUDA_VISIBLE_DEVICES=0,1 vllm serve models/small -tp 2 -pp 2", "0.24.0", "gpu-not-visible"),
        ("CUDA_VISIBLE_DEVICES=0,1,1 vllm serve models/small -tp 2", "0.24.0", "gpu-not-visible"),
        ("CUDA_VISIBLE_DEVICES=0,1 vllm serve models/small -tp 4 --distributed-executor-backend ray", "0.24.0", ""),
        ("CUDA_VISIBLE_DEVICES=0,1 vllm serve models/small -tp 4 --nnodes 2", "0.24.0", ""),
        ("#SBATCH --gres=gpu:2\nvllm serve models/small -tp 4", "0.24.0", "gpu-not-visible"),
        ("#SBATCH --gres=gpu:2 --exclusive\nvllm serve models/small -tp 4", "0.24.0", ""),
        ("CUDA_VISIBLE_DEVICES=GPU-12ab vllm serve models/small", "0.23.0", "gpu-not-visible"),
        ("CUDA_VISIBLE_DEVICES=GPU-12ab vllm serve models/small", "0.24.0", ""),
        ("vllm serve models/small --max-model-len 4K", "0.24.0", ""),
        ("vllm serve models/small --max-model-len 8k", "0.24.0", "context-overflow"),
        ("VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 vllm serve models/small --max-model-len 8k", "0.24.0", "context-overflow?"),
        ("vllm serve models/small --max-model-len 8k --hf-overrides {}", "0.24.0", ""),
        (f"{EXPANDABLE} vllm serve models/small --enable-sleep-mode", "0.20.0", "allocator-conflict"),
        (f"{EXPANDABLE} vllm serve models/small --enable-sleep-mode", "0.20.1", ""),
        (f"{EXPANDABLE} vllm serve models/small", "0.11.0", ""),
        (f"vllm serve models/small {TRANSFER}", "0.15.1", "config-key"),
        (f"vllm serve models/small {TRANSFER}", "0.16.0", ""),
        ("vllm serve models/small --made-up 1", "0.99.0", "config-key?"),
        ("vllm serve models/small --compilation-config.mode 0 --no-enable-prefix-caching -O3", "0.24.0", ""),
        ("VLLM_PORT=tcp://10.0.0.1:80 vllm serve models/small", "0.35.0", "config-key"),
        ("vllm serve models/small --gpu-memory-utilization 90", "0.24.0", "config-key"),
        ("vllm serve models/smal", "0.24.0", "model-access?"),
        ("vllm serve Org/Name -tp 3", "0.24.0", ""),
        (f"{SGLANG} --tp 8", "0.24.0", "parallel-layout"),
        (f"{SGLANG} --tp 8 --dp 4 --enable-dp-attention", "0.24.0", ""),
        (f"{SGLANG} --context-length 9000", "0.24.0", "context-overflow"),
        (f"CUDA_VISIBLE_DEVICES=0,1 {SGLANG} --tp-size 2 --dp-size 2", "0.24.0", "gpu-not-visible"),
    ],
)
def test_a_server_alone(project, script, vllm, said):
    assert project.judge(script, vllm=vllm).said == said


@pytest.mark.parametrize(
    ("flag", "versions", "said"),
    [
        ("--enable-memory-saver", {"sglang": "0.5.3"}, "allocator-conflict"),
        ("--enable-memory-saver", {"sglang": "0.4.8", "torch_memory_saver": "0.0.9"}, "allocator-conflict"),
        ("--enable-memory-saver", {"sglang": "0.4.8", "torch_memory_saver": "0.0.8"}, "allocator-conflict?"),
        ("", {"sglang": "0.5.3"}, ""),
    ],
)
def test_sglang_with_expandable_segments(project, flag, versions, said):
    assert project.judge(f"{EXPANDABLE} {SGLANG} {flag}", **versions).said == said


def test_a_config_file_of_vllm(project):
    project.write("serve.yaml", "model: models/small\ntensor-parallel-size: 5\n")
    assert project.judge("vllm serve --config serve.yaml", vllm="0.24.0").failure.evidence[0].line == 2
    assert project.judge("vllm serve --config serve.yaml -tp 2", vllm="0.24.0").said == ""


def test_a_missing_model_fails_only_where_the_job_will_run(project):
    script = "vllm serve ./models/smal"
    assert "Did you mean ./models/small?" in project.judge(script, Level.QUICK, **NEW).failure.fix
    assert project.judge(script, **NEW).said == "model-access?"
    assert project.judge(f"hf download a/b --local-dir models/smal\n{script}", Level.QUICK, **NEW).said == ""


@pytest.mark.parametrize(
    ("script", "packages", "said"),
    [
        (f"{SERVER} &\n{TRAINER}", OLD, ""),
        (f"{SERVER} &\n{TRAINER}", NEW, ""),
        (f"{SERVER}\n{TRAINER}", OLD, "server-unreachable"),
        (f"{TRAINER}\n{SERVER} &", OLD, "server-unreachable"),
        (f"if [ $SLURM_NODEID = 0 ]; then {SERVER}; else {TRAINER}; fi", OLD, ""),
        (f"{SERVER} --port 8001 &\n{TRAINER}", OLD, "server-unreachable"),
        (f"{SERVER} --port 8001 &\n{TRAINER} --vllm_server_port 8001", OLD, ""),
        (f"{SERVER} --port 8001 &\n{TRAINER} --vllm_server_host gpu7", OLD, "server-unreachable?"),
        (f"{SERVER} --port $(pick) &\n{TRAINER}", OLD, ""),
        (f"{SERVER} --port 8001 &\nsocat TCP-LISTEN:8000 TCP:localhost:8001 &\n{TRAINER}", OLD, "server-unreachable?"),
        (f"{SERVER} --host 127.0.0.1 &\n{TRAINER} --vllm_server_host gpu7", OLD, "server-unreachable?"),
        (f"{SERVER} &\n{TRAINER.replace('=1', '=0')}", OLD, "gpu-shared"),
        ("trl vllm-serve --model models/small &\npython train.py --use_vllm", OLD, "gpu-shared"),
        (f"{SERVER.replace('=0', '=0,1')} &\n{TRAINER}", OLD, ""),
        (f"srun -N1 {SERVER.partition(' ')[2]} &\nsrun -N1 {TRAINER.partition(' ')[2]}", OLD, ""),
        (f"{SERVER} &\n{TRAINER.replace(' --vllm_mode server', '')}", NEW, "config-key?"),
        (f"{VLLM} &\n{TRAINER}", OLD, "server-api-mismatch"),
        (f"{VLLM} &\n{TRAINER}", NEW, "server-api-mismatch"),
        (f"{VLLM} {TRANSFER} &\n{TRAINER}", NEW, "server-api-mismatch"),
        (f"VLLM_SERVER_DEV_MODE=1 {VLLM} &\n{TRAINER}", NEW, "server-api-mismatch"),
        (f"VLLM_SERVER_DEV_MODE=1 {VLLM} {TRANSFER} &\n{TRAINER}", NEW, ""),
        (f"{VLLM} --port 9000 &\n{TRAINER.replace('server', 'colocate')}", NEW, ""),
        (f"{VLLM.replace('small', 'deep')} --port 9000 &\n{TRAINER} --model_name_or_path models/small", OLD, ""),
        (f"{SERVER} &\n{TRAINER.replace('=1', '=0')} --use_cpu", OLD, ""),
        (f"srun bash -c '{SERVER} & {TRAINER.replace('=1', '=0')}'", OLD, "gpu-shared"),
        (f"{SERVER} --pipeline_parallel_size 1", OLD, "config-key"),
        (f"{VLLM} &\n{VLLM} --port 8001", {"vllm": "0.35.0"}, "gpu-shared?"),
        (
            "ray start --head --num-cpus 2\nray job submit --entrypoint-num-cpus 4 -- python reward.py",
            {},
            "ray-resources",
        ),
        ("ray start --head --num-cpus 2\nray job submit --entrypoint-num-cpus 2 -- python reward.py", {}, ""),
        ("torchrun rewards.py", {}, "path-missing?"),
        ("torchrun elsewhere.py", {}, ""),
        (f"{SGLANG} &\n{SGLANG} --port 30001", {}, "gpu-shared?"),
        (f"{SGLANG} &\n{SGLANG} --port 30001 --base-gpu-id 1", {}, ""),
        (f"CUDA_VISIBLE_DEVICES=0,1 {SGLANG} --tp 2 --base-gpu-id 1", {}, "gpu-not-visible"),
        (f"{SERVER} --max_model_len 512 &\n{TRAINER}", OLD, "context-overflow?"),
        (f"{SERVER.replace('small', 'deep')} &\n{TRAINER}", OLD, "weight-sync-mismatch"),
        (
            f"{SERVER} --port 29500 &\n{TRAINER.replace('python', 'torchrun')} --vllm_server_port 29500",
            OLD,
            "port-in-use",
        ),
        (f"{SERVER} --max-num-seqs 8", OLD, "config-key"),
        (f"{SERVER} --max-num-seqs 8", NEW, ""),
        (f"{SERVER} --data_parallel_size 2".replace("=0", "=0,1"), OLD, ""),
        (f"{SERVER} --data_parallel_size 2".replace("=0", "=0,1"), {**NEW, "trl": "1.10.0"}, "parallel-layout"),
        (f"{VLLM} &\n{VLLM.replace('=0', '=1')}", OLD, "port-in-use"),
        (f"{VLLM}\n{VLLM}", OLD, ""),
        (f"for _ in a a; do {VLLM} --gpu-memory-utilization 0.4 & done", OLD, "port-in-use"),
        (f"#SBATCH --gres=gpu:2\n{SERVER} &\n{TRAINER.replace('=1', '=2')}", OLD, "gpu-not-visible"),
        (f"#SBATCH -N 2\nsrun -w gpu7 {SERVER.partition(' ')[2]} &\n{TRAINER}", OLD, "server-unreachable?"),
        (f"{VLLM} &\n{VLLM} --port 8001", OLD, "gpu-shared"),
        (f"{VLLM} --gpu-memory-utilization 0.4 &\n{VLLM} --port 8001 --gpu-memory-utilization 0.4", OLD, ""),
    ],
)
def test_processes_together(project, script, packages, said):
    project.model("models/deep", num_hidden_layers=9)
    assert project.judge(script, **packages).said == said


@pytest.mark.parametrize(
    ("before", "ray", "said"),
    [
        ("", "2.61.0", "ray-cluster"),
        ("", "2.55.0", ""),
        ("export RAY_AUTH_MODE=token", "2.55.0", "ray-cluster"),
        ("export RAY_AUTH_MODE=disabled", "2.61.0", ""),
        ("export RAY_AUTH_TOKEN=$(cat secret)", "2.61.0", ""),
        ("ray get-auth-token --generate", "2.61.0", ""),
        ("export HOME=$PWD/prepared", "2.61.0", ""),
    ],
)
def test_ray_start_needs_a_token(project, before, ray, said):
    project.write("prepared/.ray/auth_token", "")
    assert project.judge(f"export HOME=$PWD\n{before}\nray start --head", Level.QUICK, ray=ray).said == said


def two_runs(flag=""):
    second = f"{SERVER.replace('=0', '=2')} --port 8001 &\n{TRAINER.replace('=1', '=3')} --vllm_server_port 8001 {flag}"
    return f"{SERVER} &\n{TRAINER} &\n{second}"


def test_two_runs_meet_on_the_group_port(project):
    assert "can't move that port" in project.judge(two_runs(), **OLD).failure.fix
    for packages in ({**OLD, "trl": "0.27.0"}, NEW):
        assert "--vllm_group_port 51217" in project.judge(two_runs(), **packages).failure.fix
        assert project.judge(two_runs("--vllm_group_port 51217"), **packages).said == ""


@pytest.mark.parametrize(("packages", "binder"), [(OLD, 0), (NEW, 1)])
def test_the_group_port_is_on_the_process_that_binds_it(project, packages, binder):
    processes = project.judge(f"{SERVER} &\n{TRAINER}", **packages).job.processes
    binds = [any(port.use is PortUse.WEIGHT_GROUP for port in process.ports) for process in processes]
    assert binds == [index == binder for index in range(2)]
    assert processes[1].calls[0].started_by_job


def test_a_server_elsewhere_binds_no_port_here(project):
    (trainer,) = project.judge(TRAINER, **OLD).job.processes
    assert not trainer.calls[0].started_by_job
    assert known(trainer.sync.group_port.number) == 51216
    assert trainer.sync.group_port not in trainer.ports


@pytest.mark.parametrize(("vllm", "if_busy"), [("0.24.0", IfBusy.SHARES), ("0.25.0", IfBusy.FAILS)])
def test_what_vllm_does_with_a_busy_port(project, vllm, if_busy):
    assert project.judge(VLLM, vllm=vllm).job.processes[0].ports[0].if_busy is if_busy


def test_an_unknown_script_keeps_what_its_launcher_shows(project):
    verdict = project.judge("torchrun --nproc_per_node 2 --master_port 1234 gone.py", torch="2.8.0")
    (process,) = verdict.job.processes
    assert (verdict.outcome.status, known(process.gpus), known(process.ports[0].number)) == ("skip", 2, 1234)


def test_a_container_has_packages_of_its_own(project):
    verdict = project.judge(f"docker run image vllm serve m {TRANSFER}", vllm="0.11.0")
    assert (verdict.job.container, verdict.said) == ("image", "")
