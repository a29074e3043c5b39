"""The failure that a command reports in one line, with no traceback."""


class CommandError(Exception):
    """Its message names the cause, and the remedy where there is one."""
