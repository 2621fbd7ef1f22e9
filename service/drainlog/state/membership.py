"""Keeps each node filed under its policy, its machine and its drain, for the fold and for loading checkpoints."""

from functools import cache

from msgspec.structs import replace

from drainlog.model.facts import NodePoolFact, PolicyFact, PolicyFileFact
from drainlog.model.policy import Settings
from drainlog.model.units import Instant
from drainlog.state import missing, rollouts, stalls
from drainlog.state.cluster import State
from drainlog.state.drift import drift
from drainlog.state.policies import Policies, Policy
from drainlog.state.pools import Pool
from drainlog.state.projection import record_policies
from drainlog.state.queue import Topic
from drainlog.state.records import Node

_PROTECTIVE = ("pod_rules", "hooks", "cordon", "min_drain_time", "paused")


def file_node(state: State, node: Node) -> None:
    """Puts a node where its facts and its drain now say that it belongs."""
    live = node.removed_at is None
    state.index.node_changed(node.name, node.name in state.nodes)
    if live and node.fact.provider_id:
        state.index.machines[node.fact.provider_id] = node
    state.queue.notify(Topic.MACHINE, node.name)
    if key := node.launched_as:
        state.queue.notify(Topic.MACHINE, key)
        if launch := state.stored.machines.launches.get(key):
            node.asked_at = launch.asked_at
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
        rollouts.node_strayed(state, node)
        leave_pool(state, node)
    node.policy = _with_former(node, policy)
    pool = state.pools[policy.uid]
    if pool.file(node):
        _pool_changed(state, pool)


def _with_former(node: Node, policy: Policy) -> Policy:
    """Keeps what protects the pods of a drain by hand while the node has no policy, as when that is being replaced."""
    if policy.uid or (node.fact.request is None and node.drain is None):
        node.former_settings = None
    elif node.policy.uid and node.fact.request is not None:
        node.former_settings = Settings(**{name: getattr(node.policy.settings, name) for name in _PROTECTIVE})
    if (former := node.former_settings) is None:
        return policy
    return replace(policy, settings=replace(former, paused=former.paused or policy.settings.paused))


def date_changes(node: Node, at: Instant) -> None:
    """Notes since when the node has been drifted, asked for, and without its policy. Call it after `file_node`."""
    if drift(node) is not None:
        node.drifted_since = node.drifted_since or at
    elif node.policy.uid and not node.policy.problem:  # a policy that is away or broken may come back as it was
        node.drifted_since, node.conformed = None, True
    node.requested_at = None if node.fact.request is None else node.requested_at or at
    node.orphaned_at = None if node.former_settings is None else node.orphaned_at or at


def leave_pool(state: State, node: Node) -> None:
    state.assessments.due.get(node.policy.uid, {}).pop(node.name, None)
    if (pool := state.pools.get(node.policy.uid)) and pool.file(node, member=False):
        _pool_changed(state, pool)


def _pool_changed(state: State, pool: Pool) -> None:
    state.queue.add(pool.key)
    state.queue.notify(Topic.POOL, pool.policy.uid)


def resolve_policies(state: State) -> None:
    facts = [*state.of(PolicyFact).values(), *state.of(PolicyFileFact).values(), *state.of(NodePoolFact).values()]
    state.policies = Policies(facts, state.stored.leader.max_mode, state.stored.pools.paused)
    state.pools = {uid: Pool(policy) for uid, policy in state.policies.by_uid.items()}
    for node in state.nodes.values():
        file_node(state, node)
    state.review_everything()


def _as_written(policy: Policy) -> tuple[object, ...]:
    return policy.generation, replace(policy.settings, paused=False), policy.template


def _minimums(policy: Policy) -> tuple[int, int]:
    return policy.settings.min_nodes, policy.settings.min_nodes_per_zone


def policies_changed(state: State, at: Instant) -> None:
    """Files the nodes anew, and forgets what was remembered under a policy that has changed or gone."""
    stored, before = state.stored, state.policies.by_uid
    governed = {name: node.policy for name, node in state.nodes.items()}
    stalls.count_idle_time(state, at)
    resolve_policies(state)
    after, windows = state.policies.by_uid, state.policies.windows
    record_policies(state, at)
    rollouts.policies_changed(state, before, at)
    for uid in sorted(before.keys() - after.keys()):
        stalls.forget_policy(state, uid)
    if after != before:
        state.room_changed()
    # Other prices or settings may call for another end state. A search that is running still reads the old dict.
    unchanged = {uid for uid in before.keys() & after.keys() if before[uid].settings == after[uid].settings}
    stored.plan.loads = {uid: load for uid, load in stored.plan.loads.items() if uid in unchanged}
    for uid, breakers in list(stored.pools.breakers.items()):
        old, new = before.get(uid), after.get(uid)
        if old is None or new is None:
            del stored.pools.breakers[uid]
        elif _as_written(old) != _as_written(new):
            breakers.drift_began = None  # which lets the rules reset the circuit breaker for drift
    stored.clock.windows = [(window, is_open) for window, is_open in stored.clock.windows if window in windows]
    stored.clock.windows_until = [(window, until) for window, until in stored.clock.windows_until if window in windows]
    if heirs := {
        node.policy.title for name, node in state.nodes.items() if node.policy.uid not in ("", governed[name].uid)
    }:
        missing.pass_on(state, min(heirs))
    same_rows = cache(lambda uid: after[uid].shown == before[uid].shown)
    for name, node in state.nodes.items():
        old, new = governed[name], node.policy
        date_changes(node, at)
        if node.drain and _minimums(old) != _minimums(new):
            node.drain.progress.minimums_edited = True
        if not (same_rows(new.uid) if new.uid and new.uid == old.uid else new == old):
            state.outbox.nodes[name] = None
            if (old.name, old.settings.offerings) != (new.name, new.settings.offerings):
                state.outbox.machines[node.uid] = node
