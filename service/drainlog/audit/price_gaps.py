"""Where consolidation would replace machines, but for a missing price."""

from drainlog.audit.reports import Shown
from drainlog.model import names
from drainlog.model.wording import count
from drainlog.rules.placement.launchable import offerings_of
from drainlog.state.cluster import State
from drainlog.state.policies import price_of
from drainlog.state.pools import Pool


class PriceGap(Shown):
    policy: str
    problem: str
    fix: str
    nodes: list[str]  # those that cannot be replaced


def price_gap(state: State, pool: Pool) -> PriceGap | None:
    """None also if prices would change nothing, since the policy or its provider replaces no node anyway."""
    policy = pool.policy
    if not policy.consolidates or policy.static or policy.settings.grouped:
        return None
    nodes = [node for name in sorted(pool.members) if state.provider(node := state.nodes[name]).can_launch]
    command = f"`drainlog offerings {policy.name}` with --csv, --opencost or --aws"
    where = f"a DisruptionPolicy with nodePool: {policy.name}" if policy.kind == "NodePool" else "the policy"
    fix = f"Run {command}, and paste its output into {where}."
    if nodes and all(offering.price is None for offering in offerings_of(policy)):
        lack = "no offering that it may launch has a price" if policy.settings.offerings else "it has no offerings"
        problem = f"Replacement is off, since {lack}. Consolidation only removes nodes."
        return PriceGap(policy.name, problem, fix, [node.name for node in nodes])
    if unpriced := [node for node in nodes if price_of(node.fact, policy.settings) is None]:
        if any(names.INSTANCE_TYPE not in node.fact.labels for node in unpriced):
            fix += f" Give a node with no instance type the annotation {names.HOURLY_PRICE}."
        problem = f"Replacement is off for {count(len(unpriced), 'node')} with no price."
        return PriceGap(policy.name, problem, fix, [node.name for node in unpriced])
    return None


def price_gaps(state: State, only: str | None = None) -> list[PriceGap]:
    """The gaps of all policies, or the one that affects a node."""
    gaps = (gap for pool in state.pools.values() if (gap := price_gap(state, pool)))
    return sorted((gap for gap in gaps if only is None or only in gap.nodes), key=lambda gap: gap.policy)
