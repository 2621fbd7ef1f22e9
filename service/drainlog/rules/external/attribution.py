"""Who started a drain that is not drainlog's, and why. It depends on the evidence alone, not on its order."""

import re
from typing import NamedTuple

from drainlog.model import names
from drainlog.model.decisions import Evidence
from drainlog.model.facts import KubeEventFact, NodeClaimFact, NodeFact
from drainlog.model.policy import Reason
from drainlog.model.units import MINUTE, SECOND, Duration, Instant, format_duration, format_instant
from drainlog.rules.drain.claim import last_claim
from drainlog.rules.reasons.empty import is_empty
from drainlog.state.cluster import State
from drainlog.state.peers import stated_cause
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node

UNKNOWN_REASON = "Unknown"
EVIDENCE_LEAD: Duration = MINUTE  # a sign this much older than the drain is of an earlier attempt
_SAME_MOMENT: Duration = 5 * SECOND

# The evidence below in words, as in `ReasonSpec.clauses`.
CLAUSES = (
    "NodeClaim {nodeClaim} was deleted at {deleted}",
    "it had outlived its expireAfter of {expireAfter}",
    "it was cordoned at {cordoned}, and its machine was {machine}",
    "it was cordoned at {cordoned}, and someone evicted a pod from it",
    "it had the taint {taint}",
)

_CAUSES = {
    "empty": Reason.EMPTY,
    "emptiness": Reason.EMPTY,
    "underutilized": Reason.UNDERUTILIZED,
    "consolidation": Reason.UNDERUTILIZED,
    "drift": Reason.DRIFTED,
    "drifted": Reason.DRIFTED,
    "expiration": Reason.EXPIRED,
}
_CAUSE_IN_MESSAGE = re.compile(r": (\w+)(?:/\w+)?$")  # releases before 1.6 add /Replace or /Delete
_INTERRUPTIONS = frozenset(
    {"TerminatingOnInterruption", "SpotInterrupted", "InstanceStopping", "InstanceTerminating", "InstanceUnhealthy"}
)


class Attribution(NamedTuple):
    actor: str
    reason: str
    inferred: bool
    rule: str
    evidence: Evidence


def attribute(state: State, node: Node, since: Instant, ctx: Context, until: Instant | None = None) -> Attribution:
    """Names the actor and reason of a drain. Signs from after `until`, when it was given up, are of the next."""
    claim = last_claim(node, ctx)
    cause, set_at = _cause(node, claim, since)
    if cause.lower() in _CAUSES and (until is None or set_at <= until):
        return Attribution(names.KARPENTER, _CAUSES[cause.lower()], False, "condition", {"disruptionReason": cause})
    for event in _kube_events(state, node, claim, since, ctx):
        if (until is None or event.first_seen <= until) and (found := _from_event(event)):
            return _or_empty(state, node, since, found)
    taint = node.peer_taint[0] if node.peer_taint else ""
    actor = names.PEER_TAINTS.get(taint, names.UNKNOWN_ACTOR)
    if taint and actor != names.KARPENTER:
        reason = Reason.UNDERUTILIZED if actor == names.CLUSTER_AUTOSCALER else Reason.INTERRUPTED
        return _or_empty(state, node, since, Attribution(actor, reason, True, "taint", {"taint": taint}))
    if claim and claim.deleted is not None:
        return _from_claim(node, claim, claim.deleted)
    if node.fact.deleted is not None:
        return _by_hand(node.fact.deleted)
    if taint:
        return Attribution(actor, UNKNOWN_REASON, True, "taint", {"taint": taint})
    return Attribution(actor, UNKNOWN_REASON, True, "node-gone", {})


def _or_empty(state: State, node: Node, since: Instant, found: Attribution) -> Attribution:
    """Tells by its pods whether Cluster Autoscaler took the node as empty. It marks all the nodes it removes alike."""
    if (found.actor, found.reason) != (names.CLUSTER_AUTOSCALER, Reason.UNDERUTILIZED):
        return found
    drain = node.drain or node.last_drain
    on_record = drain.reason if drain and drain.actor == found.actor and drain.started_at == since else None
    over = node.removed_at is not None or (on_record and node.drain is None)
    if over or on_record == Reason.UNDERUTILIZED:  # its pods can no longer tell
        empty = on_record == Reason.EMPTY
    else:
        # The pods' watch may be ahead, and have shown the evictions already.
        last = state.stored.machines.last_pod_event.get(node.name)
        empty = is_empty(state, node) and (last is None or last < since - EVIDENCE_LEAD)
    return found._replace(reason=Reason.EMPTY, inferred=True) if empty else found


def attribute_cordon(state: State, node: Node) -> Attribution:
    """Names the actor of a drain that shows only as a cordon and evictions."""
    evidence: Evidence = {} if node.cordoned_since is None else {"cordoned": format_instant(node.cordoned_since)}
    if node.removal_seen is not None and (drainer := state.provider(node).capabilities.drainer):
        return Attribution(drainer, UNKNOWN_REASON, False, "cordon", evidence | {"machine": "being deleted"})
    return Attribution(names.UNKNOWN_ACTOR, Reason.MANUAL, True, "cordon", evidence)


def _cause(node: Node, claim: NodeClaimFact | None, since: Instant) -> tuple[str, Instant]:
    """Reads the claim's DisruptionReason, or the remembered one, since Karpenter takes it off when it gives up."""
    if claim and (condition := stated_cause(claim)):
        return condition.reason, condition.since or since
    if claim and claim.deleted is None and node.claim_cause and node.claim_cause[1] >= since - EVIDENCE_LEAD:
        return node.claim_cause
    return "", since


def _kube_events(
    state: State, node: Node, claim: NodeClaimFact | None, since: Instant, ctx: Context
) -> list[KubeEventFact]:
    """Lists the Events about the node and its claim, however old, but for those of an earlier attempt."""
    found = []
    subjects: list[NodeFact | NodeClaimFact] = [node.fact, claim] if claim else [node.fact]
    for about in subjects:
        ctx.depend_on(Topic.KUBE_EVENT, about.name)
        found += [
            event
            for event in state.index.kube_events.get(about.name, {}).values()
            if event.about_uid in (about.uid, about.name, "") and event.first_seen >= about.created
            if event.first_seen >= min(since - EVIDENCE_LEAD, node.aborted_at)
        ]
    return sorted(found, key=lambda event: (event.first_seen, event.reason, event.uid))


def _from_event(event: KubeEventFact) -> Attribution | None:
    evidence: Evidence = {"event": event.reason, "message": event.message}
    cause = _CAUSE_IN_MESSAGE.search(event.message)
    if event.reason == "DisruptionTerminating" and cause and cause[1].lower() in _CAUSES:
        return Attribution(names.KARPENTER, _CAUSES[cause[1].lower()], False, "event", evidence)
    if event.reason in _INTERRUPTIONS:
        return Attribution(names.KARPENTER, Reason.INTERRUPTED, False, "event", evidence)
    if event.reason in ("ScaleDown", "ScaleDownEmpty"):
        reason = Reason.EMPTY if "empty" in f"{event.reason} {event.message}".lower() else Reason.UNDERUTILIZED
        return Attribution(names.CLUSTER_AUTOSCALER, reason, False, "event", evidence)
    return None


def _from_claim(node: Node, claim: NodeClaimFact, deleted: Instant) -> Attribution:
    """Infers why a claim was deleted, since expiry, repair and a person's delete leave no label."""
    if node.fact.deleted is not None and node.fact.deleted < deleted:
        return _by_hand(node.fact.deleted)
    evidence: Evidence = {"nodeClaim": claim.name, "deleted": format_instant(deleted)}
    if claim.expire_after is not None and deleted >= claim.created + claim.expire_after:
        lifetime = format_duration(claim.expire_after)
        return Attribution(names.KARPENTER, Reason.EXPIRED, True, "age", evidence | {"expireAfter": lifetime})
    ailing = [c.type for c in node.fact.conditions if (c.status == "True") != c.type.endswith("Ready")]
    ailing = [name for name in ailing if name not in (names.DRAIN_IN_PROGRESS, names.DRAINED)]
    if ailing and node.their_deadline is not None and abs(node.their_deadline - deleted) <= _SAME_MOMENT:
        return Attribution(names.KARPENTER, Reason.UNHEALTHY, True, "repair", evidence | {"condition": ailing[0]})
    return Attribution(names.UNKNOWN_ACTOR, UNKNOWN_REASON, True, "nodeclaim-deleted", evidence)


def _by_hand(deleted: Instant) -> Attribution:
    """Attributes a Node that was deleted before its claim, which Karpenter never does."""
    return Attribution(names.UNKNOWN_ACTOR, Reason.MANUAL, True, "node-deleted", {"deleted": format_instant(deleted)})
