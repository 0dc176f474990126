"""vLLM's server."""

from rldoctor.plugin import Framework

framework = Framework("vllm", "vLLM", __name__, programs=("vllm",), trainer=False)
