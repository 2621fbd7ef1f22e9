"""`minNodes` and `minNodesPerZone`: the Ready nodes that voluntary drains must leave."""

from drainlog.model import names
from drainlog.model.decisions import Blocker, Evidence
from drainlog.model.policy import BUDGETED_REASONS, Offering
from drainlog.rules.table import Case, Effect
from drainlog.state.cluster import State
from drainlog.state.pools import Pool
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node


def below_minimum(
    state: State, pool: Pool, node: Node, case: Case, coming: Offering | None, ctx: Context
) -> Blocker | None:
    """Says which minimum the node's drain would break. `coming` is a machine that will be Ready before it goes."""
    settings = pool.policy.settings
    if not (settings.min_nodes or settings.min_nodes_per_zone) or not node.fact.ready:
        return None
    if case.reason not in BUDGETED_REASONS or case.budget is not Effect.STOPS:
        return None
    ctx.depend_on(Topic.NODES)
    # A node whose drain has only been proposed counts as gone for those that would follow it.
    others = pool.counted - pool.unavailable - (set() if node.drain else pool.going) - {node.name}
    if len(others) < settings.min_nodes and not coming:
        return _blocker("minNodes", settings.min_nodes, len(others), {"poolSize": len(pool.counted)})
    zone = node.fact.labels.get(names.ZONE, "")
    if not settings.min_nodes_per_zone or (coming and coming.zone == zone):
        return None
    left = sum(state.nodes[name].fact.labels.get(names.ZONE, "") == zone for name in others)
    if left < settings.min_nodes_per_zone:
        return _blocker("minNodesPerZone", settings.min_nodes_per_zone, left, {"zone": zone})
    return None


def _blocker(field: str, minimum: int, left: int, figures: Evidence) -> Blocker:
    return Blocker("min-nodes", field, figures={"minimum": minimum, "left": left} | figures)
