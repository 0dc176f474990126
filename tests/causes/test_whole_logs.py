"""A failure stays the root cause amid what real jobs print before it and after it."""

import pytest

from rldoctor.causes import Strength, load_catalogue
from rldoctor.logs import explain_text

START = """\
[W301 09:59:01.000 socket.cpp:204] [c10d] The hostname of the client socket cannot be retrieved. err=-3
df: /root/.triton/autotune: No such file or directory
Detected kernel version 5.4.0, which is below the recommended minimum of 5.5.0; this can cause the process to hang.
"""
# Each is the prefix of the process that fails, and what the rest of the job then prints.
AFTERMATHS = {
    "torchrun": (
        "[rank1]: ",
        """\
[rank0]: Traceback (most recent call last):
[rank0]:   File "/env/site-packages/torch/distributed/distributed_c10d.py", line 4635, in barrier
[rank0]: RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.4]:40211
[rank2]:[E ProcessGroupNCCL.cpp:629] [Rank 2] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=6)
W0301 10:40:14.201000 33 torch/distributed/elastic/multiprocessing/api.py:897] Sending process 34 closing signal SIGTERM
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
srun: error: node-1: task 0: Exited with exit code 1
""",
    ),
    "ray": (
        "(WorkerDict pid=4411) ",
        """\
(raylet) A worker died or was killed while executing a task by an unexpected system error. Worker PID: 4411. \
There are some potential root causes. (1) The process is killed by SIGKILL by OOM killer due to high memory usage.
Error executing job with overrides: ['data.truncation=error']
Traceback (most recent call last):
  File "/env/site-packages/verl/trainer/main_ppo.py", line 97, in run_ppo
    ray.get(runner.run.remote(config))
ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.
Job 'raysubmit_Qk2vXn81LbTzp4Ra' failed
""",
    ),
    "vllm": (
        "(EngineCore_DP0 pid=4411) ",
        """\
(APIServer pid=4400) Traceback (most recent call last):
(APIServer pid=4400)   File "/env/site-packages/vllm/v1/engine/utils.py", line 960, in wait_for_engine_startup
(APIServer pid=4400) RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}
UserWarning: resource_tracker: There appear to be 1 leaked semaphore objects to clean up at shutdown
""",
    ),
}
FAILURES = [
    (cause.id, signature.example)
    for cause in load_catalogue().values()
    for variant in cause.variants
    for signature in variant.signatures
    if signature.strength in (Strength.CERTAIN, Strength.LIKELY, Strength.GENERIC)
]


@pytest.mark.slow
@pytest.mark.parametrize(("prefix", "aftermath"), AFTERMATHS.values(), ids=list(AFTERMATHS))
def test_each_failure_outranks_its_aftermath(prefix, aftermath):
    wrong = []
    for cause, example in FAILURES:
        failure = "".join(f"{prefix}{line}\n" for line in example.splitlines())
        root = explain_text(START + failure + aftermath).root_cause
        if root is None or root.cause not in (cause, "known-bug"):
            wrong.append(f"{cause} gave {root and root.cause}: {example.splitlines()[-1]}")
    assert not wrong, "\n".join(wrong)
