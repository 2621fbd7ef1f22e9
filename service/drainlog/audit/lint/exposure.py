"""What can take a node away, whether drainlog or Karpenter is the one to do it."""

from typing import NamedTuple

from drainlog.model import names
from drainlog.model.blocker_catalogue import Wait
from drainlog.model.blockers import describe
from drainlog.model.policy import KARPENTER_REASONS, Mode, Reason
from drainlog.model.units import Duration, Instant
from drainlog.rules.start.eligibility import node_blocker
from drainlog.rules.table import EXPIRED, grace_period
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Node


class Exposure(NamedTuple):
    node: Node
    group: str  # the subject of what is found on all nodes of its policy
    drainable: bool  # by anything but a person
    karpenter_disrupts: bool  # it may consolidate the node, or replace it for drift
    expires_at: Instant | None
    karpenter_expires: bool  # it gets there first, and no budget paces it
    expiry_period: Duration | None
    shortest_period: tuple[Duration, str] | None  # of any drain, and where it is set

    @property
    def karpenter_drains(self) -> bool:
        """Whether Karpenter may drain it, which knows none of drainlog's care for pods."""
        return self.karpenter_disrupts or self.karpenter_expires


def exposure_of(state: State, node: Node, now: Instant) -> Exposure:
    policy, claim, pool = node.policy, node.claim, node.fact.labels.get(names.NODE_POOL)
    blocker = node_blocker(state, node, EXPIRED, Context(now))
    ours = bool(policy.uid) and (blocker is None or describe(blocker).wait is not Wait.EXEMPT)
    own_expiry = node.expires_at if ours else None
    their_expiry = claim.created + claim.expire_after if claim and claim.expire_after is not None else None
    expires_at = min((at for at in (own_expiry, their_expiry) if at is not None), default=None)

    periods: dict[Reason | None, tuple[Duration, str]] = {}
    if claim and claim.termination_grace_period is not None:
        periods[None] = claim.termination_grace_period, "its NodeClaim"
    for reason in (*KARPENTER_REASONS, Reason.EXPIRED) if policy.mode is not Mode.OBSERVE else ():
        period, field = grace_period(reason, policy.settings)
        if period is not None and (reason is not Reason.EXPIRED or expires_at is not None):
            periods[reason] = period, f"{policy.title} {field}"

    return Exposure(
        node=node,
        group=policy.title.lower() if policy.uid else f"nodepool/{pool}" if pool else "nodes",
        drainable=ours or claim is not None or pool is not None,
        karpenter_disrupts=bool(pool and state.policies.left_to_karpenter(pool)),
        expires_at=expires_at,
        karpenter_expires=their_expiry is not None and their_expiry == expires_at,
        expiry_period=min((periods[key][0] for key in (None, Reason.EXPIRED) if key in periods), default=None),
        shortest_period=min(periods.values(), default=None),
    )
