"""Carries out drainlog's actions on the simulated cluster, and keeps the audit trail."""

from typing import NamedTuple

from msgspec.structs import replace

from drainlog.model import actions as a
from drainlog.model import decisions as d
from drainlog.model import names
from drainlog.model.claims import deadline_patch
from drainlog.model.facts import NodeClaimFact, NodeFact, PodFact, PolicyFact, find_condition
from drainlog.model.inputs import Outcome, Result
from drainlog.model.marks import ANNOTATIONS, LABELS, TAINTS, marks_to_change
from drainlog.model.units import Duration
from drainlog.sim.group_provider import GroupProvider
from drainlog.sim.owners import attached
from drainlog.sim.patching import merged
from drainlog.sim.world import World

_OK = Outcome(Result.OK, 200)
_GONE = Outcome(Result.GONE, 404)
_FORBIDDEN = Outcome(Result.ERROR, 403, message="forbidden: drainlog cannot patch pods")
_HELD = Outcome(Result.WITHDRAWN, message="the node has a hold")


class Request(NamedTuple):
    """One line of the audit trail."""

    at: Duration  # from the start
    action: str
    node: str
    pod: str  # namespace/name
    workload: str  # kind/namespace/name
    reason: str
    outcome: Result
    grace_seconds: int | None
    instance_type: str
    decision: a.Action
    answer: Outcome


class Api:
    def __init__(self, world: World) -> None:
        self._world = world
        self._cluster = world.cluster
        self._groups = GroupProvider(world)
        self.requests: list[Request] = []

    def perform(self, action: a.Action) -> Outcome:
        on_pod = action if isinstance(action, a.PodAction | a.SurgeAction | a.AnnounceOutage) else None
        pod = self._cluster.of(PodFact).get(on_pod.pod_uid) if on_pod else None
        answer = self._answer(action, pod)
        if answer.result is not Result.WITHDRAWN:
            request = Request(
                at=self._world.clock.now - self._world.start,
                action=_verb(action),
                node=action.node_name(),
                pod=on_pod.subject() if on_pod else "",
                workload=pod.workload if pod else "",
                reason=action.reason if isinstance(action, a.NodeAction) else "",
                outcome=answer.result,
                grace_seconds=action.grace_seconds if isinstance(action, a.Delete | a.Evict) else None,
                instance_type=action.replacement.offering.instance_type if isinstance(action, a.Launch) else "",
                decision=action,
                answer=answer,
            )
            self.requests.append(request)
        return answer

    def _answer(self, action: a.Action, pod: PodFact | None) -> Outcome:
        cluster = self._cluster
        node = cluster.of(NodeFact).get(action.node_uid) if isinstance(action, a.NodeAction) else None
        match action:
            case a.Evict() if pod:
                return self._world.pdbs.evict(pod, action.grace_seconds)
            case a.AnnounceOutage():
                pass
            case a.Delete() if pod:
                cluster.delete_pod(pod, max(1, action.grace_seconds))
            case a.Surge() if pod:
                return self._surge(pod, action)
            case a.Unsurge() if pod:
                return self._unsurge(pod)
            case a.SetMarks(add=(_, *_)) | a.SetHook(on=True) | a.Terminate() if node and node.held_at(
                self._world.clock.api_now
            ):
                return _HELD
            case a.SetMarks() if node:
                cluster.put(_marked(node, action))
            case a.SetHook() if node:
                cluster.put(_annotated(node, {names.HOOK_PREFIX + action.hook: "" if action.on else None}))
            case a.SetConditions() if node:
                cluster.put(self._with_progress(node, action.progress))
            case a.Terminate() if node:
                return self._terminate(node, action)
            case a.CheckGroup():
                return self._groups.check(action) if node else _GONE
            case a.Launch():
                return self._groups.launch(action) if action.provider.capabilities.grouped else self._launch(action)
            case a.Discard() if action.provider.capabilities.grouped:
                return self._groups.discard(action)
            case a.Discard():
                self._world.machines.discard(action.key)
            case a.WriteDeadline() if claim := cluster.of(NodeClaimFact).get(action.claim_uid):
                if action.basis is not None and (node is None or node.held_at(self._world.clock.api_now)):
                    return _HELD if node else _GONE
                cluster.put(_annotated(claim, deadline_patch(claim, action)))
            case a.ReportPolicy() if policy := cluster.of(PolicyFact).get(action.policy_uid):
                cluster.put(replace(policy, reported_generation=action.generation, reported_error=action.error))
            case a.PodAction() | a.SurgeAction() | a.WriteDeadline() | a.ReportPolicy():
                return _GONE
            case a.SetMarks() | a.SetHook() | a.SetConditions() | a.Terminate():
                return _GONE
            case _:
                raise NotImplementedError(f"the simulator cannot carry out {action.TYPE}")
        return _OK

    def _surge(self, pod: PodFact, action: a.Surge) -> Outcome:
        if pod.detached:
            return _OK
        if pod.deleted is not None:
            return Outcome(Result.REFUSED, message="the pod is terminating")
        if pod.owner is None or (pod.owner.kind, pod.owner.name) != ("ReplicaSet", action.replica_set):
            return Outcome(Result.REFUSED, message=f"ReplicaSet {action.replica_set} does not own the pod")
        for name, selector in self._world.services[pod.namespace].items():
            if names.TEMPLATE_HASH in selector and selector.items() <= pod.labels.items():
                return Outcome(Result.REFUSED, message=f"Service {name} selects the pod by {names.TEMPLATE_HASH}")
        if not self._world.may_patch_pods:
            return _FORBIDDEN
        labels = {key: value for key, value in pod.labels.items() if key != names.TEMPLATE_HASH}
        self._cluster.put(replace(pod, labels=labels, detached=True))
        return _OK

    def _unsurge(self, pod: PodFact) -> Outcome:
        if not pod.detached or pod.deleted is not None:
            return _OK
        if (owner := self._world.owners.replica_set_of(pod)) is None:
            self._cluster.delete_pod(pod)
        elif self._world.may_patch_pods:
            self._cluster.put(replace(attached(pod), owner=owner))
        else:
            return _FORBIDDEN
        return _OK

    def _with_progress(self, node: NodeFact, progress: a.Progress | None) -> NodeFact:
        node = replace(node, conditions=tuple(c for c in node.conditions if c.reason != names.CONDITION_REASON))
        for name, meaning in ((names.DRAIN_IN_PROGRESS, a.Progress.DRAINING), (names.DRAINED, a.Progress.DRAINED)):
            if progress and find_condition(node.conditions, name) is None:
                node = self._cluster.conditioned(node, name, str(progress is meaning), names.CONDITION_REASON)
        return node

    def _terminate(self, node: NodeFact, action: a.Terminate) -> Outcome:
        if action.known_pods is not None:
            for pod in self._cluster.pods_on(node.name):
                if pod.evictable and pod.uid not in action.known_pods:
                    message = f"pod {pod.subject()} is on the node and not yet in the log"
                    return Outcome(Result.REFUSED, cause="unseen-pod", message=message)
        if action.provider.capabilities.grouped:
            return self._groups.terminate(action, node)
        self._world.machines.terminate(node)
        return _OK

    def _launch(self, action: a.Launch) -> Outcome:
        machines, key = self._world.machines, action.replacement.key
        if machines.launch_time is None:
            return Outcome(Result.REFUSED, cause="provider", message="the scenario's launchTime is Never")
        if self._cluster.policies.governing(action.replacement.offering.labels).static:
            return Outcome(Result.REFUSED, cause="provider", message="the NodePool has a fixed number of replicas")
        if not machines.in_stock(action.replacement.offering):
            machines.fail(key)
            return _OK
        if key not in machines.launched:
            node = machines.blueprint(action.replacement.offering, self._cluster.new_name(NodeFact, action.policy))
            machines.launch(key, replace(node, labels=node.labels | {names.LAUNCH: key}))
        return Outcome(Result.OK, 200, launched=machines.launched[key].name)


def _verb(action: a.Action) -> str:
    if isinstance(action, a.SetMarks):
        return "taint" if d.Mark.TAINT in action.add else "untaint" if d.Mark.TAINT in action.remove else "mark"
    return action.TYPE.partition(".")[2]


def _marked(node: NodeFact, action: a.SetMarks) -> NodeFact:
    add, remove = marks_to_change(node, action)

    def changed(entries: dict[str, str], table: dict[d.Mark, dict[str, str]]) -> dict[str, str]:
        dropped = [key for mark in remove for key in table.get(mark, {})]
        kept = {key: value for key, value in entries.items() if key not in dropped}
        return kept | {key: value for mark in add for key, value in table.get(mark, {}).items()}

    lifted = [TAINTS[mark].key for mark in remove if mark in TAINTS]
    return replace(
        node,
        unschedulable=d.Mark.CORDON in add or (node.unschedulable and d.Mark.CORDON not in remove),
        labels=changed(node.labels, LABELS),
        annotations=changed(node.annotations, ANNOTATIONS),
        taints=(*(t for t in node.taints if t.key not in lifted), *(TAINTS[m] for m in add if m in TAINTS)),
    )


def _annotated(fact: NodeFact | NodeClaimFact, patch: dict[str, str | None]) -> NodeFact | NodeClaimFact:
    return replace(fact, annotations=merged(fact.annotations, patch))
