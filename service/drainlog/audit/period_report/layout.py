"""A report in words: the figures and tables that the terminal, Markdown and the console all show."""

from decimal import Decimal
from typing import NamedTuple

from drainlog.audit.period_report import PeriodReport, Totals
from drainlog.audit.period_report.holds import Holder
from drainlog.audit.period_report.period import stamp
from drainlog.audit.period_report.workloads import Harm, WorkloadPods
from drainlog.model.units import SECOND
from drainlog.model.wording import count, roughly

_CENT = Decimal("0.01")


class Figure(NamedTuple):
    label: str
    value: str
    detail: str


class Section(NamedTuple):
    """A table. Its first `names` columns hold text from the cluster, and the rest hold figures."""

    key: str  # the list's name in JSON
    title: str
    headings: tuple[str, ...]
    names: int
    rows: list[tuple[str, ...]]
    omitted: int


def _time(seconds: Decimal) -> str:
    return "<1s" if 0 < seconds < 1 else roughly(int(seconds * SECOND))


def _money(amount: Decimal | None, partial: bool) -> str:
    """Writes an amount so that neither an unknown one nor a small one reads as 0."""
    if amount is None or (partial and amount < _CENT):
        return "unknown"
    if 0 < amount < _CENT:
        return "<0.01"
    return f"at least {amount:,.2f}" if partial else f"{amount:,.2f}"


def _other(pods: Harm | WorkloadPods) -> int:
    return pods.disrupted - pods.evicted - pods.forced - pods.abandoned


def figures(totals: Totals) -> list[Figure]:
    other = _other(totals)
    methods = f"{totals.evicted:,} evicted, {totals.forced:,} forced, {totals.abandoned:,} abandoned, {other:,} other"
    jobs = "inferred: no pod replaced a disrupted one"
    if totals.jobs_unsettled:
        jobs += f"; {totals.jobs_unsettled:,} more may be lost"
    wasted = "the price of nodes while their drains were held"
    if totals.unpriced_seconds:
        wasted += f"; {_time(totals.unpriced_seconds)} of that time has no price"
    shown = [
        Figure("Pods disrupted", f"{totals.disrupted:,}", methods),
        Figure("At zero Ready", _time(totals.zero_ready_seconds), "summed over workloads, whatever the cause"),
        Figure("Jobs lost", f"{totals.jobs_lost:,}", jobs),
        Figure(
            "Drains",
            f"{totals.drains:,}",
            f"nodes were held for {_time(totals.held_seconds)} and deferred for {_time(totals.deferred_seconds)}",
        ),
        Figure("Wasted", _money(totals.wasted, bool(totals.unpriced_seconds)), wasted),
    ]
    if totals.removals is not None:
        saved = f"consolidation removed {count(totals.removals, 'node')}"
        if totals.unpriced_removals:
            saved += f"; the saving of {totals.unpriced_removals:,} is not known"
        shown.append(Figure("Saved", _money(totals.saved, bool(totals.unpriced_removals)), saved))
    return shown


def _holder_row(holder: Holder) -> tuple[str, ...]:
    pods = (holder.pod or "") + (f" and {holder.pods - 1:,} more" if holder.pods > 1 else "")
    name = "pods" if holder.kind == "missing" else holder.name  # which is the policy's
    return (
        " ".join(filter(None, (holder.kind, name, holder.policy and f"(policy {holder.policy})"))),
        holder.namespace or "",
        pods,
        f"{holder.nodes:,}",
        _time(holder.held_seconds),
        _time(holder.deferred_seconds),
        _money(holder.wasted, bool(holder.unpriced_seconds)),
    )


def sections(report: PeriodReport) -> list[Section]:
    """Lists the tables that have rows."""

    def numbers(*values: int) -> tuple[str, ...]:
        return tuple(f"{value:,}" for value in values)

    def section(key: str, title: str, headings: tuple[str, ...], names: int, rows: list[tuple[str, ...]]) -> Section:
        return Section(key, title, headings, names, rows, report.omitted.get(key, 0))

    pods: tuple[str, ...] = ("Disrupted", "Evicted", "Forced", "Abandoned")
    if report.totals and _other(report.totals):
        pods += ("Other",)

    def methods(each: Harm | WorkloadPods) -> tuple[str, ...]:
        return numbers(each.disrupted, each.evicted, each.forced, each.abandoned, _other(each))[: len(pods)]

    namespaces = [
        (
            each.namespace,
            *methods(each),
            _time(each.zero_ready_seconds),
            *numbers(each.jobs_lost),
        )
        for each in ([] if report.namespace else report.namespaces)
    ]
    workloads = [(each.workload, *methods(each)) for each in report.workloads]
    outages = [
        (
            each.workload,
            _time(each.zero_ready_seconds),
            *numbers(each.outages),
            _time(each.longest_seconds),
            "still down" if each.ongoing else "over",
        )
        for each in report.outages
    ]
    jobs: list[tuple[str, ...]] = [
        (each.job, each.pod, each.node, each.method, stamp(each.at), "yes" if each.settled else "perhaps")
        for each in report.lost_jobs
    ]
    holders = list(map(_holder_row, report.holders))
    holding = ("Holder", "Namespace", "Pod", "Nodes", "Held", "Deferred", "Wasted")
    tables = (
        section("namespaces", "By namespace", ("Namespace", *pods, "Zero Ready", "Jobs lost"), 1, namespaces),
        section("workloads", "By workload", ("Workload", *pods), 1, workloads),
        section("outages", "Time at zero Ready", ("Workload", "Total", "Outages", "Longest", "At the end"), 1, outages),
        section("lostJobs", "Lost Jobs", ("Job", "Pod", "Node", "Method", "At", "Lost"), 3, jobs),
        section("holders", "Who held or deferred drains longest", holding, 3, holders),
    )
    return [table for table in tables if table.rows]
