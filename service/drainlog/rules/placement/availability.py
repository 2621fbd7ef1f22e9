"""Which of the offerings that a policy allows cannot be had now."""

from collections.abc import Mapping
from typing import TypeAlias

from drainlog.model import names
from drainlog.model.decisions import Blocker, Evidence
from drainlog.model.policy import Offering
from drainlog.model.units import format_instant
from drainlog.state.cluster import State
from drainlog.state.policies import Policy
from drainlog.state.queue import Context
from drainlog.state.records import SoldOut
from drainlog.state.sold_out import key_of

Shortages: TypeAlias = Mapping[str, SoldOut]


def shortages(state: State, ctx: Context) -> Shortages:
    """What is taken to be sold out now. `Topic.ROOM` tells of a new entry."""
    return {key: sold for key, sold in state.stored.machines.sold_out.items() if not ctx.reached(sold.until)}


def shortage_of(offering: Offering, short: Shortages) -> SoldOut | None:
    """A launch that failed with the zone left open has failed in every zone."""
    return (short.get(key_of(offering, offering.zone)) or short.get(key_of(offering, ""))) if short else None


def unavailable(state: State, policy: Policy, offering: Offering, short: Shortages) -> Blocker | None:
    if policy.static:
        return Blocker("static-pool", policy.node_pool, figures={"needsLaunch": True})
    if (sold := shortage_of(offering, short)) is None:
        return None
    figures: Evidence = {
        "capacityType": offering.capacity_type,
        "zone": offering.zone or None,
        "until": format_instant(sold.until),
        "message": why_not_launched(state, sold.claim),
    }
    return Blocker("sold-out", offering.instance_type, figures=figures)


def why_not_launched(state: State, claim: str) -> str | None:
    events = state.index.kube_events.get(claim, {}).values()
    return min((event.message for event in events if event.reason == names.NO_CAPACITY_EVENT), default=None)
