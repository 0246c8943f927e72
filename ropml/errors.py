"""The exceptions that commands report as a message instead of a traceback."""

UNREADABLE = "unreadable"  # the `problem` of a file for which `InputError` was raised


class InputError(ValueError):
    """Invalid input. Commands exit with status 2.

    The message names the file or parameter, the invalid value and how to correct it.
    """


class CheckFailed(Exception):
    """A data check or the regression gate failed. Commands exit with status 1."""
