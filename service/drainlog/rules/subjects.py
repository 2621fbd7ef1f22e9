"""The fields by which a decision names its policy, or its node, drain and pod."""

from typing import TypedDict

from drainlog.model.facts import PodFact
from drainlog.state.policies import Policy
from drainlog.state.records import Drain, Node


class OnPolicy(TypedDict):
    policy: str
    policy_uid: str


class OnNode(TypedDict):
    node: str
    node_uid: str


class InDrain(OnNode):
    drain: int | None
    reason: str


class OnPod(InDrain):
    namespace: str
    pod: str
    pod_uid: str


def on_policy(policy: Policy) -> OnPolicy:
    return {"policy": policy.name, "policy_uid": policy.uid}


def on_node(node: Node) -> OnNode:
    return {"node": node.name, "node_uid": node.uid}


def in_drain(node: Node, drain: Drain | None) -> InDrain:
    return {**on_node(node), "drain": drain.id if drain else None, "reason": drain.reason if drain else ""}


def on_pod(node: Node, drain: Drain | None, pod: PodFact) -> OnPod:
    return {**in_drain(node, drain), "namespace": pod.namespace, "pod": pod.name, "pod_uid": pod.uid}
