import itertools

import pytest

from rldoctor.logs import explain_paths, explain_text
from tests.logs.samples import (
    ACTOR_DIED,
    CHILD_FAILED,
    DISK_FULL,
    GPU_OOM,
    KERNEL_KILL,
    LAUNCH,
    NOVEL,
    PEER_CLOSED,
    STORE_TIMEOUT,
    TIME_LIMIT,
    caught,
    cause_of,
    prefixed,
    root_of,
    steps,
    traceback,
    watchdog,
)

DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"
BECAUSE = "\nThe above exception was the direct cause of the following exception:\n\n"


def test_one_death_outranks_the_closed_connections_on_both_sides_of_it():
    closed = [traceback(PEER_CLOSED, f"[rank{rank}]: ") for rank in range(512) if rank != 77]
    host = "gpu-9:555:555 [5] NCCL INFO ncclCommInitRank comm 0x55aa rank 77 nranks 512 cudaDev 5 - Init COMPLETE\n"
    death = traceback(GPU_OOM, "[rank77]: ", ("<module>", "training_step", "backward"))
    explanation = explain_text("".join([host, *closed[:300], death, *closed[300:], CHILD_FAILED]))
    root = explanation.root_cause
    assert (root.cause, root.confidence) == ("gpu-oom", "high")
    assert (root.process, root.host, root.phase) == ("rank 77", "gpu-9", "update")
    (symptom,) = explanation.symptoms
    assert symptom.message.startswith("511 other ranks then lost their connection.")


def test_rays_folded_repeats_are_counted():
    log = traceback(GPU_OOM, "(Worker pid=1) ") + f"(Worker pid=2) {PEER_CLOSED} [repeated 6x across cluster]\n"
    assert explain_text(log).symptoms[0].message.startswith("7 other processes then lost")


@pytest.mark.parametrize(
    ("one", "other", "name"),
    [
        ("[rank1]: ", "[rank0]: ", "rank 1"),
        ("[812] [rank1]: ", "[813] [rank0]: ", "rank 1"),
        ("sweep-3 [stderr] Worker 1 @ 10h02> ", "sweep-3 [stderr] Worker 0 @ 10h03> ", "worker 1"),
        ("(head, rank=0, pid=77) [rank1]: ", "(head, rank=0, pid=77) [rank0]: ", "rank 1"),
        ("[default1]:", "[default0]:", "rank 1"),
        (" 1: ", "10: ", "task 1"),
        ("(Actor pid=11, ip=10.0.0.2) ", "(Actor pid=12) ", "Actor (pid 11)"),
        (
            "(Server pid=5) (Worker_TP1 pid=7) ERROR 03-01 10:00:00 [core.py:9] ",
            "(Server pid=5) ",
            "Worker_TP1 (pid 7)",
        ),
    ],
)
def test_tracebacks_that_are_interleaved_line_by_line_are_rebuilt(one, other, name):
    failing = traceback(NOVEL, one, ("<module>", "save_checkpoint")).splitlines(keepends=True)
    waiting = traceback(PEER_CLOSED, other, ("<module>", "generate")).splitlines(keepends=True)
    root = root_of(*itertools.chain.from_iterable(zip(waiting, failing, strict=True)))
    assert (root.cause, root.process, root.phase) == ("unknown", name, "checkpoint")
    assert root.evidence[0].text.endswith(NOVEL)


def test_the_first_exception_of_a_chain_decides():
    assert cause_of(caught(GPU_OOM), DURING, traceback(DISK_FULL)) == "gpu-oom"
    assert cause_of(caught(PEER_CLOSED), DURING, traceback(NOVEL)) == "peer-died"
    assert NOVEL in root_of(caught(NOVEL), BECAUSE, traceback("RuntimeError: could not start")).evidence[0].text


def test_an_error_that_ray_carries_to_the_driver_is_put_down_to_the_actor():
    header = "ray.exceptions.ActorDiedError: The actor died because of an error raised in its creation task, "
    header += "ray::Policy.__init__() (pid=321, ip=10.0.0.8, actor_id=ab)"
    root = root_of(traceback(header), caught(NOVEL).partition("\n")[2])
    assert (root.cause, root.process, root.host) == ("unknown", "Policy (pid 321)", "10.0.0.8")
    assert root.evidence[0].text == NOVEL


def test_stamps_order_lines_that_are_out_of_order():
    late = f"2026-03-01 10:05:00 [rank0]: {DISK_FULL}\n"
    early = f"2026-03-01 10:01:00 [rank1]: {GPU_OOM}\n"
    assert cause_of(late, early) == cause_of(early, late) == "gpu-oom"


def test_a_logger_in_another_zone_does_not_reorder_a_file():
    assert cause_of("2026-03-01 18:00:00 loading\n", traceback(NOVEL), "2026-03-01 10:00:09 ", TIME_LIMIT) == "unknown"


@pytest.mark.parametrize(
    ("early", "late"),
    [
        ("2026-03-01 10:01:00", "2026-03-01 10:05:00"),
        ("2026-12-31 23:59:00", "2027-01-01 00:01:00"),
        ("2026-03-01T12:01:00+02:00", "2026-03-01T10:05:00Z"),
    ],
)
def test_stamps_order_files(tmp_path, early, late):
    (tmp_path / "a.log").write_text(traceback(DISK_FULL, f"{late} "))
    (tmp_path / "b.log").write_text(traceback(GPU_OOM, f"{early} "))
    assert explain_paths([tmp_path]).root_cause.cause == "gpu-oom"


@pytest.mark.parametrize(("error", "cause"), [(NOVEL, "unknown"), (GPU_OOM, "gpu-oom")])
def test_without_stamps_a_timeout_in_one_file_yields_to_an_error_in_another(tmp_path, error, cause):
    (tmp_path / "a.log").write_text(traceback(STORE_TIMEOUT))
    (tmp_path / "b.log").write_text(traceback(error))
    assert explain_paths([tmp_path]).root_cause.cause == cause


@pytest.mark.parametrize("aftermath", [TIME_LIMIT, traceback(STORE_TIMEOUT, "[rank0]: "), "Killed\n", watchdog(0)])
def test_what_a_crash_leads_to_does_not_outrank_it(aftermath):
    assert cause_of(traceback(NOVEL, "[rank1]: "), aftermath) == "unknown"


def test_a_kill_explains_what_follows_it_but_not_a_hang_before_it():
    assert cause_of(TIME_LIMIT, traceback(PEER_CLOSED, "[rank1]: ")) == "scheduler-kill"
    assert cause_of(traceback(PEER_CLOSED, "[rank1]: "), TIME_LIMIT) == "scheduler-kill"
    assert cause_of(watchdog(0), TIME_LIMIT) == "collective-timeout"


def test_a_kernel_log_pasted_at_the_end_explains_the_job():
    root = root_of(traceback(PEER_CLOSED), CHILD_FAILED, KERNEL_KILL)
    assert (root.cause, root.process) == ("host-oom", "python (pid 4242)")


def test_the_servers_crash_outranks_the_trainers_wait():
    wait = "INFO:trl.extras.vllm_client:Server is not up yet. Retrying in 2.0 seconds...\n"
    assert cause_of(wait, traceback(NOVEL), wait, wait) == "unknown"


def test_a_symptom_alone_is_below_high_and_says_where_to_look():
    root = root_of(traceback(PEER_CLOSED))
    assert (root.cause, root.confidence) == ("peer-died", "medium")
    assert "host-oom" in root.likely_causes
    assert "dmesg" in root.fix
    assert root_of(CHILD_FAILED).confidence == "low"


def test_rays_list_of_possible_reasons_is_no_evidence():
    reasons = "Worker unexpectedly exits with a connection error code 2. End of file. There are some potential root "
    reasons += "causes. (1) The process is killed by SIGKILL by OOM killer due to high memory usage. (3) SIGSEGV\n"
    assert cause_of(traceback(ACTOR_DIED), reasons) == "peer-died"


def test_no_match_is_unknown_with_the_first_real_error():
    root = root_of(
        "ERROR 03-01 10:00:00 [x.py:1] odd\n", steps(2), traceback(NOVEL), traceback("KeyError: 3"), CHILD_FAILED
    )
    assert (root.cause, root.confidence, root.evidence[0].line) == ("unknown", "low", 9)


@pytest.mark.parametrize(
    "ending",
    [
        "terminate called after throwing an instance of 'Oddity'\n  what():  the widget is stuck\n",
        "[2026-03-01 10:00:00,001 C 7 7] widget.cc:12: the widget is stuck\n",
        "ERROR: the widget is stuck\nsrun: error: gpu-1: task 0: Exited with exit code 1\n",
        "Error: the widget is stuck\n",
        "mylib.errors.Oddity: the widget is stuck\n".join(traceback("@").split("@\n")),
    ],
)
def test_failures_without_a_familiar_exception_are_unknown_too(ending):
    root = root_of(LAUNCH, ending)
    assert root.cause == "unknown"
    assert "the widget is stuck" in root.evidence[0].text


def test_a_traceback_that_is_cut_off_is_a_failure_only_if_it_was_raising():
    assert cause_of(steps(), traceback("")) is None
    assert cause_of('  File "/env/a.py", line 5, in load\n    raise ValueError(f"no {thing}")\n') == "unknown"


def test_a_ranks_crash_counts_though_a_wrapper_relays_it_as_information():
    assert cause_of(caught(GPU_OOM, "2026-03-01 10:00:00,478 - wrapper - INFO - [rank0]: ")) == "gpu-oom"


@pytest.mark.parametrize(("file", "cause"), [("/job/run.py", "user-code"), ("/env/site-packages/a.py", "unknown")])
def test_a_slip_is_the_users_only_in_the_users_file(file, cause):
    assert cause_of(traceback("ZeroDivisionError: division by zero", file=file)) == cause


def test_an_unmatched_error_in_a_reward_function_is_the_users():
    root = root_of(
        traceback("ValueError: no answer tag", functions=("<module>", "format_reward"), file="/job/train.py")
    )
    assert (root.cause, root.confidence) == ("user-code", "medium")
    assert "format_reward" in root.message


def test_source_lines_in_a_traceback_are_not_evidence():
    log = traceback(NOVEL).replace("go_on()", 'if "CUDA out of memory. Tried to allocate" in str(error):')
    assert cause_of(log) == "unknown"
    assert cause_of("".join(line.lstrip() for line in log.splitlines(keepends=True))) == "unknown"


def test_ranks_that_never_arrived_are_named():
    root = root_of(*(watchdog(rank) for rank in range(8) if rank != 5))
    assert (root.cause, root.confidence) == ("collective-timeout", "medium")
    assert "Ranks 0-4, 6 and 7 waited in ALLREDUCE #40" in root.message
    assert "rank 5 never arrived" in root.message


def test_the_last_rank_is_missed_too_if_the_log_gives_the_world_size():
    assert "rank 3 never arrived" in root_of("world_size=4\n", *map(watchdog, range(3))).message


def test_a_rank_that_called_another_collective_is_named():
    root = root_of(watchdog(0), watchdog(2, operation="BROADCAST"), watchdog(1), watchdog(3))
    assert "rank 2 called BROADCAST #40" in root.message
    assert "never arrived" not in root.message


def test_a_rank_that_only_got_the_dump_signal_is_the_one_behind():
    behind = "[Rank 1] Received a dump signal due to a collective timeout. Last enqueued NCCL work: 39, last completed"
    assert "rank 1 never arrived." in root_of(watchdog(0), prefixed("[rank1]:", behind)).message


def test_the_fix_fits_the_framework_and_phase():
    def fix(file, function):
        return root_of(traceback(GPU_OOM, functions=("<module>", function), file=file)).fix

    in_update, in_wake_up = fix("/w/verl/workers/fsdp.py", "update_actor"), fix("/w/verl/workers/fsdp.py", "wake_up")
    in_trl = fix("/env/trl/trainer/grpo_trainer.py", "_generate_and_score_completions")
    assert len({in_update, in_wake_up, in_trl}) == 3
    assert "actor_rollout_ref" in in_update
    assert "actor_rollout_ref" not in in_trl


def test_the_abort_after_a_timeout_is_not_a_cause_of_its_own():
    abort = "*** SIGABRT received at time=17 on cpu 3 ***\nFatal Python error: Aborted\nAborted (core dumped)\n"
    assert cause_of(watchdog(0), abort) == "collective-timeout"


def test_a_heading_belongs_to_the_traceback_under_it():
    log = prefixed("ERROR 03-01 10:00:00 [core.py:9] ", "EngineCore failed to start.\n" + traceback(GPU_OOM))
    assert explain_text(log).symptoms == []
    assert cause_of("CRITICAL: the run failed\n", traceback(STORE_TIMEOUT)) == "rendezvous-timeout"


def test_a_killed_ranks_last_words_give_the_phase():
    root = root_of(
        "[rank1] step 4 loss 1.1; broadcasting weights\n", CHILD_FAILED.replace("exitcode: 1", "exitcode: -9")
    )
    assert (root.cause, root.process, root.phase) == ("host-oom", "rank 1", "weight-sync")


def test_a_killed_process_goes_by_its_global_rank():
    table = "[0]:\n  host      : gpu-3\n  rank      : 73 (local_rank: 1)\n  exitcode  : -9 (pid: 7)\n"
    root = root_of(CHILD_FAILED.replace("exitcode: 1", "exitcode: -9"), "=====\n" * 20, table)
    assert (root.cause, root.process, root.host) == ("host-oom", "rank 73", "gpu-3")


def test_srun_gives_the_host_of_a_task():
    root = root_of(traceback(GPU_OOM, "33: "), "srun: error: gpu-5: task 33: Exited with exit code 1\n")
    assert (root.process, root.host) == ("task 33", "gpu-5")


def test_an_exception_without_words_is_shown_with_its_code_or_its_next_line():
    assert "assert quux" in root_of(traceback("AssertionError").replace("go_on()", "assert quux")).message
    assert "the quux is gone" in root_of(traceback("RuntimeError:\nthe quux is gone")).message


def test_ranks_are_compared_after_gloos_timeout_too():
    error = "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 1800000ms for recv operation"
    error += " to complete"
    assert "rank 2 never arrived" in root_of(*(traceback(error, f"[rank{rank}]: ") for rank in (0, 1, 3))).message


def test_a_rank_whose_file_has_no_timeout_never_arrived(tmp_path):
    for rank in range(4):
        (tmp_path / f"rank{rank}.log").write_text(watchdog(rank) if rank < 3 else "loading\n")
    assert "rank 3 never arrived" in explain_paths([tmp_path]).root_cause.message


def test_one_ranks_report_does_not_accuse_all_the_others():
    assert "no word from ranks 0-6" in root_of(watchdog(7)).message


def test_an_exception_that_ray_could_not_rebuild_is_only_a_symptom():
    error = "TypeError: EngineBusyError.__init__() missing 1 required positional argument: 'load'"
    lost = traceback(error, functions=("from_ray_exception",), file="/env/site-packages/ray/exceptions.py")
    root = root_of(lost)
    assert (root.cause, root.confidence) == ("unknown", "low")
    assert "EngineBusyError" in root.fix
    assert cause_of(lost, traceback(GPU_OOM, "(WorkerDict pid=2) ")) == "gpu-oom"
