"""Logs inside something else: a zip archive, or one JSON document. And binary files, which hold none."""

import gzip
import io
import json
import random
import sys
import zipfile

import pytest

from rldoctor import InputError
from rldoctor.logs import explain_paths
from tests.logs.samples import GPU_OOM, NOVEL, PEER_CLOSED, steps, traceback

LOG = steps(3) + traceback(GPU_OOM, "[rank1]: ") + traceback(PEER_CLOSED, "[rank0]: ")
LINES = list(enumerate(LOG.splitlines(), 1_772_000_000))
ERROR_LINE = 9
DOCUMENTS = {
    "ray": {"logs": LOG},
    "kaggle": [{"stream_name": "stderr", "time": at / 9, "data": LOG[at : at + 50]} for at in range(0, len(LOG), 50)],
    "loki": {
        "status": "success",
        "data": {
            "resultType": "streams",
            "result": [
                {"stream": {"pod": "a"}, "values": [[f"{time}000000000", line] for time, line in LINES[part::2][::-1]]}
                for part in (0, 1)
            ],
        },
    },
    "cloudwatch": {"events": [{"timestamp": time * 1000, "message": line} for time, line in LINES]},
    "elasticsearch": {"hits": {"hits": [{"_source": {"log": line}} for _, line in LINES]}},
    "records": [{"timestamp": time, "textPayload": line} for time, line in LINES[::-1]],
    "notebook": {"nbformat": 4, "cells": [{"source": [NOVEL], "outputs": [{"text": LOG.splitlines(True)}]}]},
}


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def test_a_zip_archive_is_read_as_a_folder(tmp_path):
    members = {"run/0.log": steps(), "run/1.log.gz": gzip.compress(LOG.encode()), "train.py": traceback(NOVEL)}
    explanation = explain_paths([zipped(tmp_path / "logs.zip", {**members, "__MACOSX/._0.log": NOVEL})])
    evidence = explanation.root_cause.evidence
    assert (explanation.root_cause.cause, evidence[0].file) == ("gpu-oom", f"{tmp_path}/logs.zip/run/1.log.gz")
    assert (explanation.files, explanation.passed_over) == (2, {"code, settings or data": 1})


def test_an_archive_that_cannot_be_read_is_not_called_healthy(tmp_path, monkeypatch):
    whole = zipped(tmp_path / "logs.zip", {"0.log": steps(), "1.log": LOG}).read_bytes()
    at = whole.index(b"1.log") + 20
    for data, words in ((whole[:-30], "damaged zip"), (whole[:at] + bytes(8) + whole[at + 8 :], "1.log")):
        (tmp_path / "logs.zip").write_bytes(data)
        with pytest.raises(InputError, match=words):
            explain_paths([tmp_path / "logs.zip"])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(whole)))
    with pytest.raises(InputError, match="a zip archive"):
        explain_paths(["-"])


@pytest.mark.parametrize(
    ("name", "data"),
    [("core", random.Random(0).randbytes(5000)), ("model.safetensors", b"{}"), ("x.gz", gzip.compress(b"\1\2\0" * 99))],
    ids=["by content", "by name", "packed"],
)
def test_a_named_binary_file_is_refused(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match="a binary file, not a log"):
        explain_paths([tmp_path / name])


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("kind", DOCUMENTS)
def test_a_json_document_gives_the_answer_of_the_log_in_it(tmp_path, kind, indent):
    (tmp_path / "logs.json").write_text(json.dumps(DOCUMENTS[kind], indent=indent) + "\n")
    root = explain_paths([tmp_path / "logs.json"]).root_cause
    assert (root.cause, root.process) == ("gpu-oom", "rank 1")
    assert ERROR_LINE in [evidence.line for evidence in root.evidence]


@pytest.mark.parametrize("first", ['{"lr": 1}', '{\n  "lr": 1\n}', '{"cut": "short'])
def test_a_log_that_only_starts_with_json_is_no_document(tmp_path, first):
    (tmp_path / "job.log").write_text(f"{first}\n{LOG}")
    assert explain_paths([tmp_path / "job.log"]).root_cause.cause == "gpu-oom"
