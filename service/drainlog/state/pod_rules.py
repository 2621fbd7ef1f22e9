"""Which pod rule governs a pod: the policy's first that matches, or else what the pod itself asks for."""

from drainlog.model import names
from drainlog.model.facts import PodFact
from drainlog.model.policy import TIMEOUTS, OnDrain, PodRule
from drainlog.model.scheduling import selects
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node

# What a pod's own annotations and labels may say, in order of precedence.
ANNOTATED = {action.value: action for action in (OnDrain.SURGE, OnDrain.WAIT_COMPLETED, OnDrain.COOPERATE)}
LABELLED = {"skip": OnDrain.SKIP, "wait-completed": OnDrain.WAIT_COMPLETED}
_SAFE_TO_EVICT = {"on-completion": OnDrain.WAIT_COMPLETED}


def rule_for(state: State, node: Node, pod: PodFact, ctx: Context) -> PodRule | None:
    for rule in node.policy.settings.pod_rules:
        if selects(rule.selector, pod.labels) and _owned(rule, pod) and _in_namespace(state, rule, pod, ctx):
            return rule
    return marked(pod)


def marked(pod: PodFact) -> PodRule | None:
    """The rule that the pod asks for, named after the annotation or label. An unknown value counts as none."""
    if not pod.annotations and names.CLUSTER_API_DRAIN not in pod.labels:
        return None
    for values, key, meanings in (
        (pod.annotations, names.ON_DRAIN, ANNOTATED),
        (pod.labels, names.CLUSTER_API_DRAIN, LABELLED),
        (pod.annotations, names.SAFE_TO_EVICT, _SAFE_TO_EVICT),
    ):
        if action := meanings.get(values.get(key, "")):
            return PodRule(key, action, timeout=TIMEOUTS.get(action, 0))
    return None


def _owned(rule: PodRule, pod: PodFact) -> bool:
    if not rule.owner_kinds or pod.owner is None:
        return not rule.owner_kinds
    return pod.owner.kind in rule.owner_kinds or (
        "Deployment" in rule.owner_kinds and pod.workload.startswith("deployment/")
    )


def _in_namespace(state: State, rule: PodRule, pod: PodFact, ctx: Context) -> bool:
    if not rule.namespace_selector:
        return True
    ctx.depend_on(Topic.NAMESPACE, pod.namespace)
    namespace = state.index.namespaces.get(pod.namespace)
    return selects(
        rule.namespace_selector, {names.NAMESPACE_NAME: pod.namespace, **(namespace.labels if namespace else {})}
    )
