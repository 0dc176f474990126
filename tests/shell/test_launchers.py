import pytest

from rldoctor.job.launchers import launches
from rldoctor.job.model import IfBusy
from rldoctor.job.values import known
from tests.shell.reading import launched, read, spelled

OLD = {"torch": "2.7.0", "accelerate": "1.7.0"}
NEW = {"torch": "2.13.0", "accelerate": "1.10.1"}


def last(folder, text, versions=OLD, **env):
    return launched(folder, text, versions, **env)[-1]


def ports(launch):
    return [port.number.value for port in launch.ports]


def executable(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    "launcher",
    [
        "python3.11 -u -W ignore -X dev",
        "$(which python)",
        "",
        "exec nohup setsid timeout -k 5 2h stdbuf -oL numactl -N 0 --membind=0 nice -n 5 taskset -c 0-3 python",
        "time /usr/bin/time -v env -u A B=1 python",
        "uv run --no-sync --extra gpu",
        "conda run -n rl --no-capture-output python",
        "srun -N1 -n 1 --exclusive -K -l torchrun --standalone --nproc-per-node 2",
        "python -m torch.distributed.launch --use_env --nproc 2",
        "torchrun $(more flags)",
        "accelerate launch --multi-gpu --same_network",
        "python -m accelerate.commands.launch",
        "deepspeed --num_gpus 2 --no_local_rank",
        "ray job submit --no-wait -- A=1 python",
        "docker run --rm -it --gpus all -v /a:/b image python",
        "apptainer exec --nv --bind /a image.sif python",
        "enroot start --rw image python",
        "srun bash -c 'python \"$@\"' name",
        "pixi run -e gpu poetry run python",
        "tmux new-session -d -s a screen -dmS b sudo -E python",
        "rldoctor run --level quick -- python",
    ],
)
def test_launchers_are_peeled_off(tmp_path, launcher):
    launch = last(tmp_path, f"{launcher} train.py --nnodes 3 -m x")
    assert (launch.kind, spelled([launch.target, *launch.arguments])) == (
        "script",
        ["train.py", "--nnodes", "3", "-m", "x"],
    )


@pytest.mark.parametrize(
    "text", ["python -um a.b", "python -ma.b", "torchrun -m a.b", "deepspeed --module a.b", "uv run -m a.b"]
)
def test_modules(tmp_path, text):
    launch = last(tmp_path, text)
    assert (launch.kind, launch.target.text) == ("module", "a.b")


@pytest.mark.parametrize(
    ("text", "versions", "bound"),
    [
        ("MASTER_PORT=1 torchrun", OLD, [29500]),
        ("torchrun", NEW, []),
        ("torchrun --nnodes 2", NEW, [29500]),
        ("torchrun --nnodes 2 --node_rank 1", NEW, []),
        ("PET_MASTER_PORT=7 torchrun", NEW, [7]),
        ("torchrun --standalone --master_port 7", OLD, []),
        ("torchrun --rdzv-backend c10d --rdzv-endpoint host", OLD, [29400]),
        ("torchrun --rdzv-backend c10d --rdzv-endpoint localhost:0", OLD, []),
        ("torchrun --rdzv-backend c10d --rdzv-endpoint $(head):7", OLD, [7]),
        ("t() { torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint h $1; }; t a.py & t", OLD, []),
        ("t() { torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint h $1; }; t a.py; t", OLD, [29400]),
        ("accelerate launch --num_processes 2", OLD, [29500]),
        ("accelerate launch --num_processes 1", OLD, []),
        ("CUDA_VISIBLE_DEVICES=3 accelerate launch", OLD, []),
        ("accelerate launch --num_processes 2 --main_process_port 0", OLD, []),
        ("deepspeed --master_port=7", OLD, [7]),
    ],
)
def test_ports(tmp_path, text, versions, bound):
    assert ports(last(tmp_path, f"{text} train.py", versions)) == bound


def test_what_a_busy_port_does_depends_on_the_release(tmp_path):
    def port(text, versions):
        (only,) = last(tmp_path, f"{text} train.py", versions).ports
        return only.if_busy, only.guess, only.variable

    assert port("accelerate launch --num_processes 2", OLD) == (IfBusy.FAILS, False, None)
    assert port("accelerate launch --num_processes 2", NEW) == (IfBusy.MOVES, False, None)
    assert port("accelerate launch --num_processes 4 --num_machines 2", NEW) == (IfBusy.FAILS, False, None)
    assert port("torchrun", OLD) == (IfBusy.FAILS, False, "PET_MASTER_PORT")
    assert port("torchrun", {}) == (IfBusy.FAILS, True, "PET_MASTER_PORT")
    assert port("torchrun --master-port 7", {}) == (IfBusy.FAILS, False, None)


ZERO3 = "distributed_type: DEEPSPEED\nnum_processes: 16\nnum_machines: 2\ndeepspeed_config:\n  zero_stage: 3\n"
TWO = "num_processes: 2\ndistributed_type: "


@pytest.mark.parametrize(
    ("config", "flags", "layout"),
    [
        (ZERO3, "", (8, 2, "zero3", False)),
        (ZERO3, "--num_machines 1 --zero_stage 2 --offload_optimizer_device cpu", (16, 1, "zero2", True)),
        (ZERO3, "--multi_gpu", (8, 2, "none", None)),
        (TWO + "DEEPSPEED\ndeepspeed_config: {deepspeed_config_file: ds.json}", "", (2, 1, "zero1", True)),
        (TWO + "FSDP\nfsdp_config: {fsdp_reshard_after_forward: true}", "", (2, 1, "zero3", False)),
        ("distributed_type: 'NO'\nnum_processes: 1\n", "--num_processes 4", (1, 1, "none", None)),
        ("not: [valid", "", (None, None, None, None)),
    ],
)
def test_accelerates_config_file(tmp_path, config, flags, layout):
    (tmp_path / "a.yaml").write_text(config)
    (tmp_path / "ds.json").write_text('{\n\t"zero_optimization": {"stage": 1, "offload_optimizer": {"device": "cpu"}}}')
    launch = last(tmp_path, f"accelerate launch --config_file a.yaml {flags} train.py")
    assert tuple(map(known, (launch.ranks_per_node, launch.nodes, launch.sharding, launch.offload_optimizer))) == layout


@pytest.mark.parametrize(
    ("flags", "causes"),
    [
        ("--multi_gpu --use_deepspeed", ["config-key"]),
        ("--multi_gpu --num_processes 1", ["parallel-layout"]),
        ("--multi_gpu --multi-gpu --num_processes $(n)", []),
        ("--use_deepspeed --num_processes 1", []),
    ],
)
def test_flags_that_accelerate_refuses_together(tmp_path, flags, causes):
    script = read(tmp_path, f"accelerate launch {flags} train.py --cpu")
    launches(script, lambda package: None)
    assert [finding.cause for finding in script.findings] == causes


def test_a_config_that_the_script_writes_points_at_the_script(tmp_path):
    text = "cat > a.yaml <<END\ndistributed_type: MULTI_GPU\nnum_processes: $((1 + 2))\nEND\n"
    ranks = last(tmp_path, text + "accelerate launch --config_file a.yaml train.py").ranks_per_node
    assert (ranks.value, ranks.origin.file, ranks.origin.line) == (3, "job.sh", 3)


@pytest.mark.parametrize(
    ("text", "visible", "ranks"),
    [
        ("torchrun --nproc_per_node gpu", "4,5,6", 3),
        ("accelerate launch --gpu_ids 1,2", "1,2", 2),
        ("deepspeed --include localhost:2,3", "2,3", 2),
        ("deepspeed --num_gpus 2", "0,1", 2),
        ("srun --gres=gpu:1 python", None, None),
        ("export CUDA_VISIBLE_DEVICES=1; sudo python", None, None),
        ("env CUDA_VISIBLE_DEVICES=1 python", "1", None),
    ],
)
def test_gpus(tmp_path, text, visible, ranks):
    launch = last(tmp_path, f"{text} train.py", CUDA_VISIBLE_DEVICES="4,5,6")
    assert (launch.command.env["CUDA_VISIBLE_DEVICES"].value, known(launch.ranks_per_node)) == (visible, ranks)


def test_a_ray_job_inherits_from_the_cluster_and_its_runtime_environment(tmp_path):
    text = """A=1 ray start --head --dashboard-port 9000
    B=2 ray job submit --address http://127.0.0.1:9000 --working-dir app \\
      --runtime-env-json '{"env_vars": {"C": "3"}}' -- python train.py"""
    head, job = launched(tmp_path, text)
    assert [known(job.command.env.get(name)) for name in "ABC"] == ["1", None, "3"]
    assert (job.runtime_env["C"].origin.line, job.command.cwd) == (3, str(tmp_path / "app"))
    assert (job.calls[0].started_by_job, job.remote, head.runs_beside(job)) == (True, False, True)
    assert [port.number.value for port in head.ports if port.if_busy is IfBusy.FAILS] == [6379, 9000]


@pytest.mark.parametrize(
    ("runtime", "values"),
    [
        ("""--runtime-env-json '{"env_vars": {"B": "'"$(x)"'", "C": "3"}}'""", ["1", None, "3"]),
        ("""--runtime-env-json '{"env_vars": {'"$(x)"'}}'""", [None, None, None]),
        ("--runtime-env elsewhere.yaml", [None, None, None]),
    ],
)
def test_a_runtime_environment_that_is_not_wholly_known(tmp_path, runtime, values):
    job = last(tmp_path, f"A=1 B=2 ray start --head; ray job submit {runtime} -- python train.py")
    assert [known(job.command.env.get(name)) for name in "ABC"] == values


def test_a_batch_job_goes_on_after_it_is_submitted(tmp_path):
    first, second = launched(tmp_path, "sbatch --wrap 'python a.py'; sbatch --wrap 'python b.py'")
    assert (first.command.lifetime.overlaps(second.command.lifetime), first.runs_beside(second)) == (True, False)


@pytest.mark.parametrize(
    ("text", "own"),
    [
        ("pip install -U vllm", True),
        ("uv pip install 'trl[vllm]==1.0.0'", True),
        ("python -m pip install git+https://example.org/a/verl.git@main", True),
        ("pip install trl math-verify==1", False),
        ("pip install -U torchdata", False),
    ],
)
def test_a_script_that_installs_another_release_has_its_own_packages(tmp_path, text, own):
    assert last(tmp_path, f"{text}; python train.py").has_own_packages is own


@pytest.mark.parametrize(("host", "remote"), [("localhost", False), ("head.example", True)])
def test_a_ray_cluster_that_the_script_does_not_start(tmp_path, host, remote):
    job = last(tmp_path, f"ray job submit --address http://{host}:8265 -- python train.py")
    assert (job.remote, job.calls[0].started_by_job) == (remote, False)


@pytest.mark.parametrize(
    ("text", "together"),
    [
        ("ray start --head; ray start --head", True),
        ("ray start --head; ray stop; ray start --head", False),
        ("bash -c 'ray start --head'; ray stop; ray start --head", False),
        ("bash -c 'python a.py; python b.py' &", False),
        ("bash -c 'python a.py &'; python b.py", True),
        ("bash -c 'python a.py' & wait; python b.py", False),
        ("#SBATCH -N 1\nsrun --overlap python a.py & srun --overlap python b.py", True),
        ("#SBATCH -N 2\nsrun -N1 -w $(a) python a.py & srun -N1 -w $(a) python b.py", False),
        ("bash -c 'python a.py & trap \"kill $!\" EXIT'; python b.py", False),
        ("tmux new -d -s a 'python a.py | tee log'; python b.py", True),
        ("tmux send-keys -t a 'python a.py' Enter; python b.py", True),
        ("ray start --head; if probe; then ray stop; fi; ray start --head", False),
        ("docker run -d --network host image python a.py; python b.py", True),
        ("docker run -d image python a.py; python b.py", False),
    ],
)
def test_which_launches_share_a_node_at_once(tmp_path, text, together):
    first, second = [each for each in launched(tmp_path, text) if each.ports or each.kind == "script"]
    assert first.runs_beside(second) is together


def test_a_container_has_its_own_packages_files_and_variables(tmp_path):
    launch = last(tmp_path, "docker run -e A -e B=2 -v $PWD:/w -w /w/app image:1 torchrun train.py", NEW, A="1", C="3")
    assert (launch.container, launch.python, launch.command.cwd) == ("image:1", None, str(tmp_path / "app"))
    assert {name: value.value for name, value in launch.command.env.items()} == {"A": "1", "B": "2"}
    assert launch.command.files.may_create("/models/x")
    assert launch.ports[0].guess
    assert last(tmp_path, "srun --container-image=a.sqsh bash -c 'python train.py'").container == "a.sqsh"


@pytest.mark.parametrize(
    ("text", "python"),
    [
        ("python train.py", "bin/python"),
        ("torchrun train.py", "venv/bin/python"),
        ("source venv/bin/activate; python train.py", "venv/bin/python"),
        ("export PATH=~/venv/bin:$PATH; nohup python train.py", "venv/bin/python"),
        ("conda activate rl; python train.py", "miniconda3/envs/rl/bin/python"),
        ("conda run -n rl python train.py", "miniconda3/envs/rl/bin/python"),
        ("uv run train.py", ".venv/bin/python"),
        ("conda activate elsewhere; python train.py", None),
        ("uv run --with vllm python train.py", None),
    ],
)
def test_which_python(tmp_path, text, python):
    for folder in ("bin", "venv/bin", ".venv/bin", "miniconda3/envs/rl/bin"):
        executable(tmp_path / folder / "python")
    executable(tmp_path / "bin/torchrun", f"#!{tmp_path}/venv/bin/python\n")
    (tmp_path / "pyproject.toml").touch()
    assert last(tmp_path, text, PATH=str(tmp_path / "bin")).python == (python and str(tmp_path / python))
