"""When an action may be sent, or sent again."""

from drainlog.model.actions import Action, Discard, Terminate
from drainlog.model.decisions import Blocker
from drainlog.model.facts import PodFact
from drainlog.model.inputs import Result
from drainlog.model.units import MINUTE, SECOND, Duration, Instant
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Attempt

FIRST_BACK_OFF: Duration = SECOND
LONGEST_BACK_OFF: Duration = 5 * MINUTE
URGENT_BACK_OFF: Duration = 10 * SECOND  # the longest, for what a deadline depends on
FAULT_BACK_OFF: Duration = MINUTE
SETTLE: Duration = 10 * SECOND  # how long a watch or a provider may take to show a write that succeeded


def doubled(first: Duration, times: int, longest: Duration) -> Duration:
    return min(first << min(times, 30), longest)


def may_send(
    state: State, action: Action, ctx: Context, longest: Duration = LONGEST_BACK_OFF, undoable: bool = False
) -> bool:
    """Whether the action is due. An `undoable` one is repeated after success, if the watch never showed it."""
    attempt = state.attempt(action.target(), action.slot())
    if attempt is None:
        return True
    if attempt.pending:
        return False
    if _may_shrink_twice(action, attempt) and not ctx.reached(quiet_since(state, attempt) + SETTLE):
        return False
    if attempt.lost or attempt.outcome is None or attempt.request != action.request():
        return True
    if attempt.succeeded:
        return undoable and ctx.reached(attempt.answered_at + doubled(SETTLE, attempt.tries - 1, LONGEST_BACK_OFF))
    wait = max(doubled(FIRST_BACK_OFF, attempt.tries - 1, longest), min(attempt.outcome.retry_after, longest))
    return ctx.reached(attempt.answered_at + wait)


def under_way(state: State, pod: PodFact, *requests: str) -> bool:
    """Whether one of these requests for the pod has been sent, and has not failed."""
    return any((sent := state.attempt(pod.uid, slot)) and (sent.pending or sent.succeeded) for slot in requests)


def cause_of(attempt: Attempt | None) -> str:
    """The cause that its last answer gave, if any."""
    return attempt.outcome.cause if attempt and attempt.outcome else ""


def quiet_since(state: State, attempt: Attempt | None) -> Instant:
    """A time after which no request of this attempt was sent. An earlier leader may have sent one until it died."""
    return max(state.stored.leader.started_at, attempt.answered_at if attempt else 0)


def _may_shrink_twice(action: Action, attempt: Attempt) -> bool:
    in_doubt = attempt.lost or (attempt.outcome is not None and attempt.outcome.result is Result.ERROR)
    return in_doubt and isinstance(action, Terminate | Discard) and action.provider.capabilities.reads_lag


def fault(error: Exception, ctx: Context) -> Blocker:
    """Reports what a rule raised, and has it run again later. Its message is not logged: replay may give another."""
    ctx.faults.append(error)
    ctx.reached(ctx.now + FAULT_BACK_OFF)
    return Blocker("internal-error", type(error).__name__)


def failure(attempt: Attempt | None, what: str, namespace: str = "", pod: str = "") -> list[Blocker]:
    """The blocker, if any, that the last answer to an action amounts to."""
    if attempt is None or attempt.outcome is None or not attempt.failed:
        return []
    outcome = attempt.outcome
    kind = outcome.cause or "error"
    return [Blocker(kind, what, namespace, pod, {"status": outcome.status, "message": outcome.message})]
