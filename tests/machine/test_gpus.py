import os

import pytest

import rldoctor
from rldoctor.host.gpus import Gpu
from rldoctor.host.visibility import visible_gpus
from rldoctor.sync.tiny_model import write_tiny_model
from tests.rigs import nvml
from tests.rigs.doctor import job_python, python_with
from tests.rigs.local import neighbour, python_with_torch
from tests.rigs.nvml import Card, gpu_machine, uuid

BUSY, IDLE = Card(used_gib=70), Card()
VERL = "python -m verl.trainer.main_ppo trainer.n_gpus_per_node=2 actor_rollout_ref.rollout.name=vllm"
OPENRLHF = "python -m openrlhf.cli.train_ppo_ray --actor.num_gpus_per_node 2 --vllm.num_engines 2"


@pytest.fixture
def gpus(setenv):
    def run(*cards, env=(), machine=None, level="quick", **options):
        setenv(gpu_machine(*cards, **machine or {}), **dict(env))
        return rldoctor.check(only="gpus", level=level, **options)["gpus"]

    return run


def verdicts(result):
    return [(finding.cause, finding.severity) for finding in result.findings]


@pytest.mark.parametrize(
    ("value", "seen"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("2,1", [2, 1]),
        ("0,2,-1,1", [0, 2]),
        ("0,7,1", [0]),
        ("0,1,1", []),
        ("0, 1,", [0, 1]),
        ("1gpu,2", [1, 2]),
        ("0 1", [0]),
        (f"{uuid(2)},{uuid(0)[:10]}", [2, 0]),
        (f"{uuid(1)},0", [1]),
        ("GPU-0", []),
    ],
)
def test_the_device_list_is_read_as_cuda_reads_it(value, seen):
    cards = [Gpu(index, uuid(index)) for index in range(3)]
    assert [gpu.index for gpu in visible_gpus(cards, value).gpus] == seen


def test_a_neighbour_on_the_first_gpus_fails_and_the_fix_lists_the_free_ones(gpus):
    (finding,) = gpus(BUSY, BUSY, IDLE, IDLE, gpus=2).findings
    assert (finding.cause, finding.severity) == ("gpu-occupied", "fail")
    assert finding.exports == {"CUDA_VISIBLE_DEVICES": "2,3"}
    assert gpus(BUSY, BUSY, IDLE, IDLE, gpus=2, env=finding.exports).status == "pass"


def test_a_neighbour_on_other_gpus_is_harmless(gpus):
    assert gpus(IDLE, IDLE, BUSY, tp=2).status == "pass"


def test_a_lesser_use_and_an_unstated_need_only_warn(gpus):
    assert verdicts(gpus(Card(used_gib=20), gpus=1)) == [("gpu-occupied", "warn")]
    assert verdicts(gpus(BUSY, IDLE)) == [("gpu-occupied", "warn")]


def test_too_few_gpus_for_the_layout(gpus):
    assert verdicts(gpus(IDLE, IDLE, IDLE, tp=2, pp=2)) == [("gpu-not-visible", "fail")]
    assert verdicts(gpus(IDLE, IDLE, IDLE, tp=2, pp=2, executor="ray")) == [("gpu-not-visible", "warn")]


def test_a_list_that_is_cut_short_says_where(gpus):
    (finding,) = gpus(IDLE, IDLE, gpus=2, env={"CUDA_VISIBLE_DEVICES": "0,5,1"}).findings
    assert finding.severity == "fail"
    assert "ends at 5" in finding.message


def test_the_fix_stays_inside_a_schedulers_allocation(gpus):
    slurm = {"SLURM_JOB_ID": 1, "CUDA_VISIBLE_DEVICES": "1,2"}
    assert gpus(IDLE, BUSY, IDLE, IDLE, gpus=1, env=slurm).findings[0].exports == {"CUDA_VISIBLE_DEVICES": "2"}
    assert gpus(IDLE, BUSY, IDLE, IDLE, gpus=2, env=slurm).findings[0].exports == {}


def probed(tmp_path, gpus, /, *cards, **options):
    """The `gpus` check at `full`, and the devices that its kernel probe was shown."""
    seen = tmp_path / "seen"
    source = f"import os; open('{seen}', 'w').write(os.environ['CUDA_VISIBLE_DEVICES']); os._exit(0)"
    result = gpus(*cards, level="full", python=python_with_torch(tmp_path / "env", source), **options)
    return result, seen.read_text().split(",") if seen.exists() else []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "tested"),
    [
        ({"RAY_JOB_ID": "01000000"}, [0, 1, 2]),
        ({"SKYPILOT_TASK_ID": "sky-1"}, [0, 1, 2]),
        ({"SLURM_JOB_ID": 1}, [0, 1, 2]),
        ({"SLURM_JOB_ID": 1, "SLURM_JOB_GPUS": "2,3,4"}, [0, 1, 2]),
        ({"SLURM_JOB_ID": 1, "SLURM_JOB_GPUS": "4,5,6", "CUDA_VISIBLE_DEVICES": "0,1,2"}, [0, 1, 2]),
        ({"SLURM_JOB_ID": 1, "CUDA_VISIBLE_DEVICES": "2"}, [2]),
        ({"SLURM_JOB_ID": 1, "SLURM_JOB_GPUS": "1,2"}, [1, 2]),
    ],
    ids=["Ray", "SkyPilot", "Slurm", "behind a cgroup", "renumbered", "named", "with a neighbour's card in sight"],
)
def test_under_a_scheduler_the_gpus_that_the_job_gets_are_tested(gpus, tmp_path, env, tested):
    assert probed(tmp_path, gpus, IDLE, IDLE, IDLE, env=env)[1] == [uuid(index) for index in tested]


def test_the_kernel_probe_never_sees_an_occupied_gpu(gpus, tmp_path):
    assert probed(tmp_path, gpus, BUSY, IDLE)[1] == [uuid(1)]


@pytest.mark.slow
def test_with_no_gpu_left_for_a_kernel_it_is_no_pass(gpus, tmp_path):
    with neighbour() as (pid, port):
        result, seen = probed(tmp_path, gpus, Card(used_gib=70, pid=pid), server=f"localhost:{port}")
    assert (result.status, seen) == ("skip", [])
    assert "no kernel was run: GPU 0 is occupied" in result.summary


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        (Card(name="NVIDIA GH200 480GB", total_gib=96, cache_gib=60), []),
        (Card(name="NVIDIA GB200", total_gib=186, cache_gib=120), []),
        (Card(name="NVIDIA GB200", total_gib=186, cache_gib=120, used_gib=2, pid=1), [("gpu-occupied", "warn")]),
        (Card(name="NVIDIA GB200", total_gib=186, used_gib=120, pid=1), [("gpu-occupied", "fail")]),
        (Card(name="NVIDIA B200", total_gib=180, cache_gib=120), [("gpu-occupied", "fail")]),
    ],
)
def test_the_file_cache_in_a_superchips_memory_is_no_neighbour(gpus, card, expected):
    assert verdicts(gpus(card, gpus=1)) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "card",
    [
        Card(name="NVIDIA GeForce RTX 4090", total_gib=24, used_gib=1),
        Card(name="NVIDIA L40", total_gib=48, used_gib=2, drawing_pid=1),
        Card(name="NVIDIA GeForce RTX 4090", total_gib=24, used_gib=1, drawing_pid=1, pid=1),
    ],
    ids=["with no process listed", "with a display server", "with a browser that computes too"],
)
def test_a_card_that_shows_a_desktop_is_tested(gpus, tmp_path, card):
    result, seen = probed(tmp_path, gpus, card, gpus=1)
    assert (verdicts(result), seen) == ([], [uuid(0)])


@pytest.mark.slow
@pytest.mark.parametrize(("share", "status"), [(0.95, "fail"), (0.8, "pass")])
def test_a_desktops_memory_still_counts_against_the_engines_share(setenv, tmp_path, share, status):
    model, python = write_tiny_model(tmp_path / "model").folder, python_with(tmp_path / "env", vllm="0.24.0")
    setenv(gpu_machine(Card(name="NVIDIA GeForce RTX 4090", total_gib=24, used_gib=2.5)))
    command = f"vllm serve {model} --gpu-memory-utilization {share}"
    assert rldoctor.check(command, only="memory", level="quick", python=python).status == status


@pytest.mark.parametrize(("used_gib", "pid"), [(1, 1), (9, 0)], ids=["a listed process", "a hidden one"])
def test_a_desktops_card_that_computes_warns_and_the_fix_stays_on_this_machine(gpus, used_gib, pid):
    (finding,) = gpus(Card(name="NVIDIA GeForce RTX 4090", total_gib=24, used_gib=used_gib, pid=pid), gpus=1).findings
    assert (finding.cause, finding.severity) == ("gpu-occupied", "warn")
    assert "may fit in what is left" in finding.fix and "another machine" not in finding.fix


@pytest.mark.slow
@pytest.mark.parametrize(
    ("devices", "nccl", "expected"),
    [
        ([uuid(0, 0), uuid(0, 1)], "2.27.5", [("gpu-shared", "fail")]),
        ([uuid(0, 0), uuid(0, 1)], "2.30.7", [("gpu-shared", "warn")]),
        ([uuid(0, 0), uuid(1, 0)], "2.27.5", []),
    ],
)
def test_two_instances_of_one_card_are_one_gpu_to_nccl(gpus, tmp_path, devices, nccl, expected):
    card, python = (
        Card(instances=(Card(total_gib=40), Card(total_gib=40))),
        python_with(tmp_path, nvidia_nccl_cu12=nccl),
    )
    result = gpus(card, card, gpus=2, python=python, env={"CUDA_VISIBLE_DEVICES": ",".join(devices)})
    assert verdicts(result) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "env", "expected"),
    [
        (VERL, {}, [("gpu-shared", "fail")]),
        (f"{OPENRLHF} --train.colocate_all", {}, [("gpu-shared", "fail")]),
        (VERL, {"CUDA_MPS_PIPE_DIRECTORY": "/run/mps"}, []),
        ("trl grpo --model_name_or_path m --use_vllm --vllm_mode colocate", {}, []),
    ],
    ids=["verl", "OpenRLHF", "with MPS", "an engine inside the trainer"],
)
def test_an_exclusive_card_fails_a_job_that_puts_two_processes_on_it(gpus, command, env, expected):
    card = Card(compute_mode=nvml.EXCLUSIVE_PROCESS)
    assert verdicts(gpus(card, card, command=command, env=env)) == expected


def test_a_mig_instance_is_judged_by_its_own_memory(gpus):
    card = Card(used_gib=50, instances=(Card(used_gib=9, total_gib=10), Card(used_gib=0, total_gib=10)))
    assert gpus(card, gpus=1, env={"CUDA_VISIBLE_DEVICES": uuid(0, 1)}).status == "pass"
    (finding,) = gpus(card, gpus=1, env={"CUDA_VISIBLE_DEVICES": uuid(0, 0)}).findings
    assert (finding.severity, finding.exports) == ("fail", {"CUDA_VISIBLE_DEVICES": uuid(0, 1)})


def test_mixed_cards_fail_only_where_their_order_is_certain(gpus):
    cards = (Card(used_gib=3, total_gib=4, name="NVIDIA T400"), IDLE)
    assert gpus(*cards, gpus=1).status == "warn"
    assert gpus(*cards, gpus=1, env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}).status == "fail"


def test_the_jobs_own_server_on_a_gpu_is_info(gpus):
    with neighbour() as (pid, port):
        assert verdicts(gpus(Card(used_gib=70, pid=pid), gpus=1, server=f"localhost:{port}")) == [
            ("gpu-occupied", "info")
        ]
        assert verdicts(gpus(Card(used_gib=70, pid=os.getpid()), gpus=1, server=f"localhost:{port}")) == [
            ("gpu-occupied", "fail")
        ]


def test_in_mid_job_a_hidden_tenant_may_be_ours(gpus):
    assert gpus(BUSY, gpus=1, mid_job=True).status == "warn"
    assert gpus(BUSY, gpus=1, env={"SLURM_SCRIPT_CONTEXT": "prolog_task"}).status == "fail"  # any job may inherit it


@pytest.mark.parametrize(
    ("card", "severity"),
    [
        (Card(ecc_errors=2, repair_pending=True), "fail"),
        (Card(repair_failed=True), "fail"),
        (Card(error=nvml.GPU_IS_LOST), "fail"),
        (Card(ecc_errors=1), "warn"),
    ],
)
def test_a_sick_card_matters_only_if_the_job_gets_it(gpus, card, severity):
    assert verdicts(gpus(IDLE, card, gpus=2)) == [("gpu-hardware", severity)]
    assert gpus(IDLE, card, gpus=1).status == "pass"


def test_no_driver_is_a_skip_unless_gpus_are_asked_for(gpus):
    machine = {"error": nvml.NO_DRIVER}
    assert gpus(machine=machine).status == "skip"
    assert verdicts(gpus(machine=machine, gpus=1)) == [("gpu-not-visible", "fail")]


def test_an_environment_built_for_the_cpu_needs_no_driver(gpus, tmp_path):
    python = python_with(tmp_path, vllm="0.32.0+cpu")
    assert gpus(machine={"error": nvml.NO_DRIVER}, tp=2, python=python).status == "skip"


def test_a_driver_upgraded_while_in_use(gpus):
    assert verdicts(gpus(machine={"error": nvml.VERSION_MISMATCH}, gpus=1)) == [("driver-mismatch", "fail")]


@pytest.mark.slow
@pytest.mark.parametrize(("error", "words"), [(nvml.HANG, "no answer in time"), (nvml.CRASH, "SIGABRT")])
def test_a_sick_driver_is_an_error_that_names_the_card(gpus, error, words):
    result = gpus(IDLE, Card(error=error), gpus=2, timeout=5)
    assert result.status == "error"
    assert "GPU 1" in result.summary and words in result.summary


@pytest.mark.live
def test_a_torch_that_cannot_see_the_cards_fails(gpus):
    if os.path.exists("/dev/nvidiactl"):
        pytest.skip("needs the CPU build of torch")
    (finding,) = gpus(IDLE, gpus=1, level="full", python=job_python()).findings
    assert (finding.cause, finding.severity) == ("gpu-not-visible", "fail")
    assert "without CUDA" in finding.evidence[0].text
