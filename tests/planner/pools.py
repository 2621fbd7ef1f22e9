"""What the consolidation tests share: priced nodes with their pods, and short views of a run."""

from drainlog.model import names
from drainlog.model.actions import SetMarks
from drainlog.model.decisions import DrainStarted, Mark
from drainlog.model.plans import PlanMade
from drainlog.model.rows import PodDisruptionRow
from tests.scenario import node, offering, pod, policy

SMALL, MEDIUM, LARGE = offering("small", 0.1, cpu=2), offering("medium", 0.2, cpu=4), offering("large", 0.3, cpu=8)
SIZES = [SMALL, MEDIUM, LARGE]
ANY_NUMBER = {"budgets": [], "maxDisrupted": "100%"}


def consolidating(**spec):
    return policy(**{"consolidateAfter": "30s", **spec})


def loaded(name, *cpus, kind=None, price=None, cpu=None, labels=None, annotations=None, each=None, **options):
    """A node, with a pod NAME-1, NAME-2... for each request. `kind` is its offering; `each` is for its pods."""
    if kind:
        cpu = kind["allocatable"]["cpu"]
        capacity_type = kind.get("capacityType", "on-demand")
        labels = {names.INSTANCE_TYPE: kind["instanceType"], names.CAPACITY_TYPE: capacity_type, **(labels or {})}
    annotations = {names.HOURLY_PRICE: price and str(price), **(annotations or {})}
    pods = [
        pod(f"{name}-{number}", name, cpu=str(request), **{"stop_after": "1s", **(each or {})})
        for number, request in enumerate(cpus, 1)
    ]
    return [node(name, cpu=cpu, labels=labels, annotations=annotations, **options), *pods]


def removed(run):
    return [request.node for request in run.actions("terminate", outcome="ok")]


def launched(run):
    return [request.instance_type for request in run.actions("launch", outcome="ok")]


def started(run):
    return [(at, event.node) for at, event in run.events(DrainStarted) if event.reason == "Underutilized"]


def moves(run):
    """(workload, the node that it left, the node that it reached)"""
    return [(row.workload.split("/")[-1], row.node, row.replacement_node) for row in run.rows(PodDisruptionRow)]


def plans(run):
    return [plan for _, plan in run.events(PlanMade)]


def soft_taint(run, name):
    """(time, whether it was put on)"""
    writes = [(at, event) for at, event in run.events(SetMarks, name) if Mark.PLANNED in event.add + event.remove]
    return [(at, Mark.PLANNED in event.add) for at, event in writes]


def marked(run):
    """The nodes that end with a taint of drainlog's."""
    ours = (names.DISRUPTED_TAINT, names.PLANNED_TAINT)
    return sorted(name for name, fact in run.nodes.items() if any(taint.key in ours for taint in fact.taints))
