"""The job that is about to start, and reading it from a script, a command or a job file."""
