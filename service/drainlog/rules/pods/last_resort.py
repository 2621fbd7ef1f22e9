"""What puts off a deadline: pods get a reprieve if it is found overdue, and a workload gets no second blow."""

from drainlog.model.actions import Delete, Evict
from drainlog.model.blocker_catalogue import Wait
from drainlog.model.blockers import describe
from drainlog.model.decisions import Blocker, Decision, Evidence, Reprieved
from drainlog.model.facts import PodFact
from drainlog.model.policy import OnDrain, Reason
from drainlog.model.units import MINUTE, SECOND, Duration, format_duration, format_instant
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.verdict import Verdict
from drainlog.rules.retry import under_way
from drainlog.rules.subjects import on_node
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Drain, Node

REPRIEVE: Duration = 10 * MINUTE  # or half the period, if that is less
OVERDUE_AFTER: Duration = 10 * SECOND  # a busy loop or a change of leader may be this late


def _brooks_no_delay(drain: Drain) -> bool:
    return drain.enforced or Reason.INTERRUPTED in drain.reasons or Reason.UNHEALTHY in drain.reasons


def may_yet_leave(drain: Drain, verdict: Verdict) -> bool:
    """Whether a few more minutes could see the pod go safely. In another's drain, only a surge has not been tried."""
    pod, wait = verdict.pod, verdict.wait
    if pod.deleted is not None or verdict.fate is Fate.HELD or verdict.given_up or pod.uid in drain.pods.returning:
        return False
    if verdict.rule and verdict.rule.action is OnDrain.WAIT_COMPLETED:
        return False
    if pod.detached or (wait and wait.kind == "surge-queue"):
        return True
    if verdict.fate is Fate.SURGE:
        return drain.own or bool(verdict.refusals)
    if verdict.rule and verdict.rule.action is OnDrain.COOPERATE:
        return drain.own
    return drain.own and all(describe(refusal).wait is not Wait.FUTILE for refusal in verdict.refusals)


def reprieve(state: State, node: Node, drain: Drain, awaited: list[Verdict], ctx: Context) -> list[Decision]:
    """Gives time, once for each deadline, if a pod's time came while drainlog was down or the period was longer."""
    deadline, length = drain.deadline.at, min(REPRIEVE, (drain.deadline.period or 0) // 2)
    if deadline is None or not length or drain.deadline.reprieved_until is not None or _brooks_no_delay(drain):
        return []
    held = spared(state, drain, awaited, ctx)
    pods = [
        verdict
        for verdict in awaited
        if verdict.force_at is not None and ctx.now > verdict.force_at + OVERDUE_AFTER
        if not (verdict.pod.daemon or verdict.pod.uid in held or state.arrived_during(drain, verdict.pod))
        if may_yet_leave(drain, verdict) and state.attempt(verdict.pod.uid, Delete.TYPE) is None
    ]
    if not pods:
        return []
    evidence: Evidence = {"deadline": format_instant(deadline), "for": format_duration(length), "pods": len(pods)}
    return [Reprieved(**on_node(node), rule="overdue", evidence=evidence, until=ctx.now + length)]


def spared(state: State, drain: Drain, awaited: list[Verdict], ctx: Context) -> dict[str, Blocker]:
    """Finds, by UID, the Ready pods whose time has come while an earlier pod of their workload is missing."""
    if not drain.own or Reason.MANUAL in drain.reasons or _brooks_no_delay(drain):
        return {}
    found = {}
    for verdict in awaited:
        pod = verdict.pod
        if verdict.force_at is None or not (pod.active and pod.ready and pod.comes_back):
            continue
        if ctx.reached(verdict.force_at) and not under_way(state, pod, Delete.TYPE):
            workloads = sorted(state.index.workloads.argo.get(pod.argo_rollout, [pod.workload]))
            blows = [blow for each in workloads if (blow := _earlier_blow(state, drain, pod, each, ctx))]
            if earlier := min(blows, default=""):
                found[pod.uid] = Blocker("second-blow", pod.workload, pod.namespace, pod.name, {"missing": earlier})
    return found


def _earlier_blow(state: State, drain: Drain, pod: PodFact, workload: str, ctx: Context) -> str | None:
    """Names a sibling that is missing, or about to be. Those that this deadline took fell due together with the pod."""
    ctx.depend_on(Topic.WORKLOAD, workload)
    entries = state.missing(workload).items()
    gone = [entry.pod for uid, entry in entries if uid != pod.uid and not (entry.forced and entry.drain == drain.id)]
    surge = state.stored.workloads.surges.get(workload)
    unreplaced = {surge.pod} if surge and surge.ready_at is None else set()
    view = state.index.workloads[workload]
    doomed = set() if pod.uid in view.doomed else view.doomed  # or two would spare each other for ever
    for uid in view.leaving | doomed | unreplaced:
        other = state.of(PodFact)[uid]
        if other.node != pod.node and (uid in doomed or under_way(state, other, Delete.TYPE, Evict.TYPE)):
            gone.append(other.subject())
    return min(gone, default=None)
