"""What is far from both ends of a log is found by scanning, and parsed only in excerpts."""

import pytest

from rldoctor.causes import Strength, load_catalogue
from rldoctor.logs import explain_paths, explain_text, reading
from rldoctor.logs.index import load_signatures
from tests.logs.samples import DISK_FULL, GPU_OOM, PEER_CLOSED, caught, cause_of, prefixed, steps, traceback

QUIET = f"{'quiet ' * 50}\n" * 200


@pytest.fixture(autouse=True)
def _small_logs_are_read_as_large_ones(monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_SIZE", 1 << 15)
    monkeypatch.setattr(reading, "MAX_TAIL", 0)


def test_the_sieve_finds_the_example_of_every_failure():
    catalogue = load_catalogue()
    sieve = load_signatures(()).sieve
    signatures = [each for cause in catalogue.values() for variant in cause.variants for each in variant.signatures]
    examples = [each.example for each in signatures if each.strength not in (Strength.CLUE, Strength.HARMLESS)]
    hits = {text: sieve.scan(text.encode()) for text in examples}
    assert [text for text in examples if not any(index < sieve.marks_from for _, index in hits[text])] == []


def test_a_signature_matches_whatever_its_example_and_the_logs_size(tmp_path):
    variant = '[[variants]]\nname = "v"\nmessage = "M"\n[[variants.signatures]]\npattern = "vault is full"\n'
    (tmp_path / "ours.toml").write_text(f'id = "disk-full"\n{variant}example = "WARNING: Error: vault is full"')
    for padding in ("", QUIET * 3):
        root = explain_text(padding + "vault is full\n" + padding, cause_folders=[str(tmp_path)]).root_cause
        assert (root.variant, root.confidence) == ("v", "high")


def test_one_huge_line_of_error_words_is_parsed_only_in_part():
    line = "Error: Traceback Exception out of memory " * 20_000
    explanation = explain_text(f"{line}\n{traceback(DISK_FULL)}")
    assert explanation.root_cause.cause == "disk-full"


def test_a_systems_error_is_found_without_an_exceptions_name():
    assert cause_of(QUIET, "tar: ckpt.tar: No space left on device\n", QUIET) == "disk-full"


def test_one_line_of_progress_far_from_both_the_error_and_the_end_still_counts():
    assert cause_of(caught(GPU_OOM, "[rank1]: "), QUIET, steps(1, "[rank1]: "), QUIET) is None


@pytest.mark.parametrize("text", [f"[response] It said\n{GPU_OOM}\n[score] 1.0", caught(GPU_OOM) + "Retrying in 5 s"])
def test_a_line_kept_without_its_surroundings_is_read_as_its_like_are(text):
    assert cause_of(*(prefixed(f"(Worker pid={pid}) ", text) + QUIET for pid in range(5))) is None


def test_a_flood_hides_neither_a_process_nor_a_line_that_differs_only_in_a_number():
    flood = "".join(f"[rank{index % 50}]: {PEER_CLOSED}\n" for index in range(2000))
    assert explain_text(flood + QUIET).root_cause.processes == 50
    exits = [f"failed (exitcode: {code}) local_rank: 1 (pid: 7)\n" for code in [-15] * 2000 + [-9] + [-15] * 2000]
    assert cause_of(*exits) == "host-oom"


def test_one_file_among_many_alike_holds_the_cause(tmp_path):
    for rank in range(50):
        (tmp_path / f"rank{rank}.log").write_text(steps(100) + traceback(DISK_FULL if rank == 9 else PEER_CLOSED))
    explanation = explain_paths([tmp_path])
    assert (explanation.root_cause.cause, explanation.root_cause.process) == ("disk-full", "rank 9")
    assert explanation.symptoms[0].message.startswith("49 other ranks")
