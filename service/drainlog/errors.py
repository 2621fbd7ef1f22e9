"""Failures that a user can mend. The command line prints their message, never a traceback."""


class DrainlogError(Exception):
    """The message says what failed, with which value, and the next step."""

    exit_status = 1


class BadInput(DrainlogError):
    """A file, flag or name is wrong."""

    exit_status = 2


class Unreachable(DrainlogError):
    """Postgres, the API server or another dependency does not answer."""

    exit_status = 3
