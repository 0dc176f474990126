"""TRL: its GRPO, RLOO and Online DPO trainers, and `trl vllm-serve`."""

from rldoctor.plugin import Framework

framework = Framework("trl", "TRL", __name__, programs=("trl",))
