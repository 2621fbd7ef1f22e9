"""Volumes that must be detached before a machine goes, lest their next user wait for a forced detach."""

from drainlog.model.decisions import Blocker
from drainlog.model.facts import Kind, PodFact, find_condition
from drainlog.model.units import MINUTE, Duration
from drainlog.rules.drain.context import Visit
from drainlog.rules.pods import evictions
from drainlog.rules.pods.verdict import Verdict
from drainlog.rules.staleness import stale
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node

NOT_READY_WAIT: Duration = 6 * MINUTE  # after as long, Kubernetes itself detaches by force from such a node


def attached_volumes(state: State, node: Node, awaited: list[Verdict], ctx: Context) -> list[Blocker]:
    """Lists the volumes to wait for. Those of pods that stay on the node to the end will never detach."""
    if unknown := _unknown(state):
        return [unknown]
    attachments = state.index.attachments.get(node.name)
    if not attachments:
        return []
    ctx.depend_on(Topic.VOLUMES)
    leaving = {verdict.pod.uid for verdict in awaited}
    staying = {
        volume
        for pod in state.pods(node.name)
        if pod.uid not in leaving and (pod.tolerates_drain or not pod.terminal)
        for volume in _volumes_of(state, pod)
    }
    volumes = {attachment.volume for attachment in attachments.values() if attachment.volume}
    return [Blocker("volume", volume) for volume in sorted(volumes - staying)]


def timed_out(visit: Visit) -> bool:
    """Whether the wait is over because the node is not Ready: a dead kubelet unmounts nothing."""
    node, began = visit.node, visit.drain.progress.volumes_awaited_at
    if node.fact.ready or began is None:
        return False
    ready = find_condition(node.fact.conditions, "Ready")
    return visit.ctx.reached(max(began, node.condition_since(ready) if ready else 0) + NOT_READY_WAIT)


def next_to_evict(visit: Visit) -> tuple[list[Verdict], list[Blocker]]:
    """Picks the pods whose turn it is, or else the volumes that they wait for.

    Any DaemonSet's or critical pod may be the agent that unmounts volumes. So those stay until the volumes of the pods
    that have gone are detached, and within a tier those with a volume of their own go first.
    """
    state, node = visit.state, visit.node
    pods = evictions.first_tier(visit.drain, visit.awaited)
    attachments = state.index.attachments.get(node.name)
    agents = [verdict for verdict in pods if verdict.pod.daemon or verdict.pod.critical]
    if not (agents and (attachments or _unknown(state))) or timed_out(visit):
        return pods, []
    others = [verdict for verdict in pods if not (verdict.pod.daemon or verdict.pod.critical)]
    if released := attached_volumes(state, node, [], visit.ctx):
        return others, released
    attached = {attachment.volume for attachment in (attachments or {}).values() if attachment.volume}
    mounting = [verdict for verdict in agents if attached & _volumes_of(state, verdict.pod)]
    return (mounting + others if any(verdict.moving or verdict.pod.daemon for verdict in mounting) else pods), []


def _unknown(state: State) -> Blocker | None:
    """While it cannot tell which volumes are attached, a drain waits as if one were."""
    return stale(state, (Kind.ATTACHMENT, Kind.PVC)) if state.stored.watches.stale else None


def _volumes_of(state: State, pod: PodFact) -> set[str]:
    return {claim.volume for name in pod.needs.claims if (claim := state.index.pvcs.get((pod.namespace, name)))}
