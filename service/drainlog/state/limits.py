"""Compiles the fields of a policy that limit its drains into one table. `rules/limits` counts against it."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from drainlog.model.policy import Reason, Settings, Share, Window


class LimitKind(StrEnum):
    """Says which nodes a limit counts. Of several that are reached, the first in this order is named."""

    REPAIRS = "repair"  # those that match a `repair` entry
    WINDOW = "windows"
    BUDGET = "budgets"  # those that are out: draining, not Ready, or with missing pods
    MAX_DISRUPTED = "maxDisrupted"  # the same
    COOLDOWN = "forceCooldown"  # it has no size of its own: cool-downs take the places that the last two leave
    MAINTENANCE = "maintenance"  # it is in force while a node is due for that, which needs room and launches nothing
    MIN_NODES = "minNodes"  # those that stay, like the next
    MIN_NODES_PER_ZONE = "minNodesPerZone"


class Limit(NamedTuple):
    kind: LimitKind
    nodes: Share = Share(0)
    during: Window | None = None
    outside: tuple[Window, ...] = ()

    def in_force(self, is_open: Mapping[Window, bool]) -> bool:
        """Whether it applies, given which windows are open. Where that is not known, it does."""
        return (self.during is None or is_open.get(self.during, True)) and not any(map(is_open.get, self.outside))


Limits: TypeAlias = Mapping[str, tuple[Limit, ...]]  # by reason; its row in `rules/table.py` may pass some of them

REPAIR_LIMIT = Limit(LimitKind.REPAIRS, Share(20, percent=True))


def limits_of(settings: Settings) -> Limits:
    return {reason: tuple(_limits(settings, reason)) for reason in Reason}


def _limits(settings: Settings, reason: Reason) -> Iterator[Limit]:
    if reason is Reason.UNHEALTHY:
        yield REPAIR_LIMIT
    if windows := tuple(entry.window for entry in settings.windows if entry.covers(reason)):
        yield Limit(LimitKind.WINDOW, outside=windows)
    for budget in settings.budgets:
        if budget.covers(reason):
            yield Limit(LimitKind.BUDGET, budget.nodes, during=budget.window)
    yield Limit(LimitKind.MAX_DISRUPTED, settings.max_disrupted)
    yield Limit(LimitKind.COOLDOWN)
    if reason in (Reason.EMPTY, Reason.UNDERUTILIZED):
        yield Limit(LimitKind.MAINTENANCE)
    if settings.min_nodes:
        yield Limit(LimitKind.MIN_NODES, Share(settings.min_nodes))
    if settings.min_nodes_per_zone:
        yield Limit(LimitKind.MIN_NODES_PER_ZONE, Share(settings.min_nodes_per_zone))
