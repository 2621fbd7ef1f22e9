"""From Draining on: how far a drain may go, and the evictions and forced deletes that take it there."""

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.actions import AnnounceOutage, SetMarks, Terminate
from drainlog.model.blocker_catalogue import ONE_AT_A_TIME
from drainlog.model.decisions import Blocker, Decision, Evidence, Move, Phase, Rerouted
from drainlog.model.facts import PodFact
from drainlog.model.policy import Reason
from drainlog.model.units import SECOND, Duration
from drainlog.rules.consolidation import staging, steered
from drainlog.rules.drain import volumes
from drainlog.rules.drain.context import Trigger, Visit
from drainlog.rules.limits import in_force
from drainlog.rules.machine import kept_for_its_data, machine_is_to_go, removes_machine
from drainlog.rules.pods import detaching, evictions, force, last_resort, lifelines, successors, surge
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.replica import announcement
from drainlog.rules.reasons.manual import requested
from drainlog.rules.retry import failure, may_send
from drainlog.rules.start.eligibility import skew_blocker
from drainlog.rules.subjects import on_node, on_pod
from drainlog.rules.table import SPECS

KUBELET_WAIT: Duration = 4 * SECOND  # for kubelets to confirm that pods have stopped, once all grace has run out
LATEST_TERMINATION: Duration = 5 * SECOND  # after the deadline, however long minDrainTime is
TAINT_WAIT: Duration = 3 * SECOND  # a forced delete waits this long for the taint; an eviction waits for ever
_NAMED_PODS = 20  # in evidence

_ORDER = list(Phase)


def target_phase(visit: Visit) -> tuple[Phase, list[Blocker]]:
    """The furthest phase that the drain may be in, and what keeps it from the next."""
    state, node, drain, awaited = visit.state, visit.node, visit.drain, visit.awaited
    skew = [blocker] if drain.deadline.at is not None and (blocker := skew_blocker(state)) else []
    end = force.last_allowance_ends(state, drain, awaited) if awaited and not skew else None
    emptied = not awaited or (end is not None and visit.ctx.reached(end + KUBELET_WAIT))
    closed = drain.phase is not Phase.DRAINING or (visit.settled() and visit.out_of_balancers())
    if not emptied or not (closed or visit.past_deadline(LATEST_TERMINATION)):
        marking = failure(visit.attempt(SetMarks.TYPE), "taint")
        held = [*visit.once(spared).values(), *evictions.pod_blockers(state, drain, awaited)]
        return Phase.DRAINING, held + visit.once(_outages)[1] + visit.once(volumes.next_to_evict)[1] + marking + skew

    last, blockers = _last_phase(visit)
    if last is Phase.DRAINED:
        # The machine stays, so nothing but its kubelet ends the pods, whatever the deadline was.
        stopping = [verdict.pod for verdict in awaited if verdict.fate is Fate.STOPPING]
        stopping += force.still_running(state, node, visit.ctx)
        if awaited or stopping:
            running = [Blocker("still-running", "", pod.namespace, pod.name) for pod in stopping]
            return Phase.DRAINING, evictions.pod_blockers(state, drain, awaited) + running + blockers + skew

    attached = volumes.attached_volumes(state, node, awaited, visit.ctx)
    if attached and not visit.past_deadline() and not volumes.timed_out(visit):
        return Phase.DETACHING, attached + skew
    return last, blockers


def _last_phase(visit: Visit) -> tuple[Phase, list[Blocker]]:
    """Whether the drain rests once the node is empty, or the machine goes."""
    state, node, drain = visit.state, visit.node, visit.drain
    provider = state.provider(node)
    if not removes_machine(state, node, drain.reason):
        return Phase.DRAINED, [Blocker("no-provider", drain.reason)] if machine_is_to_go(node, drain.reason) else []
    if data := kept_for_its_data(state, node, drain.reasons, visit.ctx):
        return Phase.DRAINED, [data]
    if provider.capabilities.needs_claim and node.claim is None and drain.phase is not Phase.TERMINATING:
        return Phase.DRAINED, [Blocker("no-nodeclaim")]
    if provider.capabilities.needs_stopped_pods and node.fact.may_still_run:
        return Phase.DRAINED, [Blocker("not-ready", names.OUT_OF_SERVICE_TAINT)]
    return Phase.TERMINATING, failure(visit.attempt(Terminate.TYPE), "terminate")


def adoption_over(visit: Visit) -> Trigger | None:
    """Ends the drain of a cordoned node once it is empty. Whoever cordoned it returns or removes it."""
    return Trigger("emptied") if visit.drain.by_cordon else None


def _maintenance_over(visit: Visit) -> bool:
    """Whether someone has done their work on the drained node, which for drift is to give it a new image."""
    node, drain = visit.node, visit.drain
    if drain.reason == Reason.DRIFTED:
        return drain.progress.rested and drain.progress.reimaged and not (node.drifted_since or node.interrupted)
    return drain.reason == Reason.MAINTENANCE and drain.progress.rested and not requested(node.fact, names.MAINTENANCE)


def returned(visit: Visit) -> Trigger | None:
    """Ends maintenance in place, at which the node goes back into service."""
    return Trigger("returned") if _maintenance_over(visit) and visit.node.fact.ready else None


def await_ready(visit: Visit) -> list[Decision] | None:
    """Keeps the marks on a node that has not come back. A hold or an uncordon still takes them off."""
    node = visit.node
    if not _maintenance_over(visit) or node.held or (visit.drain.progress.cordoned and not node.fact.unschedulable):
        return None
    return visit.blocked_by([Blocker("not-returned")])


def may_go_on(visit: Visit) -> Trigger | None:
    if _ORDER.index(visit.once(target_phase)[0]) <= _ORDER.index(visit.drain.phase):
        return None
    state, node, drain = visit.state, visit.node, visit.drain
    attached = volumes.attached_volumes(state, node, visit.awaited, visit.ctx) if drain.phase is Phase.DETACHING else []
    if attached and volumes.timed_out(visit):
        return Trigger("volume-timeout", {"volumes": tuple(blocker.name for blocker in attached)})
    return Trigger("deadline" if visit.awaited else "clear", pods_left([v.pod for v in visit.awaited]))


def must_wait_in(phase: Phase, visit: Visit) -> Trigger | None:
    if visit.once(target_phase)[0] is not phase:
        return None
    return Trigger("more-to-wait-for", pods_left([v.pod for v in visit.awaited]))


def await_database(visit: Visit) -> list[Decision] | None:
    blocker = lifelines.database_moving(visit.state, visit.node, visit.ctx)
    return visit.blocked_by([blocker]) if blocker else None


def force_pods(visit: Visit) -> list[Decision] | None:
    drain = visit.drain
    if drain.progress.tainted_at is None and not visit.ctx.reached((drain.draining_at or 0) + TAINT_WAIT):
        return None
    return force.forced_deletes(visit.state, visit.node, drain, visit.awaited, visit.ctx) or None


def evict(visit: Visit) -> list[Decision]:
    drain = visit.drain
    pods = visit.once(volumes.next_to_evict)[0] if drain.progress.tainted_at is not None else []
    if isinstance(later := visit.once(_held_back), set):
        pods = [verdict for verdict in pods if verdict.pod.uid not in later]
    about = visit.state, visit.node, drain, pods, visit.ctx
    announcing = {verdict.pod.uid for verdict in pods}
    announcements = [action for action in visit.once(_outages)[0] if action.pod_uid in announcing]
    return [*wait(visit), *announcements, *detaching.due_surges(*about), *evictions.due_evictions(*about)]


def spared(visit: Visit) -> dict[str, Blocker]:
    return {} if visit.state.skewed else last_resort.spared(visit.state, visit.drain, visit.awaited, visit.ctx)


def _outages(visit: Visit) -> tuple[list[AnnounceOutage], list[Blocker]]:
    """Announces each outage once the pod's successor has room, and gives a blocker for each pod that waits for that."""
    state, node, drain, ctx = visit.state, visit.node, visit.drain, visit.ctx
    pods = visit.once(volumes.next_to_evict)[0]
    due = [verdict for verdict in pods if verdict.fate is Fate.ANNOUNCE]
    # Waiting helps neither where the machine goes regardless, nor a pod whose successor exists or has only this node.
    choosy = [pod for pod, *_ in due if not (node.interrupted or pod.detached or surge.confined(state, node, pod, ctx))]
    going = (verdict.pod for verdict in pods if verdict.fate in (Fate.EVICT, Fate.SURGE))
    homeless = successors.homeless(state, node, choosy, going, ctx) if choosy else set()
    decisions, blockers = [], []
    for verdict in due:
        pod = verdict.pod
        assert verdict.wait is not None
        cause = str(verdict.wait.figures["cause"])
        action = AnnounceOutage(
            **on_pod(node, drain, pod), workload=pod.workload, cause=cause, rule="only-pod", evidence={"cause": cause}
        )
        if pod.uid in homeless:
            blockers.append(Blocker("successor-room", pod.workload, pod.namespace, pod.name, {"obstacle": cause}))
        elif not announcement(state, pod, drain) and may_send(state, action, ctx):
            decisions.append(action)
    return decisions, blockers


def room_gone(visit: Visit) -> Trigger | None:
    """Gives up a consolidation whose remaining pods would be stranded."""
    if not isinstance(blocker := visit.once(_held_back), Blocker):
        return None
    about: Evidence = {"name": blocker.name, "pod": f"{blocker.namespace}/{blocker.pod}"}
    return Trigger(blocker.kind, about | blocker.figures, back_off=True)


def reroute(visit: Visit) -> list[Decision] | None:
    if not isinstance(moves := visit.once(_held_back), tuple):
        return None
    changed = tuple(move.pod for move in moves if move not in visit.drain.pods.moves)
    return [Rerouted(**on_node(visit.node), rule="no-room", evidence={"pods": changed[:_NAMED_PODS]}, moves=moves)]


def _held_back(visit: Visit) -> set[str] | tuple[Move, ...] | Blocker:
    """Picks the pods that wait for another's move. A consolidation may get new moves instead, or be refused."""
    state, drain = visit.state, visit.drain
    planned = SPECS[drain.reason].planned
    if drain.extra_reasons or drain.progress.tainted_at is None or not (planned or state.steers):
        return set()
    pods = visit.once(volumes.next_to_evict)[0]
    due = [verdict for verdict in pods if verdict.fate in (Fate.EVICT, Fate.SURGE, Fate.ANNOUNCE)]
    if not planned:
        return steered.one_for_each_workload(state, drain, due, visit.ctx)
    held_back = steered.held_back if state.steers else staging.held_back
    return held_back(state, visit.node, drain, due, visit.ctx)


def wait(visit: Visit) -> list[Decision]:
    """Records what keeps the drain in its phase."""
    node, drain, blockers = visit.node, visit.drain, visit.once(target_phase)[1]
    if drain.phase is Phase.DRAINING and not blockers and visit.once(_held_back):
        blockers = [Blocker(ONE_AT_A_TIME)]
    if drain.reason in drain.deadline.stopped and drain.phase is not Phase.DRAINED:
        closed = in_force.closed(visit.state, in_force.window_limit(visit.state.pools[node.policy.uid], drain.reason))
        blockers = [*blockers, replace(closed, kind="clock-stopped")] if closed and blockers else blockers
    return visit.blocked_by(blockers)


def pods_left(pods: list[PodFact]) -> Evidence:
    return {"podsLeft": len(pods), "left": tuple(pod.subject() for pod in pods[:_NAMED_PODS])} if pods else {}
