"""What would have prevented an outage, judged by the cluster as it was just before.

A workload stays up if its pods are moved in time, or if it has one to spare elsewhere. Each way lists all it lacked.
"""

from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import select

from drainlog.audit import advice
from drainlog.audit.entries import skim
from drainlog.audit.explain.answer import Explanation
from drainlog.audit.explain.moment import Moment
from drainlog.audit.explain.subjects import Subject
from drainlog.audit.reports import within
from drainlog.model import names
from drainlog.model.facts import Kind, NodeFact, PodFact
from drainlog.model.notices import notice_of
from drainlog.model.policy import OnDrain, Reason
from drainlog.model.rows import DrainRow, PodDisruptionRow, ShortfallRow, WatchGapRow
from drainlog.model.units import MINUTE, SECOND, Duration, format_duration, format_second, to_instant
from drainlog.model.wording import count, roughly
from drainlog.rules.pods import surge
from drainlog.rules.pods.filters import protections
from drainlog.rules.pods.successors import vacate
from drainlog.rules.table import grace_period
from drainlog.scheduling.ranking import Ranking, labels_asked
from drainlog.state.cluster import WATCH_LAG, State
from drainlog.state.pod_rules import DEFAULT, named_rule
from drainlog.state.queue import Context
from drainlog.state.shortfalls import AFTERMATH
from drainlog.state.workloads import SETTLE
from drainlog.store import schema
from drainlog.store.selects import fetch
from drainlog.store.states import nearest_state

_TOLD = 3  # outages of a node
_REACH = 10_000  # events from the longest outage, within which one fold of the log serves for another too
_BY_A_DRAINER = ("evicted", "forced", "deleted", "abandoned")
_UNKNOWN = "The log does not show the time before it, so what would have prevented it is not known"
_NOT_OURS = "No drain, eviction or lost node caused it, so nothing in drainlog would have prevented it"
_BE_READY = "see that a new pod is Ready before the deadline"


class _Case(NamedTuple):
    outage: ShortfallRow
    parts: list[PodDisruptionRow]
    before: Moment


async def tell_prevention(moment: Moment, answer: Explanation, subject: Subject) -> None:
    """Adds it for a workload's last outage, and for those in which a pod or a node's pods had a part."""
    if subject.kind == "node":
        rows = await moment.rows(PodDisruptionRow, node=subject.name)
    elif subject.kind == "pod":
        rows = await moment.rows(PodDisruptionRow, namespace=subject.namespace, pod=subject.name)
        rows = [row for row in rows if answer.pods and row.at == to_instant(answer.pods[0].at)]
    else:
        rows = None
    found = []
    for workload in [str(subject)] if rows is None else sorted({row.workload for row in rows if row.at <= moment.at}):
        began = await moment.outages(workload)
        meant = await moment.outages(workload, moment.since) if rows is None else began
        found += [(each, began) for each in meant if rows is None or _parts(rows, each, began)][-1:]
    found.sort(key=lambda each: -moment.lasted(each[0]))
    cases: list[_Case] = []
    for outage, began in found[:_TOLD]:
        parts = _parts(await moment.rows(PodDisruptionRow, workload=outage.name), outage, began)
        before = await moment.as_of(min([outage.since, *(row.at for row in parts)]) - 1)
        if not cases or abs(before.position - cases[0].before.position) <= _REACH:
            cases.append(_Case(outage, parts, before))
    texts, state, workloads = {}, State(), {case.outage.name for case in cases}
    for outage, parts, before in sorted(cases, key=lambda case: case.before.position):
        if before.has_state:
            if not state.stored.position:
                state, _ = await nearest_state(moment.conn, moment.cluster, before.position)
            await skim(moment.conn, moment.cluster, state, before.position, workloads)
        texts[outage.name] = await _prevention(moment, outage, parts, state)
    for outage, _, _ in cases:
        lead = f"{outage.name} was down for {roughly(moment.lasted(outage))} from {format_second(outage.since)}"
        answer.add("Prevention", f"{lead}. {texts[outage.name]}")
    if rest := [outage.name for outage, _ in found if outage.name not in texts]:
        answer.add("Prevention", f"{count(len(rest), 'more workload')} went down; explain each, such as {rest[0]}")


def _parts(rows: list[PodDisruptionRow], outage: ShortfallRow, outages: list[ShortfallRow]) -> list[PodDisruptionRow]:
    """The disruptions around it that had not been made good when it began, and were no part of an earlier one."""
    ends = (each.until for each in outages if each.until is not None and each.since < outage.since)
    start = max([outage.since - AFTERMATH, *ends])
    return [
        row
        for row in rows
        if row.workload == outage.name and start <= row.at <= (outage.until or row.at)
        if row.replacement_ready_at is None or row.replacement_ready_at > outage.since
    ]


async def _prevention(moment: Moment, outage: ShortfallRow, parts: list[PodDisruptionRow], state: State) -> str:
    namespace = outage.name.split("/")[1]  # which is quicker to compare
    own = [p for p in state.of(PodFact).values() if p.namespace == namespace and p.active and p.workload == outage.name]
    if not (pods := [pod for pod in own if pod.ready and pod.node in state.nodes]):
        return _UNKNOWN
    if not pods[0].comes_back:
        return "Nothing would have prevented it: its pods belong to their nodes, and cannot move"
    facts = await (await moment.as_of(outage.since)).node_facts([pod.node for pod in pods])
    seen_by = outage.since + WATCH_LAG
    blows = {row.pod_uid: row for row in parts if row.at <= seen_by}
    down = {name for name, fact in facts.items() if not fact.ready}
    lives = schema.node_history.c  # a node's pods may be seen to vanish before it does
    removed = select(lives.node).where(lives.cluster == moment.cluster, *within(lives.removed_at, None, seen_by))
    uids = {state.nodes[pod.node].uid for pod in pods}
    down |= {name for (name,) in await fetch(moment.conn, removed.where(lives.node_uid.in_(uids)))}
    lost = [pod for pod in pods if pod.uid not in blows and pod.node in down]
    last = max((pod for pod in pods if pod.uid in blows), key=lambda pod: blows[pod.uid].at, default=None)
    if (pod := next(iter(lost), last)) is None:
        gaps = await moment.rows(WatchGapRow, kind=Kind.POD)
        unseen = any(gap.blind and gap.since < outage.since <= (gap.until or outage.since) for gap in gaps)
        # It may have taken a pod that turned Ready only after the first was disrupted.
        return _UNKNOWN if unseen or any(row.at >= outage.since - WATCH_LAG for row in blows.values()) else _NOT_OURS
    row = next((row for row in parts if row.pod_uid == pod.uid), None)
    drain = await moment.drain_of(row) if row else None
    room = _room(state, pod, own)
    start_up = None if room else await _start_up(moment, row)  # or else it would include the wait for room
    return _Incident(state, pod, facts.get(pod.node), None if lost else row, drain, start_up).advice(room)


async def _start_up(moment: Moment, row: PodDisruptionRow | None) -> Duration | None:
    """How long its successor took to be Ready."""
    if row is None or (ready_at := moment.reached(row.replacement_ready_at)) is None:
        return None
    successor, _ = await moment.last_seen(f"{row.namespace}/{row.replacement_pod}", ready_at)
    return max(0, ready_at - successor.created) if successor else None


def _room(state: State, pod: PodFact, own: list[PodFact]) -> list[str]:
    """What it takes for other nodes to run the pods that its workload, whose pods are `own`, had on its node."""
    if pod.needs.pinned or names.HOSTNAME in pod.needs.node_selector:
        return ["stop pinning its pods to one node"]
    snapshot, local = state.snapshot, advice.local_claims(state, pod)
    needs = replace(pod.needs, claims=tuple(name for name in pod.needs.claims if name not in local))
    # The second pod of a surge stands for the first.
    movers = [replace(each, needs=needs) for each in own if each.node in ("", pod.node) and not each.detached]
    homes = [node.fact for node in state.nodes.values() if node.name != pod.node and node.fact.ready]
    with snapshot.trial():
        vacate(snapshot, state.nodes[pod.node].fact, movers)
        ranking = Ranking(snapshot, [n for n in homes if not n.closed], labels_asked(snapshot, movers), lenient=True)
        return ["keep room for it on another node"] if ranking.place(movers) else []


class _Incident:
    def __init__(
        self,
        state: State,
        pod: PodFact,
        node: NodeFact | None,
        blow: PodDisruptionRow | None,
        drain: DrainRow | None,
        start_up: Duration | None,
    ) -> None:
        """`pod` is the last to go, by the `blow` or else with its node, and `node` is as it was at that time."""
        self.state, self.pod, self.blow, self.drain, self.start_up = state, pod, blow, drain, start_up
        self.node, self.ctx = state.nodes[pod.node], Context(state.stored.now)
        self.workload, self.pdbs = state.index.workloads[pod.workload], state.index.pdbs.selecting(pod)
        self.rule = named_rule(state, self.node, pod, self.ctx)
        self.own = drain is not None and drain.actor == names.DRAINLOG
        notice = notice_of(node or self.node.fact)
        self.interrupted = notice is not None and notice.urgent
        self.period = self.node.drain.deadline.period if self.node.drain else None
        if self.period is None and drain and drain.deadline is not None:
            self.period = drain.deadline - drain.started_at
        self.hurried = self.interrupted or self.period is not None
        if not self.own:  # the period that a drain of drainlog's would have had
            reason = Reason.INTERRUPTED if self.interrupted else Reason.MANUAL
            self.period = grace_period(reason, self.node.policy.settings)[0] or self.period

    def advice(self, room: list[str]) -> str:
        state, pod = self.state, self.pod
        steps = advice.steps_to_move(state, pod, self.rule, self.pdbs)
        evicted = self.blow is not None and self.blow.method == "evicted"
        careless = evicted and not (self.own and self.rule.action is OnDrain.SURGE)
        ways = [" and ".join([*room, advice.way_to_spare(state, pod, careless and not self.pdbs)])]
        if careless and self.workload.wanted > 1 and not self.hurried:
            ways.insert(0, advice.one_at_a_time(self.pdbs))
        if why_not := self._unavoidable(steps):
            return f"No drain could have kept it up, since {why_not}. To prevent that, {', or '.join(ways)}"
        steps = [*self._drainer(), *(steps or ()), *room]
        if steps or not evicted:
            steps = steps + self._in_time() or [_BE_READY]  # as when a quota refused the second pod
            ways.insert(0, advice.way_to_move(state, pod, steps))
        return f"To prevent that, {', or '.join(ways)}"

    def _unavoidable(self, steps: list[str] | None) -> str:
        blow = self.blow
        if (blow is None and not self.interrupted) or (self.drain and self.drain.reason == Reason.UNHEALTHY):
            return f"its node {self.node.name} failed with no notice"
        if blow and (blow.method not in _BY_A_DRAINER or (self.own and blow.actor != names.DRAINLOG)):
            return f"something else ended its pod ({blow.method})"
        if steps is None:
            obstacle = surge.obstacle(self.state, self.pod, self.pdbs, self.ctx)
            local = advice.local_claims(self.state, self.pod)
            return f"its claim {local[0]} is a local volume" if local else f"no second pod could run: {obstacle}"
        if self.interrupted and (needed := self._time_lacking()):
            return f"its pods need {format_duration(needed)} to move, and an interruption leaves less"
        return ""

    def _drainer(self) -> list[str]:
        heed = "give the node a policy in mode Manage with interruption: {}"
        return [] if self.own else [heed if self.interrupted else "have drainlog drain the node"]

    def _in_time(self) -> list[str]:
        """With no deadline, a drain waits for as long as it takes."""
        if self.period is None:
            return []
        held = [] if self.interrupted else protections(self.state, self.pod, self.ctx)
        steps = [f"take {protection.name} off its pods" for protection in held]
        if self.start_up is None:
            return [*steps, _BE_READY]
        if self.start_up + SETTLE >= (self.rule.timeout or DEFAULT.timeout) and self.workload.serving <= 1:
            steps.append(f"give its pods a Surge rule with a timeout of {_minutes(self.start_up + SETTLE)}")
        if needed := self._time_lacking():
            steps.append(f"give the drain a deadline of {_minutes(needed)}")
        return steps

    def _time_lacking(self) -> Duration:
        """The period in which its pods on the node can move in turn, if the drain's was shorter."""
        if self.period is None or self.start_up is None:
            return 0
        grace, turns = self.pod.grace_seconds * SECOND, list(self.workload.ready.values()).count(self.node.name)
        needed = max(turns, 1) * (self.start_up + SETTLE + grace)
        allowance = min(grace, self.period if self.interrupted else self.period // 2)
        return needed if self.period - allowance < needed - grace else 0


def _minutes(duration: Duration) -> str:
    return format_duration((duration // MINUTE + 1) * MINUTE)
