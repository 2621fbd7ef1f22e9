"""What about a pod stands in the way of a drain. A new pod blocker goes in `PROTECTIONS` or `FILTERS`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from drainlog.model import names
from drainlog.model.decisions import Blocker, Phase
from drainlog.model.facts import PdbFact, PodFact
from drainlog.model.flags import read_flag
from drainlog.model.policy import OnDrain, PodRule, Settings
from drainlog.model.units import format_instant
from drainlog.rules.pods import protection, surge
from drainlog.rules.staleness import pod_rules_wait
from drainlog.rules.table import Case, Effect
from drainlog.state.cluster import State
from drainlog.state.node_pods import NodePods
from drainlog.state.pod_rules import marked, rule_for
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node

Check: TypeAlias = Callable[[State, Node, PodFact, Context], Blocker | None]
_BEGINNING = Context(0)  # when no timed protection has lapsed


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


def is_kept(pod: PodFact) -> bool:
    """Whether its node is drained only by hand."""
    return pod.active and read_flag(pod.labels.get(names.KEEP)) is True


def _pdb(state: State, node: Node, pod: PodFact, ctx: Context) -> Blocker | None:
    known, uids = state.of(PdbFact), state.index.node_pods(node.name).pdbs[pod.uid]
    if len(uids) == 1 and known[uids[0]].allowed > 0:
        return None
    pdbs = [known[uid] for uid in uids]
    if protection.exempt_at_start(pod, pdbs) or protection.cannot_count(pod, pdbs):
        return None
    return None if rule_frees(state, node, pod, pdbs, ctx) else protection.pdb_blockers(pod, pdbs)[0]


def rule_frees(state: State, node: Node, pod: PodFact, pdbs: Sequence[PdbFact], ctx: Context) -> bool:
    """Whether the pod's rule has a way past its spent PDBs."""
    rule = rule_for(state, node, pod, ctx)
    action = rule.action if rule and not protections(state, pod, ctx) else OnDrain.EVICT
    return surge.frees_from_pdb(state, pod, pdbs, ctx) if action is OnDrain.SURGE else action is not OnDrain.EVICT


def completion(pod: PodFact, rule: PodRule) -> Blocker:
    return Blocker("wait-completed", rule.name, pod.namespace, pod.name)


def _runs_to_completion(state: State, node: Node, pod: PodFact, ctx: Context) -> Blocker | None:
    rule = rule_for(state, node, pod, ctx)
    return completion(pod, rule) if rule and rule.action is OnDrain.WAIT_COMPLETED and pod.evictable else None


def _cooldown(state: State, node: Node, pod: PodFact, ctx: Context) -> Blocker | None:
    ctx.depend_on(Topic.MOVED, pod.workload)
    moved_at = state.stored.workloads.moved_at.get(pod.workload)
    if moved_at is None or ctx.reached(until := moved_at + node.policy.settings.workload_cooldown):
        return None
    return Blocker("cooldown", pod.workload, pod.namespace, pod.name, {"until": format_instant(until)})


# What stops a drain from starting. In order: for each pod, the first that objects is the one reported.
FILTERS = (
    PodFilter(
        lambda state, node, pod, ctx: Blocker("keep", names.KEEP, pod.namespace, pod.name),
        concerns=lambda pod, _: is_kept(pod),
        stops=lambda case, _: not case.spec.by_hand,
    ),
    PodFilter(
        lambda state, node, pod, ctx: first_protection(pod, ctx),
        concerns=lambda pod, _: bool(protections_of(pod, _BEGINNING)),
        stops=lambda case, _: case.pod_do_not_disrupt is Effect.STOPS,
    ),
    PodFilter(
        _runs_to_completion,
        concerns=lambda pod, _: marked(pod) is not None,
        stops=lambda case, _: case.first_phase is Phase.PROPOSED,
    ),
    PodFilter(
        _runs_to_completion,
        concerns=lambda pod, _: True,
        stops=lambda case, settings: (
            case.first_phase is Phase.PROPOSED
            and any(rule.action is OnDrain.WAIT_COMPLETED for rule in settings.pod_rules)
        ),
    ),
    PodFilter(_pdb, concerns=lambda _, has_pdb: has_pdb, stops=lambda case, _: case.pdb is Effect.STOPS),
    PodFilter(
        lambda state, node, pod, ctx: Blocker("no-owner", "", pod.namespace, pod.name),
        concerns=lambda pod, _: pod.owner is None and pod.annotations.get(names.SAFE_TO_EVICT) != "true",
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
    return protections_of(pod, _BEGINNING if state.skewed else ctx)


def _concerned(pods: NodePods, *filters: PodFilter) -> list[tuple[PodFact, Check]]:
    return [(pod, f.check) for pod in pods.active for f in filters if f.concerns(pod, pod.uid in pods.pdbs)]
