"""EasyR1, which installs under the name of the framework that it began as."""

from rldoctor.plugin import Framework

framework = Framework("easyr1", "EasyR1", __name__)
