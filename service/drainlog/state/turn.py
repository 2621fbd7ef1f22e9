"""Bounds the work of one turn of the loop. Work is counted in steps, each worth a few microseconds."""

from collections.abc import Callable

PAUSE_EVERY = 500  # steps


class Interrupted(BaseException):
    """Abandons a reconcile, which begins again in a later turn. Like a cancellation, it is not an error."""


class Turn:
    """With no arguments, a turn goes on until nothing is left to decide.

    Once its steps are spent, it ends at the next point where no work would be lost. `pause` is called now and then,
    and may let other tasks run. If it returns True, the turn ends at once, in the middle of a search if need be.
    """

    def __init__(self, steps: int | None = None, pause: Callable[[], bool] = lambda: False) -> None:
        self._steps, self._pause = steps, pause
        self._spent = self._lasting = 0
        self._pause_at = PAUSE_EVERY
        self.stopped = self.hurried = False

    @property
    def over(self) -> bool:
        return self.stopped or (self._steps is not None and self._spent >= self._steps)

    def renew(self) -> None:
        """Gives the next piece of work all the steps, so that what had to come before it cannot starve it."""
        self._spent, self._pause_at = 0, PAUSE_EVERY

    def hurry(self) -> None:
        """Ends a bounded turn at its next pause, since what has been decided should be committed now."""
        self.hurried = self._steps is not None

    def count(self, steps: int) -> None:
        self._spent += steps
        if self._spent >= self._pause_at:
            self._pause_at = self._spent + PAUSE_EVERY
            self.stopped = self._pause() or self.stopped or self.hurried

    def spend(self, steps: int, lasting: bool = False) -> None:
        """Counts work inside a search for room, which is abandoned if the turn has been stopped.

        `lasting` work, such as building an index, is not lost then. So a turn's worth of it stops the turn.
        """
        self._spent += steps
        if lasting:
            self._lasting += steps
        if self._spent >= self._pause_at:
            self.count(0)
            if self.stopped or (self._steps is not None and self._lasting >= self._steps):
                raise Interrupted
