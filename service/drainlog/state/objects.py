"""Folds what the watches saw."""

from operator import attrgetter

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.actions import SetMarks
from drainlog.model.decisions import Mark, Phase
from drainlog.model.facts import (
    AttachmentFact,
    Condition,
    ControllerFact,
    Fact,
    Kind,
    KubeEventFact,
    NamespaceFact,
    NodeClaimFact,
    NodeFact,
    PdbFact,
    PodFact,
    PolicyFact,
    find_condition,
)
from drainlog.model.inputs import ConditionChanged, Lapsed, Removed
from drainlog.model.marks import marks_on, set_by_others
from drainlog.model.policy import Reason
from drainlog.model.rows import HOLD
from drainlog.model.units import Instant
from drainlog.state import (
    cooldowns,
    displaced,
    groups,
    membership,
    missing,
    peers,
    plans,
    pods,
    shortfalls,
    sold_out,
    stops,
)
from drainlog.state.cluster import State
from drainlog.state.queue import Topic
from drainlog.state.records import Node

REQUESTS: dict[str, str] = {Reason.MANUAL: names.DRAIN, Reason.MAINTENANCE: names.MAINTENANCE}
_TYPE = attrgetter("type")


def observed(state: State, fact: Fact, at: Instant) -> None:
    old = state.facts[fact.KIND].get(fact.uid)
    state.index.put(fact, old)
    if isinstance(fact, PodFact):
        pods.pod_changed(state, old, fact, at)
    elif isinstance(fact, NodeFact):
        _node_changed(state, fact, at)
    else:
        _other_changed(state, old, fact, at)


def removed(state: State, event: Removed, at: Instant) -> None:
    old = state.facts[event.kind].get(event.uid)
    if old is None:
        return
    state.index.remove(old)
    if isinstance(old, PodFact):
        pods.pod_removed(state, old, at)
    elif isinstance(old, NodeFact):
        _node_removed(state, old, at)
    else:
        state.stored.attempts.pop(old.uid, None)
        _other_changed(state, old, None, at)


def condition_changed(state: State, event: ConditionChanged, at: Instant) -> None:
    if (old := state.facts[event.kind].get(event.uid)) is None:
        return
    new = replace(old, conditions=with_condition(old.conditions, event.condition))
    if not isinstance(old, PodFact):
        return observed(state, new, at)
    state.index.put(new)  # the commonest event there is, and it moves nothing
    pods.pod_touched(state, new, at)
    if event.condition.type in ("Ready", "DisruptionTarget"):
        pods.join_workload(state, old, new, at)


def with_condition(conditions: tuple[Condition, ...], new: Condition) -> tuple[Condition, ...]:
    kept = [condition for condition in conditions if condition.type != new.type]
    return tuple(sorted([*kept, new] if new.status else kept, key=_TYPE))


def note_taint(node: Node, at: Instant) -> None:
    drain = node.drain
    if drain and drain.own and drain.progress.tainted_at is None and drain.phase is not Phase.PROPOSED:
        drain.progress.tainted_at = at if drain.by_cordon or Mark.TAINT in marks_on(node.fact) else None
    if drain and drain.own and drain.draining_at is not None:
        drain.progress.cordoned = node.policy.settings.cordon and (drain.progress.cordoned or node.fact.unschedulable)
        unbalanced = drain.by_cordon or names.EXCLUDE_FROM_BALANCERS in node.fact.labels
        if unbalanced and drain.progress.unbalanced_at is None:
            drain.progress.unbalanced_at = at


def _node_changed(state: State, fact: NodeFact, at: Instant) -> None:
    node = state.nodes.get(fact.name)
    if node and node.uid != fact.uid:  # the engine logs a namesake's removal first; this is for damaged logs
        removed(state, Removed(Kind.NODE, node.uid), at)
        node = None
    joined = node is None
    if node is None:
        node = state.nodes[fact.name] = state.departed.pop(fact.uid, Node(fact))
        node.removed_at = None
    if marks_on(node.fact) != marks_on(fact):
        attempt = state.attempt(fact.uid, SetMarks.TYPE)
        if attempt and not attempt.pending:
            del state.stored.attempts[fact.uid][SetMarks.TYPE]
    _note_conditions(state, node, () if joined else node.fact.conditions, fact, at)
    _note_requests(node, fact, at)
    identified = joined or node.fact.provider_id != fact.provider_id
    if _takes_pods(fact) and (joined or not _takes_pods(node.fact)):
        state.stored.machines.joined_at = at
    node.fact = fact
    if identified:
        groups.machine_seen(state, node)
    if lone := state.stored.machines.lone_claims.pop(fact.provider_id, None):
        node.former_claim, node.claim_gone_at = lone
        peers.claim_seen(node, *lone)
    if (claim := state.index.claims.get(fact.provider_id)) and claim != node.claim:
        peers.claim_seen(node, claim, at)
    node.claim = claim
    peers.node_seen(node, at)
    node.cordoned_since = (node.cordoned_since or at) if Mark.CORDON in set_by_others(fact) else None
    if not fact.unschedulable:
        node.removal_seen = None
    _note_hooks(node)
    if node.dismissed != fact.request:
        node.dismissed = None
    note_taint(node, at)
    _node_touched(state, node, at)
    if joined:
        pods.node_joined(state, node.name, at)
        plans.node_joined(state, node, at)


def _takes_pods(node: NodeFact) -> bool:
    return node.ready and not (node.unschedulable or node.closed or node.starting_up)


def _note_requests(node: Node, fact: NodeFact, at: Instant) -> None:
    """A period that a person gives to an open drain counts from then, and not from the drain's start."""
    if node.drain is None:
        return
    deadline = node.drain.deadline
    for reason, key in REQUESTS.items():
        if fact.annotations.get(key) != node.fact.annotations.get(key):
            deadline.asked_at[reason] = deadline.stopped.get(reason, at) - deadline.lost.get(reason, 0)


def _note_hooks(node: Node) -> None:
    for name, hook in node.drain.progress.hooks.items() if node.drain else ():
        present = names.HOOK_PREFIX + name in node.fact.annotations
        hook.seen, hook.over = hook.seen or present, hook.over or (hook.seen and not present)


def _note_conditions(state: State, node: Node, before: tuple[Condition, ...], fact: NodeFact, at: Instant) -> None:
    """Dates the conditions that changed. Their own times are by the node's clock, which may be wrong."""
    gap = state.stored.watches.stale.get(Kind.NODE)
    for condition in fact.conditions:
        old = find_condition(before, condition.type)
        if old and (old.status, old.since) == (condition.status, condition.since):
            continue
        stated = min(at, fact.created if condition.since is None else condition.since)
        if gap is None:
            node.conditions_seen[condition.type] = at
        elif gap.position > 1:  # it changed while drainlog was not watching
            node.conditions_seen[condition.type] = max(gap.since, stated)
        else:
            node.conditions_seen[condition.type] = stated


def _node_removed(state: State, fact: NodeFact, at: Instant) -> None:
    plans.drop(state, fact.name)
    node = state.nodes.pop(fact.name)
    displaced.node_gone(state, node, at)
    pods.node_gone(state, node.name, at)
    cooldowns.begin(state, node, at)
    membership.leave_pool(state, node)
    node.removed_at = at
    state.departed[node.uid] = node
    state.stored.machines.last_pod_event.pop(node.name, None)
    _node_touched(state, node, at)


def _node_touched(state: State, node: Node, at: Instant) -> None:
    drifted = node.drifted_since is not None
    stops.note_hold(state, node, at)
    membership.file_node(state, node)
    membership.date_changes(node, at)
    if drifted and node.drain and node.drain.policy_uid == node.policy.uid:
        node.drain.progress.reimaged = node.drifted_since is None
    state.touch_node(node)
    state.outbox.machines[node.uid] = node
    state.room_changed()
    state.queue.notify(Topic.NODES)
    if node.removed_at is None or node.name not in state.nodes:
        state.outbox.nodes[node.name] = None


def _other_changed(state: State, old: Fact | None, new: Fact | None, at: Instant) -> None:
    match fact := new or old:
        case PdbFact():
            shortfalls.pdb_changed(state, fact, new is None, at)
            _pdb_changed(state, [pdb for pdb in (old, new) if isinstance(pdb, PdbFact)])
        case AttachmentFact():
            state.touch(fact.node)
            if state.facts[Kind.CSI_NODE]:  # only then does an attachment take room
                state.room_changed()
        case NodeClaimFact():
            launch = state.stored.machines.launches.get(fact.labels.get(names.LAUNCH, ""))
            if launch and (new is None or fact.deleted is not None):
                if not launch.lost:
                    sold_out.claim_lost(state, launch, fact, at)
                launch.lost = True
                state.touch(launch.source)
            if node := state.index.machines.get(fact.provider_id):
                node.claim = state.index.claims.get(fact.provider_id)
                node.former_claim, node.claim_gone_at = (None, 0) if node.claim else (fact, at)
                peers.claim_seen(node, fact, at)
                _node_touched(state, node, at)
            elif new is None and fact.provider_id:
                state.stored.machines.lone_claims[fact.provider_id] = fact, at
            state.room_changed()
        case KubeEventFact():
            state.queue.notify(Topic.KUBE_EVENT, fact.name)
        case PolicyFact():
            membership.policies_changed(state, at)
        case ControllerFact():
            shortfalls.controller_changed(state, fact, old if isinstance(old, ControllerFact) else None, at)
            state.workload_changed(fact.workload)
            state.room_changed()
        case _:
            if isinstance(fact, NamespaceFact):
                state.queue.notify(Topic.NAMESPACE, fact.name)
                if new and fact.name == names.PAUSE_NAMESPACE:
                    _set_paused(state, stops.note_pauses(state, fact, at), at)
                if new and fact.name == names.PAUSE_NAMESPACE and fact.resumed != state.stored.pools.resumed:
                    missing.resumed(state, fact.resumed)
            state.room_changed()
            state.queue.notify(Topic.VOLUMES)
            for place in state.index.local_volumes.take_changes():
                state.queue.notify(Topic.LOCAL_VOLUMES, place)


def _set_paused(state: State, paused: tuple[str, ...], at: Instant) -> None:
    if paused != state.stored.pools.paused:
        state.stored.pools.paused = paused
        membership.policies_changed(state, at)


def lapsed(state: State, event: Lapsed, at: Instant) -> None:
    if event.kind != HOLD:
        stops.note(state, event.kind, event.name, None, None, at)
        _set_paused(state, tuple(name for name in state.stored.pools.paused if name != event.name), at)
    elif node := state.nodes.get(event.name):
        _node_touched(state, node, at)


def _pdb_changed(state: State, versions: list[PdbFact]) -> None:
    pdb = versions[0]
    for uid in {uid for version in versions for uid in state.index.evicting.selected_by(version)}:
        pods.retry_eviction(state, uid)
    state.queue.notify(Topic.PDB, pdb.uid)
    if len(versions) == 1 or pdb.selector != versions[1].selector:
        state.index.pdb_selectors_changed(pdb.namespace)
        state.queue.notify(Topic.PDBS, pdb.namespace)
