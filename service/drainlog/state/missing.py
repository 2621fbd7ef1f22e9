"""Keeps the pods that are missing since a drain. `rules/missing.py` says when each is back.

They are filed under their workload. The daemons that a node lacks after maintenance are filed under that node.
"""

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.decisions import PodBack
from drainlog.model.facts import PodFact
from drainlog.model.rows import Deletion, MissingPodRow
from drainlog.model.units import Instant
from drainlog.state import shortfalls
from drainlog.state.cluster import State
from drainlog.state.queue import Level, Topic
from drainlog.state.records import Canary, Drain, Missing, Node
from drainlog.state.workloads import daemons_of


def pod_disrupted(state: State, node: Node, drain: Drain, pod: PodFact, ready: int, forced: bool, at: Instant) -> None:
    if ready:
        entry = _entry(pod.subject(), node, drain, at)
        entry.ready, entry.forced = ready, forced
        was_counted = any(attempt.counted for attempt in state.stored.attempts.get(pod.uid, {}).values())
        entry.counted = was_counted or state.index.workloads[pod.workload].controller is not None
        _add(state, pod.workload, pod.uid, entry)
        shortfalls.note_outage(state, pod.workload, at)


def node_returned(state: State, node: Node, drain: Drain, at: Instant) -> None:
    for name in drain.pods.daemons:
        _add(state, daemons_of(node.name), name, _entry(name, node, drain, at))


def _entry(pod: str, node: Node, drain: Drain, at: Instant) -> Missing:
    return Missing(pod, node.name, node.uid, drain.id, node.counts_under(drain), at, rollout=drain.rollout)


def _add(state: State, workload: str, key: str, entry: Missing) -> None:
    _remove(state, workload, key)
    state.stored.workloads.missing.setdefault(workload, {})[key] = entry
    index(state, key, entry)
    state.outbox.rows.append(_row(workload, key, entry))
    _changed(state, workload, entry)


def _row(workload: str, key: str, entry: Missing) -> MissingPodRow:
    policy = entry.policy.partition("/")[2] or None
    return MissingPodRow(entry.drain, key, entry.pod, workload, entry.node, policy, entry.since)


def missing_rows(state: State) -> list[MissingPodRow]:
    filed = state.stored.workloads.missing.items()
    return [_row(workload, key, entry) for workload, entries in filed for key, entry in entries.items()]


def index(state: State, key: str, entry: Missing) -> None:
    state.index.missing.setdefault(entry.policy, {}).setdefault(entry.node_uid, {})[key] = entry


def back(state: State, decision: PodBack, at: Instant) -> None:
    _remove(state, decision.workload, decision.key)
    if decision.rule == "owner-gone":
        shortfalls.start_afresh(state, decision.workload, True, at)
    shortfalls.note_outage(state, decision.workload, at)
    if decision.rule == "no-successor" and state.index.workloads[decision.workload].alive:
        state.stored.workloads.unreplaced[decision.workload] = None


def pass_on(state: State, heir: str) -> None:
    """Gives the missing pods of policies that have gone to one that has taken over nodes, as after a renaming."""
    titles = {policy.title for policy in state.policies.by_uid.values()}
    for workload, entries in list(state.stored.workloads.missing.items()):
        for key, entry in list(entries.items()):
            if entry.policy not in titles:
                _add(state, workload, key, replace(entry, policy=heir))


def _remove(state: State, workload: str, key: str) -> None:
    if (entry := state.missing(workload).pop(key, None)) is None:
        return
    state.outbox.rows.append(Deletion(MissingPodRow, (entry.drain, key)))
    by_node = state.index.missing[entry.policy]
    by_node[entry.node_uid].pop(key, None)
    for table, name in (
        (state.stored.workloads.missing, workload),
        (by_node, entry.node_uid),
        (state.index.missing, entry.policy),
    ):
        if not table[name]:
            del table[name]
    _changed(state, workload, entry)


def _changed(state: State, workload: str, entry: Missing) -> None:
    state.queue.add((Level.WORKLOAD, workload, ""))
    state.queue.notify(Topic.WORKLOAD, workload)
    for uid in [uid for uid, pool in state.pools.items() if pool.policy.title == entry.policy] or [""]:
        state.queue.add(state.pools[uid].key)
        state.queue.notify(Topic.POOL, uid)


def resumed(state: State, entries: tuple[str, ...]) -> None:
    """Writes off all that keeps a node out in the policies that `drainlog resume` has named anew."""
    named = {entry.partition("=")[0] for entry in entries if entry not in state.stored.pools.resumed}
    state.stored.pools.resumed = entries
    if named:
        state.stored.workloads.unreplaced = {}
    for uid, pool in state.pools.items():
        if named.isdisjoint((pool.policy.name, names.EVERYTHING)):
            continue
        for by_key in state.missing_in(pool.policy).values():
            for entry in by_key.values():
                entry.written_off = True
        for name in pool.members:
            state.nodes[name].kept = ()
            pool.file(state.nodes[name])
        if rollout := state.open_rollout(uid):
            rollout.canary, rollout.strays = Canary() if rollout.canary.failure else rollout.canary, {}
    state.review_everything()
