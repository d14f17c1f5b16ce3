"""The errors that users see as one line, with no traceback."""


class LeakError(Exception):
    """Bad input. The message names the cause."""


class Unavailable(LeakError):
    """Hardware or data that a case needs is absent. The message says how to get it."""


def in_one_line(error: LeakError | OSError) -> str:
    return f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
