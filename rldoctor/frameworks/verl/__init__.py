"""verl: `main_ppo`, its recipes and its forks."""

from rldoctor.plugin import Framework, Pin

_PINS = (
    # third_party/vllm/__init__.py tests these as it is imported.
    Pin(">=0.9", "vllm", ">=0.18.0", "ValueError: vllm version ... not supported"),
    Pin(">=0.5,<0.9", "vllm", ">=0.7.0", "ValueError: vllm version ... not supported"),
)
framework = Framework("verl", "verl", __name__, pins=_PINS)
