"""Failures that a user can mend. The command line prints their message, never a traceback."""


class DrainlogError(Exception):
    """The message says what failed, with which value, and the next step."""

    exit_status = 1

    def __init__(self, message: str, output: str = "") -> None:
        """The message is one line. `output` is what another program has printed, and is shown below it."""
        super().__init__(message)
        for line in output.splitlines():
            self.add_note(f"  {line}")


class BadInput(DrainlogError):
    """A file, flag or name is wrong."""

    exit_status = 2


class Unreachable(DrainlogError):
    """Postgres, the API server or another dependency does not answer."""

    exit_status = 3
