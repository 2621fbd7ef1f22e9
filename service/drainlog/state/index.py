"""Keeps the look-up tables of the state in step with its facts, for the fold and for loading checkpoints."""

from collections.abc import Hashable
from typing import TypeVar

from drainlog.model import names
from drainlog.model.facts import (
    AttachmentFact,
    Fact,
    KubeEventFact,
    NodeClaimFact,
    NodePoolFact,
    PdbFact,
    PodFact,
    PolicyFact,
    PolicyFileFact,
    PvcFact,
    PvFact,
)
from drainlog.state.cluster import Pool, State
from drainlog.state.policies import Policies
from drainlog.state.records import Node

K = TypeVar("K", bound=Hashable)
F = TypeVar("F", bound=Fact)


def add_fact(state: State, fact: Fact) -> None:
    state.facts[fact.KIND][fact.uid] = fact
    state.lay(fact, present=True)
    if isinstance(fact, PodFact):  # most facts are, and a class pattern costs several times as much
        state.pods_on.setdefault(fact.node, {})[fact.uid] = fact
        state.known_tenants.pop(fact.node, None)
        return
    match fact:
        case PdbFact():
            state.pdbs.add(fact)
        case AttachmentFact():
            state.attachments.setdefault(fact.node, {})[fact.uid] = fact
        case KubeEventFact():
            state.kube_events.setdefault(fact.name, {})[fact.uid] = fact
        case PvcFact():
            state.pvcs[fact.namespace, fact.name] = fact
        case PvFact():
            state.pvs[fact.name] = fact
        case NodeClaimFact() if fact.provider_id:
            state.claims[fact.provider_id] = fact


def replace_fact(state: State, old: Fact, new: Fact) -> None:
    if not (isinstance(old, PodFact) and old.node == new.node_name()):
        _unindex(state, old)
    add_fact(state, new)


def remove_fact(state: State, fact: Fact) -> None:
    del state.facts[fact.KIND][fact.uid]
    state.lay(fact, present=False)
    _unindex(state, fact)


def _unindex(state: State, fact: Fact) -> None:
    match fact:
        case PodFact():
            _ungroup(state.pods_on, fact.node, fact)
            state.known_tenants.pop(fact.node, None)
        case PdbFact():
            state.pdbs.remove(fact)
        case AttachmentFact():
            _ungroup(state.attachments, fact.node, fact)
        case KubeEventFact():
            _ungroup(state.kube_events, fact.name, fact)
        case PvcFact():
            _unname(state.pvcs, (fact.namespace, fact.name), fact)
        case PvFact():
            _unname(state.pvs, fact.name, fact)
        case NodeClaimFact():
            _unname(state.claims, fact.provider_id, fact)


def _ungroup(groups: dict[K, dict[str, F]], key: K, fact: F) -> None:
    del groups[key][fact.uid]
    if not groups[key]:
        del groups[key]


def _unname(index: dict[K, F], key: K, fact: F) -> None:
    """After a relist a namesake may have taken the place before the old object is found to be gone."""
    if key in index and index[key].uid == fact.uid:
        del index[key]


def file_node(state: State, node: Node) -> None:
    """Puts a node where its facts and its drain now say that it belongs."""
    live = node.removed_at is None
    if live and node.fact.provider_id:
        state.machines[node.fact.provider_id] = node
    if key := node.fact.labels.get(names.LAUNCH):
        if live:
            state.launched[key] = node.name
        elif state.launched.get(key) == node.name and node.name not in state.nodes:
            del state.launched[key]
    if node.drain:
        state.draining[node.uid] = node
    else:
        state.draining.pop(node.uid, None)
    if not live:
        return
    policy = state.policies.governing(node.fact.labels)
    if policy.uid != node.policy.uid:
        leave_pool(state, node)
    node.policy = policy
    pool = state.pools[policy.uid]
    if pool.file(node):
        _pool_changed(state, pool)


def leave_pool(state: State, node: Node) -> None:
    state.queue.due.get(node.policy.uid, {}).pop(node.name, None)
    if (pool := state.pools.get(node.policy.uid)) and pool.file(node, member=False):
        _pool_changed(state, pool)


def _pool_changed(state: State, pool: Pool) -> None:
    state.queue.add(pool.key)
    state.queue.notify(("pool", pool.policy.uid))


def resolve_policies(state: State) -> None:
    facts = [*state.of(PolicyFact).values(), *state.of(PolicyFileFact).values(), *state.of(NodePoolFact).values()]
    state.policies = Policies(facts, state.stored.max_mode)
    state.pools = {uid: Pool(policy) for uid, policy in state.policies.by_uid.items()}
    for node in state.nodes.values():
        file_node(state, node)
    state.review_everything()
