"""The remedy for a blocker, fitted to the pod and the PDB as the log last showed them."""

from drainlog.audit import advice
from drainlog.audit.explain.moment import Moment
from drainlog.model.blockers import describe
from drainlog.model.decisions import Blocker
from drainlog.model.facts import DeploymentFact, PdbFact, PodFact, PvcFact
from drainlog.model.policy import PodRule
from drainlog.rules.pods.protection import PDB
from drainlog.state.cluster import State
from drainlog.state.pod_rules import DEFAULT, marked, named_rule
from drainlog.state.queue import Context


async def remedy(moment: Moment, blocker: Blocker, node: str) -> str:
    general = describe(blocker, node).remedy
    if blocker.kind != PDB or "overlaps" in blocker.figures or blocker.figures.get("podReady") is False:
        return general
    pod = await moment.existing(PodFact, f"{blocker.namespace}/{blocker.pod}")
    pdb = await moment.existing(PdbFact, f"{blocker.namespace}/{blocker.name}")
    if pod is None or pdb is None:
        return general
    if advice.never_allows(pod, pdb):
        return ", or ".join(advice.pdb_remedies(await _around(moment, pod), pod, pdb, await _rule(moment, pod)))
    if pdb.stale:
        return f"wait for kube-controller-manager to give PDB {pdb.subject()} a status"
    return general if blocker.figures.get("expected") else f"get the other pods under PDB {pdb.subject()} healthy"


async def _rule(moment: Moment, pod: PodFact) -> PodRule:
    """The rule that names the pod. It loads the whole state only if the policy has rules."""
    activity = await moment.activity(pod.node)
    policy = await moment.policy(activity.policy_uid, moment.at) if activity else None
    if policy and "podRules" in policy.settings and (node := await moment.node(pod.node)):
        return named_rule(await moment.state(), node, pod, Context(moment.at))
    return marked(pod) or DEFAULT


async def _around(moment: Moment, pod: PodFact) -> State:
    """A state with only the pod's Deployment and claims. The whole one takes seconds to load in a large cluster."""
    state = State()
    deployment = await moment.existing(DeploymentFact, pod.workload.partition("/")[2])
    claims = [await moment.existing(PvcFact, f"{pod.namespace}/{name}") for name in pod.needs.claims]
    for fact in filter(None, (deployment, *claims)):
        state.index.put(fact)
    return state
