"""verl: `main_ppo`, its recipes and its forks."""

from rldoctor.plugin import Framework

framework = Framework("verl", "verl", __name__)
