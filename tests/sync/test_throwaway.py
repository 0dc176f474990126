"""The broadcast to a server of our own."""

import os
import signal
import tempfile
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

import rldoctor
from rldoctor.checking.context import open_context
from rldoctor.core.deadline import Deadline
from rldoctor.core.options import Options
from rldoctor.frameworks.trl.sync import SERVER
from rldoctor.sync.blame import broke_in_our_code
from rldoctor.sync.protocol import Transport
from rldoctor.sync.sglang import SGLANG
from rldoctor_checks.broadcast.devices import env_on
from rldoctor_checks.broadcast.throwaway import choose_setup, sync_with_throwaway
from rldoctor_checks.gpus.for_probes import usable_gpus
from tests.rigs.doctor import check, job_python, python_with
from tests.rigs.namespaces import wait_until
from tests.rigs.nvml import GPU_IS_LOST, Card, gpu_machine, uuid
from tests.rigs.servers import start_doctor

# As a sitecustomize.py, this does something to each tensor that a worker of the server receives.
ON_RECEIVING = """
import os, sys, time
from importlib.machinery import PathFinder

class Hook:
    @staticmethod
    def find_spec(name, path, target=None):
        if name.endswith("probes.sync_groups"):
            spec = PathFinder.find_spec(name, path)
            execute = spec.loader.exec_module
            def patched(module):
                execute(module)
                receive = module.Member.receive
                module.Member.receive = lambda *arguments: ({action})(receive(*arguments))
            spec.loader.exec_module = patched
            return spec

sys.meta_path.insert(0, Hook)
"""
SPLIT = Card(instances=(Card(total_gib=40), Card(total_gib=40)))
NEVER_START = "import sys, time\nwhile 'serve' in sys.orig_argv: time.sleep(1)\n"


class Footprint:
    """A home and a temporary folder of one run's own. Its processes are known by a variable that they inherit."""

    def __init__(self, folder):
        self.home, self.tmp = folder / "h", folder / "t"
        self.home.mkdir()
        self.tmp.mkdir()
        self.env = {"HOME": self.home, "TMPDIR": self.tmp, "FOOTPRINT": folder}
        self._mark = str(folder)

    def processes(self):
        running = psutil.process_iter(["environ", "cmdline"], ad_value=())
        return [one for one in running if dict(one.info["environ"]).get("FOOTPRINT") == self._mark]

    def shared_memory(self):
        paths = set()
        for process in self.processes():
            try:
                paths.update(area.path for area in process.memory_maps() if area.path.startswith("/dev/shm/"))
            except psutil.Error:
                continue
        return paths

    def server(self):
        return next((one for one in self.processes() if "serve" in one.info["cmdline"]), None)

    def left(self):
        return [*self.processes(), *self.home.iterdir(), *self.tmp.iterdir()]


@pytest.fixture
def footprint():
    with tempfile.TemporaryDirectory() as folder:  # short, or the doctor would prefer another for its sockets
        yield Footprint(Path(folder))


@pytest.fixture
def customised(footprint, vllm_cache, tmp_path):
    """The variables of a run whose every Python begins with this code."""

    def env(code, environment="current"):
        (tmp_path / "sitecustomize.py").write_text(code)
        return {**footprint.env, **vllm_cache(environment), "PYTHONPATH": tmp_path}

    return env


@pytest.mark.live
@pytest.mark.slow
@pytest.mark.parametrize(
    ("environment", "protocol"), [("current", "vLLM's weight-transfer routes"), ("older", "a worker extension")]
)
def test_weights_reach_a_live_vllm_and_nothing_is_left(footprint, vllm_cache, environment, protocol):
    unhelpful = {"http_proxy": "http://127.0.0.1:9", "RANK": "3", "WORLD_SIZE": "8", "VLLM_API_KEY": "of-the-job"}
    env = {**footprint.env, **vllm_cache(environment), **unhelpful, "CUDA_VISIBLE_DEVICES": ""}
    result = check("--only", "broadcast", "--python", job_python(environment), env=env).check("broadcast")
    assert (result["status"], result["protocol"]) == ("pass", protocol), result
    figures = result["logprob"]
    assert figures["before"] == figures["restored"] != figures["changed"]
    assert "NCCL not proven" in result["summary"]
    assert not footprint.left()


@pytest.mark.live
@pytest.mark.slow
def test_weights_reach_both_workers_of_a_server(footprint, customised, tmp_path):
    (receivers := tmp_path / "receivers").mkdir()
    action = f"lambda tensor: [os.makedirs(f'{receivers}/{{os.getpid()}}', exist_ok=True), tensor][1]"
    env = customised(ON_RECEIVING.format(action=action))
    result = check("--only", "broadcast", "--tp", 2, "--python", job_python(), env=env).check("broadcast")
    assert (result["status"], result["layout"]["tp"], len(list(receivers.iterdir()))) == ("pass", 2, 2), result
    assert not footprint.left()


@pytest.mark.live
@pytest.mark.slow
def test_it_fails_when_the_weights_do_not_arrive(footprint, customised):
    env = customised(ON_RECEIVING.format(action="lambda tensor: tensor.fill_(1)"))
    run = check("--only", "broadcast", "--python", job_python(), env=env)
    result = run.check("broadcast")
    assert (run.code, run.causes("fail"), result["failed_stage"]) == (1, ["weight-sync-mismatch"], "load")
    assert result["logprob"]["before"] == result["logprob"]["changed"]
    assert not footprint.left()


@pytest.mark.live
@pytest.mark.slow
def test_a_timeout_is_an_error_that_names_the_stage(footprint, customised, setenv):
    setenv(customised(NEVER_START))
    with open_context(Options(python=job_python())) as context:
        choose_setup(context)  # reads the machine before the short deadline begins
        outcome = sync_with_throwaway(replace(context, deadline=Deadline.after(2)))
    assert outcome.status == "error" and "ran out of time at stage 'start'" in outcome.summary
    wait_until(lambda: not footprint.left(), "the last of the run to go")


@pytest.mark.live
@pytest.mark.slow
def test_nothing_is_left_after_ctrl_c(footprint):
    with start_doctor("--only", "broadcast", "--python", job_python(), env=footprint.env) as doctor:
        wait_until(footprint.server, "the server's process")
        doctor.send_signal(signal.SIGINT)
    assert doctor.returncode != 0
    wait_until(lambda: not footprint.left(), "the last of the run to go")


@pytest.mark.live
@pytest.mark.slow
def test_nothing_is_left_after_sigkill_in_mid_broadcast(footprint, customised, tmp_path):
    reached = tmp_path / "reached"
    # A lone worker needs no shared memory, so it is given some as several would have.
    action = f"lambda _: [SharedMemory(create=True, size=64), os.mkdir({str(reached)!r}), time.sleep(900)]"
    code = "from multiprocessing.shared_memory import SharedMemory" + ON_RECEIVING.format(action=action)
    with start_doctor("--only", "broadcast", "--python", job_python(), env=customised(code)) as doctor:
        wait_until(lambda: reached.exists() or doctor.poll() is not None, "the broadcast", 700)
        shared = footprint.shared_memory()
        doctor.kill()
    wait_until(lambda: not footprint.left(), "the last of the run to go")
    assert shared and not any(map(os.path.exists, shared))


def test_without_vllm_it_is_a_skip_that_says_so(python):
    result = rldoctor.check(only="broadcast", python=python())["broadcast"]
    assert result.status == "skip" and "has no vLLM" in result.summary


@pytest.mark.slow
@pytest.mark.parametrize(
    ("raised", "status", "causes"),
    [
        (
            "ImportError('vllm/_C.abi3.so: undefined symbol: _ZN3c106detail14torchCheckFail')",
            "fail",
            ["package-mismatch"],
        ),
        ("ValueError('this tiny model is not to my taste')", "error", []),
    ],
)
def test_a_server_that_cannot_start_fails_only_if_the_job_would_too(tmp_path, raised, status, causes):
    python = python_with(tmp_path, vllm="0.32.0+cpu")
    (package := next(tmp_path.glob("lib/*/site-packages")) / "vllm").mkdir()
    (package / "__init__.py").write_text(f"raise {raised}\n")
    result = rldoctor.check(only="broadcast", python=python)["broadcast"]
    assert (result.status, [finding.cause for finding in result.findings]) == (status, causes)
    assert result.data["failed_stage"] == "start"
    assert causes or result.details == ["ValueError: this tiny model is not to my taste"]


@pytest.mark.parametrize(
    ("file", "raised", "ours"),
    [
        ("/x/rldoctor_probes/vllm_gloo_engine.py", "ImportError: cannot import name 'Engine' from 'vllm'", True),
        ("/x/rldoctor/probes/sync_groups.py", "TypeError: got an unexpected keyword argument 'src'", True),
        ("/x/rldoctor/probes/sync_groups.py", "RuntimeError: NCCL error: unhandled system error", False),
        ("/x/vllm/platforms/cuda.py", "ImportError: libcudart.so.12: cannot open shared object file", False),
    ],
)
def test_a_break_in_our_code_is_told_from_the_jobs(file, raised, ours):
    lines = ["Traceback (most recent call last):", f'  File "{file}", line 3, in load', "    raise KeyError(x)", raised]
    assert broke_in_our_code("".join(f"(Worker pid=7) ERROR {line}\n" for line in lines)) is ours


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ([Card(used_gib=70), Card(), Card()], "1,2"),
        ([Card(), Card(), SPLIT], "0,1"),
        ([SPLIT], "0"),
        ([Card(error=GPU_IS_LOST), Card()], "GPU-"),
    ],
)
def test_vllm_is_shown_gpus_by_number_where_that_is_safe(python, setenv, cards, expected):
    setenv(gpu_machine(*cards))
    with open_context(Options(python=python())) as context:
        assert env_on(context, usable_gpus(context))["CUDA_VISIBLE_DEVICES"].startswith(expected)


@pytest.fixture
def choose(python, setenv):
    def run(cards, versions=None, **options):
        setenv(gpu_machine(*cards))
        with open_context(Options(python=python(**versions or {"vllm": "0.32.0"}), **options)) as context:
            return choose_setup(context)

    return run


def test_a_cuda_build_with_no_free_gpu_is_a_skip_that_names_them(choose):
    assert "GPU 0 and 1 are occupied" in choose([Card(used_gib=70), Card(used_gib=9)])


def test_a_vllm_that_takes_no_uuid_is_not_started_on_one(choose, setenv):
    setenv(CUDA_VISIBLE_DEVICES=uuid(0, 1))
    assert "takes GPUs only by number" in choose([SPLIT], {"vllm": "0.23.0"})
    assert [gpu.uuid for gpu in choose([SPLIT], {"vllm": "0.24.0"})[0].gpus] == [uuid(0, 1)]


@pytest.mark.parametrize(
    ("capability", "vllm", "triton"), [((10, 0), "0.32.0", True), ((10, 0), "0.11.0", True), ((9, 0), "0.32.0", False)]
)
def test_the_server_compiles_no_flashinfer_and_takes_few_blocks(choose, tmp_path, capability, vllm, triton):
    setup, _ = choose([Card(capability=capability)], {"vllm": vllm})
    words = [*setup.arguments(tmp_path, 8000), *setup.variables().values()]
    assert ("TRITON_ATTN" in words, "--num-gpu-blocks-override" in words) == (triton, True)


def test_a_cpu_build_takes_two_workers_at_most_and_no_pipeline(choose):
    setup, _ = choose([], {"vllm": "0.32.0+cpu"}, tp=4, pp=2)
    assert (setup.tp, setup.pp) == (2, 1)


def test_one_free_gpu_means_gloo(choose):
    setup, sender = choose([Card(used_gib=70), Card()])
    assert (setup.transport, [gpu.index for gpu in setup.gpus], sender) == (Transport.GLOO, [1], None)


def test_the_server_takes_as_much_of_the_layout_as_the_free_gpus_allow(choose):
    setup, sender = choose([Card(used_gib=70), *[Card()] * 7], tp=4, pp=2, executor="mp")
    assert (setup.transport, setup.tp, setup.pp, setup.executor) == (Transport.VLLM, 3, 2, "mp")
    assert ([gpu.index for gpu in setup.gpus], sender.index) == ([1, 2, 3, 4, 5, 6], 7)


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        ("trl vllm-serve --model m --tensor_parallel_size 2", SERVER),
        ("sglang serve --model-path m --tp 2", SGLANG),
    ],
)
def test_the_server_is_of_the_jobs_kind(choose, command, kind):
    versions = {"vllm": "0.15.1", "trl": "1.0.0", "sglang": "1.0.1"}
    assert choose([Card()] * 2, versions, command=tuple(command.split()))[0].kind is kind
