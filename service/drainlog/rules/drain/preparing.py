"""The phases before a voluntary drain evicts anything, in which it can still be called off at no cost to pods.

Proposed writes nothing for a while. Preparing taints the node, waits for replacements, and lets bindings in flight
land. At the end of each, everything is checked again.
"""

from drainlog.model.blocker_catalogue import Wait
from drainlog.model.blockers import describe
from drainlog.model.decisions import Blocker, Decision, Evidence, Move, Phase
from drainlog.model.policy import Reason
from drainlog.model.units import MINUTE, SECOND, Duration, format_instant
from drainlog.rules.blockers import add_blocker
from drainlog.rules.consolidation.checks import recheck
from drainlog.rules.consolidation.headroom import short_of_headroom
from drainlog.rules.drain import replacements
from drainlog.rules.drain.cancel import asked_by_hand, make_way
from drainlog.rules.drain.context import Trigger, Visit
from drainlog.rules.drain.deadline import policy_deadline, stated_time
from drainlog.rules.limits.allowed import disruptions_allowed, start_figures
from drainlog.rules.placement.capacity import check_room
from drainlog.rules.pods.protection import PDB
from drainlog.rules.staleness import placement_waits, start_waits
from drainlog.rules.start.breakers import tripped
from drainlog.rules.start.eligibility import node_blocker
from drainlog.rules.table import MINIMUMS, SPECS
from drainlog.state.cluster import State
from drainlog.state.drift import drift
from drainlog.state.limits import LimitKind
from drainlog.state.records import Drain

PROPOSAL_WAIT: Duration = 15 * SECOND
LAST_CALL: Duration = 5 * MINUTE  # before a cloud's maintenance, after which no replacement is waited for
PDB_PATIENCE: Duration = 30 * MINUTE  # from the start of the phase


def hurried(visit: Visit) -> Trigger | None:
    """Moves on at once for an extra reason that waits for no replacement, or for a time that a person or cloud set."""
    if (at := stated_time(visit.node)) and visit.drain.started_at < at and visit.ctx.reached(at - LAST_CALL):
        return Trigger("notice", {"at": format_instant(at)})
    urgent = any(
        SPECS[reason].urgent or (SPECS[reason].by_hand and policy_deadline(visit.node, reason, since))
        for reason, since in visit.drain.extra_reasons.items()
    )
    return Trigger("further-reason") if urgent or visit.drain.enforced else None


def superseded(visit: Visit) -> Trigger | None:
    return make_way(visit.drain) if hurried(visit) or asked_by_hand(visit.drain) else None


def await_watches(visit: Visit) -> list[Decision] | None:
    """Waits while a kind is stale that the drain's start depended on, or that placing its pods does."""
    if (blocker := start_waits(visit.state, visit.node, visit.case) or placement_waits(visit.state)) is None:
        return None
    return [] if visit.state.syncing else add_blocker(visit.node, visit.drain, blocker)


def await_pdb(visit: Visit) -> list[Decision] | None:
    """Waits for a PDB that is spent for the moment, as when a sibling drain has just used it."""
    found = visit.once(_check)
    if not (isinstance(found, Blocker) and found.kind == PDB):
        return None
    if describe(found).wait is not Wait.BRIEF or visit.ctx.reached(visit.drain.phase_at + PDB_PATIENCE):
        return None
    return visit.blocked_by([found])


def check_failed(visit: Visit) -> Trigger | None:
    if not isinstance(blocker := visit.once(_check), Blocker):
        return None
    about: Evidence = {"name": blocker.name, "pod": f"{blocker.namespace}/{blocker.pod}" if blocker.pod else ""}
    evidence = {key: value for key, value in about.items() if value} | blocker.figures
    return Trigger(blocker.kind, evidence, back_off=visit.drain.phase is Phase.PREPARING)


def check_passed(visit: Visit) -> Trigger | None:
    if not isinstance(moves := visit.once(_check), tuple):
        return None
    if visit.drain.phase is Phase.PREPARING:
        return Trigger("prepared", moves=moves)
    figures = start_figures(visit.state, visit.state.pools[visit.node.policy.uid], visit.case)
    return Trigger("confirmed", figures, moves)


def _check(visit: Visit) -> tuple[Move, ...] | Blocker | None:
    """Checks everything again and says where the pods will go, or gives None if it is not time yet."""
    state, node, drain, ctx = visit.state, visit.node, visit.drain, visit.ctx
    if proposed := drain.phase is Phase.PROPOSED:
        # A node's time in the plan counts, or drains that take turns would each wait anew.
        since = step.since if (step := state.planned_step(node.name)) else drain.phase_at
        due = ctx.reached(max(since + PROPOSAL_WAIT, drain.phase_at + SECOND))
    else:
        due = not (replacements.missing(visit) or replacements.lacking(visit)) and visit.settled()
    if not due:
        return None
    pool, case = state.pools[node.policy.uid], visit.case
    kinds = frozenset(LimitKind) if proposed else MINIMUMS  # from Preparing on, it has its place in the others
    coming = drain.machines.replacements[0].offering if drain.machines.replacements else None
    return (
        (None if proposed else _born_drifted(state, drain))
        or node_blocker(state, node, case, ctx)
        or (None if drain.reason in visit.reasons else Blocker("no-longer-due"))
        or (tripped(state, pool, case) if proposed else None)
        or disruptions_allowed(state, pool, case, ctx, node, coming, kinds).blocker
        or _room(visit)
    )


def _room(visit: Visit) -> tuple[Move, ...] | Blocker:
    """An expiry makes room once. In a pool with a queue of Pending pods, those would take every machine."""
    drain = visit.drain
    found = (recheck if visit.case.spec.planned else check_room)(visit.state, visit.node, drain, visit.ctx)
    if drain.phase is Phase.PROPOSED and not isinstance(found, Blocker):
        return short_of_headroom(visit.state, visit.node, found, drain.machines.replacements, visit.ctx) or found
    made_room = drain.reason == Reason.EXPIRED and drain.machines.replacements
    return () if made_room and isinstance(found, Blocker) and found.kind == "no-room" else found


def _born_drifted(state: State, drain: Drain) -> Blocker | None:
    for replacement in drain.machines.replacements:
        node = state.nodes[state.destination(replacement.key)]
        if evidence := drift(node):
            return Blocker("born-drifted", node.name, figures=evidence)
    return None
