"""The nodes that count as out although no drain of theirs is open."""

from heapq import nsmallest
from typing import NamedTuple

from drainlog.model.decisions import Blocker
from drainlog.rules.limits.cooldowns import NAMED_NODES
from drainlog.rules.reasons.due import waits_its_turn
from drainlog.rules.reasons.empty import is_empty
from drainlog.state.cluster import State
from drainlog.state.pools import Pool
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Missing

KEPT = "kept-replacement"  # the kind of blocker


class StillOut(NamedTuple):
    missing: dict[str, dict[str, Missing]]  # by the name of the node that they left
    kept: dict[str, str]  # the replacements that cancelled drains have left, each with the node that it came for

    @property
    def involved(self) -> set[str]:
        return {*self.missing, *self.kept, *self.kept.values()}


def still_out(state: State, pool: Pool, ctx: Context) -> StillOut:
    missing: dict[str, dict[str, Missing]] = {}
    for uid, entries in sorted(state.missing_in(pool.policy).items()):
        name = next(iter(entries.values())).node
        namesake = state.nodes[name].uid != uid if name in state.nodes else name in missing
        missing[f"{name} ({uid})" if namesake else name] = entries
    return StillOut(missing, _kept(state, pool, ctx))


def _kept(state: State, pool: Pool, ctx: Context) -> dict[str, str]:
    """A replacement is not in use while it is empty, or the node that it came for is still due as it was then."""
    found = {}
    for name in pool.keeping:
        ctx.depend_on(Topic.ROOM)
        source = state.nodes[name]
        for key in source.kept:
            if (machine := state.nodes.get(state.destination(key))) and machine.name not in pool.disrupted:
                still_due = waits_its_turn(state, source) and (source.drifted_since or 0) <= machine.fact.created
                if still_due or is_empty(state, machine):
                    found[machine.name] = name
    return found


def missing_pods(state: State, pool: Pool) -> list[Missing]:
    return [entry for entries in state.missing_in(pool.policy).values() for entry in entries.values()]


def missing_blocker(entries: list[Missing]) -> Blocker:
    """Names the pods that have been missing longest."""
    first = nsmallest(NAMED_NODES, entries, key=lambda entry: (entry.since, entry.pod))
    pods, nodes = (tuple(dict.fromkeys(names)) for names in zip(*((e.pod, e.node) for e in first), strict=True))
    policy = first[0].policy.partition("/")[2]
    return Blocker("missing", policy, figures={"count": len(entries), "pods": pods, "nodes": nodes})
