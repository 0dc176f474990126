"""Our budget beside torch's own count of the same step, on real architectures with fake tensors."""

import pytest

from tests.rigs.doctor import job_python
from tests.rigs.sizing import LLAMA_8B, QWEN3_4B, QWEN_7B, QWEN_HALF_B
from tests.rigs.steps import measured, openrlhf, predicted, trl, verl

pytestmark = [pytest.mark.live, pytest.mark.slow]


def shallow(config):
    """Each layer costs the same memory, and takes time to count."""
    return {**config, "num_hidden_layers": 2}


STEPS = {
    "verl-packed": verl(shallow(QWEN_7B), "verl_packed", 4, 1024, 3072),
    "verl-packed-short": verl(shallow(QWEN_7B), "verl_packed", 1, 512, 512),
    "verl-packed-0.9": verl(shallow(LLAMA_8B), "verl_packed_since_0_9", 4, 1024, 3072, version="0.9.1"),
    "verl-padded": verl(shallow(QWEN3_4B), "verl_padded", 8, 1024, 1024, checkpointing=False),
    "verl-entropy": verl(shallow(QWEN_7B), "verl_padded_with_entropy", 4, 1024, 2048),
    "verl-eager": verl(shallow(LLAMA_8B), "verl_padded", 2, 2048, 6144, attention="eager"),
    "verl-scoring": verl(shallow(QWEN_7B), "verl_padded_with_entropy", 16, 512, 1024, phase="log-probabilities"),
    "trl-float32": trl(shallow(QWEN3_4B), "float32", 8, 512, 1024),
    "trl-float32-saved": trl(shallow(LLAMA_8B), "float32", 8, 3584, 512, checkpointing=False),
    "trl-bfloat16": trl(shallow(QWEN_HALF_B), "bfloat16", 8, 512, 1024),
    "trl-bfloat16-saved": trl(shallow(QWEN3_4B), "bfloat16", 8, 3840, 256, checkpointing=False),
    "openrlhf-scoring": openrlhf(shallow(LLAMA_8B), 8, 1024, 1024),
}


@pytest.fixture(scope="module")
def peaks(tmp_path_factory):
    return measured(job_python(), "cpu", STEPS, tmp_path_factory.mktemp("steps"))


@pytest.mark.parametrize("name", STEPS)
def test_the_budget_is_within_15_percent_of_torch_s_count(peaks, tmp_path, name):
    least, likely = predicted(STEPS[name], tmp_path)
    print(f"{name}: at least {least / 2**30:.1f} GiB, likely {likely / 2**30:.1f}, counted {peaks[name] / 2**30:.1f}")
    assert least <= peaks[name]
    assert likely == pytest.approx(peaks[name], rel=0.15)
