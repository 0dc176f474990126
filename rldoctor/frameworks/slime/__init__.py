"""slime: Megatron for training and SGLang for rollouts, on Ray."""

from rldoctor.plugin import Framework

framework = Framework("slime", "slime", __name__, repository="https://github.com/THUDM/slime")
