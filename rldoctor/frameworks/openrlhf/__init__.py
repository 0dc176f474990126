"""OpenRLHF: `train_ppo_ray`, also in its forks."""

from rldoctor.plugin import Framework, Pin

_PINS = (
    Pin(">=0.9.1", "vllm", ">=0.8.5.post0", "AssertionError: ... VLLM version must be greater than 0.8.5"),
    # These compare versions as text, in which 0.10 comes before 0.8.
    Pin(">=0.7,<0.8.8", "vllm", ">=0.8.1,<0.10", "AssertionError: OpenRLHF only supports vllm ..."),
)
framework = Framework("openrlhf", "OpenRLHF", __name__, pins=_PINS)
