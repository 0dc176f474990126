"""Alibaba's ROLL. Its jobs are named, and its settings are not read."""

from rldoctor.plugin import Framework

framework = Framework("roll", "ROLL", __name__)
