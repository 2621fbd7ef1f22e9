"""Which pod rule governs a pod: the policy's first that matches, what the pod itself asks for, or else `Surge`."""

from contextlib import suppress

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import PodFact
from drainlog.model.policy import TIMEOUTS, OnDrain, PodRule, Reason
from drainlog.model.scheduling import selects
from drainlog.model.units import parse_instant
from drainlog.state.cluster import State
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Node

# What a pod's own annotations and labels may say, in order of precedence.
ANNOTATED = {action.value: action for action in OnDrain if action is not OnDrain.SKIP}
LABELLED = {"skip": OnDrain.SKIP, "wait-completed": OnDrain.WAIT_COMPLETED}
_SAFE_TO_EVICT = {"on-completion": OnDrain.WAIT_COMPLETED}

DEFAULT = PodRule("", OnDrain.SURGE, timeout=TIMEOUTS[OnDrain.SURGE])
_DEFAULT_WITH = {action: PodRule("", action) for action in OnDrain}


def rule_for(state: State, node: Node, pod: PodFact, ctx: Context) -> PodRule:
    """Gives the rule that names the pod, with the action that this comes to for such a pod."""
    rule = named_rule(state, node, pod, ctx)
    if (action := _action(rule, node, pod)) is rule.action:
        return rule
    return _DEFAULT_WITH[action] if rule is DEFAULT else replace(rule, action=action, timeout=0)


def named_rule(state: State, node: Node, pod: PodFact, ctx: Context) -> PodRule:
    if node.drain and node.drain.reason == Reason.MAINTENANCE and _runs_maintain(node, pod):
        return PodRule(names.MAINTAINED_BY, OnDrain.SKIP)
    own = marked(pod)
    for rule in node.policy.settings.pod_rules:
        if selects(rule.selector, pod.labels) and _owned(rule, pod) and _in_namespace(state, rule, pod, ctx):
            opts_out = own and own.action is OnDrain.EVICT and rule.action is OnDrain.SURGE
            return replace(own, order=rule.order) if own and opts_out else rule
    return own or DEFAULT


def _runs_maintain(node: Node, pod: PodFact) -> bool:
    return node.fact.annotations.get(names.MAINTAINED_BY) == pod.subject()


def _action(rule: PodRule, node: Node, pod: PodFact) -> OnDrain:
    if rule.action is OnDrain.WAIT_COMPLETED:
        return OnDrain.EVICT if pod.unstarted else rule.action
    if rule.action is not OnDrain.SURGE or pod.comes_back:
        return rule.action
    may_be_lost = pod.daemon or pod.mirror or pod.unstarted or pod.annotations.get(names.SAFE_TO_EVICT) == "true"
    return OnDrain.EVICT if may_be_lost or _given_up(node, pod) else OnDrain.WAIT_COMPLETED


def _given_up(node: Node, pod: PodFact) -> bool:
    """Whether `drain --force` has seen the pod. An annotation that is left behind so does not cover later ones."""
    if pod.owner is None and names.DRAIN in node.fact.annotations:
        with suppress(KeyError, ValueError):
            return pod.created <= parse_instant(node.fact.annotations[names.FORCE])
    return False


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
    if not rule.owner_kinds or (owner := pod.owner or pod.disowned) is None:
        return not rule.owner_kinds
    return owner.kind in rule.owner_kinds or (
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
