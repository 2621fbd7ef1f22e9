"""Words for what the log stores as codes and figures."""

import re
from datetime import datetime
from decimal import Decimal

from drainlog.model.decisions import Blocker, Evidence, Phase
from drainlog.model.policy import BUDGETED_REASONS, Budget, DesiredNode, Settings
from drainlog.model.rows import BlockerRow, DeferralRow
from drainlog.model.units import DAY, HOUR, MINUTE, SECOND, Duration, Instant, format_duration, to_instant

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def roughly(duration: Duration) -> str:
    """At most two units, for reading at a glance."""
    duration = abs(duration)
    for big, name, small, small_name in ((DAY, "d", HOUR, "h"), (HOUR, "h", MINUTE, "m"), (MINUTE, "m", SECOND, "s")):
        if duration >= (3 * DAY if big == DAY else big):
            rest = duration % big // small
            return f"{duration // big}{name}" + (f"{rest}{small_name}" if rest else "")
    return f"{duration // SECOND}s"


def time_left(deadline: datetime | None, phase: str, now: Instant) -> str:
    if phase in (Phase.PROPOSED, Phase.PREPARING, Phase.DRAINED):
        return "-"
    if deadline is None:
        return "none"
    left = to_instant(deadline) - now
    return f"in {roughly(left)}" if left >= 0 else f"{roughly(left)} overdue"


def figures_text(figures: Evidence) -> str:
    shown = {key: " ".join(value) if isinstance(value, tuple) else value for key, value in figures.items()}
    return ", ".join(f"{key} {value}" for key, value in shown.items() if value is not None and value != "")


def settings_in_words(settings: Settings) -> Evidence:
    """The fields as a policy writes them, less those that are switched off."""
    durations = {
        "expireAfter": settings.expire_after,
        "terminationGracePeriod": settings.termination_grace_period,
        "minDrainTime": settings.min_drain_time,
        "consolidateAfter": settings.consolidate_after,
        "consolidationGracePeriod": settings.consolidation_grace_period or None,
        "workloadCooldown": settings.workload_cooldown or None,
    }
    by_reason, desired = settings.termination_grace_period_by_reason, settings.desired_node or DesiredNode()
    words: Evidence = {
        **{field: format_duration(duration) for field, duration in durations.items() if duration is not None},
        "enforceExpireAfter": settings.enforce_expire_after,
        "terminationGracePeriodByReason": tuple(f"{r} {format_duration(d)}" for r, d in sorted(by_reason.items())),
        "consolidationPolicy": str(settings.consolidation_policy) if settings.consolidate_after is not None else None,
        "minSavings": f"{Decimal(settings.min_savings) / 1000}%" if settings.min_savings else None,
        "budgets": tuple(map(_budget_text, settings.budgets)) or ("none",),
        "maxDisrupted": str(settings.max_disrupted),
        "desiredNode": tuple(
            filter(None, (*(f"{r.key} {r.op} {','.join(r.values)}" for r in desired.selector), desired.kubelet_version))
        ),
        "repair": tuple(f"{r.condition}={r.status} after {format_duration(r.after)}" for r in settings.repair),
        "provider": str(settings.provider.type) if settings.provider else None,
        "offerings": len(settings.offerings),
    }
    return {field: value for field, value in words.items() if value}


def _budget_text(budget: Budget) -> str:
    text = str(budget.nodes) + (
        f" for {'/'.join(budget.reasons) or 'no reason'}" * (budget.reasons != BUDGETED_REASONS)
    )
    if window := budget.window:
        text += f" from '{window.schedule}' {window.time_zone} for {format_duration(window.duration)}"
    return text


def blocker_of(row: BlockerRow | DeferralRow) -> Blocker:
    return Blocker(row.kind, row.name or "", row.namespace or "", row.pod or "", row.figures)


_SENTENCES = {
    "node-do-not-disrupt": "the node has the annotation {name}",
    "hold": "the node has the annotation {name}",
    "volume": "volume {name} is still attached",
    "admission": "an admission webhook or policy refused to {name}: {message}",
    "provider": "the provider refused to {name}: {message}",
    "error": "the request to {name} failed: {message}",
    "unseen-pod": "{message}",
    "unseen-pdb": "a PDB that drainlog has not seen refused the eviction: {message}",
    "not-ready": "the node is not Ready and may still be running, so it is not deleted",
    "no-nodeclaim": "the provider is Karpenter, but the node has no NodeClaim",
    "bad-deadline": "NodeClaim {name} has the deadline {value!r}, which Karpenter cannot read, so it evicts nothing",
    "guard-queue": "it waits its turn: maxDisrupted lets Guard take on {limit} overdue drains at a time ({usedBy})",
    "returning": "{name} keeps putting pods back on the node",
    "clock-skew": "the API server's clock differs from drainlog's by {skew}",
    "budget": (
        "the budget of {name} allows {limit} of {poolSize} nodes out, with {used} out when the wait began ({usedBy})"
    ),
    "max-disrupted": (
        "maxDisrupted {name} allows {limit} of {poolSize} nodes, with {used} draining when the wait began ({usedBy})"
    ),
    "too-many-unhealthy": "{unhealthy} of {poolSize} nodes are unhealthy, which is more than a fifth",
    "born-drifted": "a new node was drifted from birth, so replacing more would not help",
    "pending-pod": "{pod} replaces a pod that an earlier drain displaced, and has no node yet",
    "control-plane": "it is a control-plane node, which is drained only by hand",
    "keep": "it has the label {name}, so its node is drained only by hand",
    "karpenter": "this reason is still Karpenter's: NodePool {name} has no unscheduled budget of 0 for it",
    "unreadable": "drainlog cannot read {name} objects: {message}",
    "bad-annotation": "{name} is {value!r}, which is neither true nor a duration",
    "back-off": "after a cancelled drain it is left alone until {until}",
    "marks": "the taint of an earlier drain is still being removed",
    "uninitialized": "Karpenter has not finished initializing the node",
    "cordoned": "the node is cordoned",
    "manual": "a drain of the node has been asked for by hand",
    "static-pool": "NodePool {name} has a fixed number of replicas",
    "no-owner": "it has no owner, so nothing would bring it back",
    "cooldown": "{name} was moved lately, and is left alone until {until}",
    "destination": "pods from {name} are on their way to this node",
    "limits": "a replacement would pass the pool's limit on {name}",
    "recent-pod-event": "a pod came or went lately, so consolidation leaves it alone until {until}",
    "not-consolidated": "its policy does not consolidate nodes that are in use",
    "consolidation-undone": "a node was added right after the last was removed, so consolidation rests until {until}",
    "budget-closed": "its budget for consolidation is 0",
    "empty": "it is empty",
    "draining": "it is draining",
    "queued": "it is in the plan, behind other nodes",
    "together": "it goes together with {name}, which cannot go yet",
    "replacement": "its replacement {name} is not Ready yet",
    "tight": "it would fit only if the scheduler placed the node's pods in a lucky order",
    "no-cheaper": "no offering that takes its pods is cheaper",
    "not-cheaper": "the replacement {name} costs {price} an hour, and what it replaces {replaces}",
    "moved-before": "a replacement would save only {saving} of {of} an hour, and move pods that were moved lately",
    "min-savings": "a replacement would save {saving} of {of} an hour, which is less than minSavings",
    "balanced": "the saving is too small for the disruption: Balanced scores it {score}, and asks for 0.50",
    "spot-to-spot": "{cheaperTypes} cheaper spot types would take its pods, and spot for spot needs {needed}",
    "spot-to-spot-off": "its policy has spotToSpot off",
    "launches-in-flight": "too many replacements are still on their way",
}

_MODES = {
    "flag": "drainlog runs with --mode {mode}",
    "policy": "its policy's mode is {mode}",
    "karpenter": "Karpenter runs its NodePool, and no DisruptionPolicy takes it over",
    "broken": "its policy cannot be used: {problem}",
    "conflict": "it is {problem}, and a node may have one policy only",
}


class _Figures(dict[str, object]):
    def __missing__(self, key: str) -> str:
        return "?"


def blocker_text(blocker: Blocker) -> str:
    """One clause, led by the pod if a pod is to blame."""
    kind, figures = blocker.kind, blocker.figures
    values = _Figures({k: ", ".join(v) or "none" if isinstance(v, tuple) else v for k, v in figures.items()})
    values["name"] = blocker.name
    if kind == "pdb":
        text = _pdb_text(blocker)
    elif kind == "do-not-disrupt":
        text = f"it has the annotation {blocker.name}" + (f" until {figures['until']}" if "until" in figures else "")
    elif kind == "no-room":
        text = _no_room_text(blocker)
    elif template := _MODES.get(blocker.name) if kind == "mode" else _SENTENCES.get(kind):
        text = template.format_map(values)
    else:
        text = " ".join(filter(None, (kind, blocker.name, f"({figures_text(figures)})" * bool(figures))))
    return f"{blocker.namespace}/{blocker.pod}: {text}" if blocker.pod else text


def _no_room_text(blocker: Blocker) -> str:
    detail = blocker.figures.get("detail")
    refusals = [
        f"{count(nodes, 'node')} by {constraint}" + (f" ({detail})" if detail and constraint == blocker.name else "")
        for constraint, nodes in blocker.figures.items()
        if isinstance(nodes, int)
    ]
    return "it fits on no other node" + f"; ruled out: {', '.join(refusals)}" * bool(refusals)


def _pdb_text(blocker: Blocker) -> str:
    figures, pdb = blocker.figures, f"PDB {blocker.namespace}/{blocker.name}"
    if isinstance(overlaps := figures.get("overlaps"), tuple):
        return f"{pdb} overlaps with {', '.join(overlaps)}, and a pod under several PDBs can never be evicted"
    needs, healthy, expected = (figures.get(key) for key in ("needs", "healthy", "expected"))
    if not (isinstance(needs, int) and isinstance(healthy, int) and isinstance(expected, int)):
        return f"{pdb} allows no eviction"
    text = f"{pdb} needs {count(needs, 'healthy pod')} and has {healthy}"
    if figures.get("podReady") is False:
        return f"{text}; this pod is not Ready itself, so waiting may never help"
    return f"{text}, so it can never allow this" if needs >= expected else text
