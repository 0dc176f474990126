"""What several checks do with probes: run a test group, judge a failure, tell whose process is whose."""
