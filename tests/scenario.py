"""Builders for scenarios, and the run that the `simulate` fixture returns.

    run = simulate(policy(expireAfter="1h"), node("a"), pod("web", "a"), stop_kubelet("10m", "a"), duration="2h")

Nodes are in the pool `web` and a policy selects the pool of its own name, unless they say otherwise.
Times in a run are milliseconds from its start.
"""

from pathlib import Path

from drainlog.manifests.files import Document, iter_documents
from drainlog.model import names
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.policy import Mode
from drainlog.model.rows import Deletion
from drainlog.model.units import HOUR, MINUTE, SECOND, format_instant, parse_duration
from drainlog.sim.patching import merged
from drainlog.sim.report import report
from drainlog.sim.scenario import Scenario
from drainlog.sim.script import play

EXAMPLES = Path(__file__).parent.parent / "examples"
START = Scenario().start
DO_NOT_DISRUPT = {names.DO_NOT_DISRUPT: "true"}
EVICT = {names.ON_DRAIN: "Evict"}
_PLAIN = object()


def seconds(n):
    return round(n * SECOND)


def minutes(n):
    return round(n * MINUTE)


def hours(n):
    return round(n * HOUR)


def ago(duration):
    """The timestamp of that long before the start."""
    return format_instant(START - parse_duration(duration))


def manifest(version, kind, name, metadata=None, **parts):
    """Fields that are None are left out."""
    return merged({}, {"apiVersion": version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **parts})


def policy(name="web", **spec):
    selector = {} if "nodePool" in spec else {"nodeSelector": {"matchLabels": {"pool": name}}}
    return manifest("drainlog.dev/v1alpha1", "DisruptionPolicy", name, spec=selector | spec)


def offering(instance_type="m", price=0.1, cpu=4, memory="16Gi", **more):
    allocatable = {"cpu": cpu, "memory": memory, "pods": 110}
    return {"instanceType": instance_type, "price": price, "allocatable": allocatable, **more}


def node(name, pool="web", *, age=None, cpu=None, labels=None, annotations=None, finalizers=None, status=None, **spec):
    """`pool=None` gives a node with no policy. Further keywords are fields of its spec."""
    metadata = {
        "labels": {"pool": pool, **(labels or {})},
        "annotations": annotations,
        "finalizers": finalizers,
        "creationTimestamp": age and ago(age),
    }
    return manifest("v1", "Node", name, metadata, spec=spec, status={"allocatable": {"cpu": cpu}, **(status or {})})


def node_claim(name, node, *, age=None, annotations=None, conditions=None, **spec):
    metadata = {"creationTimestamp": age and ago(age), "annotations": annotations}
    status = {"nodeName": node, "conditions": conditions}
    return manifest("karpenter.sh/v1", "NodeClaim", name, metadata, spec=spec, status=status)


def template(
    app, *, cpu=None, grace=None, labels=None, annotations=None, finalizers=None, claim=None,
    start_after=None, stop_after=None, run_for=None, moved_on=None, move_after=None, **spec,
):  # fmt: skip
    """What `pod` and the workloads take. Further keywords are fields of the pod's spec."""
    steering = {"start-after": start_after, "stop-after": stop_after, "run-for": run_for}
    steering |= {"moved-on": moved_on, "move-after": move_after}
    annotations = {f"sim.drainlog.dev/{key}": value for key, value in steering.items()} | (annotations or {})
    container = {"name": "main", "image": app, "resources": {"requests": {"cpu": cpu} if cpu else {}}}
    volumes = claim and [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
    return {
        "metadata": {"labels": {"app": app, **(labels or {})}, "annotations": annotations, "finalizers": finalizers},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": grace, "volumes": volumes, **spec},
    }


def pod(name, node=None, *, app=None, owner=_PLAIN, status=None, metadata=None, **options):
    """Its label `app` and its absent owner are named `app`, by default its own name.

    `owner=None` gives a bare pod, and `owner="Deployment"` one that can be surged. With no `owner` it is a
    ReplicaSet's pod that opts out of `Surge`, and so is evicted whenever its PDB allows.
    """
    app = owner_name = app or name
    if owner is _PLAIN:
        owner, options["annotations"] = "ReplicaSet", EVICT | (options.get("annotations") or {})
    body = template(app, nodeName=node, **options)
    if owner == "Deployment":
        owner, owner_name = "ReplicaSet", f"{app}-5d9c7"
        body["metadata"]["labels"][names.TEMPLATE_HASH] = "5d9c7"
    owners = owner and [{"kind": owner, "name": owner_name, "uid": f"{owner}-{app}", "controller": True}]
    metadata = body["metadata"] | {"ownerReferences": owners} | (metadata or {})
    return manifest("v1", "Pod", name, metadata, spec=body["spec"], status=status)


def _workload(version, kind, name, spec, options):
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template(name, **options), **spec}
    return manifest(version, kind, name, spec=spec)


def deployment(name, replicas=1, *, strategy=None, spec=None, **options):
    """`strategy` is a type, like "Recreate", or the fields of a rolling update, like {"maxSurge": 0}."""
    strategy = strategy and ({"type": strategy} if isinstance(strategy, str) else {"rollingUpdate": strategy})
    spec = {"replicas": replicas, "strategy": strategy, **(spec or {})}
    return _workload("apps/v1", "Deployment", name, spec, options)


def stateful_set(name, replicas=1, *, spec=None, **options):
    return _workload("apps/v1", "StatefulSet", name, {"replicas": replicas, **(spec or {})}, options)


def daemon_set(name, *, spec=None, **options):
    return _workload("apps/v1", "DaemonSet", name, spec or {}, options)


def job(name, *, spec=None, **options):
    return _workload("batch/v1", "Job", name, spec or {}, options)


def pdb(name, app=None, **spec):
    """Selects the pods whose label `app` is `app`, by default its own name."""
    return manifest(
        "policy/v1", "PodDisruptionBudget", name, spec={"selector": {"matchLabels": {"app": app or name}}, **spec}
    )


def quota(pods, name="quota"):
    return manifest("v1", "ResourceQuota", name, spec={"hard": {"pods": pods}})


def service(name, selector):
    return manifest("v1", "Service", name, spec={"selector": selector})


def volume(name, node):
    """A claim, its volume `pv-NAME`, and their attachment `va-NAME` to the node."""
    attached = {"nodeName": node, "source": {"persistentVolumeName": f"pv-{name}"}}
    return [
        manifest("v1", "PersistentVolumeClaim", name, spec={"volumeName": f"pv-{name}"}),
        manifest("v1", "PersistentVolume", f"pv-{name}"),
        manifest("storage.k8s.io/v1", "VolumeAttachment", f"va-{name}", spec=attached),
    ]


def local_volume(on="a", key=names.HOSTNAME, source="local", part="matchExpressions", owner=None, name="data"):
    """A volume and the claim that is bound to it. `on=None` gives no node affinity."""
    terms = [{part: [{"key": key, "operator": "In", "values": [on]}]}]
    spec = {source: {"path": "/mnt"}, "nodeAffinity": on and {"required": {"nodeSelectorTerms": terms}}}
    owners = owner and [{"kind": owner, "name": "db", "uid": "db", "controller": True}]
    return [
        manifest("v1", "PersistentVolume", f"pv-{name}", spec=spec),
        manifest("v1", "PersistentVolumeClaim", name, {"ownerReferences": owners}, spec={"volumeName": f"pv-{name}"}),
    ]


def apply(at, body):
    return {"at": at, "apply": body}


def patch(at, kind, name, **merge):
    return {"at": at, "patch": {"kind": kind, "name": name, "merge": merge}}


def delete(at, kind, name, **options):
    return {"at": at, "delete": {"kind": kind, "name": name, **options}}


def evict(at, name):
    return {"at": at, "evict": {"name": name}}


def annotate(at, name, annotations, kind="Node"):
    return patch(at, kind, name, metadata={"annotations": annotations})


def drain(at, name, deadline="true", terminate=False):
    """Asks for a Manual drain."""
    return annotate(at, name, {names.DRAIN: deadline, names.TERMINATE: "true" if terminate else None})


def signed(at, name, request, value="true", by=None, reason=None, manager="drainlog", kind="Node"):
    """Makes a request as a command does, or with another `manager` as `kubectl annotate` does."""
    notes = {request: value} | ({request + names.BY: by, request + names.WHY: reason} if by else {})
    owner = {"manager": manager, "fieldsV1": {"f:metadata": {"f:annotations": {f"f:{key}": {} for key in notes}}}}
    return patch(at, kind, name, metadata={"annotations": notes, "managedFields": [owner]})


def delete_machine(at, name):
    return {"at": at, "deleteMachine": name}


def stop_kubelet(at, name):
    return {"at": at, "stopKubelet": name}


def stop_controller(at, duration):
    return {"at": at, "stopController": duration}


def may_patch_pods(at, allowed):
    return {"at": at, "mayPatchPods": allowed}


class Run:
    def __init__(self, simulation, notices):
        self.simulation = simulation
        self.notices = notices
        self.start = simulation.world.start
        self.cluster = simulation.world.cluster
        self.state = simulation.controller.state
        self.entries = simulation.entries
        self.summary = report(simulation).summary

    def actions(self, kind=None, *, node=None, pod=None, workload=None, outcome=None):
        """Requests in order. `pod` and `workload` may leave out the leading kind and namespace."""

        def named(full, wanted):
            return wanted is None or f"/{full}".endswith(f"/{wanted}")

        return [
            request
            for request in self.simulation.api.requests
            if kind in (None, request.action) and node in (None, request.node) and outcome in (None, request.outcome)
            if named(request.pod, pod) and named(request.workload, workload)
        ]

    def times(self, kind=None, **filters):
        return [request.at for request in self.actions(kind, **filters)]

    def events(self, event_class, node=None):
        """(time from the start, event) for each such entry of the log."""
        return [
            (entry.at - self.start, entry.event)
            for entry in self.entries
            if isinstance(entry.event, event_class) and node in (None, entry.event.node_name())
        ]

    def rows(self, row_class):
        """What the table holds at the end. Its times are instants: subtract `start`."""
        table = {}
        for row in (row for batch in self.simulation.controller.log for row in batch.rows):
            if isinstance(row, row_class):
                table[tuple(getattr(row, column) for column in row.KEY)] = row
            elif isinstance(row, Deletion) and row.row is row_class:
                table.pop(row.key, None)
        return list(table.values())

    @property
    def nodes(self):
        """The cluster's nodes at the end, by name."""
        return {fact.name: fact for fact in self.cluster.of(NodeFact).values()}

    @property
    def pods(self):
        """The cluster's pods at the end, by name."""
        return {fact.name: fact for fact in self.cluster.of(PodFact).values()}


def simulate(*parts, mode="Manage", duration=None, faults=False, **spec):
    """`parts` are manifests, steps, lists of those, and files (in examples/). Keywords are the Scenario's fields.

    What a rule raises fails the test, unless `faults` are expected.
    """
    documents, steps, notices = [], [], []
    for part in (item for given in parts for item in (given if isinstance(given, list) else [given])):
        if not isinstance(part, dict):
            documents += iter_documents(EXAMPLES / part)
        elif "at" in part:
            steps.append(part)
        else:
            documents.append(Document("test", None, part))
    if steps or spec:
        scenario = {"apiVersion": "drainlog.dev/v1alpha1", "kind": "Scenario", "spec": {"steps": steps, **spec}}
        documents.append(Document("test", None, scenario))
    simulation = play(documents, Mode(mode.capitalize()), notices.append, duration and parse_duration(duration))
    for _, error in () if faults else simulation.controller.faults:
        raise error
    return Run(simulation, notices)
