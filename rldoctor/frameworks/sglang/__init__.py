"""SGLang's server."""

from rldoctor.plugin import Framework

framework = Framework("sglang", "SGLang", __name__, programs=("sglang",), trainer=False)
