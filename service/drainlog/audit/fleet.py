"""Every cluster in the database at a glance. It reads only the tables, through `status` and `rollout status`."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from drainlog.audit.reports import HoldOrPause, Shown, Stuck, read_status, shown
from drainlog.audit.rollouts import Rollout, open_rollouts
from drainlog.errors import DrainlogError
from drainlog.model import names
from drainlog.model.decisions import Stage
from drainlog.model.policy import Mode
from drainlog.model.rows import ShortfallRow
from drainlog.model.units import Instant, format_second, to_datetime, to_instant
from drainlog.model.wording import between, count, other_leader_text
from drainlog.state.shortfalls import ZERO_READY
from drainlog.store.database import Connection, describe
from drainlog.store.log import cluster_names
from drainlog.store.tables import read_rows

COLUMNS = ("Nodes", "Draining", "Overdue", "Stuck", "Waiting", "Rollouts", "Holds", "Pauses", "Short")


class Shortfall(Shown):
    kind: str  # zero-ready or below-pdb
    name: str  # of the workload or the PDB
    since: datetime


class Remark(NamedTuple):
    text: str
    bad: bool = True  # someone should look


class ClusterSummary(Shown):
    cluster: str
    at: datetime  # now, or where the record ends
    running: bool
    mode: Mode | None
    other_leader: str | None
    stale: dict[str, str]
    nodes: int
    only_observed: int  # nodes whose policy is broken, or that two select
    draining: int
    overdue: int
    waiting: int
    stuck: list[Stuck]
    rollouts: list[Rollout]  # the open ones, without their nodes
    holds: list[HoldOrPause]
    paused: list[str]  # policies, or * alone
    pauses: list[HoldOrPause]
    short: list[Shortfall]

    @property
    def counts(self) -> tuple[int, ...]:
        """The values of `COLUMNS`."""
        drains = self.draining, self.overdue, sum(each.nodes for each in self.stuck), self.waiting
        return self.nodes, *drains, len(self.rollouts), len(self.holds), len(self.paused), len(self.short)

    def remarks(self) -> Iterator[Remark]:
        """Words what is going on, the gravest kinds first."""
        if not self.running:  # a simulated or imported log has no mode, and nobody expects it to go on
            yield Remark(f"Not recording, so this is as of {format_second(to_instant(self.at))}.", bool(self.mode))
        if self.other_leader:
            yield Remark(other_leader_text(self.other_leader))
        if self.running and self.stale:
            yield Remark(f"Not watching {', '.join(f'{kind}s' for kind in self.stale)}.")
        if self.only_observed:
            yield Remark(f"Only observing {count(self.only_observed, 'node')}, for a problem with a policy.")
        if self.overdue:
            yield Remark(f"Past the deadline: {count(self.overdue, 'drain')}.")
        for short in self.short:
            down = short.kind == ZERO_READY
            what = f"{short.name} has had no Ready pod" if down else f"PDB {short.name} has had too few healthy pods"
            yield Remark(f"{what} for {between(short.since, self.at)}.")
        for stuck in self.stuck:
            yield Remark(f"Stuck for {between(stuck.since, self.at)}: {stuck.text}.")
        for each in self.rollouts:
            held = f" {each.held_label} {each.held.node}: {each.held.why}." if each.held else ""
            text = f"Rollout of {each.policy}: {each.stage}, {each.done:,} of {each.total:,} done.{held}"
            yield Remark(text, each.stage is Stage.STOPPED)
        asked = {pause.name: pause.text for pause in self.pauses}
        for name in self.paused:
            what = "Everything" if name == names.EVERYTHING else f"Policy {name}"
            yield Remark(f"{what} is paused{f' {asked[name]}' if name in asked else ''}.", False)
        for hold in self.holds:
            yield Remark(f"{hold.name} is on hold {hold.text}.", False)


class Unreadable(Shown):
    cluster: str
    error: str


class Fleet(Shown):
    at: datetime
    clusters: list[ClusterSummary]  # those that someone should look at first, and then by name
    unreadable: list[Unreadable]


async def read_fleet(conn: Connection, now: Instant) -> Fleet:
    """Reads each cluster in a transaction of its own, so that one that fails hides no other."""
    found, unreadable = [], []
    for cluster in await cluster_names(conn):
        try:
            async with conn.transaction(isolation="repeatable_read"):
                found.append(await _summary(conn, cluster, now))
        except Exception as error:  # a later release may have written rows that this one fails on in any way
            if conn.is_closed():
                raise
            kind = "" if isinstance(error, DrainlogError) else f"{type(error).__name__}: "
            unreadable.append(Unreadable(cluster, kind + describe(error)))
    found.sort(key=lambda each: not any(remark.bad for remark in each.remarks()))
    return Fleet(to_datetime(now), found, unreadable)


async def _summary(conn: Connection, cluster: str, now: Instant) -> ClusterSummary:
    status = await read_status(conn, cluster, now)
    short = await read_rows(conn, cluster, ShortfallRow, until=None)
    short.sort(key=lambda row: (row.kind != ZERO_READY, row.since))
    return shown(
        ClusterSummary,
        status,
        only_observed=len(status.only_observed),
        draining=len(status.drains),
        overdue=sum(drain.is_overdue(status.at) for drain in status.drains),
        waiting=len(status.waiting),
        rollouts=[replace(each, nodes=[]) for each in await open_rollouts(conn, status)],
        paused=[names.EVERYTHING] if names.EVERYTHING in status.paused else status.paused,
        short=[shown(Shortfall, row) for row in short],
    )
