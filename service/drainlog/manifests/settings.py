"""Checks the values of a written policy, and turns them into the model's."""

import re
from collections.abc import Callable, Collection, Iterable
from fractions import Fraction
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from drainlog.manifests import written
from drainlog.manifests.needs import MAX_SCHEDULER_CHARS
from drainlog.manifests.reshape import shown, suggest
from drainlog.manifests.values import (
    BadField,
    duration,
    finite,
    label_key,
    label_value,
    labels_of,
    one_of,
    parsed,
    resources_of,
    selector_of,
    taints_of,
)
from drainlog.manifests.windows import check_schedule, check_time_zone, fires
from drainlog.model import policy
from drainlog.model.policy import LIMITED_REASONS, ProviderType, Reason, Share
from drainlog.model.units import Duration, parse_price

MAX_BUDGETS = 50  # as in Karpenter
MAX_POD_RULES = 100
MAX_HOOKS = 20
MAX_SCHEDULERS = 20
MAX_NODES = 1_000_000
MAX_ORDER = 1_000_000
DEFAULT_PODS = 110

OWNER_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job")
CAPACITY_TYPES = ("on-demand", "spot", "reserved")


def _share(text: str) -> Share:
    match = re.fullmatch(r"([0-9]{1,9}) ?(%?)", text.strip())
    if not match or (match[2] and int(match[1]) > 100):
        raise ValueError(f"{shown(text)} is not a number of nodes. Write a whole number, or 0% to 100%")
    return Share(int(match[1]), percent=bool(match[2]))


def _savings(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,3})?) ?%|0", text.strip())
    if not match or Fraction(match[1] or 0) > 100:
        raise ValueError(f"{shown(text)} is not a percentage. Write it like 10% or 2.5%")
    return int(Fraction(match[1] or 0) * 1000)


def _kubelet_version(text: str) -> str:
    if text and not re.fullmatch(r"v?[0-9]+(?:\.[0-9]+){0,2}(?:[-+][-+.0-9A-Za-z]{1,64})?", text):
        raise ValueError(f"{shown(text)} is not a version. Write it like v1.34 or v1.34.3")
    return "v" + text.removeprefix("v") if text else ""


def _scheduler(text: str) -> str:
    if not re.fullmatch(f"[!-~]{{1,{MAX_SCHEDULER_CHARS}}}", text):
        raise ValueError(f"{shown(text)} is not a scheduler's name. Write it as its pods do in spec.schedulerName")
    return text


def _url(text: str) -> str:
    """Checks a webhook's address. No message repeats it, since it may hold a password."""
    if any(mark in text for mark in "@?#"):
        raise ValueError("it is stored in the log, so it may hold no credentials, query or fragment. Remove them")
    try:
        parts = urlsplit(text)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or " " in text or not text.isprintable():
        raise ValueError("it is not an http or https address. Write it like https://machines.example/v1")
    return text


def budgets_of(
    path: str, budgets: Collection[written.Budget], covered: tuple[Reason, ...] | None
) -> tuple[policy.Budget, ...]:
    if len(budgets) > MAX_BUDGETS:
        raise BadField(f"{path} has {len(budgets)} entries. The limit is {MAX_BUDGETS}.")
    return tuple(_budget(f"{path}[{i}]", budget, covered) for i, budget in enumerate(budgets))


def _budget(path: str, budget: written.Budget, covered: tuple[Reason, ...] | None) -> policy.Budget:
    zone = budget.time_zone if isinstance(budget, written.ZonedBudget) else None
    window = None
    if (budget.schedule, budget.duration, zone) != (None, None, None):
        window = policy.Window(
            parsed(f"{path}.schedule", check_schedule, budget.schedule),
            parsed(f"{path}.duration", finite, budget.duration),
            parsed(f"{path}.timeZone", check_time_zone, zone or "UTC"),
        )
    covered = _reasons(path, budget.reasons, covered)
    return policy.Budget(parsed(f"{path}.nodes", _share, budget.nodes), covered, window)


def _reasons(path: str, given: Iterable[str] | None, default: tuple[Reason, ...] | None) -> tuple[Reason, ...] | None:
    if given is None:
        return default
    choose = one_of([reason.value for reason in default or LIMITED_REASONS])
    return tuple(Reason(parsed(f"{path}.reasons", choose, name)) for name in dict.fromkeys(given))


def _window(path: str, entry: written.Window) -> policy.DrainWindow:
    window = policy.Window(
        parsed(f"{path}.schedule", check_schedule, entry.schedule),
        parsed(f"{path}.duration", finite, entry.duration),
        parsed(f"{path}.timeZone", check_time_zone, entry.time_zone or "UTC"),
    )
    if not fires(window.schedule):
        raise BadField(f"{path}.schedule: {shown(window.schedule)} never fires, so it would never open. Mend the date.")
    if not window.duration:
        raise BadField(f"{path}.duration is 0, so it would never open. Write a length of time, like 4h.")
    if entry.reasons == ():
        raise BadField(f"{path}.reasons is empty, so it would limit nothing. Name a reason, or leave it out.")
    return policy.DrainWindow(window, _reasons(path, entry.reasons, None))


def _count(path: str, nodes: int) -> int:
    if not 0 <= nodes <= MAX_NODES:
        raise BadField(f"{path} is not a number of nodes. Write one from 0 to {MAX_NODES}.")
    return nodes


def _rollout(path: str, rollout: written.Rollout) -> policy.Rollout:
    if rollout.soak is not None and not rollout.canary:
        raise BadField(f"{path}.soak is the wait after a canary, and there is none. Add canary: 1, or remove it.")
    domain = rollout.one_domain_at_a_time and parsed(
        f"{path}.oneDomainAtATime", label_key, rollout.one_domain_at_a_time
    )
    soak = parsed(f"{path}.soak", finite, rollout.soak or "0")
    return policy.Rollout(rollout.replace, domain, _count(f"{path}.canary", rollout.canary), soak)


def _hook(path: str, hook: written.Hook) -> policy.Hook:
    name = parsed(f"{path}.name", label_value, hook.name or None)
    timeout = parsed(f"{path}.timeout", duration, hook.timeout or "Never")
    return policy.Hook(name, parsed(f"{path}.before", policy.Before, hook.before), timeout)


def _interruption(path: str, interruption: written.Interruption) -> policy.Interruption:
    if interruption.deadline is None:
        return policy.Interruption()
    if not (deadline := parsed(f"{path}.deadline", finite, interruption.deadline)):
        raise BadField(f"{path}.deadline is 0, so no pod could stop cleanly. Write a length of time, like 100s.")
    return policy.Interruption(deadline)


def _adoption(text: str) -> Duration | None:
    if (wait := duration(text)) == 0:
        raise ValueError("0 would drain every node the moment it is cordoned. Write a length of time, or Never")
    return wait


def _periods(path: str, periods: dict[Reason, str]) -> dict[Reason, Duration | None]:
    if Reason.INTERRUPTED in periods:
        raise BadField(f"{path}.Interrupted: the notice sets that deadline. Write spec.interruption.deadline instead.")
    return {reason: parsed(f"{path}.{reason}", duration, text) for reason, text in sorted(periods.items())}


def _desired_node(path: str, node: written.DesiredNode) -> policy.DesiredNode:
    version = parsed(f"{path}.kubeletVersion", _kubelet_version, node.kubelet_version)
    return policy.DesiredNode(selector_of(path, node), version)


def _repair(path: str, rule: written.Repair) -> policy.Repair:
    condition = parsed(f"{path}.condition", label_key, rule.condition or None)
    status = parsed(f"{path}.status", one_of(("True", "False", "Unknown")), rule.status.capitalize() or None)
    if (condition, status) == ("Ready", "True"):
        raise BadField(f"{path}: Ready True would remove every healthy node. Write status False or Unknown.")
    return policy.Repair(condition, status, parsed(f"{path}.after", finite, rule.after))


def _provider(path: str, provider: written.Provider) -> policy.Provider:
    kind = parsed(f"{path}.type", ProviderType, provider.type)
    if policy.CAPABILITIES[kind].takes_url:
        return policy.Provider(kind, parsed(f"{path}.url", _url, provider.url or None))
    if provider.url:
        raise BadField(f"{path}.url is only for type Webhook. Remove it, or change the type.")
    return policy.Provider(kind)


def _offering(path: str, offering: written.Offering) -> policy.Offering:
    instance_type = parsed(f"{path}.instanceType", label_value, offering.instance_type or None)
    if not offering.allocatable:
        raise BadField(f"{path}.allocatable is missing. Write it like {{cpu: 4, memory: 15Gi}}.")
    return policy.Offering(
        instance_type=instance_type,
        allocatable={"pods": DEFAULT_PODS} | resources_of(f"{path}.allocatable", offering.allocatable),
        capacity_type=parsed(f"{path}.capacityType", one_of(CAPACITY_TYPES), offering.capacity_type),
        price=None if offering.price is None else parsed(f"{path}.price", parse_price, offering.price),
        zone=parsed(f"{path}.zone", label_value, offering.zone),
        labels=labels_of(f"{path}.labels", offering.labels),
        taints=taints_of(f"{path}.taints", offering.taints),
    )


def _owner_kind(text: str) -> str:
    if text == "CronJob":
        raise ValueError("a CronJob's pods are owned by Jobs. Write Job")
    if not re.fullmatch(r"[A-Z][A-Za-z0-9]{0,62}", text) or text in [f"{kind}s" for kind in OWNER_KINDS]:
        raise ValueError(f"{shown(text)} is not a kind. {suggest(text, OWNER_KINDS)}")
    return text


def _pod_rule(path: str, rule: written.PodRule) -> policy.PodRule:
    if rule.owner_kinds == ():
        raise BadField(f"{path}.ownerKinds is empty. Name a kind, or leave it out to match all.")
    if abs(rule.order) > MAX_ORDER:
        raise BadField(f"{path}.order is out of range. Write a number from -{MAX_ORDER} to {MAX_ORDER}.")
    timeout = policy.TIMEOUTS.get(rule.action, 0)
    if rule.timeout is not None:
        if not timeout:
            raise BadField(f"{path}.timeout is only for Surge and Cooperate. Remove it, or change the action.")
        if not (timeout := parsed(f"{path}.timeout", finite, rule.timeout)):
            raise BadField(f"{path}.timeout is 0, so no pod could move. Write a length of time, like 10m.")
    return policy.PodRule(
        name=parsed(f"{path}.name", label_value, rule.name or None),
        action=rule.action,
        selector=selector_of(f"{path}.selector", rule.selector or written.LabelSelector()),
        namespace_selector=selector_of(f"{path}.namespaceSelector", rule.namespace_selector or written.LabelSelector()),
        owner_kinds=tuple(parsed(f"{path}.ownerKinds", _owner_kind, kind) for kind in rule.owner_kinds or ()),
        order=rule.order,
        timeout=timeout,
    )


_Reader = Callable[[str, Any], object]


def _text(parse: Callable[[str], object]) -> _Reader:
    return lambda path, text: parsed(path, parse, text)


def _each(read: _Reader) -> _Reader:
    return lambda path, items: tuple(read(f"{path}[{i}]", item) for i, item in enumerate(items))


def _at_most(limit: int, read: _Reader) -> _Reader:
    """Reads a list of limited length. Where its entries have names, they must differ."""

    def read_all(path: str, items: Collection[Any]) -> object:
        if len(items) > limit:
            raise BadField(f"{path} has {len(items)} entries. The limit is {limit}.")
        taken = [getattr(item, "name", "") for item in items]
        for i, name in enumerate(taken):
            if name and name in taken[:i]:
                raise BadField(f"{path}[{i}].name: another entry is named {shown(name)}. Rename one of them.")
        return _each(read)(path, items)

    return read_all


def _as_written(path: str, value: object) -> object:
    return value


_READERS: dict[str, _Reader] = {
    "mode": _as_written,
    "expire_after": _text(duration),
    "enforce_expire_after": _as_written,
    "termination_grace_period": _text(duration),
    "termination_grace_period_by_reason": _periods,
    "min_drain_time": _text(finite),
    "consolidation_policy": _as_written,
    "consolidate_after": _text(duration),
    "consolidation_grace_period": _text(finite),
    "ignore_jobs_shorter_than": _text(finite),
    "workload_cooldown": _text(finite),
    "min_savings": _text(_savings),
    "move_price": _text(_savings),
    "spot_to_spot": _as_written,
    "budgets": partial(budgets_of, covered=None),
    "max_disrupted": _text(_share),
    "force_cooldown": _text(finite),
    "desired_node": _desired_node,
    "repair": _each(_repair),
    "provider": _provider,
    "offerings": _each(_offering),
    "cordon": _as_written,
    "pod_rules": _at_most(MAX_POD_RULES, _pod_rule),
    "paused": _as_written,
    "windows": _at_most(MAX_BUDGETS, _window),
    "force_outside_windows": _as_written,
    "min_nodes": _count,
    "min_nodes_per_zone": _count,
    "rollout": _rollout,
    "hooks": _at_most(MAX_HOOKS, _hook),
    "interruption": _interruption,
    "adopt_cordons_after": _text(_adoption),
    "schedulers": _at_most(MAX_SCHEDULERS, _text(_scheduler)),
}
_SPELLINGS = dict(zip(written.PolicySpec.__struct_fields__, written.PolicySpec.__struct_encode_fields__, strict=True))


def settings_of(spec: written.PolicySpec) -> tuple[policy.Settings, tuple[str, ...]]:
    """Checks a spec, and returns its settings with the names of those that were written."""
    values: dict[str, Any] = {
        field: read(f"spec.{_SPELLINGS[field]}", value)
        for field, read in _READERS.items()
        if (value := getattr(spec, field)) is not None
    }
    return policy.Settings(**values), tuple(values)
