"""What waits while the view of one kind is stale. Whatever does not depend on that kind goes on."""

from collections.abc import Iterable

from drainlog.model import names
from drainlog.model.decisions import Blocker
from drainlog.model.facts import Kind, PolicyFact
from drainlog.rules.table import Case
from drainlog.scheduling.snapshot import KINDS as PLACEMENT_KINDS
from drainlog.state.cluster import State
from drainlog.state.records import Drain, Node

_PLACEMENT = sorted(PLACEMENT_KINDS)


def stale(state: State, kinds: Iterable[Kind]) -> Blocker | None:
    """Names the first of these kinds that is stale. A change in that makes the rules look at everything again."""
    return next((Blocker("stale-watch", kind) for kind in kinds if kind in state.stored.watches.stale), None)


def unknown(state: State, kind: Kind) -> Blocker | None:
    """Says that a kind is stale or may not be read, for a rule that cannot take it to be absent."""
    if cause := state.stored.watches.unreadable.get(kind):
        return Blocker("unreadable", kind, figures={"message": cause})
    return stale(state, (kind,))


def pod_rules_wait(state: State, node: Node) -> Blocker | None:
    selective = any(rule.namespace_selector for rule in node.policy.settings.pod_rules)
    return unknown(state, Kind.NAMESPACE) if selective else None


def placement_waits(state: State) -> Blocker | None:
    return stale(state, _PLACEMENT) if state.stored.watches.stale else None


def start_waits(state: State, node: Node, case: Case) -> Blocker | None:
    if not state.stored.watches.stale:
        return None
    kinds = [] if node.policy.uid in state.facts[Kind.POLICY_FILE] else [Kind.POLICY]
    if node.claim or node.policy.node_pool or names.NODE_POOL in node.fact.labels:
        kinds += [Kind.NODE_POOL, Kind.NODE_CLAIM]
    return stale(state, kinds) or (placement_waits(state) if case.must_fit else None)


def drain_waits(state: State, node: Node, drain: Drain) -> Blocker | None:
    """A running drain waits for the kinds in which someone may have called it off, or given it more time."""
    if not state.stored.watches.stale or node.held:
        return None
    needed = {
        Kind.POLICY: node.policy.uid in state.facts[Kind.POLICY],
        Kind.NODE_POOL: _inherits_deadline(state, node, drain),
        Kind.NODE_CLAIM: not drain.own and (not drain.guard.on or _rests_on_claim(node, drain)),
    }
    return stale(state, (kind for kind, depends in needed.items() if depends))


def _rests_on_claim(node: Node, drain: Drain) -> bool:
    """Whether only the NodeClaim says that the node is being deleted, or by when. A restore may have undone that."""
    return (node.claim is not None and node.fact.deleted is None) or drain.deadline.source.startswith("NodeClaim/")


def _inherits_deadline(state: State, node: Node, drain: Drain) -> bool:
    """Whether the grace period behind the deadline is one that a DisruptionPolicy takes from its NodePool."""
    fact = state.of(PolicyFact).get(node.policy.uid)
    inherits = fact is not None and bool(fact.node_pool) and "termination_grace_period" not in fact.given
    return inherits and drain.deadline.source == f"{node.policy.title} terminationGracePeriod"
