"""Whether a second pod can run beside one that must leave, and whether one will be needed."""

from collections.abc import Sequence

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import PdbFact, PodFact
from drainlog.model.policy import OnDrain, Reason
from drainlog.model.scheduling import NAME_FIELD, PodTerm, Selector, selects
from drainlog.rules.machine import removes_machine
from drainlog.scheduling.shapes import Shape, meets_any, shape_key
from drainlog.state.cluster import State
from drainlog.state.pod_rules import rule_for
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node
from drainlog.state.workloads import Workload

_SHARED = frozenset({"ReadWriteMany", "ReadOnlyMany"})
_PASSING_TAINTS = ("node.kubernetes.io/", "drainlog.dev/")


def obstacle(state: State, pod: PodFact, pdbs: Sequence[PdbFact], ctx: Context) -> str:
    """Says why no second pod can run beside this one. It is empty if one can."""
    ctx.depend_on(Topic.WORKLOAD, pod.workload)
    deployment = state.index.workloads[pod.workload].deployment
    if deployment is None:
        return "no Deployment owns it"
    if pod.subject() in state.stored.leader.lifelines.database:
        return "it serves drainlog's database"
    if not deployment.surges:
        return "its Deployment's strategy allows no extra pod"
    for name in pod.needs.claims:
        if name not in pod.needs.ephemeral:
            claim = state.index.pvcs.get((pod.namespace, name))
            ctx.depend_on(Topic.VOLUMES)
            if claim is None or _SHARED.isdisjoint(claim.access_modes):
                return f"its claim {name} cannot be used on two nodes"
    if any(requirement.key == names.TEMPLATE_HASH for pdb in pdbs for requirement in pdb.selector or ()):
        return f"its PDB selects {names.TEMPLATE_HASH}"
    for term in pod.needs.anti_affinity:
        if _shuns_itself(pod, term) and _only_domain(state, pod, term.topology, ctx):
            return f"its anti-affinity allows one pod for each {term.topology}, and all nodes share its own"
    return ""


def _shuns_itself(pod: PodFact, term: PodTerm) -> bool:
    labels = {key: value for key, value in pod.labels.items() if key != names.TEMPLATE_HASH}
    own_namespace = pod.namespace in term.namespaces or not (term.namespaces or term.namespace_selector)
    return term.topology != names.HOSTNAME and own_namespace and selects(term.selector, labels)


def _only_domain(state: State, pod: PodFact, topology: str, ctx: Context) -> bool:
    own = node.fact.labels.get(topology) if (node := state.nodes.get(pod.node)) else None
    if own is None or any(other.fact.labels.get(topology) != own for other in state.nodes.values()):
        return False
    ctx.depend_on(Topic.NODES)
    return True


def frees_from_pdb(state: State, pod: PodFact, pdbs: Sequence[PdbFact], ctx: Context) -> bool:
    """Whether a spent PDB need not stop a drain, because one more pod will satisfy it."""
    if len(pdbs) != 1 or not pod.ready or obstacle(state, pod, pdbs, ctx):
        return False
    workload = state.index.workloads[pod.workload]
    return pdbs[0].healthy >= pdbs[0].desired and (lacks_one(workload, pdbs) or workload.detached > 0)


def lacks_one(workload: Workload, pdbs: Sequence[PdbFact]) -> bool:
    """Whether the PDB needs every pod that there is. Under a whole `minAvailable`, it expects finished pods too."""
    if len(pdbs) != 1 or not (pdb := pdbs[0]).desired:
        return False
    return pdb.desired == pdb.expected or (
        pdb.min_available.isdigit() and pdb.desired == pdb.healthy == workload.wanted
    )


def expected(state: State, node: Node, pod: PodFact, ctx: Context) -> bool:
    """Whether a drain that began now would have to run a second pod beside this one."""
    if rule_for(state, node, pod, ctx).action is not OnDrain.SURGE:
        return False
    pdbs = [state.of(PdbFact)[uid] for uid in state.index.node_pods(node.name).pdbs.get(pod.uid, ())]
    workload = state.index.workloads[pod.workload]
    return (is_last(workload, pod) or lacks_one(workload, pdbs)) and not obstacle(state, pod, pdbs, ctx)


def is_last(workload: Workload, pod: PodFact) -> bool:
    return len(alive := workload.alive) == 1 and pod.uid in alive


def confined(state: State, node: Node, pod: PodFact, ctx: Context) -> bool:
    """Whether waiting can find the pod no other node, since it is tied to this one, or this one is to come back.

    A node that someone drains for good may be the only one because its replacement is on its way.
    """
    asked_for = node.drain is None or node.drain.reason == Reason.MANUAL or node.policy.settings.discard_local_volumes
    if node.drain and node.drain.own and not asked_for and removes_machine(state, node, node.drain.reason):
        return False  # it would be down for good, which takes a deadline
    volumes = (
        volume
        for name in pod.needs.claims
        if name not in pod.needs.ephemeral and (claim := state.index.pvcs.get((pod.namespace, name)))
        if (volume := state.index.pvs.get(claim.volume))
    )
    affinities = [volume.node_affinity for volume in volumes if volume.node_affinity is not None]
    if pod.needs.pinned:
        return True
    # Karpenter would launch a node for a second pod, so that is tried first.
    launches = node.claim is not None and not (node.drain and pod.uid in node.drain.pods.surged)
    in_place = node.drain is not None and node.drain.reason == Reason.MAINTENANCE and not launches
    if not (in_place or _names_nodes(pod, affinities)):
        return False
    shape = Shape(shape_key(pod.needs))
    for other in state.nodes.values():
        if other is node or shape.label_refusal(other.fact) or not all(meets_any(a, other.fact) for a in affinities):
            continue
        if any(amount > other.fact.allocatable.get(name, 0) for name, amount in pod.needs.requests.items()):
            continue
        lasting = tuple(taint for taint in other.fact.taints if not taint.key.startswith(_PASSING_TAINTS))
        if not shape.taint_refusal(replace(other.fact, taints=lasting)):
            return False
    ctx.depend_on(Topic.NODES)
    return True


def _names_nodes(pod: PodFact, affinities: list[tuple[Selector, ...]]) -> bool:
    """Whether the pod or a volume asks for nodes by name. A storage driver has a label of its own for that."""
    asked = (
        r for terms in (pod.needs.node_affinity or (), *affinities) for term in terms for r in term if r.op == "In"
    )
    keys = (*pod.needs.node_selector, *(requirement.key for requirement in asked))
    return any(key == NAME_FIELD or key.endswith(("/hostname", "/node", "/nodename", "/nodeid")) for key in keys)
