"""Ai2's open-instruct. Its jobs are named, and its settings are not read."""

from rldoctor.plugin import Framework

framework = Framework("open-instruct", "open-instruct", __name__)
