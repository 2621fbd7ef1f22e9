"""What the fold remembers besides facts. All of it goes into checkpoints, so add fields only with defaults."""

from msgspec import Struct, field

from drainlog.model import names
from drainlog.model.decisions import Blocker, Move, Phase, Replacement, RolloutProgress, Stage
from drainlog.model.facts import Condition, NodeClaimFact, NodeFact, PodFact, Signature
from drainlog.model.flags import read_flag
from drainlog.model.inputs import Outcome, PodWindow, Result
from drainlog.model.notices import Notice, notice_of, unreadable
from drainlog.model.policy import Mode, Offering, Provider, Reason, Settings
from drainlog.model.rows import BlockerRow, DeferralRow, PodDisruptionRow
from drainlog.model.units import Duration, Instant, Price
from drainlog.state.policies import Policy
from drainlog.state.queue import Level, ReconcileKey


class Remembered(Struct, omit_defaults=True, rename="camel"):
    pass


class Attempt(Remembered):
    """The latest try at one thing on one object."""

    action: int
    request: str
    trying_since: Instant  # of the unbroken run of tries that were turned down
    decided_at: Instant = 0
    tries: int = 1
    pending: bool = True
    lost: bool = False  # a restart came before its answer
    doubtful: bool = False  # an earlier try got no answer, and may have been carried out all the same
    outcome: Outcome | None = None  # the last one, kept while a retry is pending
    answered_at: Instant = 0
    retry_now: bool = field(default=False, name="nudged")  # the pod or its PDB has changed since this was decided
    grace_seconds: int | None = None
    overrode: tuple[str, ...] = ()
    node: str = ""  # of a pod that is to leave it
    ready: int = 0  # see `PodAction.ready`
    counted: bool = False  # see `Missing.counted`. The owner may be seen to go before the pod is

    @property
    def succeeded(self) -> bool:
        return not self.pending and not self.lost and self._ended_in(Result.OK, Result.GONE)

    @property
    def failed(self) -> bool:
        return self._ended_in(Result.REFUSED, Result.ERROR)

    @property
    def turned_down(self) -> bool:
        """Whether the answer was a definite no, and not an outage. A broken admission webhook gives a 500."""
        return self._ended_in(Result.REFUSED) or (self.outcome is not None and self.outcome.status == 500)

    @property
    def unanswered(self) -> bool:
        return self.lost or (
            self.outcome is not None and self.outcome.result is Result.ERROR and not self.outcome.status
        )

    @property
    def may_have_landed(self) -> bool:
        return self.pending or self.doubtful or self.unanswered or self._ended_in(Result.OK, Result.ERROR)

    def _ended_in(self, *results: Result) -> bool:
        return self.outcome is not None and self.outcome.result in results


class HookState(Remembered):
    since: Instant
    seen: bool = False  # the watch has shown its annotation
    over: bool = False


class DrainDeadline(Remembered):
    at: Instant | None = None
    source: str = ""
    period: Duration | None = None
    stopped: dict[str, Instant] = {}  # by reason: since when its time to the deadline has stood still
    lost: dict[str, Duration] = {}  # by reason: for how long it did before
    paused_at: Instant | None = None
    asked_at: dict[str, Instant] = {}  # by reason: when its annotation last changed, less the time lost until then
    reprieve: tuple[Instant, Instant] | None = None  # a deadline that was found overdue, and the end of its reprieve

    @property
    def reprieved_until(self) -> Instant | None:
        return self.reprieve[1] if self.reprieve and self.reprieve[0] == self.at else None


class DrainGuard(Remembered):
    """Whether drainlog enforces the deadline of someone else's drain, or that waits its turn."""

    on: bool = False
    since: Instant = 0
    queued: bool = False


class DrainMachines(Remembered):
    """The machine that goes, and those that come for it."""

    price: Price | None = None
    saving: Price = 0
    replacements: tuple[Replacement, ...] = ()
    group: str = ""  # once that has been cleared
    cleared_at: Instant = 0
    launched_at: Instant = 0  # when the last of its launches was first sent
    # The size that the group would have without this drain's launches. See `state/groups.py`.
    size_before: int | None = None
    size_of: str = ""  # that group's name, once it has been read
    accepted_at: Instant | None = None  # of its first termination, once that has had to be repeated


class DrainPods(Remembered):
    moves: tuple[Move, ...] = ()
    same_moment: list[str] = []  # those that were bound after `draining_at`, and within that millisecond
    late_owners: list[str] = []  # owners of those that were sent away, and had come late or tolerate the taint
    returning: list[str] = []  # those that these owners then put on the node again
    surged: list[str] = []  # those for which it has begun a surge
    daemons: tuple[str, ...] = ()  # see `DrainStarted.daemons`
    abandoned: dict[str, int] = {}  # see `Terminate.ready`
    cut_grace: bool = False  # one got less than its own grace period, and the cool-down has yet to begin


class DrainProgress(Remembered):
    """What the drain has seen happen to its node."""

    tainted_at: Instant | None = None  # when the watch first showed the taint, by drainlog's clock
    unbalanced_at: Instant | None = None  # likewise, the label that takes it out of load balancers
    cordoned: bool = False  # the watch has shown the cordon that it calls for
    volumes_awaited_at: Instant | None = None  # when a volume first held it
    hooks: dict[str, HookState] = {}  # by name
    rested: bool = False  # it has been at Drained
    reimaged: bool = False  # the node itself has changed, and so ceased to be drifted
    minimums_edited: bool = False  # since it began


class Drain(Remembered, kw_only=True):
    id: int
    reason: str
    extra_reasons: dict[str, Instant] = field(default_factory=dict, name="further")
    enforced: bool = False
    actor: str
    inferred: bool
    rollout: bool = False
    due: bool = False  # see `DueChanged`
    by_cordon: bool = False  # someone else's cordon is all that closes the node
    policy: str
    policy_uid: str
    policy_title: str = ""
    signature: Signature = Signature()  # of the first request by hand that it serves

    phase: Phase
    blockers: dict[str, BlockerRow] = {}
    started_at: Instant
    phase_at: Instant
    draining_at: Instant | None = None
    ended_at: Instant | None = None
    end_cause: str = ""

    deadline: DrainDeadline = field(default_factory=DrainDeadline)
    guard: DrainGuard = field(default_factory=DrainGuard)
    machines: DrainMachines = field(default_factory=DrainMachines)
    pods: DrainPods = field(default_factory=DrainPods)
    progress: DrainProgress = field(default_factory=DrainProgress)

    @property
    def own(self) -> bool:
        return self.actor == names.DRAINLOG

    @property
    def reasons(self) -> tuple[str, ...]:
        return self.reason, *self.extra_reasons

    def leaves(self, pod: PodFact) -> bool:
        """Whether it leaves where it is a pod that drainlog's own drains would move."""
        return (self.by_cordon and pod.ignores_cordon) or (not self.own and pod.tolerates_drain)


class Node(Remembered):
    fact: NodeFact
    policy: Policy = Policy()  # derived, and left out of checkpoints
    claim: NodeClaimFact | None = None
    former_claim: NodeClaimFact | None = None  # as last seen, once it is gone
    claim_gone_at: Instant = 0
    claim_cause: tuple[str, Instant] | None = None  # its last DisruptionReason, and when that was set
    aborted_at: Instant = 0  # when a drain last ended and left the node in place
    their_deadline: Instant | None = None  # the last on its claim that drainlog did not write
    peer_taint: tuple[str, Instant] | None = None  # its key, and when it was first seen
    drain: Drain | None = None
    last_drain: Drain | None = None
    deferral: DeferralRow | None = None
    deferral_key: str = ""
    deferral_changes: int = 0  # in quick succession
    backoff_count: int = field(default=0, name="setbacks")
    left_alone_until: Instant = 0
    dismissed: str | None = None
    hold_lapsed: bool = False  # it still has the annotation, whose time is up
    cordoned_since: Instant | None = None
    conditions_seen: dict[str, Instant] = {}  # by type: when it last changed, by drainlog's clock
    notices_seen: dict[str, Instant] = {}  # by key: when each of its urgent notices appeared
    evicted_at: Instant | None = None  # when someone else last evicted a pod from it, outside drainlog's drains
    removal_seen: Instant | None = None  # when its provider said that someone else is removing the machine
    launch_key: str = ""  # if a group launched it for drainlog, and so could not label it
    launched_for: str = ""  # then, the UID of the node that it replaces
    asked_at: Instant | None = None  # for its launch, if it is a replacement
    refusal: Blocker | None = None  # what its back-off is for, if someone must mend it
    drifted_since: Instant | None = None
    conformed: bool = False  # it has been seen not to be drifted
    requested_at: Instant | None = None  # since when it has had a request for a drain or for maintenance
    kept: tuple[str, ...] = ()  # the keys of the replacements that its cancelled drains asked for
    former_settings: Settings | None = None  # what still protects a drain by hand, after its policy has gone
    orphaned_at: Instant | None = None  # when that went
    removed_at: Instant | None = None
    idle_since: Instant = 0  # while it is due or draining: its last progress. See `state/stalls.py`
    idle_counted_at: Instant = 0  # `idle_since` has been put off for the pauses and closed windows until then

    @property
    def name(self) -> str:
        return self.fact.name

    @property
    def uid(self) -> str:
        return self.fact.uid

    @property
    def key(self) -> ReconcileKey:
        return Level.NODE, self.fact.name, self.fact.uid

    @property
    def domain(self) -> str:
        """Its value of the label `oneDomainAtATime`. Nodes that lack it make up a domain of their own."""
        return self.fact.labels.get(self.policy.settings.rollout.one_domain_at_a_time, "")

    @property
    def launched_as(self) -> str:
        """Its key, if it is a replacement."""
        return self.launch_key or self.fact.labels.get(names.LAUNCH, "")

    @property
    def in_maintenance(self) -> bool:
        """Whether that has been asked for, or its drain is still open."""
        asked = read_flag(self.fact.annotations.get(names.MAINTENANCE, "")) is not False and self.dismissed is None
        return asked or (self.drain is not None and self.drain.reason == Reason.MAINTENANCE)

    @property
    def born(self) -> Instant:
        return (self.claim or self.fact).created

    @property
    def expires_at(self) -> Instant | None:
        lifetime = self.policy.settings.expire_after
        return None if lifetime is None else self.born + lifetime

    @property
    def deleting(self) -> bool:
        return self.fact.deleted is not None or (self.claim is not None and self.claim.deleted is not None)

    @property
    def initialized(self) -> bool:
        return self.claim is None or self.fact.labels.get(names.INITIALIZED) == "true"

    @property
    def notice(self) -> Notice | None:
        """Its cloud's notice, if the policy acts on those."""
        return notice_of(self.fact) if self.policy.settings.interruption else None

    @property
    def interrupted(self) -> bool:
        return (notice := self.notice) is not None and notice.urgent and not unreadable(notice)

    @property
    def hurried(self) -> bool:
        """Whether drainlog goes by an urgent notice for it."""
        return self.policy.mode is Mode.MANAGE and self.interrupted

    @property
    def held(self) -> bool:
        return self.fact.held and not self.hold_lapsed

    @property
    def paused(self) -> bool:
        """Whether a pause holds it. The cloud does not wait for one."""
        return self.policy.settings.paused and not self.hurried

    @property
    def guardable(self) -> bool:
        """Whether it is being deleted, and drainlog may see to it that this ends on time."""
        return self.deleting and self.policy.mode is not Mode.OBSERVE and not (self.paused or self.held)

    def counts_under(self, drain: Drain) -> str:
        """The title of the policy whose limits the drain's harm counts against. One that has gone may come back."""
        return self.policy.title if self.policy.uid else drain.policy_title or self.policy.title

    def condition_since(self, condition: Condition) -> Instant:
        """When drainlog saw the condition change, if it did. Otherwise it takes the node's word."""
        stated = self.fact.created if condition.since is None else condition.since
        return self.conditions_seen.get(condition.type, stated)


class UsedWindow(Remembered):
    pods: int = 0
    known: PodWindow | None = None


class Cooldown(Remembered):
    """A drain that cut a pod's grace period short, and when it ended."""

    drain: int
    node: str
    node_uid: str
    since: Instant


class SoldOut(Remembered):
    """An offering's latest failed launch, and how long it is then passed over."""

    claim: str
    until: Instant
    wait: Duration


class Displaced(Remembered):
    """A disrupted pod, followed until its replacement is Ready."""

    row: PodDisruptionRow
    owner: str = ""  # its UID, while a replacement is expected
    keeps_name: bool = False
    consolidated: bool = False
    policy_uid: str | None = None  # if a drain displaced it
    replacement: str = ""
    gone_at: Instant | None = None


class MoveInFlight(Remembered):
    """A pod that has been sent to a planned node while steering is on, until its successor is bound."""

    pod: str  # a UID, like `successor`
    workload: str
    drain: int
    until: Instant
    to: str = ""  # empty if the successor is not to be steered
    name: str = ""  # the successor's, if it keeps the pod's
    imminent: bool = False  # it is part of a consolidation, and its owner does not wait for the pod to stop
    successor: str = ""


class Missing(Remembered):
    """A Ready pod that drainlog has disrupted, until its workload has as many Ready pods again."""

    pod: str  # namespace/name, or after maintenance the DaemonSet
    node: str
    node_uid: str
    drain: int
    policy: str  # its title, so that deleting it and making it again forgets nothing
    since: Instant
    ready: int = 1  # how many that is
    forced: bool = False
    rollout: bool = False
    counted: bool = False  # drainlog could read how many pods its owner wants
    written_off: bool = False


class OpenSurge(Remembered):
    """A pod that waits for a second one. A workload has one at a time."""

    pod: str  # a UID, like `second`
    until: Instant
    ready: int  # the workload's Ready pods when it began
    second: str = ""
    ready_at: Instant | None = None  # of the second
    homeless: bool = False  # the second had no node when it was last seen
    tries: int = 1  # in a row


class Canary(Remembered):
    """The first drains of a rollout, and what has become of their pods."""

    drains: dict[str, bool] = {}  # by node UID: whether it has been emptied
    emptied_at: Instant = 0
    expected: dict[str, str] = {}  # their pods that were Ready: namespace/name by UID
    successors: dict[str, Instant | None] = {}  # by UID: when it became Ready
    trouble: Blocker | None = None  # the first that the fold saw
    passed: bool = False
    failure: Blocker | None = None
    machines: list[str] = []  # the nodes that were launched for them, or that came back from maintenance
    in_place: bool = False  # one of them is maintenance


class RolloutState(Remembered):
    id: int
    policy: str
    started_at: Instant
    progress: RolloutProgress = field(name="standing")
    changed_at: Instant
    done: int = 0
    busy: Duration = 0  # for how long it has been Rolling with no outlook on record
    expected_end: Instant | None = None
    expected_end_unknown: str | None = None  # see `Outlook`. None until one is recorded
    times_out: dict[int, tuple[Instant, Instant]] = {}  # by finished drain: its start, and when its pods were back
    canary: Canary = field(default_factory=Canary)
    if_deleted: Stage = Stage.DONE
    strays: dict[str, str] = {}  # the nodes that left the pool while they were due: names by UID


class PlannedStep(Remembered):
    id: int
    nodes: list[str]  # those that are not gone yet
    since: Instant  # when the rules take it up
    price: Price
    saving: Price
    offering: Offering | None = None
    key: str = ""  # of its replacement, once the first of its drains has started
    more: tuple[Offering, ...] = ()  # machines besides the first, and their keys
    more_keys: tuple[str, ...] = ()
    homes: tuple[str, ...] = ()  # the new or empty machines that its pods are meant for: by name, or else by key
    to: dict[str, str] = {}  # likewise for each pod, by UID and in order, if it was planned for steering

    @property
    def offerings(self) -> tuple[Offering, ...]:
        return (self.offering, *self.more) if self.offering else ()

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key, *self.more_keys) if self.key else ()

    @property
    def order(self) -> tuple[bool, bool, int]:
        """A sort key: steps with a new machine first, since the pods of other steps may be meant for it too."""
        return not self.key, self.offering is None, self.id


class Planning(Remembered):
    steps: dict[int, PlannedStep] = {}
    step_of: dict[str, int] = {}  # by node name
    last_step: int = 0
    request: int | None = None  # the position of the one that the planner is working on
    requested_at: Instant = 0
    answered_at: Instant = 0
    searched: tuple[int, int] | None = None  # the room version and status checksum at the last search's start
    loads: dict[str, tuple[int, int]] = {}  # by policy UID: its pods' CPU and memory when its plan began
    rates: dict[str, Price] = {}  # likewise, its price for each unit of disruption


class LaunchState(Remembered):
    """A replacement that was asked for, until it is Ready or has been given up."""

    provider: Provider
    source: str  # the name and UID of the node that it replaces
    source_uid: str
    drain: int
    asked_at: Instant
    node: str = ""  # its name, if the provider said it
    lost: bool = False  # its NodeClaim has been deleted
    sold_out: bool = False  # and never had a machine
    accepted: bool = False  # the rest is for a provider that has groups
    group: str = ""
    zone: str = ""
    provider_id: str = ""
