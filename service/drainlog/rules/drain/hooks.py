"""Hooks: node annotations that a drain sets, and that someone else removes to let it go on."""

from drainlog.model.actions import SetHook
from drainlog.model.decisions import Blocker, Decision, Evidence, Phase
from drainlog.model.marks import hooks_on
from drainlog.model.policy import Before, Mode
from drainlog.model.units import Instant, format_instant
from drainlog.rules.drain.context import Visit
from drainlog.rules.drain.emptying import target_phase
from drainlog.rules.pods import force
from drainlog.rules.retry import failure, may_send
from drainlog.rules.subjects import in_drain
from drainlog.state.cluster import State
from drainlog.state.queue import Context
from drainlog.state.records import Node


def before_drain(visit: Visit) -> list[Decision] | None:
    """Holds the evictions, at most until the first pod is due to be forced."""
    policy = visit.node.policy
    if not policy.settings.hooks or visit.drain.progress.tainted_at is None or policy.mode is not Mode.MANAGE:
        return None
    forced = filter(None, (force.deletion_time(visit.state, visit.drain, verdict) for verdict in visit.awaited))
    return _wait(visit, Before.DRAIN, min(forced, default=visit.drain.deadline.at))


def before_terminate(visit: Visit) -> list[Decision] | None:
    if not visit.node.policy.settings.hooks or visit.once(target_phase)[0] is not Phase.TERMINATING:
        return None
    return _wait(visit, Before.TERMINATE, visit.drain.deadline.at)


def _wait(visit: Visit, before: Before, needed_at: Instant | None) -> list[Decision] | None:
    """Goes through the hooks one at a time, in the policy's order."""
    state, node, drain, ctx = visit.state, visit.node, visit.drain, visit.ctx
    for hook in node.policy.settings.hooks:
        begun = drain.progress.hooks.get(hook.name)
        if hook.before is not before or (begun and begun.over):
            continue
        until = None if hook.timeout is None else (begun.since if begun else ctx.now) + hook.timeout
        needed = needed_at is not None and not state.skewed and ctx.reached(needed_at)
        if needed or (until is not None and ctx.reached(until)):
            # This is the record that it was passed over, so it waits for no earlier request.
            rule = "deadline" if needed else "timeout"
            return [SetHook(**in_drain(node, drain), rule=rule, hook=hook.name, on=False)]
        action = SetHook(**in_drain(node, drain), rule=f"before-{before.lower()}", hook=hook.name, on=True)
        figures: Evidence = {"before": before} | ({} if until is None else {"until": format_instant(until)})
        blockers = [Blocker("hook", hook.name, figures=figures), *failure(visit.attempt(action.slot()), "set a hook")]
        due = not (begun and begun.seen) and may_send(state, action, ctx, undoable=True)
        return visit.blocked_by(blockers) + ([action] if due else [])
    return None


def remove_hooks(state: State, node: Node, ctx: Context) -> list[Decision]:
    """Removes the annotations of hooks for which no drain waits."""
    if state.stored.leader.max_mode is Mode.OBSERVE or node.removed_at is not None:
        return []
    known = {hook.name for hook in node.policy.settings.hooks}
    begun = node.drain.progress.hooks if node.drain else {}
    awaited = {name for name, hook in begun.items() if not hook.over and name in known}
    actions = (
        SetHook(**in_drain(node, None), rule="not-awaited", hook=name, on=False)
        for name in hooks_on(node.fact)
        if name not in awaited
    )
    return [action for action in actions if may_send(state, action, ctx, undoable=True)]
