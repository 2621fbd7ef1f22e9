"""Turns what the fold has changed into table rows."""

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.rows import (
    Deletion,
    DrainRow,
    DrainStateRow,
    NodeActivityRow,
    NodeHistoryRow,
    PolicyHistoryRow,
    Row,
)
from drainlog.model.units import Instant
from drainlog.state.cluster import Outbox, State
from drainlog.state.policies import price_of
from drainlog.state.queue import Context
from drainlog.state.records import Drain, Node


def take_rows(state: State) -> list[Row | Deletion]:
    """The rows that changed since the last call, in order. Call it once for each batch."""
    rows = state.outbox.rows
    for name in state.outbox.nodes:
        node = state.nodes.get(name)
        rows.append(activity_row(state, node) if node else Deletion(NodeActivityRow, (name,)))
    rows += map(_history_row, state.outbox.machines.values())
    for node in state.outbox.drains.values():
        if node.drain:
            rows += [drain_row(node, node.drain), drain_state_row(state, node, node.drain)]
    drop_rows(state)
    return rows


def drop_rows(state: State) -> None:
    """Empties the outbox, for those who fold the log without writing tables."""
    state.outbox = Outbox()


def activity_row(state: State, node: Node) -> NodeActivityRow:
    return NodeActivityRow(
        node=node.name,
        node_uid=node.uid,
        policy=node.policy.name or None,
        mode=node.policy.mode,
        created_at=node.born,
        expires_at=node.expires_at,
        last_pod_event_time=state.last_pod_event_time(node),
        consolidatable_at=state.consolidatable_at(node),
        cordoned_since=node.cordoned_since,
        hourly_price=price_of(node.fact, node.policy.settings),
        policy_uid=node.policy.uid or None,
        mode_cause=node.policy.mode_source or None,
        problem=node.policy.problem or None,
    )


def _history_row(node: Node) -> NodeHistoryRow:
    labels = node.fact.labels
    return NodeHistoryRow(
        node_uid=node.uid,
        node=node.name,
        policy=node.policy.name or None,
        instance_type=labels.get(names.INSTANCE_TYPE),
        zone=labels.get(names.ZONE),
        hourly_price=price_of(node.fact, node.policy.settings),
        created_at=node.fact.created,
        removed_at=node.removed_at,
    )


def record_policies(state: State, at: Instant) -> None:
    """Ends the interval of each policy that has changed or gone, and begins the next."""
    opened = state.stored.pools.policy_rows
    current = {
        uid: PolicyHistoryRow(uid, p.name, p.kind, p.mode, p.problem or None, p.recorded, at)
        for uid, p in state.policies.by_uid.items()
        if uid
    }
    for uid, row in list(opened.items()):
        if uid not in current or replace(current[uid], since=row.since) != row:
            state.outbox.rows.append(replace(opened.pop(uid), until=at))
    for uid in sorted(current.keys() - opened.keys()):
        opened[uid] = current[uid]
        state.outbox.rows.append(current[uid])


def _first_columns(node: Node, drain: Drain) -> tuple[int, str, str | None, str, str, str, int, int | None, str | None]:
    """The columns with which both `drains` and `drain_state` begin."""
    times = drain.started_at, drain.deadline.at, drain.deadline.source or None
    return drain.id, node.name, drain.policy or None, drain.reason, drain.actor, drain.phase, *times


def drain_row(node: Node, drain: Drain) -> DrainRow:
    by, reason, signed = drain.signature.columns
    return DrainRow(
        *_first_columns(node, drain),
        node_uid=node.uid,
        inferred=drain.inferred,
        ended_at=drain.ended_at,
        end_cause=drain.end_cause or None,
        hourly_price=drain.machines.price,
        hourly_saving=drain.machines.saving or None,
        policy_uid=drain.policy_uid or None,
        nodeclaim=claim.name if (claim := node.claim or node.former_claim) else None,
        requested_by=by,
        request_reason=reason,
        request_signed=signed,
        due=drain.due or None,
    )


def drain_state_row(state: State, node: Node, drain: Drain) -> DrainStateRow:
    ctx = Context(state.stored.now)
    pods = state.index.pods_on.get(node.name, {}).values()
    waiting = [pod for pod in pods if state.awaits(pod, ctx) and not drain.leaves(pod)]
    return DrainStateRow(
        *_first_columns(node, drain),
        len(waiting),
        len({(row.namespace, row.pod) for row in drain.blockers.values() if row.pod}),
        sum(pod.daemon for pod in waiting),
        *drain.signature.columns,
    )
