"""Adds to a random scenario the other owners of machines: groups, a cloud's notices, and people who cordon."""

from functools import partial

from drainlog.model import names
from drainlog.model.units import format_instant
from tests import scenario as s


def with_other_owners(random, parts, nodes, trouble_ends):
    """Returns the parts, and the Scenario's groups."""
    fields, groups, mishaps = {}, [], []
    if random.random() < 0.75:
        fields["provider"] = {"type": random.choice(["ClusterAPI", "AWSAutoScaling"])}
        if random.random() < 0.4:
            fields["rollout"] = {"replace": "OneForOne"}
        parts = [part for part in parts if _kind(part) != "NodeClaim"]
        groups = [_group(random, len(nodes))] if random.random() < 0.7 else []
        mishaps += [_joins, _deleted, _scaled_down]
    if random.random() < 0.6:
        fields["interruption"] = random.choice([{}, {"deadline": "30s"}, {"deadline": "5m"}])
        mishaps += [partial(_notice, grouped="provider" in fields)] * 3
    if random.random() < 0.5 or not mishaps:
        fields["adoptCordonsAfter"] = random.choice(["Never", "2m", "15m"])
        mishaps += [_drained_by_cordon] * 2
    for part in parts:
        if _kind(part) == "DisruptionPolicy" and "patch" not in part:
            body = part.get("apply", part)
            body["spec"] = fields | body["spec"]
    steps = []
    for _ in range(random.randint(1, 5)):
        begun = random.randrange(120 if random.random() < 0.3 else trouble_ends // 1000)
        ended = min(begun + random.choice([10, 90, 600]), trouble_ends // 1000)
        steps += random.choice(mishaps)(random, random.choice(nodes), begun, ended)
    return [*parts, *steps], groups


def _kind(part):
    return (part.get("apply") or part.get("delete") or part.get("patch") or part).get("kind")


def _group(random, size):
    return {
        "name": "g",
        "minSize": random.choice([0, size - 1, size]),
        "maxSize": random.choice([None, size, size + 1, size + 3]),
        "terminateTime": random.choice(["0s", "45s"]),
    }


def _on_node(at, name, **fields):
    """It brings back a node that has gone, so that the steps after it cannot miss."""
    return s.apply(f"{at}s", s.node(name, **fields))


def _taints(key):
    return [{"key": key, "effect": "NoSchedule"}]


def _joins(random, name, begun, ended):
    return [_on_node(begun, f"joined-{begun}", labels={names.INSTANCE_TYPE: "medium", "image": "v2"})]


def _deleted(random, name, begun, ended):
    return [_on_node(begun, name), s.delete_machine(f"{begun}s", name)]


def _scaled_down(random, name, begun, ended):
    tainted = _on_node(begun, name, taints=_taints(names.AUTOSCALER_TAINT))
    return [tainted, _on_node(ended, name), s.delete(f"{ended}s", "Node", name)]


def _notice(random, name, begun, ended, grouped):
    """The cloud then takes the machine, withdraws the notice, or does neither."""
    at = format_instant(s.START + s.seconds(begun + random.choice([-60, 45, 600])))
    sign = random.choice(
        [
            {"taints": _taints(names.SPOT_TAINT)},
            {"taints": _taints(names.SPOT_TAINT)},
            {"taints": _taints(names.REBALANCE_TAINT)},
            {"annotations": {names.INTERRUPT_AT: at}},
        ]
    )
    withdrawn = [_on_node(ended, name, taints=[]), s.annotate(f"{ended}s", name, {names.INTERRUPT_AT: None})]
    taken = [_on_node(ended, name), s.delete(f"{ended}s", "Node", name)]
    if grouped and random.random() < 0.5:  # its group replaces it
        taken = _deleted(random, name, ended, ended)
    return [_on_node(begun, name, **sign), *random.choice([[], [], withdrawn, taken])]


def _drained_by_cordon(random, name, begun, ended):
    """Someone cordons a node, most often evicts one pod, and may come back to uncordon it."""
    victim = f"evicted-{name}-{begun}"
    steps = [_on_node(begun, name, unschedulable=True)]
    if random.random() < 0.7:
        steps += [s.apply(f"{begun}s", s.pod(victim, name, owner=None)), s.evict(f"{begun}s", victim)]
    return [*steps, _on_node(ended, name, unschedulable=False)] if random.random() < 0.3 else steps
