"""Volumes that must be detached before a machine goes, lest their next user wait for a forced detach."""

from drainlog.model.decisions import Blocker
from drainlog.rules.pods.verdict import Verdict
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node


def attached_volumes(state: State, node: Node, awaited: list[Verdict], ctx: Context) -> list[Blocker]:
    """Lists the volumes to wait for. Those of pods that stay on the node to the end will never detach."""
    attachments = state.index.attachments.get(node.name)
    if not attachments:
        return []
    ctx.depend_on(Topic.VOLUMES)
    leaving = {verdict.pod.uid for verdict in awaited}
    staying = {
        claim.volume
        for pod in state.pods(node.name)
        if pod.uid not in leaving and (pod.left_by_drains or not pod.terminal)
        for name in pod.needs.claims
        if (claim := state.index.pvcs.get((pod.namespace, name)))
    }
    volumes = {attachment.volume for attachment in attachments.values() if attachment.volume}
    return [Blocker("volume", volume) for volume in sorted(volumes - staying)]
