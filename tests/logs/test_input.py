import bz2
import gzip
import json
import lzma
import os
import random
import textwrap

import pytest
import zstandard

from rldoctor.core.errors import InputError
from rldoctor.logs import explain_paths, reading, sources
from tests.logs.samples import GPU_OOM, NOVEL, PEER_CLOSED, prefixed, steps, traceback

LOG = steps(3) + traceback(GPU_OOM, "[rank1]: ") + traceback(PEER_CLOSED, "[rank0]: ")
ERROR_LINE = 9
PACKERS = {"gzip": gzip.compress, "xz": lzma.compress, "bz2": bz2.compress, "zstd": zstandard.compress}


def each_line(change):
    return lambda log: "".join(change(line) + "\n" for line in log.splitlines()).encode()


SAVED_AS = {
    "crlf": lambda log: log.replace("\n", "\r\n").encode(),
    "no last line feed": lambda log: log.rstrip().encode(),
    **{
        name: lambda log, name=name: log.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
    },
    "latin-1": lambda log: log.replace("somelib", "café").encode("latin-1"),
    "nuls first": lambda log: bytes(9000) + log.encode(),
    "stray spaces": each_line(lambda line: f"    {line} \t"),
    "no-break spaces": each_line(lambda line: line.replace(" ", "\xa0")),
    "colours": each_line(lambda line: f"\x1b[31m{line.replace('out of', f'{chr(27)}[1mout{chr(27)}[0m of')}\x1b[0m"),
    "colours without escapes": each_line(lambda line: f"[36m{line[:8]}[0m{line[8:]}"),
    "bars": each_line(lambda line: f"Map:  1%|  | 1/99 [00:01<00:09,  9.00it/s]\r{line}"),
    "docker": each_line(
        lambda line: json.dumps({"log": line + "\n", "stream": "stderr", "time": "2026-03-01T10:00:00Z"})
    ),
    "json lines, spaced": each_line(lambda line: f' {{ "log": {json.dumps(line)} }}'),
    "json lines in kubernetes": each_line(lambda line: f"2026-03-01T10:00:00Z stderr F {json.dumps({'msg': line})}"),
    "json lines": each_line(lambda line: json.dumps({"level": "info", "message": line})),
    "kubernetes": each_line(lambda line: f"2026-03-01T10:00:00.123456789Z stderr F {line}"),
    "kubectl": each_line(lambda line: f"[pod/trainer-0/main] 2026-03-01T10:00:00.123456789Z {line}"),
    "markdown": each_line(lambda line: "> " + line.replace("[", "\\[").replace("]", "\\]").replace("<", "&lt;")),
    **{name: lambda log, pack=pack: pack(log.encode()) for name, pack in PACKERS.items()},
    **{
        f"{name} twice": lambda log, pack=pack: pack(log[:50].encode()) + pack(log[50:].encode())
        for name, pack in PACKERS.items()
    },
}


@pytest.fixture
def explain(tmp_path):
    def write_and_explain(data):
        path = tmp_path / "entraînement 1.log"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return explain_paths([path])

    return write_and_explain


@pytest.mark.parametrize("form", SAVED_AS)
def test_however_it_was_saved_the_answer_is_the_same(explain, form):
    root = explain(SAVED_AS[form](LOG)).root_cause
    assert (root.cause, root.confidence, root.process, root.evidence[0].line) == (
        "gpu-oom",
        "high",
        "rank 1",
        ERROR_LINE,
    )
    assert "3.50 GiB" in root.message


def test_carriage_returns_alone_end_lines_but_are_not_counted(explain):
    root = explain(LOG.replace("\n", "\r")).root_cause
    assert (root.cause, root.evidence[0].line) == ("gpu-oom", 1)


def test_kubernetes_partial_records_are_joined(explain):
    stamp = "2026-03-01T10:00:00Z stderr"
    assert explain(f"{stamp} P {GPU_OOM[:32]}\n{stamp} F {GPU_OOM[32:]}\n").root_cause.cause == "gpu-oom"


def test_a_json_record_may_hold_a_whole_traceback(explain):
    record = {"levelname": "ERROR", "rank": 4, "message": "step failed", "exc_info": traceback(NOVEL)}
    root = explain(steps(2) + json.dumps(record)).root_cause
    assert (root.process, root.evidence[0].line) == ("rank 4", 3)
    assert NOVEL in root.message


def test_a_dump_of_rollouts_is_not_a_failure(explain):
    assert explain(json.dumps({"input": "Why?", "output": traceback(GPU_OOM), "score": 1})).root_cause is None


def test_data_in_a_folder_is_passed_over(tmp_path):
    (tmp_path / "job.log").write_text(steps())
    (tmp_path / "1.jsonl").write_text(json.dumps({"prompt": "Why?", "text": "so " * 3000 + GPU_OOM}))
    for name in ("train.json", "train.csv", "notes.md"):
        (tmp_path / name).write_text(GPU_OOM)
    explanation = explain_paths([tmp_path])
    assert (explanation.root_cause, explanation.passed_over) == (None, {"code, settings or data": 4})
    (tmp_path / "error.json").write_text(json.dumps({"message": {"message": GPU_OOM}}))
    assert explain_paths([tmp_path]).root_cause.cause == "gpu-oom"


def test_wrapped_text_between_fences_under_a_longer_line(explain):
    assert explain(f"{'Help. ' * 40}\n```\n{textwrap.fill(GPU_OOM, 41)}\n```\n").root_cause.cause == "gpu-oom"


@pytest.mark.parametrize("width", range(44, 110, 5))
@pytest.mark.parametrize("at_words", [False, True])
def test_text_that_a_terminal_wrapped(explain, width, at_words):
    error = "ValueError: Total number of attention heads (28) must be divisible by tensor parallel size (3)."
    lines = traceback(error, "(Worker pid=77) ERROR 03-01 10:00:00 [core.py:9] ").splitlines()
    cut = (
        textwrap.wrap if at_words else lambda line, width: [line[at : at + width] for at in range(0, len(line), width)]
    )
    root = explain("\n".join(piece for line in lines for piece in cut(line, width))).root_cause
    assert (root.cause, root.process) == ("parallel-layout", "Worker (pid 77)")
    assert "28" in root.message


@pytest.mark.parametrize("offset", [-20, 1_500_000])
def test_an_error_inside_a_huge_line(explain, offset):
    root = explain("ok\n" + "x" * ((2 << 20) + offset - 3) + f" {GPU_OOM} " + "y" * 2_000_000 + "\n").root_cause
    assert (root.cause, root.evidence[0].line) == ("gpu-oom", 2)
    assert "CUDA out of memory" in root.evidence[0].text
    assert len(root.evidence[0].text) <= 400


@pytest.mark.parametrize("packing", ["gzip", "xz", "zstd"])
def test_a_packed_log_that_was_cut_short_is_read_as_far_as_it_goes(explain, packing):
    noise = prefixed("id ", "\n".join(random.Random(0).randbytes(200_000).hex("\n", 1000).splitlines()))
    explanation = explain(PACKERS[packing]((LOG + noise).encode())[:-999])
    assert explanation.root_cause.cause == "gpu-oom"
    assert f"damaged {packing}" in explanation.notes[0]
    with pytest.raises(InputError, match=f"damaged {packing}"):
        explain(PACKERS[packing](noise.encode())[:-999])


@pytest.mark.parametrize("data", [b"", b" \n\r\n", gzip.compress(b""), "".encode("utf-16"), bytes(100)])
def test_an_empty_log_is_not_called_healthy(explain, data):
    with pytest.raises(InputError, match="is empty"):
        explain(data)


def test_a_folder_is_searched_without_its_checkpoints_code_and_loops(tmp_path):
    (tmp_path / "run/logs").mkdir(parents=True)
    (tmp_path / "neighbour.log").write_text(traceback(NOVEL))
    folder = tmp_path / "run"
    (folder / "logs/worker-ab12-01000000-4242.err").write_text(traceback(GPU_OOM))
    (folder / "logs/empty.out").touch()
    (folder / "model.safetensors").write_text(NOVEL)
    (folder / "core").write_bytes(random.Random(0).randbytes(5000) + NOVEL.encode())
    (folder / "train.py").write_text(NOVEL)
    (folder / "logs/again").symlink_to(folder)
    (folder / "logs/up").symlink_to(tmp_path)
    (folder / "latest").symlink_to(folder / "logs")
    (folder / "dangling").symlink_to("nowhere")
    os.mkfifo(folder / "pipe")
    explanation = explain_paths([folder])
    assert (explanation.root_cause.cause, explanation.root_cause.process) == ("gpu-oom", "pid 4242")
    assert (explanation.files, explanation.other) == (1, [])
    assert explanation.passed_over == {"binary": 2, "code, settings or data": 1, "unreadable": 2}


def test_a_folder_without_logs_is_refused(tmp_path):
    (tmp_path / "model.pt").touch()
    with pytest.raises(InputError, match="no logs there, only 1 file"):
        explain_paths([tmp_path])


@pytest.mark.parametrize(
    ("path", "words"), [("/no/such.log", "No such file"), ("/dev/zero", "not a file"), ("a\0b", "null")]
)
def test_what_cannot_be_read_is_refused(path, words):
    with pytest.raises(InputError, match=words):
        explain_paths([path])


def test_input_past_a_limit_is_refused(tmp_path, monkeypatch):
    for name in "abc":
        (tmp_path / name).write_bytes(gzip.compress(LOG.encode()))
    monkeypatch.setattr(reading, "MAX_BYTES", 2 * len(LOG))
    with pytest.raises(InputError, match="more than the limit of"):
        explain_paths([tmp_path])
    monkeypatch.setattr(sources, "MAX_FILES", 2)
    with pytest.raises(InputError, match="limit of 2 files"):
        explain_paths([tmp_path])


@pytest.mark.parametrize(
    ("names", "several"),
    [
        (("slurm-7.out", "slurm-8.out"), True),
        (("grpo-48121.out", "grpo-48377.out"), True),
        (("slurm-7.out", "slurm-7.err"), False),
        (("worker-ab-01-48121.err", "worker-cd-01-48377.err"), False),
    ],
)
def test_several_jobs_are_pointed_out(tmp_path, names, several):
    for name in names:
        (tmp_path / name).write_text(LOG)
    assert any("several jobs" in note for note in explain_paths([tmp_path]).notes) == several
