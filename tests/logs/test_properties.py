import random
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from rldoctor.causes import Strength, load_catalogue
from rldoctor.core.errors import InputError
from rldoctor.logs import explain_paths, explain_text, reading, scanner
from rldoctor.logs.index import load_signatures
from rldoctor.logs.signatures import Signatures
from rldoctor.report import explanation_json, explanation_markdown, explanation_text
from tests.logs.samples import (
    DISK_FULL,
    GPU_OOM,
    HEALTHY,
    NOVEL,
    PEER_CLOSED,
    caught,
    cause_of,
    prefixed,
    steps,
    traceback,
)

EXAMPLES = [
    (cause.id, signature.example)
    for cause in load_catalogue().values()
    for variant in cause.variants
    for signature in variant.signatures
    if signature.strength is Strength.CERTAIN
]
NOISE = [
    *(line for line in prefixed("(Bystander pid=9) ", HEALTHY).splitlines()[1:] if "loss" not in line),
    "",
    "wandb: Syncing run gentle-sun-12",
    "/env/site-packages/x.py:3: FutureWarning: this will change",
    "Loading checkpoint shards:  50%|█████     | 1/2 [00:01<00:01,  1.20s/it]",
]
PREFIXES = ["[rank12]: ", "(WorkerDict pid=31, ip=10.0.0.3) ", " 7: ", "2026-03-01T10:00:00.5Z ", "[default3]:"]
examples = st.sampled_from(EXAMPLES)
quick = settings(max_examples=40)


def chatter(size):
    """Progress of a process that has nothing to do with the test's errors."""
    piece = steps(200, "(Bystander pid=9) ")
    return piece * (size // len(piece))


@quick
@given(examples, st.lists(st.tuples(st.integers(0, 8), st.sampled_from(NOISE)), max_size=4))
def test_the_verdict_survives_noise_lines(example, noise):
    lines = prefixed("[rank1]: ", example[1]).splitlines()
    for position, line in noise:
        lines.insert(position, line)
    assert cause_of("\n".join(lines)) == example[0]


@quick
@given(examples, st.sampled_from(PREFIXES))
def test_the_verdict_survives_prefixes(example, prefix):
    assert cause_of(prefixed(prefix, example[1])) == example[0]


@quick
@given(examples, st.lists(st.tuples(st.integers(0, 300), st.sampled_from(["0", "1;31", "38;5;208"])), max_size=6))
def test_the_verdict_survives_colour_codes(example, codes):
    text = example[1]
    for position, code in sorted(codes, reverse=True):
        text = f"{text[:position]}\x1b[{code}m{text[position:]}"
    assert cause_of(text) == example[0]


@pytest.mark.slow
@settings(max_examples=25)
@given(examples, st.integers(30, 3000))
def test_the_verdict_survives_any_block_boundary(example, block_size):
    """With a short tail, so that the error is found by scanning."""
    log = chatter(10_000) + prefixed("[rank1]: ", example[1]) + chatter(10_000)
    whole = explain_text(log).root_cause
    assume(whole)  # later steps excuse a few examples, such as a kill that was followed by a new attempt
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "BLOCK_SIZE", block_size)
        patch.setattr(reading, "MAX_TAIL", 0)
        in_blocks = explain_text(log).root_cause
    assert (in_blocks.cause, in_blocks.evidence) == (example[0], whole.evidence)


@pytest.fixture(scope="module")
def both_scans():
    pytest.importorskip("hyperscan")
    literals = list(dict.fromkeys(load_signatures(()).sieve.literals))
    once_from = len(literals) // 2
    return literals, once_from, scanner.HyperscanSearch(literals, once_from)


@pytest.mark.slow
@quick
@given(data=st.data())
def test_the_two_scanning_paths_agree(both_scans, data):
    literals, once_from, fast = both_scans
    literal = st.sampled_from(literals)
    pieces = literal | literal.map(lambda text: text[:-1]) | st.binary(max_size=6) | st.just(b"\n")
    text = b"".join(data.draw(st.lists(pieces, max_size=30))) * 2
    assert fast.scan(text) == scanner.plain_scan(text, literals, once_from)


@pytest.mark.slow
def test_without_hyperscan_the_explanation_is_the_same(monkeypatch):
    log = chatter(1_500_000) + traceback(GPU_OOM, "[rank1]: ") + chatter(1_000_000) + traceback(PEER_CLOSED) * 3000
    fast = explain_text(log)
    monkeypatch.setitem(sys.modules, "hyperscan", None)
    known = load_signatures(())
    monkeypatch.setattr(reading, "load_signatures", lambda folders: Signatures(known.catalogue, known.rules))
    assert explain_text(log) == fast
    assert fast.root_cause.evidence[0].line == log.count("\n", 0, log.index(GPU_OOM)) + 1


FRAGMENTS = [
    *(example.encode() for _, example in EXAMPLES[::9]),
    *(text.encode() for text in (*PREFIXES, *NOISE, *traceback(NOVEL).splitlines(), "<think>", "[score]", "9" * 5000)),
    *(b"\n", b"\n", b"\n", b"\r", b"\0", b"\x1b[", b"\xff\xfe", b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd", b"BZh91AY&SY"),
    *(
        b'{"log": "',
        b'\\ud800"}',
        b'{"message": {',
        b"[rank",
        b"]: ",
        b"(pid=",
        b") ",
        b"2026-99-99 99:99:99 ",
        b"E1399 ",
    ),
]


@pytest.mark.slow
@settings(max_examples=120)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=20), max_size=25))
def test_no_bytes_crash_it(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "fuzz.log"
    path.write_bytes(b"".join(pieces))
    try:
        explanation = explain_paths([path])
    except InputError:
        return
    for report in (explanation_text, explanation_json, explanation_markdown):
        assert b"\x1b" not in report.render(explanation).encode()


@pytest.mark.slow
def test_a_cause_is_not_lost_among_thousands_of_different_survived_errors():
    chance = random.Random(0)

    def routine():
        words = ("".join(chance.choices("ghijklmnopq", k=9)) for _ in range(3000))
        return "".join(caught(f"ValueError: can't parse {word}", "[rank0]: ") + steps(1, "[rank0]: ") for word in words)

    assert cause_of(routine(), traceback(DISK_FULL, "[rank1]: "), routine(), traceback(PEER_CLOSED)) == "disk-full"


@pytest.mark.slow
def test_memory_does_not_grow_with_the_repeats_of_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_SIZE", 1 << 16)
    monkeypatch.setattr(reading, "MAX_TAIL", 0)

    def peak(repeats):
        path = tmp_path / "flood.log"
        path.write_text("".join(f"[rank{index % 8}]: {PEER_CLOSED}{index}\n" for index in range(repeats)))
        tracemalloc.start()
        try:
            assert explain_paths([path]).root_cause.cause == "peer-died"
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(3_000)  # compiles the searches
    assert peak(3_000) * 1.5 > peak(12_000)


def test_threads_can_explain_side_by_side():
    logs = [chatter(60_000) + traceback(error) for error in (GPU_OOM, DISK_FULL) * 2]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(cause_of, logs)) == ["gpu-oom", "disk-full"] * 2
