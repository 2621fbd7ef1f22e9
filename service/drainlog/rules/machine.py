"""Whether a drain ends with its machine's removal, and the data that keeps a machine."""

from drainlog.model import names
from drainlog.model.decisions import Blocker
from drainlog.model.facts import Kind, PodFact, PvcFact
from drainlog.model.flags import read_flag
from drainlog.model.policy import Reason
from drainlog.rules.staleness import unknown
from drainlog.rules.table import SPECS
from drainlog.state.cluster import State
from drainlog.state.node_pods import NodePods
from drainlog.state.queue import Context
from drainlog.state.records import Node


def removes_machine(state: State, node: Node, reason: str) -> bool:
    """Whether a drain for this reason ends with the provider's removing the machine."""
    return state.provider(node).capabilities.can_terminate and machine_is_to_go(node, reason)


def machine_is_to_go(node: Node, reason: str) -> bool:
    if reason in (Reason.MAINTENANCE, Reason.CORDONED):
        return False
    return not SPECS[reason].by_hand or _asked_to_terminate(node)


def _asked_to_terminate(node: Node) -> bool:
    return read_flag(node.fact.annotations.get(names.TERMINATE)) is True


def kept_for_its_data(state: State, node: Node, reasons: tuple[str, ...], ctx: Context) -> Blocker | None:
    """Finds a local volume that keeps the machine, unless that is lost anyway or a person has said that it may go."""
    if node.policy.settings.discard_local_volumes or Reason.INTERRUPTED in reasons or Reason.UNHEALTHY in reasons:
        return None
    return None if Reason.MANUAL in reasons and _asked_to_terminate(node) else local_volume(state, node, ctx)


def local_volume(state: State, node: Node, ctx: Context) -> Blocker | None:
    if blocker := unknown(state, Kind.PV):
        return blocker
    users = state.index.node_pods(node.name).derive(_claim_users)
    if not (claims := state.index.local_volumes.held_by(node.fact, users, ctx)):
        return None
    claim = min(claims, key=PvcFact.subject)
    return Blocker("local-volume", claim.volume, figures={"claim": claim.subject()})


def _claim_users(pods: NodePods) -> list[PodFact]:
    """Leaves out DaemonSets' pods, whose one claim on a hostPath would keep every node."""
    return [pod for pod in pods.active if pod.needs.claims and not pod.daemon]
