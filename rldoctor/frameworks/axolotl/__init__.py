"""axolotl. Its jobs are named, and its settings are not read."""

from rldoctor.plugin import Framework

framework = Framework("axolotl", "axolotl", __name__, programs=("axolotl",))
