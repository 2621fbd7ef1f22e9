"""Finds nodes, pods and workloads by a part of their names, in every namespace. It folds the log for the live pods."""

from typing import NamedTuple

from sqlalchemy import func, or_, select

from drainlog.audit.entries import RECORD
from drainlog.audit.explain.answer import Explanation
from drainlog.audit.explain.moment import Moment
from drainlog.audit.explain.subjects import Subject, parse_subject, workload_subject
from drainlog.audit.lookup import MAX_COMPARED, NotFound, UnknownName, nearest_names
from drainlog.errors import BadInput
from drainlog.model.facts import Kind, PodFact
from drainlog.model.log import Record, unseal
from drainlog.model.rows import NodeHistoryRow, PodDisruptionRow
from drainlog.model.units import SECOND, Instant, format_second, to_datetime
from drainlog.model.wording import some
from drainlog.store import schema
from drainlog.store.database import Connection, query
from drainlog.store.log import last_record_about
from drainlog.store.selects import fetch
from drainlog.store.tables import read_rows

MAX_MATCHES = 200
MAX_TOLD = 10  # in a sentence
SEARCHED_EVENTS = 2_000_000

_CONTROLLERS = (Kind.DEPLOYMENT, Kind.STATEFUL_SET, Kind.DAEMON_SET, Kind.REPLICA_SET)
_SEEN = [f"{Kind.POD}.observed", *(f"{kind}.{what}" for kind in _CONTROLLERS for what in ("observed", "removed"))]
_LAST_SEEN = f"""
SELECT DISTINCT ON (subject, type) {RECORD}
FROM drainlog.events WHERE cluster = $1 AND strpos(subject, $2) > 0 AND type = ANY($3) AND position BETWEEN $4 AND $5
ORDER BY subject, type, position DESC LIMIT {MAX_COMPARED}
"""


class Match(NamedTuple):
    subject: Subject
    exists: bool  # for a workload, whether it has a pod
    owner: Subject | None = None  # a pod's workload


class Ambiguous(NotFound):
    def __init__(self, wanted: Subject, matches: list[Match]) -> None:
        self.matches, self.count = matches[:MAX_MATCHES], len(matches)
        message = f"{str(wanted)!r} could mean {listed(matches)}. Give one of those."
        super().__init__("subject", message, [str(match.subject) for match in self.matches])


def listed(matches: list[Match]) -> str:
    return some([str(match.subject) for match in matches], MAX_TOLD)


def is_whole(wanted: Subject, found: Subject) -> bool:
    """Whether the name, and the namespace if there is one, were given in full."""
    return found.name.lower() == wanted.name.lower() and wanted.namespace.lower() in ("", found.namespace, found.kind)


async def search(moment: Moment, wanted: Subject) -> list[Match]:
    """Lists whole names first, and then what still exists. A workload stands for its pods."""
    known = await _known(moment, wanted.name.lower())
    if not any(is_whole(wanted, match.subject) and wanted.fits(match.subject) for match in known):
        known = [*await _once_seen(moment, wanted.name.lower()), *known]
    found = {match.subject: match for match in known if wanted.fits(match.subject)}
    matches = [match for match in found.values() if match.owner not in found or is_whole(wanted, match.subject)]
    return sorted(matches, key=lambda match: (not is_whole(wanted, match.subject), not match.exists, match.subject))


async def disrupted_workloads(conn: Connection, cluster: str, text: str) -> list[str]:
    """The workloads that a filter means, of those that have had a pod disrupted. A whole name outranks a part."""
    pods = schema.pod_disruptions.c
    known = select(pods.workload).where(pods.cluster == cluster)
    if await fetch(conn, known.where(pods.workload == text).limit(1)):  # this has an index
        return [text]
    try:
        wanted = parse_subject(text)
    except BadInput:
        return []
    known = known.where(func.strpos(func.lower(pods.workload), wanted.name.lower()) > 0).distinct().limit(MAX_COMPARED)
    found = [name for (name,) in await fetch(conn, known) if wanted.fits(workload_subject(name))]
    whole = [name for name in found if is_whole(wanted, workload_subject(name))]
    return whole if wanted.is_full else whole or found


async def before_namesake(conn: Connection, cluster: str, subject: Subject, seen: Instant) -> Instant | None:
    """If the pod or node that had this name at `seen` has since given way to another, the last time before that."""
    later: list[Instant] = []
    if subject.kind == "pod":
        rows = await read_rows(conn, cluster, PodDisruptionRow, namespace=subject.namespace, pod=subject.name)
        later = sorted(row.at for row in rows if row.at >= seen)[1:]
    elif subject.kind == "node":
        lives = await read_rows(conn, cluster, NodeHistoryRow, node=subject.name)
        later = sorted(life.created_at for life in lives if life.removed_at is None or life.removed_at >= seen)[1:]
    # A whole second would reach into the namesake's time.
    return next((at - 1 if (at - 1) % SECOND else at - 2 for at in later), None)


async def nothing_found(moment: Moment, wanted: Subject) -> UnknownName:
    """The error for a search with no match, which suggests similar names."""
    subjects = {match.subject.name: match.subject for match in await _known(moment, "")}
    similar = (subjects[name] for name in nearest_names(wanted.name, subjects))
    nearest = [subject.name if subject.kind == "node" else str(subject) for subject in similar]
    return UnknownName("node, pod or workload", str(wanted), nearest=nearest)


async def _known(moment: Moment, part: str) -> list[Match]:
    """What was on record by then and may have `part` in its name. A later entry replaces an earlier namesake."""
    nodes, pods, then = schema.node_history.c, schema.pod_disruptions.c, to_datetime(moment.at)
    exists = func.bool_or(or_(nodes.removed_at.is_(None), nodes.removed_at > then))
    lives = select(nodes.node, exists).where(nodes.cluster == moment.cluster, nodes.created_at <= then)
    lives = lives.where(func.strpos(nodes.node, part) > 0).group_by(nodes.node)
    lives = lives.order_by(func.max(nodes.created_at).desc()).limit(MAX_COMPARED)
    known = [Match(Subject("node", "", name), live) for name, live in await fetch(moment.conn, lives)]

    disrupted = select(pods.namespace, pods.pod, pods.workload).where(pods.cluster == moment.cluster, pods.at <= then)
    disrupted = disrupted.where(func.strpos(func.lower(pods.workload + "/" + pods.pod), part) > 0)
    rows = await fetch(moment.conn, disrupted.order_by(pods.at.desc()).limit(MAX_COMPARED))
    seen = [(namespace, name, workload, False) for namespace, name, workload in rows]
    if moment.has_state:
        seen += [(pod.namespace, pod.name, pod.workload, True) for pod in (await moment.state()).of(PodFact).values()]
    return known + [match for pod in seen for match in _with_its_workload(*pod)]


def _with_its_workload(namespace: str, name: str, workload: str, live: bool) -> list[Match]:
    owner = workload_subject(workload)
    if owner.kind in ("node", "pod"):  # a static or a bare pod
        return [Match(Subject("pod", namespace, name), live)]
    return [Match(Subject("pod", namespace, name), live, owner), Match(owner, live)]


async def _once_seen(moment: Moment, part: str) -> list[Match]:
    """What the latest events have with `part` in its name. No index helps, so this is the last place to look."""
    first = moment.position - SEARCHED_EVENTS
    found = []
    for row in await query(moment.conn, _LAST_SEEN, moment.cluster, part, _SEEN, first, moment.position):
        record = Record._make(row)
        if isinstance(pod := unseal(record).event, PodFact):
            found += _with_its_workload(pod.namespace, pod.name, pod.workload, False)
        else:
            found.append(Match(workload_subject(f"{record.type.partition('.')[0]}/{record.subject}"), False))
    return found


async def explain_podless(moment: Moment, workload: Subject) -> Explanation | None:
    """Explains a workload that has no pod and has had none disrupted, if it is in the log."""
    conn, name = moment.conn, f"{workload.namespace}/{workload.name}"
    seen = await last_record_about(conn, moment.cluster, name, f"{workload.kind}.observed", moment.position)
    gone = await last_record_about(conn, moment.cluster, name, f"{workload.kind}.removed", moment.position)
    if not (seen or gone or any(match.subject == workload for match in await _once_seen(moment, workload.name))):
        return None
    answer = Explanation(str(workload), to_datetime(moment.at))
    answer.summary = f"No pod of {workload} has been disrupted, and it has none."
    if gone and not (seen and seen.position > gone.position):
        answer.add("Deleted", f"at {format_second(gone.at)}")
    return answer
