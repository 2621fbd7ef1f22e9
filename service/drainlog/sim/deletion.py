"""How the API server deletes pods, nodes and NodeClaims."""

from msgspec.structs import replace

from drainlog.model.facts import NodeClaimFact, NodeFact, PodFact
from drainlog.model.units import SECOND
from drainlog.sim.cluster import Cluster


def delete_pod(cluster: Cluster, pod: PodFact, grace_seconds: int | None = None, disruption: str = "") -> None:
    """Deletes a pod gracefully. A later request can only shorten the grace period, which counts from the first.

    `disruption` is the reason of the DisruptionTarget condition, if the caller sets one.
    """
    now = cluster.clock.api_now
    if disruption:
        pod = cluster.conditioned(pod, "DisruptionTarget", "True", disruption)
    grace = pod.grace_seconds if grace_seconds is None else grace_seconds
    if pod.terminal or not pod.node:
        grace = 0
    if pod.deleted is None:
        pod = replace(pod, deleted=now + grace * SECOND, deletion_grace_seconds=grace)
    elif grace < pod.deletion_grace_seconds and (grace_seconds is not None or grace == 0):
        end = pod.deleted - (pod.deletion_grace_seconds - grace) * SECOND
        pod = replace(pod, deleted=max(end, now), deletion_grace_seconds=grace if end >= now else min(grace, 1))
    cluster.put(pod)
    if grace == 0 and not cluster.traits(pod).finalizers:
        cluster.remove(pod)


def release_pod(cluster: Cluster, pod: PodFact) -> None:
    """Removes a pod whose containers have stopped. If it has a finalizer, it stays as a finished pod."""
    if not cluster.traits(pod).finalizers:
        cluster.remove(pod)
        return
    if not pod.terminal:
        pod = replace(cluster.conditioned(pod, "Ready", "False"), phase="Failed", finished=cluster.clock.api_now)
    delete_pod(cluster, pod, 0)


def delete_machine_object(cluster: Cluster, fact: NodeFact | NodeClaimFact) -> None:
    """Deletes a node or NodeClaim. Nothing here takes a finalizer off, so it stays until drainlog or a step acts."""
    if fact.finalizers if isinstance(fact, NodeFact) else cluster.traits(fact).finalizers:
        cluster.put(replace(fact, deleted=fact.deleted or cluster.clock.api_now))
    else:
        cluster.remove(fact)
