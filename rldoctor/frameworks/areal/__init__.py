"""AReaL. Its jobs are named, and its settings are not read."""

from rldoctor.plugin import Framework

framework = Framework("areal", "AReaL", __name__)
