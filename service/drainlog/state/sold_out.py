"""Remembers the machines that could not be launched, so that others are asked for in their place.

Karpenter deletes a claim that it cannot launch. The Event that says why may come late, or not at all, so any claim that
goes before it has a machine counts. The cause may then be the NodePool's own, so each pool finds out for itself.
"""

from drainlog.model import names
from drainlog.model.facts import NodeClaimFact
from drainlog.model.policy import Offering
from drainlog.model.units import HOUR, MINUTE, Duration, Instant
from drainlog.state.cluster import State
from drainlog.state.records import LaunchState, SoldOut

FIRST_WAIT: Duration = 15 * MINUTE
LONGEST_WAIT: Duration = HOUR


def key_of(offering: Offering, zone: str) -> str:
    return " ".join((offering.labels.get(names.NODE_POOL, ""), offering.instance_type, offering.capacity_type, zone))


def claim_lost(state: State, launch: LaunchState, claim: NodeClaimFact, at: Instant) -> None:
    """Notes the offering of a deleted claim, if it never had a machine and its drain still wanted one."""
    source = state.node(launch.source, launch.source_uid)
    if claim.provider_id or source is None or source.drain is None:
        return
    for replacement in source.drain.machines.replacements:
        if replacement.key == claim.name:
            key = key_of(replacement.offering, replacement.offering.zone)
            wait, last = FIRST_WAIT, state.stored.machines.sold_out.get(key)
            if last:  # launches that were under way together fail together, and count once
                wait = last.wait if at < last.until else min(2 * last.wait, LONGEST_WAIT)
            state.stored.machines.sold_out[key] = SoldOut(claim.name, at + wait, wait)
            launch.sold_out = True


def sweep(state: State, at: Instant) -> None:
    state.stored.machines.sold_out = {
        key: sold for key, sold in state.stored.machines.sold_out.items() if at < sold.until + LONGEST_WAIT
    }
