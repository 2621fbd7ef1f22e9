"""What the rule tests share: common parts of a scenario, and short views of a run."""

from drainlog.model import names
from drainlog.model.decisions import DrainStarted, PhaseChanged
from drainlog.model.rows import BlockerRow, DeferralRow, DrainRow
from tests.scenario import manifest, node, offering, patch, pdb, pod, policy

SPARE = node("spare", pool=None, cpu=64)
UNLIMITED = {"budgets": [], "maxDisrupted": "100%"}
NEW_IMAGE = {"matchLabels": {"image": "v2"}}
REPAIR = [{"condition": "Ready", "status": "Unknown", "after": "10m"}]
TOLERATE_ALL = [{"operator": "Exists"}]


def expiring(period=None, **spec):
    """Node `a` expires at 10m, and its pods have somewhere to go."""
    return [policy(expireAfter="10m", terminationGracePeriod=period, **spec), node("a"), SPARE]


def drifting(**spec):
    return policy(**{"desiredNode": NEW_IMAGE, "offerings": [offering()], **spec})


def guarded(name="api", on="a", **options):
    """A pod whose PDB can never allow its eviction."""
    return [pod(name, on, **options), pdb(name, minAvailable=1)]


def kept(name, on="a", value="true", namespace=names.DRAINLOG):
    return pod(name, on, labels={names.KEEP: value}, metadata={"namespace": namespace})


def node_pool(name="web", disruption=None, **template):
    spec = {"template": {"spec": template}, "disruption": disruption}
    return manifest("karpenter.sh/v1", "NodePool", name, spec=spec)


def pooled(name, pool="web", **options):
    return node(name, pool=None, labels={names.NODE_POOL: pool}, **options)


def change_policy(at, **spec):
    return patch(at, "DisruptionPolicy", "web", spec=spec)


def readiness(at, name, status):
    return patch(at, "Node", name, status={"conditions": [{"type": "Ready", "status": status}]})


def since_start(run, instant):
    return None if instant is None else instant - run.start


def starts(run):
    return [(at, event.node) for at, event in run.events(DrainStarted)]


def phases(run, name="a"):
    return [(at, event.phase) for at, event in run.events((DrainStarted, PhaseChanged), name)]


def deletes(run, **filters):
    return [(request.at, request.grace_seconds) for request in run.actions("delete", **filters)]


def endings(run):
    return [(since_start(run, row.ended_at), row.end_cause) for row in run.rows(DrainRow)]


def blockers(run):
    return [(r.kind, r.pod, since_start(run, r.since), since_start(run, r.until)) for r in run.rows(BlockerRow)]


def deferrals(run, name="a"):
    rows = (row for row in run.rows(DeferralRow) if row.node == name)
    return [(row.kind, since_start(run, row.since), since_start(run, row.until)) for row in rows]
