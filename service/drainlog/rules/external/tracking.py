"""Follows drains that Karpenter, Cluster Autoscaler or anyone else started, in every mode."""

from drainlog.model import names
from drainlog.model.claims import deadline_on
from drainlog.model.decisions import Blocker, Decision, DrainAttributed, DrainEnded, DrainStarted, Phase, PhaseChanged
from drainlog.model.facts import Kind, is_true
from drainlog.model.policy import Reason
from drainlog.model.units import Instant
from drainlog.rules.blockers import record_blockers
from drainlog.rules.drain.claim import deletion_time, last_claim
from drainlog.rules.drain.marks import correct_marks
from drainlog.rules.drain.volumes import attached_volumes
from drainlog.rules.external import cordons, guard
from drainlog.rules.external.attribution import EVIDENCE_LEAD, UNKNOWN_REASON, attribute, attribute_cordon
from drainlog.rules.pods import evictions
from drainlog.rules.pods.verdict import Verdict, awaited_pods
from drainlog.rules.subjects import on_node
from drainlog.state.cluster import State
from drainlog.state.peers import peer_taint
from drainlog.state.queue import Context
from drainlog.state.records import Drain, Node


def notice_drain(state: State, node: Node, ctx: Context) -> list[Decision]:
    """Records a drain that someone else has begun, or late evidence of the last, on a node with no open drain."""
    if node.removed_at is not None and node.last_drain and node.last_drain.end_cause == "node-gone":
        return _amend(state, node, node.last_drain, ctx)
    since = _since(node, ctx)
    cordoned = cordons.drained_since(state, node) if since is None else None
    if (since or cordoned) is not None and cordons.gives_way(state, node, ctx):
        return []
    if cordoned is not None and (node.removal_seen is not None or _in_use(state, node, ctx)):
        found, since, phase = attribute_cordon(state, node), cordoned, Phase.DRAINING
    elif since is not None:
        found = attribute(state, node, since, ctx)
        phase = Phase.PREPARING if _may_roll_back(node, ctx) else Phase.DRAINING
    else:
        last = node.last_drain  # the claim's watch may be behind the node's
        recent = last and last.ended_at is not None and ctx.now < last.ended_at + EVIDENCE_LEAD
        return _amend(state, node, last, ctx) if last and recent else []
    return [DrainStarted(**on_node(node), **found._asdict(), phase=phase, policy=node.policy.name, since=since)]


def _in_use(state: State, node: Node, ctx: Context) -> bool:
    return any(not verdict.pod.ignores_cordon for verdict in awaited_pods(state, node, ctx))


def _deleted_at(node: Node, ctx: Context) -> Instant | None:
    return deletion_time(node, last_claim(node, ctx))


def _since(node: Node, ctx: Context) -> Instant | None:
    signs = (_deleted_at(node, ctx), node.peer_taint[1] if node.peer_taint else None, node.removed_at)
    found = [min(sign, ctx.now) for sign in signs if sign is not None]
    return min(found, default=None)


def _may_roll_back(node: Node, ctx: Context) -> bool:
    """Whether Karpenter has only tainted the node. It evicts nothing until it has deleted the claim."""
    by_karpenter = node.peer_taint is not None and names.PEER_TAINTS[node.peer_taint[0]] == names.KARPENTER
    return by_karpenter and node.removed_at is None and _deleted_at(node, ctx) is None


def _amend(state: State, node: Node, drain: Drain, ctx: Context) -> list[Decision]:
    if drain.own:
        return []
    aborted = drain.phase is Phase.CANCELLED
    if drain.by_cordon:
        found = attribute_cordon(state, node)
    else:
        found = attribute(state, node, drain.started_at, ctx, until=drain.ended_at if aborted else None)
    if aborted and found.inferred:
        return []  # its signs have been taken off, so only new evidence counts
    # Evidence fades: an Event expires, a sick node recovers, a claim can no longer be read.
    faded = found.reason == UNKNOWN_REASON and drain.reason in (Reason.EXPIRED, Reason.UNHEALTHY)
    if faded or (found.inferred and not drain.inferred):
        found = found._replace(actor=drain.actor, reason=drain.reason, inferred=drain.inferred)
    deleted = _deleted_at(node, ctx)
    since = drain.started_at if deleted is None else min(drain.started_at, deleted)
    on_record = drain.actor, drain.reason, drain.inferred, drain.started_at
    if (found.actor, found.reason, found.inferred, since) == on_record:
        return guard.note_their_deadline(node, drain, ctx) if node.removed_at is not None else []
    return [DrainAttributed(**on_node(node), **found._asdict(), since=since)]


def track_drain(state: State, node: Node, drain: Drain, ctx: Context) -> list[Decision]:
    if amended := _amend(state, node, drain, ctx):
        return amended
    if node.removed_at is not None:
        return [DrainEnded(**on_node(node), rule="node-gone", phase=Phase.DONE)]
    if ended := _end(state, node, drain, ctx):
        return [DrainEnded(**on_node(node), rule=ended[0], phase=ended[1])]

    awaited = awaited_pods(state, node, ctx)
    phase, blockers = _observed_phase(state, node, drain, awaited, ctx)
    if phase is not drain.phase:
        return [PhaseChanged(**on_node(node), rule="observed", phase=phase)]
    return (
        guard.review(state, node, drain, ctx)
        or guard.enforce(state, node, drain, awaited, ctx)
        or record_blockers(node, drain, blockers + guard.blockers(state, node, drain, ctx))
        or correct_marks(state, node, ctx)
    )


def _end(state: State, node: Node, drain: Drain, ctx: Context) -> tuple[str, Phase] | None:
    """Says why and how the drain of a node that is still there has ended, if it has."""
    if cordons.gives_way(state, node, ctx):
        return "taken-over", Phase.CANCELLED
    removing = _deleted_at(node, ctx) is not None or peer_taint(node.fact) is not None
    if not drain.by_cordon:
        return None if removing or _out_of_sight(state, node) else ("aborted", Phase.CANCELLED)
    # A drain with a taint or a deletion is recorded anew, with its own actor and rules.
    if not _in_use(state, node, ctx) and node.removal_seen is None:
        return "emptied", Phase.DONE
    if removing and node.removal_seen is None:
        return "superseded", Phase.CANCELLED
    return ("aborted", Phase.CANCELLED) if node.cordoned_since is None and node.removal_seen is None else None


def _out_of_sight(state: State, node: Node) -> bool:
    """Whether the claim was being deleted when claims became unreadable. A deletion cannot be undone."""
    claim = node.former_claim
    return Kind.NODE_CLAIM in state.stored.watches.unreadable and claim is not None and claim.deleted is not None


def _observed_phase(
    state: State, node: Node, drain: Drain, awaited: list[Verdict], ctx: Context
) -> tuple[Phase, list[Blocker]]:
    claim = node.claim
    if _may_roll_back(node, ctx):
        return Phase.PREPARING, []
    if claim and is_true(claim.conditions, "InstanceTerminating"):
        return Phase.TERMINATING, []
    unreadable = []
    if claim and (written := deadline_on(claim)) and written.at is None:
        unreadable = [Blocker("bad-deadline", claim.name, figures={"value": claim.annotations[names.CLAIM_DEADLINE]})]
    if awaited:
        return Phase.DRAINING, unreadable + evictions.pod_blockers(state, drain, awaited)
    if volumes := attached_volumes(state, node, awaited, ctx):
        return Phase.DETACHING, unreadable + volumes
    # Its actor has yet to finish, so it does not rest as one of drainlog's does at Drained.
    return Phase.TERMINATING, unreadable
