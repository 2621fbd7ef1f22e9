"""A random cluster, its policies, and what people do to it, all from one seed."""

from random import Random

from drainlog.model import names
from tests import scenario as s
from tests.faults import hostile, owners, rolls, surges
from tests.faults.judge import ODD

TROUBLE_ENDS = s.minutes(40)  # steps and faults stop here, and everything must then come to rest
LENGTH = "3h"
HOSTILE = 0.5  # the share of seeds
FOREIGN_TAINT = {"key": "team", "effect": "PreferNoSchedule"}
START_UP_TAINT = {"key": "net.example/agent-not-ready", "effect": "NoSchedule"}
OFFERINGS = [s.offering("small", 0.05, 2, "8Gi"), s.offering("medium", 0.1), s.offering("large", 0.17, 8, "32Gi")]

_SETTINGS = {
    "expireAfter": ["10m", "25m", "2h"],
    "enforceExpireAfter": [True, False],
    "terminationGracePeriod": ["20s", "3m", "10m"],
    "terminationGracePeriodByReason": [{"Drifted": "Never"}, {"Expired": "1m"}],
    "minDrainTime": ["1s", "1m"],
    "consolidateAfter": ["30s", "5m"],
    "consolidationGracePeriod": ["3m"],
    "workloadCooldown": ["5m"],
    "budgets": [[{"nodes": "2"}], [{"nodes": "50%"}], [{"nodes": "3"}, {"nodes": "0", "reasons": ["Drifted"]}]],
    "maxDisrupted": ["50%", "100%"],
    "forceCooldown": ["0s", "4m"],
    "desiredNode": [{"matchLabels": {"image": "v1"}}, {"matchLabels": {"image": "v2"}}],
    "repair": [[{"condition": "Ready", "status": "Unknown", "after": "2m"}]],
    "offerings": [OFFERINGS],
    "discardLocalVolumes": [True, False, False],
    "mode": ["Manage"] * 6 + ["Guard", "Observe"],
}
_PROTECTIONS = [None, None, None, s.DO_NOT_DISRUPT, {names.DO_NOT_DISRUPT: "20m"}, {names.SAFE_TO_EVICT: "false"}]
_REQUESTS = [
    {names.DRAIN: "true"},
    {names.DRAIN: "2m"},
    {names.DRAIN: "5m", names.TERMINATE: "true"},
    {names.DRAIN: "false"},
    {names.HOLD: "true"},
    {names.HOLD: "false"},
]


def _policy(random):
    return s.policy(**{field: random.choice(values) for field, values in _SETTINGS.items() if random.random() < 0.55})


def _pod_options(random):
    return {
        "cpu": random.choice(["100m", "500m", "1"]),
        "grace": random.choice([0, 30, 30, 300]),
        "annotations": random.choice(_PROTECTIONS),
        "start_after": random.choice(["1s", "45s"]),
        "stop_after": random.choice([None, None, "2s", "Never"]),
        "priorityClassName": random.choice([None, None, "system-cluster-critical"]),
        "tolerations": [{"operator": "Exists"}] if random.random() < 0.1 else None,
    }


def _node(random, name):
    labels = {"image": random.choice(["v1", "v2"]), names.INSTANCE_TYPE: "medium"}
    if random.random() < 0.2:
        labels[names.EXCLUDE_FROM_BALANCERS] = "theirs"
    taints = [FOREIGN_TAINT] if random.random() < 0.3 else None
    return s.node(name, age=random.choice([None, "5m", "100m"]), labels=labels, taints=taints)


def _step(random, number, nodes, claimed):
    """Each applies before it changes, so that it cannot miss a node that has gone."""
    at, name = f"{random.randrange(TROUBLE_ENDS // 1000)}s", random.choice(nodes)
    revive = s.apply(at, s.node(name))
    choices = [
        lambda: [s.apply(at, s.node(name, annotations=random.choice(_REQUESTS)))],
        lambda: [s.apply(at, s.node(name, annotations=random.choice(_REQUESTS)))],
        lambda: [s.apply(at, s.node(name, taints=[]))],
        lambda: [revive, s.stop_kubelet(at, name)],
        lambda: [revive, s.delete(at, "Node", name), s.apply(at, s.node(name))],  # a namesake
        lambda: [s.apply(at, _policy(random))],
        lambda: [s.apply(at, s.deployment("extra", random.randrange(5), cpu="500m", stop_after="3s"))],
        lambda: [s.apply(at, s.pod(f"late-{at}-{number}", name, app="late", owner=None, **_pod_options(random)))],
    ]
    if number == 0:
        choices.append(lambda: [s.apply(at, s.node(name, labels={ODD: "true"}))])
    if name in claimed:
        claim = s.node_claim(f"{name}-claim", name)
        choices.append(lambda: [revive, s.apply(at, claim), s.delete(at, "NodeClaim", f"{name}-claim")])
    return random.choice(choices)()


def _odd_values(random, nodes):
    """What an API server accepts, and a database or a datetime might not."""
    long, node = random.randbytes(1536).hex(), random.choice(nodes)
    owners = [{"kind": long, "name": f"{long}\0", "uid": long, "controller": True}]
    text = random.choice(["\0", "\ud800", long, "9" * 30, "2562047h"])
    return random.choice(
        [
            [s.pod("odd", node), s.pdb(long, "odd", minAvailable=1)],
            [s.pod("odd", node, metadata={"ownerReferences": owners}, annotations={names.DELETION_COST: text})],
            [s.pod("odd", node, annotations={names.SAFE_TO_EVICT: text}, priority=-(2**31))],
        ]
    )


def scenario(random):
    """The parts and the keywords to give to `simulate`."""
    if random.random() < HOSTILE:
        return hostile.scenario(random, TROUBLE_ENDS)
    nodes = [f"n{number}" for number in range(random.randint(2, 7))]
    claimed = [name for name in nodes if random.random() < 0.25]
    parts = [_policy(random), *(_node(random, name) for name in nodes)]
    parts += [s.node_claim(f"{name}-claim", name) for name in claimed]
    for app, kind in (("api", s.deployment), ("db", s.stateful_set), ("batch", s.deployment)):
        parts.append(kind(app, random.randint(0, 4), **_pod_options(random)))
        if random.random() < 0.5:
            parts.append(
                s.pdb(app, **random.choice([{"minAvailable": 1}, {"maxUnavailable": 0}, {"maxUnavailable": 1}]))
            )
    if random.random() < 0.5:
        parts.append(s.daemon_set("logs", stop_after="3s"))
    if random.random() < 0.3:
        parts += [s.pod("solo", "n0", owner=None, claim="data", **_pod_options(random)), *s.volume("data", "n0")]
    for number in range(random.randint(1, 8)):
        parts += _step(random, number, nodes, claimed)
    odd = Random(repr(parts))  # a generator of its own, so that a seed's other choices do not depend on these
    if odd.random() < 0.2:
        parts += _odd_values(odd, nodes)
    if random.random() < 0.2:  # a volume that is slow to detach, or never does
        parts += s.volume("stuck", random.choice(nodes))
    if random.random() < 0.2:
        parts += s.local_volume(random.choice(nodes), name="local")
    if random.random() < 0.2:
        parts.append(s.node("starting", taints=[START_UP_TAINT]))
    if (ruled := Random(odd.random())).random() < 0.6:
        parts = surges.with_pod_rules(ruled, parts, nodes, TROUBLE_ENDS)
    if (steered := Random(odd.random())).random() < 0.5:
        parts = rolls.with_steering(steered, parts, nodes, TROUBLE_ENDS)
    world = {"launchTime": random.choice(["20s", "20s", "16m", "Never"]), "autoscale": random.random() < 0.3}
    if odd.random() < 0.15:
        world["soldOut"] = [{"instanceType": offering["instanceType"]} for offering in OFFERINGS[: odd.randint(1, 3)]]
    if (owned := Random(odd.random())).random() < 0.35:
        parts, world["groups"] = owners.with_other_owners(owned, parts, nodes, TROUBLE_ENDS)
    world["steering"] = Random(odd.random()).random() < 0.3
    return parts, world | {"mode": random.choice(["Manage"] * 8 + ["Guard", "Observe"]), "duration": LENGTH}
