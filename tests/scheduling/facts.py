"""Short ways to write facts."""

from drainlog.model import names
from drainlog.model.facts import Condition, NodeFact, Owner, PodFact
from drainlog.model.scheduling import Requirement, SchedulingConstraints

READY = (Condition("Ready", "True"),)


def having(**labels):
    return tuple(Requirement(key, "In", (value,)) for key, value in labels.items())


def node(name, cpu=4000, labels=None, **more):
    labels = {names.HOSTNAME: name, **(labels or {})}
    fields = {"uid": f"uid-{name}", "conditions": READY, "allocatable": {"cpu": cpu, "pods": 110}} | more
    return NodeFact(name=name, created=0, labels=labels, **fields)


def pod(name, on="", cpu=1000, app="web", namespace="default", deleted=None, **needs):
    return PodFact(
        uid=f"uid-{name}",
        name=name,
        namespace=namespace,
        created=0,
        node=on,
        owner=Owner("ReplicaSet", app, f"uid-{app}"),
        labels={"app": app},
        deleted=deleted,
        needs=SchedulingConstraints(requests={"cpu": cpu}, **needs),
        conditions=READY,
    )
