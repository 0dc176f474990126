"""OpenRLHF: `train_ppo_ray`, also in its forks."""

from rldoctor.plugin import Framework

framework = Framework("openrlhf", "OpenRLHF", __name__)
