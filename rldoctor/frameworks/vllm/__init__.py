"""vLLM's server."""

from rldoctor.plugin import Framework, Pin

_PINS = (
    Pin(">=0.24", "transformers", ">=5.0.0", "ImportError: Support for Transformers v4 ... was removed"),
    # This clash came after the release, so its metadata can't know of it.
    Pin(">=0.9.1,<0.10", "transformers", "<4.54", "ValueError: 'aimv2' is already used", fatal=False),
)
framework = Framework("vllm", "vLLM", __name__, programs=("vllm",), trainer=False, pins=_PINS)
