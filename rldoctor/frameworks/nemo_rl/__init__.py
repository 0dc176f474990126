"""NVIDIA NeMo RL. Its jobs are named, and its settings are not read."""

from rldoctor.plugin import Framework

framework = Framework("nemo-rl", "NeMo RL", __name__)
