"""Adds to a random scenario what steers a roll: pauses, windows, minimums, an order, hooks and maintenance."""

from drainlog.model import names
from tests import scenario as s
from tests.faults.steering import HOOKS, WINDOW

_FIELDS = {
    "windows": [[WINDOW], [WINDOW | {"reasons": ["Drifted"]}]],
    "minNodes": [2, 4],
    "minNodesPerZone": [1, 2],
    "rollout": [
        {"replace": "OneForOne"},
        {"oneDomainAtATime": names.ZONE},
        {"canary": 1, "soak": "2m"},
        {"replace": "OneForOne", "oneDomainAtATime": names.ZONE, "canary": 1},
    ],
    "hooks": [
        [{"name": name, "before": before, "timeout": timeout} for before, name in HOOKS.items()]
        for timeout in ("1m", "Never")
    ],
}


def with_steering(random, parts, nodes, trouble_ends):
    fields = {field: random.choice(values) for field, values in _FIELDS.items() if random.random() < 0.4}
    if "windows" in fields:
        fields["forceOutsideWindows"] = random.random() < 0.3
    for part in parts:
        body = part.get("apply", part)
        if body.get("kind") == "DisruptionPolicy":
            body["spec"] |= fields
        elif body.get("kind") == "Node" and body["metadata"]["name"] in nodes:
            body["metadata"]["labels"][names.ZONE] = f"z{nodes.index(body['metadata']['name']) % 2}"
    steps = [step for _ in range(random.randint(1, 4)) for step in _steps(random, nodes, trouble_ends)]
    return [*parts, s.manifest("v1", "Namespace", names.PAUSE_NAMESPACE), *steps]


def _steps(random, nodes, trouble_ends):
    """Something that is begun, and most often ended."""
    begun, ended = (f"{at}s" for at in sorted(random.randrange(trouble_ends // 1000) for _ in range(2)))
    if random.random() < 0.5:  # while the first drains are under way
        begun = f"{random.randrange(min(120, int(ended[:-1]) + 1))}s"
    name = random.choice(nodes)

    def on_node(at, annotations):
        node = s.node(name, labels={names.ZONE: f"z{nodes.index(name) % 2}"})
        return [s.apply(at, node), s.annotate(at, name, annotations)]

    def pause(at, value):
        return [s.annotate(at, names.PAUSE_NAMESPACE, {names.PAUSED: value}, "Namespace")]

    def pause_policy(at, paused):
        return [s.patch(at, "DisruptionPolicy", "web", spec={"paused": paused})]

    released = {names.HOOK_PREFIX + hook: None for hook in HOOKS.values()}
    first, second = random.choice(
        [
            (pause(begun, random.choice(["*", "web", "other,web"])), pause(ended, None)),
            (pause_policy(begun, True), pause_policy(ended, False)),
            (
                on_node(begun, {names.MAINTENANCE: random.choice(["true", "2m"])}),
                on_node(ended, {names.MAINTENANCE: None}),
            ),
            (on_node(begun, released), on_node(ended, released)),
        ]
    )
    return first + second if random.random() < 0.85 else first
