"""Keeps each node filed under its policy, its machine and its drain, for the fold and for loading checkpoints."""

from drainlog.model import names
from drainlog.model.facts import NodePoolFact, PolicyFact, PolicyFileFact
from drainlog.state.cluster import State
from drainlog.state.policies import Policies
from drainlog.state.pools import Pool
from drainlog.state.queue import Topic
from drainlog.state.records import Node


def file_node(state: State, node: Node) -> None:
    """Puts a node where its facts and its drain now say that it belongs."""
    live = node.removed_at is None
    if live and node.fact.provider_id:
        state.index.machines[node.fact.provider_id] = node
    if key := node.launch_key or node.fact.labels.get(names.LAUNCH):
        if live:
            state.index.launched[key] = node.name
        elif state.index.launched.get(key) == node.name and node.name not in state.nodes:
            del state.index.launched[key]
    if node.drain:
        state.index.draining[node.uid] = node
    else:
        state.index.draining.pop(node.uid, None)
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
    state.assessments.due.get(node.policy.uid, {}).pop(node.name, None)
    if (pool := state.pools.get(node.policy.uid)) and pool.file(node, member=False):
        _pool_changed(state, pool)


def _pool_changed(state: State, pool: Pool) -> None:
    state.queue.add(pool.key)
    state.queue.notify(Topic.POOL, pool.policy.uid)


def resolve_policies(state: State) -> None:
    facts = [*state.of(PolicyFact).values(), *state.of(PolicyFileFact).values(), *state.of(NodePoolFact).values()]
    state.policies = Policies(facts, state.stored.max_mode, state.stored.paused)
    state.pools = {uid: Pool(policy) for uid, policy in state.policies.by_uid.items()}
    for node in state.nodes.values():
        file_node(state, node)
    state.review_everything()
