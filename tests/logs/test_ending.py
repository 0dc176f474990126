"""How a job ended, and what that ending can be traced to."""

import pytest

from rldoctor.logs import explain_paths, explain_text
from tests.logs.samples import (
    ACTOR_DIED,
    CHILD_FAILED,
    DISK_FULL,
    FINISH,
    GPU_OOM,
    LAUNCH,
    NOVEL,
    TIME_LIMIT,
    bar,
    caught,
    cause_of,
    root_of,
    steps,
    traceback,
)

DRIVER, WORKER = "(TaskRunner pid=1) ", "(WorkerDict pid=2) "
CTRL_C = traceback("KeyboardInterrupt", functions=("<module>", "generate"), file="/job/train.py")
HYDRA_FOOTER = "\nSet the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n"
# What a job may print at every step, and train on.
ROUTINE = [
    f"{WORKER}box:2:9 [0] net_ib.cc:5 NCCL WARN NET/IB : Unable to open device mlx5_3\n",
    f"{WORKER}WARNING 03-01 10:00:00 [cache.py:5] No cache, so starting cold. (Exception: {DISK_FULL})\n",
    caught("TypeError: cannot unpack non-iterable NoneType object", WORKER),
    caught(NOVEL, f"{WORKER}[rank0]:W0301 10:00:00.100000 2 torch/_inductor/codecache.py:10] [0/0] "),
    "(RewardWorker pid=3) ConnectionRefusedError: [Errno 111] Connection refused\n",
    f"{DRIVER}[CRITICAL] the batch has these keys: input_ids\n",
    "Error: the answer has no tag\n",
]


@pytest.mark.parametrize(
    ("last", "ending"),
    [
        (FINISH, "finished"),
        (traceback(GPU_OOM), "crashed"),
        (CHILD_FAILED, "crashed"),
        (FINISH + traceback(DISK_FULL), "crashed"),
        (TIME_LIMIT, "killed"),
        (CHILD_FAILED.replace("exitcode: 1", "exitcode: -9"), "killed"),
        (CTRL_C, "interrupted"),
        ("", "unknown"),
    ],
)
def test_the_ending(last, ending):
    assert explain_text(steps() + last).ending == ending


@pytest.mark.parametrize(
    "log",
    [
        CTRL_C,
        CTRL_C + traceback("AttributeError: the pool is gone", "[rank1]: ") + CHILD_FAILED,
        "[2026-03-01 10:00:00,000] [INFO] [launch.py:319:sigkill_handler] Killing subprocess 71\n" + CTRL_C,
        "W0301 10:00:00.1 9 torch/distributed/elastic/agent/server/api.py:7] Received 2 death signal\n" + CTRL_C,
        "srun: interrupt (one more within 1 sec to abort)\n" + TIME_LIMIT.replace(" DUE TO TIME LIMIT", ""),
    ],
)
def test_ctrl_c_is_no_failure_under_any_launcher(log):
    explanation = explain_text(steps() + log)
    assert (explanation.ending, explanation.root_cause, explanation.exit_code) == ("interrupted", None, 0)


def test_an_interrupted_job_is_told_where_it_was():
    assert "interrupted during rollout, at /job/train.py:12" in repr(explain_text(steps() + CTRL_C))


def test_what_a_job_was_stuck_in_at_ctrl_c_is_the_cause():
    assert cause_of("INFO:trl.extras.vllm_client:Server is not up yet. Retrying in 2.0 seconds...\n" * 3, CTRL_C) == (
        "server-unreachable"
    )
    assert cause_of(steps(), caught(GPU_OOM, WORKER), CTRL_C) == "gpu-oom"
    stuck = explain_text(CTRL_C.replace("generate", "check_server"))
    assert (stuck.ending, stuck.root_cause.cause) == ("interrupted", "server-unreachable")


def test_a_run_that_fails_after_an_interrupted_one_is_a_failure():
    assert cause_of(CTRL_C, traceback(GPU_OOM, file="/job/train.py"), HYDRA_FOOTER) == "gpu-oom"


def test_a_sigterm_is_not_traced_to_what_a_worker_caught():
    sigterm = "*** SIGTERM received at time=17 on cpu 3 ***\n"
    assert cause_of(LAUNCH, caught(NOVEL, WORKER), sigterm) == "scheduler-kill"
    assert cause_of(LAUNCH, sigterm, traceback(GPU_OOM, "[rank1]: ")) == "gpu-oom"


def test_the_interrupt_with_which_a_launcher_stops_a_failed_job_hides_nothing():
    explanation = explain_text(traceback(GPU_OOM, "[rank1]: ") + traceback("KeyboardInterrupt: terminated"))
    assert (explanation.ending, explanation.root_cause.cause) == ("crashed", "gpu-oom")


@pytest.mark.parametrize("routine", ROUTINE)
def test_a_healthy_log_raises_no_alarm_wherever_it_is_cut(routine):
    log = LAUNCH + bar(0) + "".join(routine + steps(1, DRIVER, step) for step in range(2))
    lines = log.splitlines(keepends=True)
    assert [count for count in range(len(lines) + 1) if cause_of(*lines[:count])] == []


@pytest.mark.parametrize("routine", ROUTINE)
def test_what_the_job_trained_past_explains_no_later_death(routine):
    log = LAUNCH + routine + steps(3, DRIVER)
    assert NOVEL in root_of(log, routine, traceback(NOVEL)).message
    assert cause_of(log, traceback(ACTOR_DIED)) == "peer-died"


def test_a_trackers_own_log_is_not_the_jobs(tmp_path):
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb/debug-internal.log").write_text(traceback(DISK_FULL))
    (tmp_path / "job.log").write_text(steps())
    assert explain_paths([tmp_path]).root_cause is None


@pytest.mark.parametrize("after", ["\n-----\nJob 'raysubmit_x' failed\n-----\n", steps(30), steps(30, WORKER)])
def test_a_fatal_traceback_is_not_lost_to_what_is_printed_after_it(after):
    assert NOVEL in root_of(bar(1), traceback(NOVEL), after).message


def test_the_last_of_several_runs_of_a_program_is_cited():
    runs = [caught(error) + HYDRA_FOOTER for error in (GPU_OOM, DISK_FULL, NOVEL)]
    explanation = explain_text("".join(runs))
    assert NOVEL in explanation.root_cause.message
    assert all("earlier attempt" in other.message for other in explanation.other)


def test_the_users_innermost_frame_leads_the_evidence():
    frames = [
        ("/env/site-packages/trl/trainer/x.py", "step"),
        ("/job/learner.py", "log"),
        ("/env/site-packages/pandas/a.py", "f"),
    ]
    log = "".join(f'  File "{file}", line 7, in {function}\n    go()\n' for file, function in frames)
    root = root_of("Traceback (most recent call last):\n", log, "ValueError: All arrays must be of the same length\n")
    assert (root.cause, root.location) == ("user-code", "/job/learner.py:7")
    assert "/job/learner.py" in root.evidence[0].text


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("/job/verl/trainer/ppo/ray_trainer.py", "user-code"),
        ("/env/site-packages/trl/trainer/a.py", "package-mismatch"),
    ],
)
def test_the_users_code_is_told_by_its_path_and_not_by_a_class_name(file, cause):
    assert cause_of(traceback("AttributeError: 'GRPOTrainer' object has no attribute 'beta'", file=file)) == cause


@pytest.mark.parametrize(("role", "cause"), [("kill", "unknown"), ("aftermath", "unknown"), ("origin", "reaped")])
def test_a_sites_cause_ranks_by_its_role(tmp_path, role, cause):
    fields = f'id = "reaped"\ntitle = "T"\ngroup = "cluster"\nexplanation = "E"\nfix = "F"\nrole = "{role}"\n'
    variant = '[[variants]]\nname = "v"\nmessage = "M"\n[[variants.signatures]]\npattern = "job reaped"\nexample = "x"'
    (tmp_path / "ours.toml").write_text(fields + variant)
    log = traceback(NOVEL, "[rank1]: ") + "job reaped\n"
    assert explain_text(log, cause_folders=[str(tmp_path)]).root_cause.cause == cause


OPENING = "10:00:01 loading the run's settings from run_7.yaml\n"
MISSING = "FileNotFoundError: [Errno 2] No such file or directory: '/ckpt/final/model.bin'"


@pytest.mark.parametrize("prefix", ["", "[rank0]: "])
def test_a_run_that_opens_as_the_first_did_is_a_new_attempt(prefix):
    first = OPENING + traceback(GPU_OOM, prefix) + "\n"
    assert cause_of(first, OPENING, traceback(DISK_FULL, prefix)) == "disk-full"
    assert cause_of(first, OPENING, steps(1), FINISH) is None


def test_a_next_command_that_opens_alike_and_misses_the_jobs_output_is_no_new_attempt():
    assert cause_of(OPENING, traceback(GPU_OOM), OPENING, traceback(MISSING)) == "gpu-oom"


def test_a_routine_line_opens_no_new_attempt():
    assert cause_of(OPENING * 50, traceback(GPU_OOM), OPENING, traceback(DISK_FULL)) == "gpu-oom"


def test_a_process_that_dies_twice_leaves_doubt():
    root = root_of(traceback(GPU_OOM), traceback(DISK_FULL))
    assert (root.cause, root.confidence) == ("gpu-oom", "medium")


def test_a_second_death_that_nothing_knows_leaves_doubt_only_if_the_program_is_the_same():
    assert root_of(traceback(GPU_OOM), traceback(NOVEL)).confidence == "medium"
    assert root_of(traceback(GPU_OOM), traceback(NOVEL, file="/work/plot.py")).confidence == "high"


def test_a_tools_answer_at_the_end_of_a_log_is_not_the_programs_last_word():
    start = LAUNCH + "Loading the tools\n"
    assert cause_of(start, "Error: no such order\n") == "unknown"
    assert cause_of(start, "Tool result:\n   Error: no such order\n") is None


def test_sagemakers_prefix_names_the_rank():
    root = root_of(traceback(NOVEL, "[1,mpirank:3,algo-2]<stderr>:", file="/work/train.py"))
    assert (root.cause, root.process) == ("user-code", "rank 3")


def test_a_rank_that_dies_after_its_program_did_leaves_doubt_but_two_ranks_do_not():
    later = traceback(DISK_FULL, "[rank1]: ")
    assert root_of(traceback(GPU_OOM), later).confidence == "medium"
    assert root_of(traceback(GPU_OOM, "[rank0]: "), later).confidence == "high"


FRESH_BAR = "  0%|          | 0/100 [00:00<?, ?it/s]\n"


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        (traceback(GPU_OOM), "gpu-oom"),
        (FRESH_BAR + traceback(NOVEL), "unknown"),
        (traceback(NOVEL), None),
        (FRESH_BAR.replace("00:00", "00:42") + traceback(NOVEL), None),
    ],
)
def test_a_run_that_fails_after_an_interrupted_one_is_told_from_what_ctrl_c_sets_off(after, cause):
    assert cause_of(CTRL_C, "\n", after) == cause


def test_a_kill_stays_after_the_error_above_it_though_buffered_output_has_an_earlier_stamp():
    stamped = "2026-03-01 10:{}:00,000 - INFO - working\n".format
    assert cause_of(stamped(20), traceback(GPU_OOM, "[rank1]: "), stamped(10), TIME_LIMIT) == "gpu-oom"


def test_a_time_limit_that_met_a_dead_program_leaves_doubt():
    assert root_of(traceback(ACTOR_DIED), HYDRA_FOOTER, TIME_LIMIT).confidence != "high"
