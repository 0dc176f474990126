import pytest

from rldoctor.logs import explain_paths, explain_text
from tests.logs.samples import (
    ACTOR_DIED,
    CHILD_FAILED,
    DISK_FULL,
    FINISH,
    GPU_OOM,
    HEALTHY,
    KERNEL_KILL,
    LAUNCH,
    NOVEL,
    PEER_CLOSED,
    STORE_TIMEOUT,
    TIME_LIMIT,
    bar,
    caught,
    cause_of,
    prefixed,
    root_of,
    steps,
    traceback,
)

WAIT = "INFO:trl.extras.vllm_client:Server is not up yet. Retrying in 2.0 seconds...\n"
DRIVER, WORKER = "(TaskRunner pid=1) ", "(WorkerDict pid=2) "


def test_a_healthy_log_shows_no_failure():
    explanation = explain_text(HEALTHY + FINISH)
    assert (explanation.root_cause, explanation.exit_code, explanation.finished) == (None, 0, True)


@pytest.mark.parametrize("prefix", ["", "[rank2]: ", WORKER, "2: "])
def test_an_error_is_survived_if_the_same_process_makes_progress(prefix):
    explanation = explain_text(caught(GPU_OOM, prefix) + steps(1, prefix))
    assert explanation.root_cause is None
    assert [(other.cause, other.is_failure) for other in explanation.other] == [("gpu-oom", False)]


def test_a_survived_error_does_not_explain_a_later_symptom():
    assert cause_of(caught(GPU_OOM), steps(), traceback(PEER_CLOSED)) == "peer-died"
    assert cause_of(caught(GPU_OOM), steps(), traceback(NOVEL)) == "unknown"


@pytest.mark.parametrize(
    ("dead", "alive"),
    [
        ("[rank2]: ", "[rank0]: "),
        ("[rank2]: ", ""),
        ("", WORKER),
        ("2: ", "0: "),
    ],
)
def test_an_uncaught_exception_is_not_lost_because_other_processes_print_on(dead, alive):
    log = traceback(GPU_OOM, dead) + steps(50, alive)
    assert cause_of(log) == "gpu-oom"
    assert root_of(log, traceback(PEER_CLOSED, alive)).confidence == "high"


@pytest.mark.parametrize("kill", [KERNEL_KILL, "slurmstepd: error: Detected 1 oom_kill event in StepId=5.0."])
def test_nobody_survives_a_kill(kill):
    assert cause_of(kill, "\n", steps(50), traceback(PEER_CLOSED)) == "host-oom"


def test_a_redrawn_bar_is_no_progress():
    assert cause_of(bar(11), traceback(GPU_OOM), bar(12)) == "gpu-oom"
    assert cause_of(bar(11), caught(GPU_OOM), bar(12), bar(13)) is None


def test_a_bar_glued_to_a_traceback_hides_nothing():
    assert root_of(bar(3).rstrip(), traceback(NOVEL, "[rank1]: ")).process == "rank 1"


def test_a_servers_requests_do_not_excuse_the_trainer():
    served = 'INFO:     10.0.0.1:5 - "POST /generate/ HTTP/1.1" 200 OK\n'
    assert cause_of(traceback(GPU_OOM), served) == "gpu-oom"
    assert cause_of(caught(NOVEL, "ERROR 03-01 10:00:00 [serving.py:9] "), served) is None


def test_one_late_line_does_not_excuse_the_error_that_the_launcher_reports():
    assert cause_of(traceback(GPU_OOM), steps(1), CHILD_FAILED) == "gpu-oom"


def test_a_retry_that_succeeded():
    assert cause_of(WAIT, WAIT, "INFO:trl.extras.vllm_client:Server is up!\n") is None
    assert cause_of(WAIT, WAIT) == "server-unreachable"
    assert cause_of(caught(DISK_FULL), "Retry 2 succeeded\n") is None
    assert cause_of(caught(DISK_FULL), "Retrying in 5 s\n", traceback(NOVEL)) == "unknown"
    assert cause_of(caught(DISK_FULL), "Retrying in 5 s\n", traceback(DISK_FULL)) == "disk-full"


@pytest.mark.parametrize(
    "warning",
    [
        f"WARNING 03-01 10:00:00 [tuner.py:5] {GPU_OOM} Falling back to a smaller batch\n",
        caught("ImportError: No module named 'deep_ep'", "WARNING 03-01 10:00:00 [plugins.py:5] "),
        "/env/x.py:8: RuntimeWarning: Could not read the version:\nModuleNotFoundError: No module named 'x._version'\n",
        "UserWarning: can't load the extension:\n" + caught("ModuleNotFoundError: No module named 'deep_ep'"),
        "Exception ignored in: <function Pool.__del__ at 0x7f>\n" + caught("AttributeError: gone"),
    ],
)
def test_a_warning_is_not_the_cause(warning):
    assert cause_of(warning) is None
    assert NOVEL in root_of(warning, traceback(NOVEL)).evidence[0].text


@pytest.mark.parametrize(
    "sample",
    [
        f"[prompt] What does this mean?\n{traceback(GPU_OOM)}[response] It means\n{DISK_FULL}\n[score] 1.0",
        f"<think>\nIf I run it:\n{traceback(GPU_OOM)}</think>",
        f"Completion: you will see {GPU_OOM}",
        f"{{'prompt': 'help', 'completion': '{GPU_OOM}'}}",
        f"│ Why did it die? │ {GPU_OOM} │ 1.00 │",
        f"<tool_response>\n{traceback(GPU_OOM)}</tool_response>",
        f"<think>Hm.</think>\n{GPU_OOM} That is what it prints.\n<|im_end|>",
        f"--- completion 3 ---\n{GPU_OOM} That is what it prints.\n--- reward: 0.5 ---",
        f"Response: Sure, that is {GPU_OOM}",
        f'step 5 | completion="it says {GPU_OOM}"',
        f"{steps(1)}If you see {GPU_OOM} then use a smaller batch.",
        f"+ grep -q '{GPU_OOM}' last.log",
    ],
)
@pytest.mark.parametrize("prefix", ["", WORKER])
def test_what_the_model_wrote_is_not_evidence(sample, prefix):
    assert cause_of(prefixed(prefix, sample)) is None
    assert cause_of(prefixed(prefix, sample), traceback(PEER_CLOSED, prefix)) == "peer-died"


def test_a_crash_in_the_middle_of_a_sample_is_real():
    assert cause_of(prefixed(WORKER, "[response] So the answer"), traceback(GPU_OOM, WORKER)) == "gpu-oom"


@pytest.mark.parametrize(
    "restart",
    [LAUNCH, "+ torchrun --nproc-per-node 2 train.py\n", "=== Attempt 2 ===\n", HEALTHY.partition("\n")[0] + "\n"],
)
def test_an_earlier_attempt_is_not_the_cause(restart):
    first = traceback(GPU_OOM, "[rank1]: ") + CHILD_FAILED + restart
    assert cause_of(first, steps()) is None
    assert cause_of(first, traceback(DISK_FULL, "[rank0]: "), CHILD_FAILED) == "disk-full"
    assert cause_of(first, traceback(STORE_TIMEOUT, "[rank0]: ")) == "rendezvous-timeout"
    assert cause_of(first) == "gpu-oom"


def test_a_requeued_job_needs_no_banner():
    assert cause_of(steps(), TIME_LIMIT, traceback(PEER_CLOSED, "[rank1]: "), steps(start=6)) is None


def test_another_nodes_launch_is_no_new_attempt():
    assert cause_of(traceback(GPU_OOM, "[rank1]: "), LAUNCH, traceback(STORE_TIMEOUT, "[rank8]: ")) == "gpu-oom"


def test_torchruns_earlier_attempt_folders_are_not_the_cause(tmp_path):
    for attempt, rank, text in [
        (0, 0, traceback(GPU_OOM)),
        (1, 0, traceback(PEER_CLOSED)),
        (1, 3, traceback(DISK_FULL)),
    ]:
        folder = tmp_path / f"attempt_{attempt}" / str(rank)
        folder.mkdir(parents=True)
        (folder / "stderr.log").write_text(text)
    root = explain_paths([tmp_path]).root_cause
    assert (root.cause, root.process) == ("disk-full", "rank 3")


def test_an_actor_that_logs_the_same_error_each_step_is_catching_it():
    routine = "".join(caught(NOVEL, WORKER) + steps(1, DRIVER, step) for step in range(4))
    assert cause_of(routine) is None
    assert cause_of(routine, caught(NOVEL, WORKER), traceback(ACTOR_DIED)) == "peer-died"


def test_the_noise_of_shutting_down_is_no_failure_but_a_failed_save_is():
    assert (
        cause_of(steps(), FINISH, "ERROR 03-01 10:00:00 [client.py:9] Engine core proc E0 died unexpectedly\n") is None
    )
    assert cause_of(steps(), FINISH, traceback(DISK_FULL)) == "disk-full"


def test_one_ranks_finish_does_not_excuse_anothers_crash(tmp_path):
    assert cause_of(traceback(GPU_OOM, "[rank1]: "), steps(), FINISH) == "gpu-oom"
    (tmp_path / "rank0.log").write_text(steps() + FINISH)
    (tmp_path / "rank1.log").write_text(caught(NOVEL))
    assert explain_paths([tmp_path]).root_cause.process == "rank 1"


def test_standard_output_can_show_that_standard_errors_traceback_was_caught(tmp_path):
    (tmp_path / "job.err").write_text(caught(NOVEL))
    (tmp_path / "job.out").write_text(steps() + FINISH)
    assert explain_paths([tmp_path]).root_cause is None


def test_a_clue_counts_only_if_the_job_then_fails():
    clue = "[W301 10:00:00.1 socket.cpp:755] [c10d] The IPv6 network addresses of (box, 1) cannot be retrieved "
    clue += "(gai error: -2 - Name or service not known).\n"
    timeout = "DistNetworkError: The client socket has timed out after 300s while trying to connect to (box, 1)."
    assert cause_of(clue) is None
    assert cause_of(clue, traceback(GPU_OOM)) == "gpu-oom"
    root = root_of(clue, traceback(timeout))
    assert (root.cause, root.confidence) == ("hostname-resolution", "medium")


def test_a_well_known_warning_is_called_harmless():
    warning = "[rank0]:[W301 10:00:00.1 ProcessGroupNCCL.cpp:1496] Warning: WARNING: destroy_process_group() was not "
    (other,) = explain_text(warning + "called before program exit, which can leak resources.").other
    assert "harmless" in other.message.lower()


@pytest.mark.parametrize("farewell", ["Training finished at 10:04\n", "Job 'raysubmit_x' succeeded\n"])
def test_a_scripts_farewell_does_not_excuse_the_crash_before_it(farewell):
    assert cause_of(steps(), traceback(NOVEL), farewell) == "unknown"
    assert cause_of(steps(), GPU_OOM, "\n", farewell) == "gpu-oom"
    assert cause_of(caught(NOVEL, WORKER), steps(), farewell) is None


def test_a_dead_engines_last_statistics_are_no_progress():
    error = caught(GPU_OOM, "ERROR 03-01 10:00:00 [core.py:9] ") + "ERROR 03-01 10:00:00 [llm.py:9] EngineDeadError\n"
    assert cause_of(error, "INFO 03-01 10:00:05 [loggers.py:1] Avg generation throughput: 12.5 tokens/s\n") == "gpu-oom"


def test_a_bar_that_has_leapt_ahead_is_progress():
    assert cause_of(bar(11), caught(NOVEL), bar(40)) is None
    assert cause_of(caught(NOVEL), bar(100)) is None


def test_a_reporters_own_words_count_where_there_is_nothing_else():
    assert root_of(f"Hello, I get `{GPU_OOM}`").confidence == "medium"
    assert cause_of(f"I first had `{GPU_OOM}`\n", traceback(NOVEL)) == "unknown"


def test_a_metric_called_error_is_no_failure():
    assert cause_of(steps(), "error: 0.0213\n") is None


@pytest.mark.parametrize(
    "command", ["", "+ python merge.py --from out/train\n", "Automatically detected platform cuda.\n"]
)
@pytest.mark.parametrize(("error", "cause"), [(GPU_OOM, "gpu-oom"), (NOVEL, "unknown")])
def test_a_later_command_that_misses_the_jobs_output_is_not_the_cause(command, error, cause):
    missing = traceback("FileNotFoundError: [Errno 2] No such file or directory: 'out/final/config.json'")
    assert cause_of(steps(), traceback(error, "[rank1]: "), CHILD_FAILED, command, missing) == cause


@pytest.mark.parametrize(("later", "cause"), [("02 09:00", "disk-full"), ("01 10:01", "gpu-oom")])
def test_a_long_silence_parts_two_runs_in_one_file(later, cause):
    first, second = "2026-03-01 10:00:00 INFO loading\n", f"2026-03-{later}:00 INFO loading\n"
    assert cause_of(first, traceback(GPU_OOM), second, traceback(DISK_FULL)) == cause


def test_two_steps_after_the_launcher_gave_up_are_a_new_attempt():
    first = traceback(GPU_OOM, "[rank1]: ") + CHILD_FAILED
    assert cause_of(first, steps(2), traceback(DISK_FULL, "[rank0]: ")) == "disk-full"
    assert cause_of(first, steps(1), traceback(DISK_FULL, "[rank0]: ")) == "gpu-oom"


def test_what_an_actor_printed_long_before_is_not_the_cause_unless_it_is_missed():
    assert cause_of(caught(NOVEL, WORKER), steps(9, DRIVER)) is None
    assert cause_of(caught(GPU_OOM, WORKER), steps(9, DRIVER), TIME_LIMIT) == "scheduler-kill"
    root = root_of(caught(GPU_OOM, WORKER), steps(9, DRIVER), traceback(ACTOR_DIED))
    assert (root.cause, root.confidence) == ("gpu-oom", "medium")


def test_an_actors_error_after_the_end_counts_if_the_driver_dies():
    assert cause_of(steps(), FINISH, caught(GPU_OOM, WORKER)) is None
    assert cause_of(steps(), FINISH, caught(GPU_OOM, WORKER), traceback(ACTOR_DIED)) == "gpu-oom"


@pytest.mark.parametrize(("ending", "has_failed"), [(FINISH, False), ("", True)])
@pytest.mark.parametrize(
    "last_words", [TIME_LIMIT.replace("JOB 77", "STEP 77.0").replace(" DUE TO TIME LIMIT", ""), caught(PEER_CLOSED)]
)
def test_a_server_is_stopped_once_the_trainer_has_finished(tmp_path, last_words, ending, has_failed):
    (tmp_path / "trainer.log").write_text(steps() + ending)
    (tmp_path / "server.log").write_text(HEALTHY + last_words)
    assert bool(explain_paths([tmp_path]).root_cause) == has_failed


@pytest.mark.parametrize(
    ("day", "victim", "error", "cause"),
    [
        ("Mar  1", "python", PEER_CLOSED, "host-oom"),
        ("Feb 23", "python", PEER_CLOSED, "peer-died"),
        ("Mar  1", "chrome", PEER_CLOSED, "host-oom"),
        ("Mar  1", "chrome", DISK_FULL, "disk-full"),
    ],
)
def test_the_kernels_log_counts_only_where_it_may_be_about_this_job(tmp_path, day, victim, error, cause):
    (tmp_path / "dmesg.txt").write_text(f"[Sun {day} 09:59:00 2026] Out of memory: Killed process 4242 ({victim})\n")
    (tmp_path / "job.log").write_text(traceback(error, "2026-03-01 10:00:00 "))
    assert explain_paths([tmp_path]).root_cause.cause == cause


@pytest.mark.parametrize("prefix", ["", WORKER])
@pytest.mark.parametrize(
    "text",
    [
        "/bin/sh: line 1:   812 Killed                  python3 answer.py",
        "bash: line 1:   812 Segmentation fault      (core dumped) ./answer",
        "job.sh: line 3: module: command not found",
        traceback("MemoryError", file="/tmp/tmpk2a/answer.py"),
    ],
)
def test_a_side_programs_death_is_no_failure_if_the_job_goes_on(prefix, text):
    assert cause_of(prefixed(prefix, text), steps(1, DRIVER)) is None
    assert cause_of(steps(1, DRIVER), prefixed(prefix, text), traceback(DISK_FULL)) == "disk-full"


def test_a_part_of_the_job_is_no_side_program():
    assert cause_of("bash: line 1:   812 Killed                  vllm serve m\n", steps(1, DRIVER)) == "host-oom"


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("(SandboxWorker pid=3) Killed\n", "host-oom"),
        ("(RewardLoopWorker pid=3) free(): invalid pointer\n", "native-crash"),
        (caught("ValueError: This model's maximum context length is 512 tokens.", WORKER), "context-overflow"),
    ],
)
def test_what_befell_one_sample_counts_only_if_training_stops(error, cause):
    assert cause_of(error, steps(5, DRIVER)) is None
    assert cause_of(steps(5, DRIVER), error, traceback(ACTOR_DIED)) == cause
    assert cause_of(error, steps(5, DRIVER), traceback(ACTOR_DIED)) == "peer-died"


def test_deepspeed_stopping_its_ranks_is_a_failure_unless_a_new_launch_follows():
    stop = "[2026-03-01 10:00:00,000] [INFO] [launch.py:319:sigkill_handler] Killing subprocess 71\n"
    stop += "[2026-03-01 10:00:01,000] [ERROR] [launch.py:325:sigkill_handler] ['python'] exits with return code = 1\n"
    launch = "[2026-03-01 10:05:00,000] [INFO] [launch.py:146:main] WORLD INFO DICT: {'localhost': [0, 1]}\n"
    assert cause_of(launch.replace("10:05", "09:05"), steps(), stop) == "peer-died"
    assert cause_of(steps(), stop, launch, steps()) is None


def test_one_retry_in_a_short_log_is_no_failure():
    retry = "'(ReadTimeoutError())' thrown while requesting HEAD https://hub.example/a/b/resolve/main/config.json\n"
    saved = "2026-03-01 10:00:02,000 - INFO - Saved the model's config\n"
    assert cause_of(retry, saved) is None
    assert cause_of((retry + "Retrying in 1s [Retry 1/5].\n" + saved) * 2) is None
    assert cause_of(*(f"{retry}Retrying in 1s [Retry {number}/5].\n" for number in (1, 2, 3))) == "model-access"


def retries(*tries):
    return "".join(f"Judge call: APIConnectionError: Connection error. Retry {number} of 9.\n" for number in tries)


def test_a_log_that_ends_in_ever_more_retries_is_stuck_on_its_server():
    root = root_of(steps(), retries(1, 1, 2, 2, 3))
    assert (root.cause, root.confidence) == ("server-unreachable", "medium")


def test_a_burst_of_first_retries_and_retries_that_end_are_no_failure():
    assert cause_of(steps(), retries(*[1] * 30, 2)) is None
    assert cause_of(steps(), retries(1, 2, 3), steps(1, start=6)) is None
