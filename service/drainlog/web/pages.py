"""The console's pages. They show what the API answers."""

from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from functools import cache, partial

import jinja2
from markupsafe import Markup

from drainlog.audit.churn import DEFAULT_SPAN, read_churn
from drainlog.audit.dossier import DrainDecision
from drainlog.audit.explain.answer import Explanation
from drainlog.audit.explain.search import Ambiguous, before_namesake, disrupted_workloads
from drainlog.audit.explain.subjects import parse_subject, workload_subject
from drainlog.audit.fleet import COLUMNS
from drainlog.audit.listings import METHODS, PodDisruption
from drainlog.audit.lookup import nearest_names, values_of
from drainlog.audit.period_report import layout
from drainlog.audit.reports import REASONS, OpenDrain, precedence, present, read_history
from drainlog.audit.rollouts import RolloutNode, Turn, open_rollouts
from drainlog.model.decisions import Phase, Stage
from drainlog.model.inputs import Result
from drainlog.model.rows import NodeHistoryRow
from drainlog.model.units import DAY, HOUR, MINUTE, SECOND, Instant, format_instant, to_datetime, to_instant
from drainlog.model.wording import between, count, figures_text, printable, request_text, roughly, time_left
from drainlog.store import schema
from drainlog.store.log import first_instant
from drainlog.store.tables import read_rows
from drainlog.web import api
from drainlog.web import params as p
from drainlog.web.bar_chart import bar_chart
from drainlog.web.guard import Problem
from drainlog.web.pod_chart import NARROW, WIDE, pod_chart

MAX_ROWS = 200  # of a list that is not paged, unless all are asked for
MAX_CLUSTERS = 200
RECENT_DRAINS = 8
SWITCHED = "switched"  # marks a link from another cluster's page, whose names and times this one may lack

_POSITIONS = ("after", "before", "cursor", "drain", "podsAfter", "seen")  # they mean nothing in another cluster
_TURNS = (Turn.DRAINING, Turn.WAITING, Turn.EXEMPT, Turn.DONE, Turn.NOT_DUE)
_STEPS = (-DAY, -HOUR, -5 * MINUTE, 5 * MINUTE, HOUR, DAY)


def _as_text(value: object) -> object:
    """Shows the control characters that could make one name look like another, which HTML escaping leaves."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _stamp(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def _price(price: Decimal) -> str:
    return f"{price.normalize():f}"


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("drainlog.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(stamp=_stamp, instant=to_instant, rfc3339=format_instant, roughly=roughly, price=_price)
    templates.filters.update(figures=figures_text, counted=count, datetime=to_datetime, subject=workload_subject)
    templates.filters.update(requested=request_text, in_order=partial(sorted, key=precedence))
    templates.tests.update(overdue=OpenDrain.is_overdue)
    templates.globals.update(between=between, time_left=time_left, methods=METHODS)
    templates.globals.update(reasons=REASONS, phases=list(Phase), default_span=DEFAULT_SPAN)
    return templates


def _fill(page: str, cluster: str, **values: object) -> str:
    template = _templates().get_template(f"{page}.html")
    return template.render(page=page, cluster=cluster, link=partial(p.link, cluster=cluster), **values)


def _switcher(path: str, relink: Callable[..., str], clusters: list[str]) -> list[tuple[str, str]]:
    """Links to the same page in each cluster. From a drain's page they lead to the history."""
    if path.startswith("/drains/"):
        return [(name, p.link("/history", cluster=name)) for name in clusters[:MAX_CLUSTERS]]
    changes = {**dict.fromkeys(_POSITIONS), SWITCHED: 1}
    return [(name, relink(cluster=name, **changes)) for name in clusters[:MAX_CLUSTERS]]


async def _render(name: str, visit: api.Visit, params: p.Params, **values: object) -> str:
    head, latest, live = await present(visit.conn, visit.cluster, visit.now)
    earliest, relink = await first_instant(visit.conn, visit.cluster), partial(p.relink, visit.path, params)
    # Links to workloads keep the period that the page shows.
    period = values.pop("period", (params.since, params.until) if isinstance(params, p.Span) else (None, None))
    return _fill(
        name,
        visit.cluster,
        params=params,
        period=period,
        max_rows=None if getattr(params, "all", False) else MAX_ROWS,
        clusters=_switcher(visit.path, relink, visit.clusters),
        left_out=visit.left_out,
        record={"live": live, "latest": to_datetime(latest), "mode": head.mode, "begins": earliest or latest},
        relink=relink,
        as_json=lambda path, **changes: p.relink(path, params, all=None, **changes),
        **values,
    )


async def overview(visit: api.Visit, params: p.OverviewPage) -> str:
    recent = await read_history(visit.conn, visit.cluster, limit=RECENT_DRAINS, phase=Phase.DONE)
    async with visit.conn.transaction(isolation="repeatable_read"):
        status = await api.status(visit, params)
        rolling = await open_rollouts(visit.conn, status)
    return await _render("overview", visit, params, status=status, recent=recent, rollouts=rolling)


async def fleet(visit: api.Visit, params: p.Params) -> str:
    """Unlike the other pages, it does not read the selected cluster's head: that may be the one that cannot be read."""
    found = await api.fleet(visit, params)
    others = [(name, p.link("/", cluster=name)) for name in visit.clusters[:MAX_CLUSTERS]]
    return _fill("fleet", visit.cluster, clusters=others, record=None, fleet=found, columns=COLUMNS)


async def rollouts(visit: api.Visit, params: p.RolloutsPage) -> str:
    found = await api.rollouts(visit, params)
    found.rollouts.sort(key=lambda each: each.stage is Stage.DONE)
    return await _render("rollouts", visit, params, report=found, by_zone=_by_zone)


def _by_zone(nodes: list[RolloutNode]) -> list[tuple[str, list[RolloutNode]]]:
    """Groups the nodes. Those with work left come first, since a long list is cut."""
    zones: dict[str, list[RolloutNode]] = {}
    for node in sorted(nodes, key=lambda node: _TURNS.index(node.state)):
        zones.setdefault(node.zone or "", []).append(node)
    return sorted(zones.items())


async def drain(visit: api.Visit, params: p.DrainPage) -> str:
    dossier = await api.drain(visit, params)
    charts = {"chart": pod_chart(dossier, WIDE), "narrow_chart": pod_chart(dossier, NARROW)}
    decisions = _without_repeats(dossier.decisions)
    return await _render("drain", visit, params, dossier=dossier, decisions=decisions, **charts)


def _without_repeats(decisions: list[DrainDecision]) -> list[list[DrainDecision]]:
    """Groups the attempts at one thing that failed in the same way, so that the page shows them once."""
    groups: list[list[DrainDecision]] = []
    failing: dict[tuple[str, str | None, str | None], list[DrainDecision]] = {}
    for decision in decisions:
        key = decision.text, decision.outcome, decision.message
        if key in failing:
            failing[key].append(decision)
            continue
        groups.append([decision])
        if decision.outcome in (Result.REFUSED, Result.ERROR):
            failing[key] = groups[-1]
    return groups


async def history(visit: api.Visit, params: p.DrainsParams) -> str:
    drains = await api.drains(visit, params)
    until = (await present(visit.conn, visit.cluster, visit.now))[1] if params.until is None else params.until
    churn = await read_churn(visit.conn, visit.cluster, params.since, until, params.node, **params.of_drain())
    charts = [bar_chart(churn.start, churn.width, counts) for counts in (churn.drains, churn.pods)]
    pods_link = partial(p.link, "/pods", cluster=visit.cluster, node=params.node, **params.of_drain())
    actors = await values_of(visit.conn, visit.cluster, schema.drains.c.actor)
    shown = {"drains": drains, "churn": churn, "charts": charts, "pods_link": pods_link, "actors": actors}
    return await _render("history", visit, params, **shown)


async def pods(visit: api.Visit, params: p.PodsParams) -> str:
    found = await api.pod_disruptions(visit, params)
    unknown = None if found.items else await _unknown_filter(visit, params)
    return await _render("pods", visit, params, pods=found, unknown=unknown)


async def _unknown_filter(visit: api.Visit, params: p.PodsParams) -> tuple[str, str, list[str]] | None:
    """Finds a name that no disrupted pod has at any time, and the nearest that one has. It may be mistyped."""
    conn, cluster, columns = visit.conn, visit.cluster, schema.pod_disruptions.c
    if params.namespace and params.namespace not in (known := await values_of(conn, cluster, columns.namespace)):
        return "namespace", params.namespace, nearest_names(params.namespace, known)
    if params.workload and not await disrupted_workloads(conn, cluster, params.workload):
        known = [workload_subject(name).name for name in await values_of(conn, cluster, columns.workload)]
        return "workload", params.workload, nearest_names(params.workload.rpartition("/")[2], known)
    return None


async def report(visit: api.Visit, params: p.ReportParams) -> str:
    found = await api.report(visit, params)
    period = to_instant(found.since), params.until and params.until - 1
    return await _render("report", visit, params, report=found, layout=layout, max_page=p.MAX_PAGE, period=period)


async def nodes(visit: api.Visit, params: p.NodesParams) -> str:
    return await _render("nodes", visit, params, nodes=await api.nodes(visit, params))


async def past(visit: api.Visit, params: p.PastPage) -> str:
    then = None if params.at is None else await api.past(visit, p.narrowed(params, p.PastParams))
    _, latest, _ = await present(visit.conn, visit.cluster, visit.now)
    at: Instant = to_instant(then.at) if then else latest
    steps = [(step, at - at % SECOND + step) for step in _STEPS if at + step <= latest]
    lives = await read_rows(visit.conn, visit.cluster, NodeHistoryRow, node=params.node) if params.node else []
    return await _render("past", visit, params, then=then, steps=steps, lives=lives)


async def explain(visit: api.Visit, params: p.SearchParams) -> str:
    at, namesake, answer, several = params.at, None, None, None
    if params.subject and params.seen is not None:
        namesake = await before_namesake(visit.conn, visit.cluster, parse_subject(params.subject), params.seen)
        at = min(filter(None, (at, namesake)), default=None)
    try:
        if params.subject:
            answer = await api.explain(visit, p.ExplainParams(subject=params.subject, at=at, since=params.since))
    except Ambiguous as error:
        several = error
    pods = await _pods_of(visit, answer, params.since) if answer and answer.pods else None
    shown = {"answer": answer, "several": several, "pods": pods, "at": at, "namesake": namesake}
    return await _render("explain", visit, params, period=(params.since, at), **shown)


async def _pods_of(visit: api.Visit, answer: Explanation, since: Instant | None) -> api.Page[PodDisruption]:
    """The first page of the disrupted pods that an explanation is about. Its `next` leads to the list of pods."""
    subject, first = parse_subject(answer.subject), answer.pods[0]
    params = p.PodsParams(cluster=visit.cluster, since=since, until=to_instant(answer.at), limit=MAX_ROWS)
    if subject.kind == "pod":
        params.namespace, params.pod, params.since = subject.namespace, subject.name, to_instant(first.at)
    elif subject.kind == "node":
        params.drain = first.disruption_id
    else:
        params.workload = first.workload
    return await api.pod_disruptions(visit._replace(path="/pods"), params)


def failure(status: int, problem: Problem, path: str, query: dict[str, str], cluster: str, clusters: list[str]) -> str:
    """Renders an error page without the database. Each suggested name links to the same page for that name."""
    if problem.parameter != "cluster":
        cluster = query.get("cluster") or cluster

    def instead(name: str) -> str:
        if problem.parameter == "id":
            return p.link(f"/drains/{name}", cluster=cluster)
        if problem.parameter == "subject":  # a workload's name has its kind in it already
            name = str(workload_subject(name)) if name.count("/") > 1 else f"{'pod' if '/' in name else 'node'}/{name}"
        return p.link(path, **query | {str(problem.parameter): name})

    nearest = [(name, instead(name)) for name in problem.nearest]
    others = _switcher(path, partial(p.link, path, **query), clusters)
    return _fill("failure", cluster, clusters=others, record=None, status=status, problem=problem, nearest=nearest)


ROUTES = (
    api.Route("/", overview),
    api.Route("/fleet", fleet),
    api.Route("/drains/{id}", drain),
    api.Route("/rollouts", rollouts),
    api.Route("/history", history),
    api.Route("/report", report, may_fold=True),
    api.Route("/pods", pods),
    api.Route("/nodes", nodes, may_fold=True),
    api.Route("/cluster", past, may_fold=True),
    api.Route("/explain", explain, may_fold=True),
)
