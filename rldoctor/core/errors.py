"""The one error that users are meant to see."""


class InputError(Exception):
    """Wrong usage or unreadable input. The command prints its text as one line and exits with status 2."""
