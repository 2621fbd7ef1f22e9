"""Words for what the log stores as codes and figures."""

import re
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from string import Formatter

from drainlog.model.decisions import Evidence, Phase
from drainlog.model.policy import (
    Budget,
    DesiredNode,
    Hook,
    Reason,
    Replace,
    Rollout,
    Settings,
    Window,
)
from drainlog.model.units import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    Duration,
    Instant,
    format_duration,
    parse_duration,
    to_instant,
)

UNTIMED_PHASES = (Phase.PROPOSED, Phase.PREPARING, Phase.DRAINED)  # in which no deadline is counted down to
CLOCKS_STOPPED_BY = {
    "paused": "its policy is paused",
    "window": "its windows are closed",
    "clock-skew": "the API server's clock differs from drainlog's",
}

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_WINDOW = re.compile(r"from '(.+)' (\S+) for (\S+)$")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def roughly(duration: Duration) -> str:
    """Writes a duration in at most two units, for reading at a glance."""
    duration = abs(duration)
    for big, name, small, small_name in ((DAY, "d", HOUR, "h"), (HOUR, "h", MINUTE, "m"), (MINUTE, "m", SECOND, "s")):
        if duration >= (3 * DAY if big == DAY else big):
            rest = duration % big // small
            return f"{duration // big}{name}" + (f"{rest}{small_name}" if rest else "")
    return f"{duration // SECOND}s"


def time_left(deadline: datetime | None, phase: str, now: Instant) -> str:
    if phase in UNTIMED_PHASES:
        return "-"
    if deadline is None:
        return "none"
    return due_in(to_instant(deadline) - now)


def due_in(left: Duration) -> str:
    return f"in {roughly(left)}" if left >= 0 else f"{roughly(left)} overdue"


def evidence_text(clauses: Iterable[str], evidence: Evidence, *, past: bool) -> str:
    """Fills in each clause whose figures are all there and not all None, and lists the figures that none has used.

    A clause names figures as `str.format` does. Its `{was}` and `{had}` follow the tense.
    """
    verbs = {"was": "was", "had": "had"} if past else {"was": "is", "had": "has"}
    left, told = dict(evidence), []
    for clause in clauses:
        needed = {name for _, name, _, _ in Formatter().parse(clause) if name and name not in verbs}
        if needed <= left.keys() and {left[name] for name in needed} != {None}:
            values = {name: "unset" if (value := left.pop(name)) in (None, "") else value for name in needed}
            told.append(clause.format(**verbs, **values))
    return "; ".join(filter(None, [*told, figures_text(left)]))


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
        "ignoreJobsShorterThan": settings.ignore_jobs_shorter_than or None,
        "adoptCordonsAfter": settings.adopt_cordons_after,
        "workloadCooldown": settings.workload_cooldown or None,
        # Its default is left out, so that the rows which earlier releases stored are still what the log gives.
        "forceCooldown": None if settings.force_cooldown == Settings().force_cooldown else settings.force_cooldown,
    }
    by_reason, desired = settings.termination_grace_period_by_reason, settings.desired_node or DesiredNode()
    words: Evidence = {
        **{field: format_duration(duration) for field, duration in durations.items() if duration is not None},
        "enforceExpireAfter": settings.enforce_expire_after,
        "terminationGracePeriodByReason": tuple(f"{r} {format_duration(d)}" for r, d in sorted(by_reason.items())),
        "consolidationPolicy": str(settings.consolidation_policy) if settings.consolidate_after is not None else None,
        "minSavings": f"{Decimal(settings.min_savings) / 1000}%" if settings.min_savings else None,
        "movePrice": None
        if settings.move_price == Settings().move_price
        else f"{Decimal(settings.move_price) / 1000}%",
        "budgets": tuple(map(_budget_text, settings.budgets)) or ("none",),
        "maxDisrupted": str(settings.max_disrupted),
        "desiredNode": tuple(
            filter(None, (*(f"{r.key} {r.op} {','.join(r.values)}" for r in desired.selector), desired.kubelet_version))
        ),
        "repair": tuple(f"{r.condition}={r.status} after {format_duration(r.after)}" for r in settings.repair),
        "provider": str(settings.provider.type) if settings.provider else None,
        "offerings": len(settings.offerings),
        "cordon": None if settings.cordon else "false",
        "podRules": tuple(f"{rule.name} ({rule.action})" for rule in settings.pod_rules),
        "paused": settings.paused,
        "windows": tuple(_reasons_text(entry.reasons) + window_text(entry.window) for entry in settings.windows),
        "forceOutsideWindows": None if settings.force_outside_windows else "false",
        "minNodes": settings.min_nodes,
        "minNodesPerZone": settings.min_nodes_per_zone,
        "rollout": _rollout_words(settings.rollout),
        "interruption": f"deadline {format_duration(notices.deadline)}" if (notices := settings.interruption) else None,
        "hooks": tuple(map(_hook_text, settings.hooks)),
        "schedulers": settings.schedulers,
    }
    return {field: value for field, value in words.items() if value}


def _budget_text(budget: Budget) -> str:
    text = str(budget.nodes)
    if budget.reasons is not None:
        text += f" for {'/'.join(budget.reasons) or 'no reason'}"
    if window := budget.window:
        text += f" {window_text(window)}"
    return text


def window_text(window: Window) -> str:
    return f"from '{window.schedule}' {window.time_zone} for {format_duration(window.duration)}"


def window_in(words: str) -> Window | None:
    """Reads back the window with which the words for a budget or a window end, if there is one."""
    found = _WINDOW.search(words)
    return Window(found[1], parse_duration(found[3]) or 0, found[2]) if found else None


def _reasons_text(reasons: tuple[Reason, ...] | None) -> str:
    return "" if reasons is None else f"for {'/'.join(reasons) or 'no reason'} "


def _rollout_words(rollout: Rollout) -> tuple[str, ...]:
    fields = {
        "replace": None if rollout.replace is Replace.AS_NEEDED else rollout.replace,
        "oneDomainAtATime": rollout.one_domain_at_a_time,
        "canary": rollout.canary,
        "soak": format_duration(rollout.soak) if rollout.soak else None,
    }
    return tuple(f"{field} {value}" for field, value in fields.items() if value)


def _hook_text(hook: Hook) -> str:
    text = f"{hook.name} before {hook.before}"
    return text if hook.timeout is None else f"{text} for at most {format_duration(hook.timeout)}"
