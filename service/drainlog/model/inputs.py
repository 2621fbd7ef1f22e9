"""Events that come from outside, besides facts. Everything that can sway a decision is one of them."""

from enum import StrEnum
from typing import TypeAlias

from drainlog.model import names
from drainlog.model.base import Event, Value
from drainlog.model.decisions import Replacement
from drainlog.model.facts import Condition, Fact, Kind
from drainlog.model.policy import Mode, Reason, Window
from drainlog.model.rows import HOLD
from drainlog.model.units import MINUTE, Duration, Instant

STUCK_AFTER: Duration = 15 * MINUTE  # the default of --stuck-after


class ControllerStarted(Event, frozen=True):
    """A process became the leader. Its watches have yet to sync, and the answers to pending actions are lost."""

    TYPE = "controller.started"

    mode: Mode
    rules: int
    version: str
    watches: tuple[Kind, ...]
    simulated: bool = False
    keep_namespaces: tuple[str, ...] = (names.DRAINLOG,)  # those in which `drainlog.dev/keep` counts
    stuck_after: Duration = STUCK_AFTER
    outage_notice: Duration = 0  # from the announcement of an outage to the eviction, for notifications to go out
    surge_lacks: tuple[str, ...] = ()  # the permissions, as "verb resource", that a surge needs and was not given
    only: tuple[str, ...] = ()  # if it is a command such as `drain`, and not `serve`: the nodes that it was given
    steering: bool = False  # a webhook sends each successor to the node that its move names
    unsteered: tuple[str, ...] = names.UNSTEERED  # but for those in these namespaces


class ObjectEvent(Event, frozen=True):
    kind: Kind
    uid: str
    name: str = ""  # the engine fills in the subject and the node from what it knows
    node: str = ""

    def type_name(self) -> str:
        return f"{self.kind}.{self.TYPE}"

    def node_name(self) -> str:
        return self.node

    def subject(self) -> str:
        return self.name


class Removed(ObjectEvent, frozen=True):
    TYPE = "removed"

    missed: bool = False  # noticed by a list, so it happened at some time in a blind interval


class ConditionChanged(ObjectEvent, frozen=True, kw_only=True):
    TYPE = "condition"

    condition: Condition  # with an empty status if it was taken off


class WatchEvent(Event, frozen=True):
    kind: Kind

    def subject(self) -> str:
        return self.kind


CONTRADICTED = "a list contradicts the log"  # as the cause of a loss, it makes the interval blind


class WatchLost(WatchEvent, frozen=True):
    """The view of one kind is stale until `WatchSynced`. Facts that arrive meanwhile may be old news."""

    TYPE = "watch.lost"

    cause: str
    since: Instant | None = None  # when it was last known to be current, if that was before now


class WatchSynced(WatchEvent, frozen=True):
    TYPE = "watch.synced"

    relisted: bool = False  # changes since it was lost were seen only in sum: that interval is blind


class WatchUnavailable(WatchEvent, frozen=True):
    """A kind that is not essential cannot be watched. What was known of it is forgotten."""

    TYPE = "watch.unavailable"

    cause: str = ""  # empty if the cluster simply has no such kind


class ClockSkew(Event, frozen=True):
    TYPE = "clock.skew"

    skew: Duration  # the API server's clock minus drainlog's


class Lifelines(Event, frozen=True):
    """What the leader cannot work without, of all that runs in the cluster."""

    TYPE = "controller.lifelines"

    database: tuple[str, ...] = ()  # the pods that serve it, as NAMESPACE/NAME
    workloads: tuple[str, ...] = ()  # its own and a pooler's, of which any one Ready pod will do


REWOUND = "the log went backwards"  # as the cause of a gap


class LogRewound(Event, frozen=True):
    """The log once reached further than it does now. A failover of its database or a restore has lost the rest."""

    TYPE = "log.rewound"

    kept: int  # the position at which this leader found it
    reached: int  # at least
    epoch: int  # in which it did


class LaunchingDrain(Value, frozen=True):
    """What another leader needs to know of a drain in order to find the machines that it has asked for."""

    node: str
    node_uid: str
    reason: Reason
    replacements: tuple[Replacement, ...]
    group: str = ""
    named: dict[str, str] = {}  # by key: the new node, where the provider has said it


class LaunchesFound(Event, frozen=True):
    """What the cluster's last leader was launching, if this log lacks the end of that leader's."""

    TYPE = "launches.found"

    drains: tuple[LaunchingDrain, ...]


class WindowChanged(Event, frozen=True):
    """A window opened or closed. It is recorded, because time zone data changes and replay must not."""

    TYPE = "budget.window"

    window: Window
    open: bool
    until: Instant | None = None  # when that changes next


MOST_WINDOWS = 100  # different ones, on the pods of one namespace


class PodWindow(Event, frozen=True):
    """The next openings of a `drainlog.dev/disrupt-window`. Many come at once, so a busy schedule floods no log."""

    TYPE = "pod.window"

    namespace: str
    window: str  # as it is written
    openings: tuple[tuple[Instant, Instant], ...] = ()  # each from and until, in order
    renew_at: Instant | None = None
    problem: str = ""  # why it never opens


class Lapsed(Event, frozen=True):
    """The time of a hold or a pause is up."""

    TYPE = "request.lapsed"

    kind: str
    name: str
    expires_at: Instant | None

    def node_name(self) -> str:
        return self.name if self.kind == HOLD else ""

    def subject(self) -> str:
        return self.name


class TurnCut(Event, frozen=True):
    """Ends a batch that left work for the next. Its decisions are the first of those that were due."""

    TYPE = "turn.cut"


class Result(StrEnum):
    OK = "ok"
    REFUSED = "refused"  # a PDB, an admission webhook or a provider said no
    GONE = "gone"  # no object has that UID any more
    ERROR = "error"  # it may or may not have happened
    WITHDRAWN = "withdrawn"  # never sent: it was overtaken while it queued


BEING_REMOVED = "being-removed"  # the cause with which a provider refuses a machine that someone else is removing


class Group(Value, frozen=True):
    """The machines that a provider grows and shrinks together, as it has just read them."""

    name: str
    size: int
    minimum: int = 0
    maximum: int | None = None
    warning: str = ""
    stalled: str = ""  # why it can make no machine now


class Outcome(Value, frozen=True):
    """What a worker learnt from one action."""

    result: Result
    status: int = 0  # of the HTTP answer; 0 if there was none
    cause: str = ""  # of a failure that is understood: a kind of blocker
    message: str = ""
    retry_after: Duration = 0
    launched: str = ""  # the name of the new node, if a provider knows it already
    provider_id: str = ""  # of the new machine, likewise
    group: Group | None = None


class Answered(Event, frozen=True):
    TYPE = "action.outcome"

    action: int  # the position of the decision
    outcome: Outcome
    node: str = ""  # filled in by the engine, as is `name`
    name: str = ""

    def node_name(self) -> str:
        return self.node

    def subject(self) -> str:
        return self.name


class Listed(Value, frozen=True):
    """The end of a list, whose facts came before it. It is logged as the removals it implies and `WatchSynced`."""

    kind: Kind
    uids: frozenset[str]


class Rechecked(Value, frozen=True):
    """Part of a list of what a resumed watch should have shown already. Only a difference is logged."""

    kind: Kind
    since: Instant  # when the watch was resumed
    facts: tuple[Fact, ...] = ()
    uids: frozenset[str] | None = None  # of all that exist, in the last part


Input: TypeAlias = Event | Listed | Rechecked
