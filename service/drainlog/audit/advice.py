"""Remedies that depend on what kind of pod it is. `lint`, `plan` and `explain` all give these."""

from collections.abc import Sequence

from drainlog.model.blockers import pdb_never_allows
from drainlog.model.facts import PdbFact, PodFact
from drainlog.model.policy import OnDrain, PodRule
from drainlog.rules.pods import surge
from drainlog.rules.pods.fate import Fate
from drainlog.rules.pods.verdict import Verdict
from drainlog.state.cluster import State
from drainlog.state.pod_rules import DEFAULT, marked
from drainlog.state.queue import Context

REPLICATED = frozenset({"ReplicaSet", "StatefulSet", "ReplicationController"})  # owners with a number of replicas
_UNREPLICATED = frozenset({"", "Job", "DaemonSet", "Node"})
_PRIMARY = frozenset({"primary", "master", "leader"})
_BUDGET = "a PDB with maxUnavailable: 1"


def owner_kind(pod: PodFact) -> str:
    return pod.owner.kind if pod.owner else ""


def way_to_surge(pod: PodFact, rule: PodRule) -> str:
    """Says how pods under this rule get the default back. It is empty if they have it."""
    if rule.action is OnDrain.SURGE:
        return ""
    own, steps = marked(pod), []
    if not (own and own.name == rule.name):
        steps.append(f"set action: Surge in the pod rule {rule.name}")
    if own and (not steps or own.action is OnDrain.EVICT):  # which outranks a rule that says Surge
        steps.append(f"take the {'label' if own.name in pod.labels else 'annotation'} {own.name} off its pods")
    return " and ".join(steps)


def never_allows(pod: PodFact, pdb: PdbFact) -> bool:
    """Whether the PDB would refuse this pod even with all of its pods healthy. One with no status may yet get one."""
    if pdb.stale or pdb.sync_failed:
        needs_replicas = bool(pdb.max_unavailable) or pdb.min_available.endswith("%")
        return needs_replicas and (pdb.sync_failed or owner_kind(pod) in ("Job", "DaemonSet"))
    return pdb.allowed <= 0 and pdb_never_allows(pdb.desired, pdb.expected)


def _shares_one_disk(state: State, pod: PodFact) -> bool:
    """Whether a further replica would need a claim that only one node can use."""
    named = (name for name in pod.needs.claims if name not in pod.needs.ephemeral)
    claims = filter(None, (state.index.pvcs.get((pod.namespace, name)) for name in named))
    exclusive = any({"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(claim.access_modes) for claim in claims)
    return exclusive and owner_kind(pod) == "ReplicaSet"


def local_claims(state: State, pod: PodFact) -> list[str]:
    """Names those whose data is on its node. An ephemeral claim is meant to go with its pod."""
    claims = filter(None, (state.index.pvcs.get((pod.namespace, name)) for name in pod.needs.claims))
    return [c.name for c in claims if not c.ephemeral and (volume := state.index.pvs.get(c.volume)) and volume.local]


def pdb_remedies(
    state: State, pod: PodFact, pdb: PdbFact, rule: PodRule, observed: bool = False, scaler: str = ""
) -> list[str]:
    """Lists the ways past a PDB that never allows an eviction, the least disruptive first. Each is enough alone.

    `rule` is the one that names the pod, which does not count while its node is only `observed`. `scaler` is
    the field of an autoscaler that sets its workload's size.
    """
    evicts = rule.action is OnDrain.EVICT  # any other action has asked for more
    steps = (way_to_surge(pod, rule) if evicts else "", "set the policy's mode to Guard or Manage" if observed else "")
    default = " and ".join(filter(None, steps))
    kind, subject = owner_kind(pod), f"PDB {pdb.subject()}"
    guards_primary = any(r.op == "In" and _PRIMARY.intersection(r.values) for r in pdb.selector or ())
    if guards_primary or kind not in REPLICATED | _UNREPLICATED:
        # Such a PDB holds the pod until it has ended or its operator has acted, and the operator would put it back.
        action = "WaitCompleted" if pod.runs_to_completion else "Cooperate"
        effect = "they finish first" if pod.runs_to_completion else "their operator moves them"
        keep = f"keep {subject} and give its pods a pod rule with action: {action}"
        return [f"{keep}{' and ' + steps[1] if observed else ''}, so that {effect}"]
    if kind not in REPLICATED:
        lower = str(pdb.expected - 1) if pdb.expected else "a whole number below the number of pods"
        instead = " in place of maxUnavailable" if pdb.max_unavailable else ""
        finish = [f"{default}, so that they finish first"] if default and pod.runs_to_completion else []
        return [*finish, f"set minAvailable on {subject} to {lower}{instead}"]
    if pdb.sync_failed:  # this pod's owner has replicas, so another's is at fault
        return [f"narrow the selector of {subject} to leave out pods whose owner has no replicas, such as a Job's"]
    remedies, surges = [], not surge.obstacle(state, pod, [pdb], Context(state.stored.now))
    if default and pdb.desired == pdb.expected > 0 and surges:
        remedies.append(f"{default}, so that a second pod starts first")
    # Any other kind of PDB asks for more pods as there are more.
    if pdb.min_available.isdigit() and not _shares_one_disk(state, pod):
        grow = f"raise {scaler}" if scaler else f"scale {pod.argo_rollout or pod.workload}"
        remedies.append(f"{grow} to {pdb.desired + 1}")
    harm = " if it may be down while it moves" if pdb.expected == 1 and (default or not surges) else ""
    return [*remedies, one_at_a_time([pdb]) + harm]


def one_at_a_time(pdbs: Sequence[PdbFact]) -> str:
    """Says how a workload's PDBs come to allow one eviction, no more and no less."""
    if not pdbs:
        return f"give them {_BUDGET}"
    instead = " in place of minAvailable" if pdbs[0].min_available else ""
    others = " and delete its other PDBs" if len(pdbs) > 1 else ""
    return f"set maxUnavailable: 1 on PDB {pdbs[0].subject()}{instead}{others}"


def left_without_ready_pod(state: State, judged: Sequence[Verdict], theirs: bool = False) -> list[Verdict]:
    """Picks, of one node's pods, those of workloads that its drain would leave with no Ready pod.

    If the drain is `theirs`, its actor evicts at once what drainlog would move with care.
    """
    going: dict[str, list[Verdict]] = {}
    for verdict in judged:
        pod, action = verdict.pod, verdict.rule.action if verdict.rule else OnDrain.EVICT
        guarded = len(verdict.pdbs) > 1 or any(pdb.desired or not pdb.allowed for pdb in verdict.pdbs)
        if theirs:
            evicted = verdict.fate not in (Fate.HELD, Fate.LEFT) and not pod.tolerates_drain
        else:
            evicted = verdict.fate in (Fate.EVICT, Fate.ANNOUNCE) and action is not OnDrain.COOPERATE
        if evicted and pod.active and pod.ready and pod.comes_back and not guarded:
            going.setdefault(pod.workload, []).append(verdict)
    return [
        verdict
        for workload, pods in going.items()
        if state.index.workloads[workload].alive.keys() <= {each.pod.uid for each in pods}
        for verdict in pods
    ]


def steps_to_move(state: State, pod: PodFact, rule: PodRule, pdbs: Sequence[PdbFact]) -> list[str] | None:
    """Lists all that must change before a drain of drainlog's keeps a pod Ready. None if nothing would do."""
    workload, steps = state.index.workloads[pod.workload], []
    obstacle = surge.obstacle(state, pod, pdbs, Context(state.stored.now))
    if _shares_one_disk(state, pod):
        steps.append("move its data to a ReadWriteMany claim")
    if workload.serving <= 1:
        if workload.deployment and not workload.deployment.surges:
            steps.append("give its Deployment a RollingUpdate strategy with a maxSurge")
        if obstacle and not (steps and workload.deployment):
            return None
    elif not steps and local_claims(state, pod):
        return None
    takes_turns = bool(obstacle) and workload.serving > 1
    if len(pdbs) > 1 or any(never_allows(pod, pdb) and (takes_turns or pdb.desired > pdb.expected) for pdb in pdbs):
        steps.append(one_at_a_time(pdbs))
    return list(filter(None, [way_to_surge(pod, rule), *steps]))


def way_to_move(state: State, pod: PodFact, steps: list[str]) -> str:
    sole = state.index.workloads[pod.workload].serving <= 1
    return f"{' and '.join(steps)}, so that {'a second pod starts first' if sole else 'they move one by one'}"


def way_to_spare(state: State, pod: PodFact, unguarded: bool) -> str:
    """Says how the workload gets a Ready pod on another node. If it is `unguarded`, both could be evicted at once."""
    workload, guard = state.index.workloads[pod.workload], f" under {_BUDGET}" if unguarded else ""
    if _shares_one_disk(state, pod):
        return f"run it as a StatefulSet with two replicas on different nodes{guard}"
    if workload.serving < workload.wanted:
        return f"keep its other pods Ready on other nodes{guard}"
    if workload.wanted > 1 and set(workload.alive.values()) <= {pod.node}:
        return f"spread its pods over several nodes{guard}"
    return f"run {'a second' if workload.wanted <= 1 else 'one more'} replica on another node{guard}"


def outage_remedy(state: State, verdict: Verdict, theirs: bool = False) -> str:
    """Says how a workload that `left_without_ready_pod` names can keep one."""
    pod, pdbs, rule = verdict.pod, verdict.pdbs, verdict.rule or DEFAULT
    steps = None if theirs else steps_to_move(state, pod, rule, pdbs)
    ways = [way_to_move(state, pod, steps)] if steps else []
    if state.index.workloads[pod.workload].serving > 1:
        return ", or ".join([*ways, one_at_a_time(pdbs)])
    return ", or ".join([*ways, way_to_spare(state, pod, not pdbs and (theirs or rule.action is OnDrain.EVICT))])


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
