"""What `explain` says would start or end a drain. A blocker's remedy is fitted to its pod and its PDB."""

from drainlog.audit import advice
from drainlog.audit.explain.answer import DrainFacts
from drainlog.audit.explain.moment import Moment
from drainlog.model import names
from drainlog.model.actions import Launch
from drainlog.model.blocker_catalogue import ONE_AT_A_TIME
from drainlog.model.blockers import blocker_of, describe
from drainlog.model.decisions import Blocker, Phase
from drainlog.model.facts import DeploymentFact, NodeFact, PdbFact, PodFact, PvcFact
from drainlog.model.notices import TAINTS
from drainlog.model.policy import Mode, PodRule, Reason
from drainlog.model.rows import BlockerRow, DecisionRow, DrainRow, NodeActivityRow, PolicyHistoryRow
from drainlog.model.units import format_second, to_instant
from drainlog.rules.pods.protection import PDB, pdb_blockers
from drainlog.state.cluster import State
from drainlog.state.pod_rules import DEFAULT, marked, named_rule
from drainlog.state.queue import Context

_PAST_ANY_DEADLINE = ("paused", "not-returned", "second-blow", "local-volume", "no-provider")
_HANDLERS = {actor for taint, actor in names.PEER_TAINTS.items() if taint in TAINTS}
_UNDER_WAY = {
    "surge": "wait for the second pod",
    "surge-queue": "wait for the second pod",
    ONE_AT_A_TIME: "wait; if a successor finds no node within a minute, the drain is cancelled",
}


async def way_to_end(
    moment: Moment,
    row: DrainRow,
    drain: DrainFacts,
    first: BlockerRow | None,
    policy: PolicyHistoryRow | None,
    clock_stop: DecisionRow | None,
) -> str:
    """`first` is the blocker that matters most."""
    if first is None:
        return await _with_no_blocker(moment, row, drain.phase)
    if first.kind in _UNDER_WAY:
        return _UNDER_WAY[first.kind]
    own, options, fitted = row.actor == names.DRAINLOG, [], await remedy(moment, blocker_of(first), row.node)
    if first.kind in _PAST_ANY_DEADLINE or (first.kind == "hook" and not drain.deadline):
        return fitted
    guards = policy is not None and policy.mode != Mode.OBSERVE
    guard = [] if guards else [_way_to_guard(None if own else await moment.activity(row.node))]
    if drain.deadline and (own or guards or to_instant(drain.deadline) > moment.at):
        options = ["wait for the deadline"]
    elif clock_stop and clock_stop.rule == "clock-skew":  # the window may be open all the while
        options = [describe(Blocker("clock-skew")).remedy]
    elif clock_stop:
        options = ["wait for the next window"]
    elif own and policy and policy.mode == Mode.GUARD:  # an adopted cordon, where nothing can be asked for by hand
        options = ["give its policy a terminationGracePeriod"]
    elif node := await open_to_takeover(moment, drain):
        options = await _ways_to_take_over(moment, node, policy)
    elif own:
        force = f"run `drainlog drain {row.node} --deadline 30m`, which deletes the pods that have not left by then"
        return ", or ".join(filter(None, [fitted, force]))
    elif drain.deadline or (policy and "terminationGracePeriod" in policy.settings):
        options = guard
    elif row.nodeclaim:
        options = [" and ".join(["give its NodePool a terminationGracePeriod", *guard])]
    return ", or ".join(filter(None, [*options, fitted]))


async def _with_no_blocker(moment: Moment, row: DrainRow, phase: str) -> str:
    if phase == Phase.DRAINED and row.reason == Reason.MAINTENANCE:
        return f"once the work is done, run `kubectl annotate node {row.node} {names.MAINTENANCE}-`"
    if phase == Phase.DRAINED and row.reason == Reason.MANUAL and row.actor == names.DRAINLOG:
        return f"remove the machine, or give the node back with `drainlog drain {row.node} --cancel`"
    if phase == Phase.PREPARING and await moment.decisions(row, Launch.TYPE):
        return "wait for its replacement to be Ready"
    return "the machine has yet to go; look at what terminates it" if phase == Phase.TERMINATING else ""


async def open_to_takeover(moment: Moment, drain: DrainFacts) -> NodeActivityRow | None:
    """Gives the node of another's drain that shows only as a cordon or a handler's taint, with nothing deleted."""
    if drain.ended_at or not ("cordoned" in drain.evidence or drain.actor in _HANDLERS):
        return None
    fact = await moment.existing(NodeFact, drain.node)
    return await moment.activity(drain.node) if fact and fact.deleted is None else None


async def _ways_to_take_over(moment: Moment, node: NodeActivityRow, policy: PolicyHistoryRow | None) -> list[str]:
    ways = [f"take it over with `drainlog drain {node.node} --deadline 30m`"] if node.mode == Mode.MANAGE else []
    if node.cordoned_since is None or policy is None or node.problem:
        return ways
    if (adoption := await moment.adoption(node)) is not None:
        # If the time has passed, something such as a hold or a pause stands in the way.
        return [f"wait for drainlog to adopt it at {format_second(adoption)}", *ways] if adoption > moment.at else ways
    lacking = [field for field in ("adoptCordonsAfter", "terminationGracePeriod") if field not in policy.settings]
    steps = [f"set {' and '.join(lacking)} in a DisruptionPolicy for it"] if lacking else []
    if node.mode == Mode.OBSERVE:
        steps.append(_way_to_guard(node))
    return [*ways, " and ".join(steps)]


def _way_to_guard(node: NodeActivityRow | None) -> str:
    return "set the policy's mode to Guard" if node and node.mode_cause == "policy" else "run with --mode guard"


async def remedy(moment: Moment, blocker: Blocker, node: str) -> str:
    general = describe(blocker, node).remedy
    if blocker.kind != PDB or "overlaps" in blocker.figures or blocker.figures.get("podReady") is False:
        return general
    pod = await moment.existing(PodFact, f"{blocker.namespace}/{blocker.pod}")
    pdb = await moment.existing(PdbFact, f"{blocker.namespace}/{blocker.name}")
    if pod is None or pdb is None:
        return general
    if advice.never_allows(pod, pdb):
        activity = await moment.activity(node)
        rule, observed = await _rule(moment, pod, activity), activity is not None and activity.mode == Mode.OBSERVE
        return ", or ".join(advice.pdb_remedies(await _around(moment, pod), pod, pdb, rule, observed))
    if pdb.stale:
        return f"wait for kube-controller-manager to give PDB {pdb.subject()} a status"
    return describe(pdb_blockers(pod, [pdb])[0]).remedy  # by its figures of now


async def _rule(moment: Moment, pod: PodFact, activity: NodeActivityRow | None) -> PodRule:
    """The rule that names the pod. It loads the whole state only if the policy has rules."""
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
