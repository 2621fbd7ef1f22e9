"""The phases before a voluntary drain evicts anything, in which it can still be called off at no cost to pods."""

from drainlog.model.decisions import Blocker, Decision, Discard, Evidence, Launch, Move, Phase, PhaseChanged, SetMarks
from drainlog.model.policy import Mode, Reason
from drainlog.model.units import MINUTE, SECOND, Duration
from drainlog.rules.blockers import record_blockers
from drainlog.rules.consolidation.checks import recheck
from drainlog.rules.drain.cancel import cancelled
from drainlog.rules.placement.capacity import check_room
from drainlog.rules.placement.launches import lost_launch, requests_for
from drainlog.rules.reasons.drifted import drift
from drainlog.rules.reasons.empty import is_empty
from drainlog.rules.reasons.spec import Cause
from drainlog.rules.retry import failure, may_send
from drainlog.rules.start.budgets import budget_figures, pool_blocker
from drainlog.rules.start.eligibility import node_blocker
from drainlog.rules.table import SPECS, Case, case_of
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Drain, Node

PROPOSAL_WAIT: Duration = 15 * SECOND
REPLACEMENT_TIMEOUT: Duration = 10 * MINUTE


def confirm(state: State, node: Node, drain: Drain, causes: list[Cause], ctx: Context) -> list[Decision]:
    """Proposed: write nothing for a while, then check everything again."""
    if _urgent(drain) or Reason.MANUAL in drain.extra_reasons:
        return [cancelled(node, "superseded", {"by": tuple(drain.extra_reasons)})]
    if not ctx.reached(drain.phase_at + PROPOSAL_WAIT):
        return []
    case, pool = case_of(drain.reason, node.policy.settings), state.pools[node.policy.uid]
    verdict = (
        _obstacle(state, node, case, causes, ctx)
        or pool_blocker(state, pool, case, proposing=False)
        or _room(state, node, drain, ctx)
    )
    if isinstance(verdict, Blocker):
        return [cancelled(node, verdict.kind, _described(verdict))]
    evidence = budget_figures(state, pool, case)
    return [
        PhaseChanged(
            node=node.name, node_uid=node.uid, rule="confirmed", evidence=evidence, phase=Phase.PREPARING, moves=verdict
        )
    ]


def prepare(state: State, node: Node, drain: Drain, causes: list[Cause], ctx: Context) -> list[Decision]:
    """Preparing: taint, get the replacements Ready, let bindings in flight land, then check everything again."""
    if _urgent(drain):
        return [PhaseChanged(node=node.name, node_uid=node.uid, rule="further-reason", phase=Phase.DRAINING)]
    if drain.replacements:
        ctx.depend_on(Topic.NODES)
    if lost := lost_launch(state, drain):
        return [cancelled(node, "replacement-lost", lost, back_off=True)]
    missing = [r for r in drain.replacements if not state.replacement_ready(r.key)]
    if drain.tainted_at is None or missing:
        if ctx.reached(drain.phase_at + REPLACEMENT_TIMEOUT):
            rule = "taint-timeout" if drain.tainted_at is None else "replacement-timeout"
            return [cancelled(node, rule, {"missing": tuple(r.key for r in missing)}, back_off=True)]
        launches = [
            Launch(
                node=node.name,
                node_uid=node.uid,
                drain=drain.id,
                reason=drain.reason,
                rule="replacement-first",
                evidence={"instanceType": replacement.offering.instance_type},
                provider=state.provider(node),
                replacement=replacement,
                requests=requests_for(state, drain, replacement.key),
                policy=node.policy.node_pool or node.policy.name,
            )
            for replacement in (missing if drain.tainted_at is not None else ())
        ]
        blockers = failure(state.attempt(node.uid, SetMarks.TYPE), "taint")
        for launch in launches:
            blockers += failure(state.attempt(node.uid, launch.slot()), f"launch {launch.replacement.key}")
        return record_blockers(node, drain, blockers) + [a for a in launches if may_send(state, a, ctx, MINUTE)]

    if not ctx.reached(drain.tainted_at + node.policy.settings.min_drain_time):
        return record_blockers(node, drain, [])
    case = case_of(drain.reason, node.policy.settings)
    verdict = _born_drifted(state, drain) or _obstacle(state, node, case, causes, ctx) or _room(state, node, drain, ctx)
    if isinstance(verdict, Blocker):
        return [cancelled(node, verdict.kind, _described(verdict), back_off=True)]
    return [PhaseChanged(node=node.name, node_uid=node.uid, rule="prepared", phase=Phase.DRAINING, moves=verdict)]


def _room(state: State, node: Node, drain: Drain, ctx: Context) -> tuple[Move, ...] | Blocker:
    return (recheck if SPECS[drain.reason].planned else check_room)(state, node, drain, ctx)


def _urgent(drain: Drain) -> bool:
    """A further reason that waits for no replacement."""
    return drain.enforced or any(SPECS[reason].urgent for reason in drain.extra_reasons)


def _obstacle(state: State, node: Node, case: Case, causes: list[Cause], ctx: Context) -> Blocker | None:
    if blocker := node_blocker(state, node, case, ctx):
        return blocker
    return None if any(cause.reason is case.reason for cause in causes) else Blocker("no-longer-due")


def _born_drifted(state: State, drain: Drain) -> Blocker | None:
    for replacement in drain.replacements:
        node = state.nodes[state.destination(replacement.key)]
        if evidence := drift(node):
            return Blocker("born-drifted", node.name, figures=evidence)
    return None


def _described(blocker: Blocker) -> Evidence:
    about: Evidence = {"name": blocker.name, "pod": f"{blocker.namespace}/{blocker.pod}" if blocker.pod else ""}
    return {key: value for key, value in about.items() if value} | blocker.figures


def discard_replacements(state: State, node: Node, ctx: Context) -> list[Decision]:
    """Gives up the machines that an ended drain asked for and never got. One that is in use is left alone."""
    decisions: list[Decision] = []
    if not state.stored.launches or state.stored.max_mode is Mode.OBSERVE:
        return decisions
    for key, launch in sorted(state.stored.launches.items()):
        if launch.source_uid != node.uid or (node.drain and node.drain.id == launch.drain):
            continue
        asking = state.attempt(node.uid, f"{Launch.TYPE}/{key}")
        arrived = state.nodes.get(state.destination(key))
        if arrived:
            ctx.depend_on(Topic.ROOM)
        in_use = arrived and (state.replacement_ready(key) or arrived.fact.held or not is_empty(state, arrived))
        if in_use or (asking and asking.pending):
            continue
        action = Discard(
            node=node.name, node_uid=node.uid, drain=launch.drain, rule="never-came", provider=launch.provider, key=key
        )
        if may_send(state, action, ctx):
            decisions.append(action)
    return decisions
