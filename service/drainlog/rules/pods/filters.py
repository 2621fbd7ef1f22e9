"""What about a pod stands in the way of a drain. A new pod blocker goes in `PROTECTIONS` or `FILTERS`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from drainlog.model import names
from drainlog.model.decisions import Blocker
from drainlog.model.facts import PdbFact, PodFact
from drainlog.model.flags import read_flag
from drainlog.model.policy import OnDrain, Reason, Settings
from drainlog.model.units import Instant, format_instant
from drainlog.rules.pods import protection, surge, windows
from drainlog.rules.staleness import pod_rules_wait
from drainlog.rules.table import Case, Effect
from drainlog.state.cluster import State
from drainlog.state.node_pods import NodePods
from drainlog.state.pod_rules import marked, named_rule, rule_for
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node

Check: TypeAlias = Callable[[State, Node, PodFact, Context], Blocker | None]
_BEGINNING = Context(0)  # when no timed protection has lapsed

_KUBERNETES_OWN = ("ReplicaSet", "StatefulSet", "ReplicationController")


class PodFilter(NamedTuple):
    check: Check
    # A quick test of the pod alone, given whether a PDB selects it. The answer is kept until the pod changes.
    concerns: Callable[[PodFact, bool], bool]
    stops: Callable[[Case, Settings], bool]  # whether it stops a drain of this kind from starting


# What shields a pod as do-not-disrupt does: it stops some drains from starting, and holds the others until their
# deadline. Each depends on the pod and the time alone, and may lapse with time but never begin.
PROTECTIONS: tuple[Callable[[PodFact, Context], Blocker | None], ...] = (protection.do_not_disrupt,)


def protections_of(pod: PodFact, ctx: Context) -> list[Blocker]:
    return [blocker for protects in PROTECTIONS if (blocker := protects(pod, ctx))]


def first_protection(pod: PodFact, ctx: Context) -> Blocker | None:
    return next(iter(protections_of(pod, ctx)), None)


def asks_to_be_kept(pod: PodFact) -> bool:
    return pod.active and names.KEEP in pod.labels and read_flag(pod.labels[names.KEEP]) is True


def is_kept(state: State, pod: PodFact) -> bool:
    """Whether its node is drained only by hand. Not every tenant may ask for that."""
    return asks_to_be_kept(pod) and pod.namespace in state.stored.leader.keep_namespaces


def _keep(state: State, node: Node, pod: PodFact, ctx: Context) -> Blocker | None:
    return Blocker("keep", names.KEEP, pod.namespace, pod.name) if is_kept(state, pod) else None


def _keep_elsewhere(state: State, pod: PodFact) -> list[Blocker]:
    if not asks_to_be_kept(pod) or is_kept(state, pod):
        return []
    return [Blocker(protection.DO_NOT_DISRUPT, names.KEEP, pod.namespace, pod.name)]


def _window(state: State, node: Node, pod: PodFact, ctx: Context) -> Blocker | None:
    closed = windows.outside_window(state, pod, ctx)
    pods = (other for other in state.index.node_pods(node.name).active if other.evictable)
    return closed[0] if closed and not windows.last_chance(state, pods, ctx) else None


def _pdb(state: State, node: Node, pod: PodFact, ctx: Context) -> Blocker | None:
    known, uids = state.of(PdbFact), state.index.node_pods(node.name).pdbs[pod.uid]
    if len(uids) == 1 and known[uids[0]].allowed > 0:
        return None
    pdbs = [known[uid] for uid in uids]
    if protection.free_to_evict(pod, pdbs) or protection.cannot_count(pod, pdbs):
        return None
    return None if rule_frees(state, node, pod, pdbs, ctx) else protection.pdb_blockers(pod, pdbs)[0]


def rule_frees(state: State, node: Node, pod: PodFact, pdbs: Sequence[PdbFact], ctx: Context) -> bool:
    """Whether the pod's rule has a way past its spent PDBs."""
    action = OnDrain.EVICT if _standing(state, pod, ctx) else rule_for(state, node, pod, ctx).action
    return surge.frees_from_pdb(state, pod, pdbs, ctx) if action is OnDrain.SURGE else action is not OnDrain.EVICT


def completion(state: State, node: Node, pod: PodFact, ctx: Context) -> Blocker:
    if (rule := named_rule(state, node, pod, ctx)).action is OnDrain.WAIT_COMPLETED:
        return Blocker("wait-completed", rule.name, pod.namespace, pod.name)
    return Blocker("runs-to-completion" if pod.owner else "no-owner", "", pod.namespace, pod.name)


def _safe_to_evict(pod: PodFact) -> bool:
    return pod.annotations.get(names.SAFE_TO_EVICT) == "true"


def _worth_more_than_money(state: State, node: Node, pod: PodFact, ctx: Context) -> Blocker | None:
    """Finds what consolidation would cost the pod: its work, its workload's service, or state that nobody knows of."""
    rule = rule_for(state, node, pod, ctx)
    if rule.action is OnDrain.WAIT_COMPLETED:
        return completion(state, node, pod, ctx)
    if rule.action is not OnDrain.SURGE or pod.owner is None or pod.unstarted or _safe_to_evict(pod):
        return None
    uids = state.index.node_pods(node.name).pdbs.get(pod.uid, ())
    if pod.owner.kind not in _KUBERNETES_OWN and not uids:
        return Blocker("foreign-controller", pod.owner.kind, pod.namespace, pod.name)
    if not surge.is_last(state.index.workloads[workload := pod.workload], pod):
        return None
    why_not = surge.obstacle(state, pod, [state.of(PdbFact)[uid] for uid in uids], ctx)
    return Blocker("only-pod", workload, pod.namespace, pod.name, {"obstacle": why_not}) if why_not else None


def _is_plain(pod: PodFact) -> bool:
    """Whether only a policy's rule, or being its workload's last, could make the pod worth more than money."""
    return pod.comes_back and pod.owner is not None and pod.owner.kind in _KUBERNETES_OWN and marked(pod) is None


def _plain_and_worth_more(state: State, node: Node, pod: PodFact, ctx: Context) -> Blocker | None:
    if node.policy.settings.pod_rules or len(state.index.workloads[pod.workload].alive) == 1:
        return _worth_more_than_money(state, node, pod, ctx)
    return None


def _cooldown(state: State, node: Node, pod: PodFact, ctx: Context) -> Blocker | None:
    ctx.depend_on(Topic.MOVED, pod.workload)
    moved_at = state.stored.workloads.moved_at.get(pod.workload)
    if moved_at is None or ctx.reached(until := moved_at + node.policy.settings.workload_cooldown):
        return None
    return Blocker("cooldown", pod.workload, pod.namespace, pod.name, {"until": format_instant(until)})


# What stops a drain from starting. In order: for each pod, the first that objects is the one reported.
FILTERS = (
    PodFilter(
        _keep,
        concerns=lambda pod, _: asks_to_be_kept(pod),
        stops=lambda case, _: not case.spec.by_hand and case.reason is not Reason.INTERRUPTED,
    ),
    PodFilter(
        lambda state, node, pod, ctx: next(iter(_standing(state, pod, ctx)), None),
        concerns=lambda pod, _: bool(protections_of(pod, _BEGINNING)) or asks_to_be_kept(pod),
        stops=lambda case, _: case.pod_do_not_disrupt is Effect.STOPS,
    ),
    PodFilter(
        _window,
        concerns=lambda pod, _: names.DISRUPT_WINDOW in pod.annotations and pod.evictable,
        stops=lambda case, _: case.pod_do_not_disrupt is Effect.STOPS,
    ),
    PodFilter(_pdb, concerns=lambda _, has_pdb: has_pdb, stops=lambda case, _: case.pdb is Effect.STOPS),
    PodFilter(
        _worth_more_than_money,
        concerns=lambda pod, _: pod.evictable and not _is_plain(pod),
        stops=lambda case, _: case.consolidates,
    ),
    PodFilter(_plain_and_worth_more, concerns=lambda pod, _: _is_plain(pod), stops=lambda case, _: case.consolidates),
    PodFilter(
        lambda state, node, pod, ctx: Blocker("no-owner", "", pod.namespace, pod.name),
        concerns=lambda pod, _: pod.owner is None and not pod.unstarted and not _safe_to_evict(pod),
        stops=lambda case, _: case.spec.planned,
    ),
    PodFilter(
        _cooldown,
        concerns=lambda pod, _: pod.reschedulable,
        stops=lambda case, settings: case.spec.planned and settings.workload_cooldown > 0,
    ),
)


def start_blocker(state: State, node: Node, case: Case, ctx: Context) -> Blocker | None:
    """Finds the first of the node's pods that stops a drain of this kind from starting."""
    if case.must_fit and (unsure := pod_rules_wait(state, node)):
        return unsure
    filters = [pod_filter for pod_filter in FILTERS if pod_filter.stops(case, node.policy.settings)]
    if not filters:
        return None
    pods = state.index.node_pods(node.name)
    if case.pdb is Effect.STOPS:
        ctx.topics |= pods.topics
    for pod, check in pods.derive(_concerned, *filters):
        if blocker := check(state, node, pod, ctx):
            return blocker
    return None


def protections(state: State, pod: PodFact, ctx: Context) -> list[Blocker]:
    """Finds what keeps a running drain from evicting the pod. Under clock skew, a timed protection does not lapse."""
    return _standing(state, pod, ctx) or windows.outside_window(state, pod, ctx)


def _standing(state: State, pod: PodFact, ctx: Context) -> list[Blocker]:
    return protections_of(pod, _BEGINNING if state.skewed else ctx) or _keep_elsewhere(state, pod)


def unhonoured(state: State, pod: PodFact, now: Instant, at: Instant) -> tuple[str, ...]:
    """The annotations that will protect the pod from now until that time."""
    found = tuple(blocker.name for blocker in protections_of(pod, Context(at)))
    return (*found, names.DISRUPT_WINDOW) if windows.closed_until(state, pod, now, at) else found


def _concerned(pods: NodePods, *filters: PodFilter) -> list[tuple[PodFact, Check]]:
    return [(pod, f.check) for pod in pods.active for f in filters if f.concerns(pod, pod.uid in pods.pdbs)]
