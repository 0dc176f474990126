"""ms-swift: `swift rlhf`, `megatron rlhf`, and its rollout server, `swift rollout`."""

from rldoctor.plugin import Framework

framework = Framework("ms-swift", "ms-swift", __name__, module="swift", programs=("swift", "megatron"))
