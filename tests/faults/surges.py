"""Adds pod rules to a random cluster, with pods for them and what can befall a surge."""

from drainlog.model import names
from drainlog.sim.patching import merged
from tests import scenario as s

_ACTIONS = ["Surge", "Surge", "Surge", "Evict", "WaitCompleted", "Cooperate", "Skip"]
_MATCHES = [
    *({"selector": {"matchLabels": {"app": app}}} for app in ("api", "db", "batch", "shop", "late")),
    {"ownerKinds": ["Deployment"]},
    {"ownerKinds": ["StatefulSet", "Job"]},
    {"namespaceSelector": {"matchLabels": {names.NAMESPACE_NAME: "default"}}},
]
_MARKERS = [
    {},
    *({"annotations": {names.ON_DRAIN: value}} for value in ("Surge", "Evict", "WaitCompleted", "Cooperate", "Sruge")),
    *({"labels": {names.CLUSTER_API_DRAIN: value}} for value in ("skip", "wait-completed")),
    {"annotations": {names.SAFE_TO_EVICT: "on-completion"}},
]
_PDBS = [{"minAvailable": 1}, {"minAvailable": "100%"}, {"maxUnavailable": 0}, {"maxUnavailable": 1}]
_STRATEGIES = [None] * 6 + ["Recreate", {"maxSurge": 0}, {"maxUnavailable": 1}]


def _rule(random, name, action, match):
    rule = {"name": name, "action": action, **match}
    if action in ("Surge", "Cooperate") and random.random() < 0.5:
        rule["timeout"] = random.choice(["40s", "3m"])
    if action in ("Surge", "Evict") and random.random() < 0.5:
        rule["order"] = random.choice([-1, 1])
    return rule


def _settings(random):
    rules = [
        _rule(random, f"r{n}", random.choice(_ACTIONS), random.choice(_MATCHES)) for n in range(random.randrange(3))
    ]
    if random.random() < 0.7:
        rules.append(_rule(random, "rest", random.choice(["Surge", "Evict"]), {}))
    return {"podRules": rules, "cordon": random.random() < 0.85}


def _shop(random, **changes):
    options = {"replicas": random.choice([1, 1, 2, 3]), "strategy": random.choice(_STRATEGIES), "start_after": "45s"}
    return s.deployment("shop", cpu="100m", annotations={names.ON_DRAIN: "Surge"}, **options | changes)


def _pods(random, nodes):
    parts = [_shop(random), s.job("task", run_for=random.choice(["5m", "30m"]), **random.choice(_MARKERS))]
    if random.random() < 0.6:
        parts.append(s.pdb("shop", **random.choice(_PDBS)))
    if random.random() < 0.4:  # its Deployment is only implied
        start = random.choice(["20s", "Never"])
        parts.append(s.pod("lone", random.choice(nodes), owner="Deployment", start_after=start))
        if random.random() < 0.3:
            parts.append(s.service("lone", {names.TEMPLATE_HASH: "5d9c7"}))
    if random.random() < 0.3:
        operator = {
            "moved_on": random.choice(["Cordon", "Eviction429", "Eviction500"]),
            "move_after": random.choice(["30s", "Never"]),
            "annotations": {names.ON_DRAIN: "Cooperate"},
        }
        parts += [s.pod("mq", random.choice(nodes), owner="PodSet", **operator), s.pdb("mq", minAvailable=1)]
    return parts


def _mishap(random, node, at, mended):
    return random.choice(
        [
            [s.apply(at, s.node(node, annotations={names.DRAIN: "false"}))],
            [s.apply(at, s.node(node, annotations={names.HOLD: "true"}))],
            [s.apply(at, s.node(node, unschedulable=False))],
            [s.apply(at, s.node(random.choice([node, "n0"]), unschedulable=True))],
            [s.apply(at, _shop(random, replicas=random.randrange(5)))],
            [s.apply(at, _shop(random, start_after=random.choice(["5s", "Never"])))],  # a rollout
            [s.apply(at, _shop(random)), s.delete(at, "Deployment", "shop")],
            [s.apply(at, s.quota(1)), s.apply(mended, s.quota(1000))],
            [s.may_patch_pods(at, False), s.may_patch_pods(mended, True)],
        ]
    )


def with_pod_rules(random, parts, nodes, trouble_ends):
    def ruled(part):
        if "apply" in part:
            return part | {"apply": ruled(part["apply"])}
        return merged(part, {"spec": _settings(random)}) if part.get("kind") == "DisruptionPolicy" else part

    parts = [*map(ruled, parts), *_pods(random, nodes)]
    for _ in range(random.randrange(4)):  # a drain, and soon after it something that may catch a surge half way
        node, began = random.choice(nodes), random.randrange(trouble_ends // 2000)
        at = began + random.choice([0, 1, 20, 47, 51, 200])
        parts.append(s.apply(f"{began}s", s.node(node, annotations={names.DRAIN: random.choice(["true", "15m"])})))
        parts += _mishap(random, node, f"{at}s", f"{at + random.choice([30, 900])}s")
    return parts
