"""Pieces from which the tests build logs."""

from rldoctor.logs import explain_text

GPU_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.50 GiB."
DISK_FULL = "OSError: [Errno 28] No space left on device: '/ckpt/step_9/model.bin'"
NOVEL = "FrobnicationError: the quux is out of alignment"
PEER_CLOSED = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.4]:38032"
STORE_TIMEOUT = "torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients. 1/2 clients joined."
KERNEL_KILL = "[81234.500000] Out of memory: Killed process 4242 (python) total-vm:900000kB, anon-rss:800000kB"
TIME_LIMIT = "slurmstepd: error: *** JOB 77 ON gpu-1 CANCELLED AT 2026-03-01T10:00:00 DUE TO TIME LIMIT ***\n"
ACTOR_DIED = "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task."
LAUNCH = "W0301 10:00:00.100000 900 torch/distributed/run.py:792] Setting OMP_NUM_THREADS environment variable to 1\n"
CHILD_FAILED = """\
E0301 10:00:30.000000 900 torch/distributed/elastic/api.py:869] failed (exitcode: 1) local_rank: 1 (pid: 7)
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
"""
FINISH = "{'train_runtime': 812.4, 'train_loss': 0.002, 'epoch': 1.0}\n"
HEALTHY = """\
INFO 03-01 10:00:01 [__init__.py:244] Automatically detected platform cuda.
INFO:     10.1.1.7:40112 - "POST /generate/ HTTP/1.1" 200 OK
INFO:     10.1.1.7:40112 - "POST /update_named_param/ HTTP/1.1" 200 OK
INFO:     10.1.1.7:40112 - "POST /v1/completions HTTP/1.1" 200 OK
INFO:     10.1.1.7:40112 - "GET /health/ HTTP/1.1" 200 OK
INFO 03-01 10:00:09 [loggers.py:111] Engine 000: Avg prompt throughput: 8.1 tokens/s, Avg generation throughput: 91.4 \
tokens/s, Running: 4 reqs, Waiting: 0 reqs, GPU KV cache usage: 3.1%, Prefix cache hit rate: 0.0%
[2026-03-01 10:00:10 TP0] Decode batch. #running-req: 8, #token: 900, token usage: 0.01, gen throughput (token/s): 77.1
(TaskRunner pid=70) step:3 - actor/pg_loss:0.01 - actor/grad_norm:0.3 - critic/score/mean:0.5 - \
perf/max_memory_allocated_gb:41.2 - perf/cpu_memory_used_gb:90.1 - response_length/mean:301.0 - timing_s/gen:14.1
{'loss': 0.01, 'grad_norm': 0.3, 'learning_rate': 1e-06, 'completions/mean_length': 90.0, 'reward': 0.5, 'epoch': 0.1}
Processed prompts: 100%|██████████| 8/8 [00:01<00:00,  7.1it/s, est. speed input: 90.1 toks/s, output: 800.2 toks/s]
gpu-1:700:700 [0] NCCL INFO AllReduce: opCount 1a sendbuff 0x7f00 recvbuff 0x7f00 count 8 datatype 7 op 0 root 0
"""


def traceback(error, prefix="", functions=("<module>", "work"), file="/env/site-packages/somelib/core.py"):
    frames = [line for name in functions for line in (f'  File "{file}", line 12, in {name}', "    go_on()")]
    return prefixed(prefix, "\n".join(["Traceback (most recent call last):", *frames, error]))


def caught(error, prefix=""):
    return traceback(error, prefix, functions=("work",))


def steps(number=5, prefix="", start=1):
    return "".join(f"{prefix}{{'loss': 0.{step:04}, 'epoch': 0.1}}\n" for step in range(start, start + number))


def bar(done):
    return f" {done}%|#    | {done}/100 [01:00<09:00,  6.00s/it]\n"


def prefixed(prefix, text):
    return "".join(f"{prefix}{line}\n" for line in text.splitlines())


def watchdog(rank, number=40, operation="ALLREDUCE"):
    return (
        f"[rank{rank}]:[E301 10:30:00.100000000 ProcessGroupNCCL.cpp:629] [Rank {rank}] Watchdog caught collective "
        f"operation timeout: WorkNCCL(SeqNum={number}, OpType={operation}, NumelIn=8, NumelOut=8, Timeout(ms)=600000) "
        "ran for 600031 milliseconds before timing out.\n"
    )


def root_of(*parts):
    return explain_text("".join(parts)).root_cause


def cause_of(*parts):
    root = root_of(*parts)
    return root and root.cause
