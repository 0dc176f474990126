"""Prime Intellect's prime-rl. Its jobs are named, and its settings are not read."""

from rldoctor.plugin import Framework

framework = Framework("prime-rl", "prime-rl", __name__)
