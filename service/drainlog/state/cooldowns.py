"""Remembers the drains that cut a pod's grace period short, for `forceCooldown`.

They are filed under the policy's title, so that deleting it and making it again forgets none.
"""

from drainlog.model.policy import LIMITED_REASONS, Reason
from drainlog.model.units import DAY, Duration, Instant
from drainlog.state.cluster import State
from drainlog.state.queue import Topic
from drainlog.state.records import Cooldown, Node

_REASONS = set(LIMITED_REASONS) - {Reason.EMPTY, Reason.MAINTENANCE, Reason.AT_RISK}
_KEPT_AT_LEAST: Duration = DAY  # for a policy that is broken or missing for a while


def begin(state: State, node: Node, at: Instant) -> None:
    """Starts the cool-down, if one is owed, as the node's drain gives up its place."""
    if (drain := node.drain) is None or not drain.pods.cut_grace or drain.reason not in _REASONS:
        return
    drain.pods.cut_grace = False
    cooldowns = state.stored.pools.cooldowns.setdefault(node.counts_under(drain), [])
    cooldowns.append(Cooldown(drain.id, node.name, node.uid, at))
    state.touch_pool(node.policy.uid)
    state.queue.notify(Topic.POOL, node.policy.uid)


def sweep(state: State, at: Instant) -> None:
    kept_for = max(_KEPT_AT_LEAST, *(policy.settings.force_cooldown for policy in state.policies.by_uid.values()))
    state.stored.pools.cooldowns = {
        title: recent
        for title, cooldowns in state.stored.pools.cooldowns.items()
        if (recent := [cooldown for cooldown in cooldowns if at < cooldown.since + kept_for])
    }
