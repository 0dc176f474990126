"""Our budget beside the memory that a real training step takes on one card. It needs 16 GiB."""

import pytest

from tests.rigs.doctor import gpu_python
from tests.rigs.sizing import QWEN_HALF_B
from tests.rigs.steps import measured, openrlhf, predicted, trl

pytestmark = pytest.mark.gpu

STEPS = {
    "float32": trl(QWEN_HALF_B, "float32", 2, 256, 768),
    "bfloat16": trl(QWEN_HALF_B, "bfloat16", 8, 512, 1024),
    "saved-activations": trl(QWEN_HALF_B, "bfloat16", 2, 1792, 256, checkpointing=False),
    "scoring": openrlhf(QWEN_HALF_B, 4, 1024, 1024),
}


@pytest.fixture(scope="module")
def peaks(tmp_path_factory):
    return measured(gpu_python(), "cuda", STEPS, tmp_path_factory.mktemp("steps"))


@pytest.mark.parametrize("name", STEPS)
def test_the_budget_is_within_15_percent_of_what_the_card_held(peaks, tmp_path, name):
    least, likely = predicted(STEPS[name], tmp_path)
    assert least <= peaks[name]
    assert likely == pytest.approx(peaks[name], rel=0.15)
