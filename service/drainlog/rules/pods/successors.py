"""Which pods that leave a node will need room elsewhere, and whether they would find it now."""

from collections.abc import Iterable

from msgspec.structs import replace

from drainlog.model.actions import AnnounceOutage
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.policy import OnDrain
from drainlog.rules.reasons.due import all_waiting
from drainlog.rules.retry import under_way
from drainlog.scheduling.packing import largest_first
from drainlog.scheduling.ranking import Ranking, labels_asked
from drainlog.scheduling.snapshot import ClusterSnapshot
from drainlog.state.cluster import State
from drainlog.state.node_pods import successor
from drainlog.state.pod_rules import rule_for
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node

_MOST_AHEAD = 100  # of the successors that wait for a node


def in_need(state: State, pods: Iterable[PodFact]) -> list[PodFact]:
    """Leaves out of some of `NodePods.movers` those that are awaited to their end, and volumes that will be lost."""
    ctx, found = Context(state.stored.now), []
    for pod in pods:
        node = state.nodes.get(pod.node)
        if node and rule_for(state, node, pod, ctx).action is not OnDrain.WAIT_COMPLETED:
            found.append(_without_local_claims(state, pod) if node.policy.settings.discard_local_volumes else pod)
    return found


def _without_local_claims(state: State, pod: PodFact) -> PodFact:
    def is_local(name: str) -> bool:
        claim = state.index.pvcs.get((pod.namespace, name))
        return bool(claim and (volume := state.index.pvs.get(claim.volume)) and volume.local)

    claims = tuple(name for name in pod.needs.claims if not is_local(name))
    return pod if claims == pod.needs.claims else replace(pod, needs=replace(pod.needs, claims=claims))


def leaving(state: State) -> set[str]:
    """Names the nodes that are to go themselves, and so are a pod's last choice."""
    return all_waiting(state).union(state.stored.plan.step_of)


def vacate(snapshot: ClusterSnapshot, node: NodeFact, pods: list[PodFact]) -> None:
    """Takes the pods off the node and taints it. It stays, since it still counts as a domain for their spread."""
    for pod in pods:
        snapshot.remove(pod)
    if not node.closed:
        snapshot.add(node.tainted)


def homeless(state: State, node: Node, pods: list[PodFact], going: Iterable[PodFact], ctx: Context) -> set[str]:
    """Finds the pods that fit nowhere, once those `going` with them and those that have left any node have a place.

    What drainlog cannot check is taken to fit.
    """
    ctx.depend_on(Topic.ROOM)
    snapshot, ahead = state.snapshot, {pod.uid: pod for pod in going}
    for other in state.index.draining.values():
        for pod in state.index.node_pods(other.name).movers:
            if pod.deleted is not None or under_way(state, pod, AnnounceOutage.TYPE):
                ahead[pod.uid] = pod
    for pod in pods:
        ahead.pop(pod.uid, None)

    def successors(pods: Iterable[PodFact]) -> list[PodFact]:
        return in_need(state, (successor(pod, state.index.workloads) for pod in pods))

    first = successors(pod for _, pod in sorted(ahead.items()) if pod.reschedulable and pod.owner)
    first += state.index.unscheduled_replacements()[:_MOST_AHEAD]
    queue = largest_first(first) + largest_first(successors(pods))
    homes = list(state.index.node_table(state.nodes, _if_open).values())
    with snapshot.trial():
        vacate(snapshot, node.fact, queue)
        ranking = Ranking(snapshot, homes, labels_asked(snapshot, queue), leaving(state), lenient=True)
        return {pod.uid for pod in queue if ranking.place([pod])}


def _if_open(node: Node) -> NodeFact | None:
    return node.fact if not node.drain and node.fact.ready and not node.fact.closed else None
