"""Turns whatever happens to a write into an outcome."""

import asyncio
import random
from collections.abc import Awaitable, Callable

import structlog

from drainlog.errors import DrainlogError
from drainlog.kube.answers import Rejected, clean
from drainlog.kube.transport import Withheld
from drainlog.model.inputs import Outcome, Result
from drainlog.model.units import Duration

MAX_CONFLICT_ATTEMPTS = 10
CONFLICT_PAUSE_SECONDS = 0.03  # at most, times the number of attempts so far

log = structlog.get_logger()


class Stop(Exception):
    """Ends an action early, with this outcome."""

    def __init__(self, result: Result, cause: str, message: str, status: int = 0, retry_after: Duration = 0) -> None:
        super().__init__(message)
        self.outcome = Outcome(result, status, cause, clean(message), retry_after)


class Refused(Stop):
    def __init__(self, cause: str, message: str) -> None:
        super().__init__(Result.REFUSED, cause, message)


def stop_if_replaced(found: str | None, meant: str) -> None:
    """Compares what identifies an object, and ends the action if a namesake has taken the place of its target."""
    if found != meant:
        raise Stop(Result.GONE, "", "another object has that name now")


async def outcome_of(steps: Callable[[], Awaitable[Outcome]]) -> Outcome:
    """Runs a read and its write, again if someone else wrote in between. Never raises."""
    attempts = 0
    while True:
        attempts += 1
        try:
            return await steps()
        except Rejected as error:
            outcome = _judge(error)
            if not (outcome.result is Result.ERROR and error.status.conflict and attempts < MAX_CONFLICT_ATTEMPTS):
                return outcome
        except Stop as stop:
            return stop.outcome
        except Withheld as error:
            return Outcome(Result.WITHDRAWN, message=clean(str(error)))
        except DrainlogError as error:
            return Outcome(Result.ERROR, message=clean(str(error)))
        except Exception as error:  # an action with no outcome would stay pending until the next restart
            log.exception("an action failed unexpectedly")
            return Outcome(Result.ERROR, message=clean(f"{type(error).__name__}: {error}"))
        await asyncio.sleep(random.uniform(0, CONFLICT_PAUSE_SECONDS * attempts))


def _judge(error: Rejected) -> Outcome:
    status = error.status
    if status.denied_by_admission:
        return Outcome(Result.REFUSED, status.code, "admission", clean(status.message))
    if budget := status.cause("DisruptionBudget"):
        return Outcome(Result.REFUSED, status.code, "pdb", clean(budget.message or status.message))
    if status.code == 500 and "more than one PodDisruptionBudget" in status.message:
        return Outcome(Result.REFUSED, status.code, "pdb", clean(status.message))
    if status.missing or (status.conflict and "UID in " in status.message):
        return Outcome(Result.GONE, status.code)
    return Outcome(Result.ERROR, status.code, message=str(error), retry_after=error.retry_after)
