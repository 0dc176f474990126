"""Ray, whose nodes give trainers their GPUs."""

from rldoctor.plugin import Framework

framework = Framework("ray", "Ray", __name__, programs=("ray",), trainer=False)
