"""The places in a pool's limits that drains keep after they have ended."""

from drainlog.model.decisions import Blocker, Evidence
from drainlog.model.units import format_duration, format_instant
from drainlog.state.cluster import State
from drainlog.state.pools import Pool
from drainlog.state.queue import Context
from drainlog.state.records import Cooldown

NAMED_NODES = 5  # in a blocker's figures


def cooling(state: State, pool: Pool, ctx: Context) -> list[Cooldown]:
    """Lists the places that `forceCooldown` alone keeps taken, one for each node, with the first to be freed first."""
    found: dict[str, Cooldown] = {}
    for cooldown in reversed(state.stored.pools.cooldowns.get(pool.policy.title, ())):
        if ctx.reached(cooldown.since + pool.policy.settings.force_cooldown):
            break
        if cooldown.node not in pool.unavailable or state.nodes[cooldown.node].uid != cooldown.node_uid:
            found.setdefault(cooldown.node_uid, cooldown)
    return list(reversed(found.values()))


def cooldown_blocker(pool: Pool, cooldowns: list[Cooldown], excess: int) -> Blocker:
    """Says when a place is free again, which it is once `excess` + 1 of the cool-downs are over."""
    length = pool.policy.settings.force_cooldown
    figures: Evidence = {
        "until": format_instant(cooldowns[excess].since + length),
        "usedBy": tuple(cooldown.node for cooldown in cooldowns[:NAMED_NODES]),
    }
    return Blocker("force-cooldown", format_duration(length), figures=figures)
