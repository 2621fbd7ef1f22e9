"""Random scenarios: a few nodes, with everything happening to them at once."""

from hypothesis import strategies as st

from drainlog.model import names
from drainlog.model.units import format_instant
from tests import scenario as s
from tests.planner.pools import LARGE, MEDIUM, SIZES, loaded

NODES = ("a", "b", "c", "d")
APPS = ("api", "db", "batch")
LENGTH = "40m"
_KEEP_UP = {"stop_after": "3s", "start_after": "2s"}


def one_of(*values):
    return st.sampled_from(values)


def some(**fields):
    """Each field is there about half the time."""
    given = {name: st.none() | values for name, values in fields.items()}
    return st.fixed_dictionaries(given).map(lambda found: {k: v for k, v in found.items() if v is not None})


pod_rules = st.builds(
    lambda actions, order: [
        {"name": app, "selector": {"matchLabels": {"app": app}}, "action": action, "order": order * (app == "db")}
        for app, action in zip(APPS, actions, strict=True)
    ],
    st.tuples(*[one_of("Surge", "Surge", "Surge", "Cooperate", "WaitCompleted", "Skip", "Evict")] * len(APPS)),
    st.integers(-1, 1),
)
settings = some(
    podRules=pod_rules,
    cordon=st.booleans(),
    paused=one_of(False, False, False, True),
    windows=one_of([], [{"schedule": "*/10 * * * *", "duration": "4m"}]),
    forceOutsideWindows=st.booleans(),
    minNodes=one_of(0, 3),
    rollout=one_of({"replace": "OneForOne"}, {"canary": 1, "soak": "1m"}, {"oneDomainAtATime": "image"}),
    hooks=one_of([], [{"name": "x", "before": "Drain", "timeout": "1m"}], [{"name": "y", "before": "Terminate"}]),
    expireAfter=one_of("10m", "25m", "2h"),
    enforceExpireAfter=st.booleans(),
    terminationGracePeriod=one_of("20s", "3m", "10m"),
    terminationGracePeriodByReason=one_of({"Drifted": "Never"}, {"Expired": "1m"}),
    minDrainTime=one_of("1s", "2m"),
    consolidateAfter=one_of("30s", "5m"),
    consolidationGracePeriod=one_of("3m"),
    budgets=one_of(
        [{"nodes": "2"}],
        [{"nodes": "100%"}, {"nodes": "0", "schedule": "*/15 * * * *", "duration": "6m"}],
        [{"nodes": "0", "reasons": ["Drifted"]}],
    ),
    maxDisrupted=one_of("50%", "100%"),
    desiredNode=one_of({"matchLabels": {"image": "v1"}}, {"matchLabels": {"image": "v2"}}),
    repair=one_of([{"condition": "Ready", "status": "Unknown", "after": "2m"}]),
    offerings=one_of([s.offering()], SIZES),
    mode=one_of("Manage", "Manage", "Manage", "Guard", "Observe"),
)
protections = one_of(
    *(None, None, None, s.DO_NOT_DISRUPT, {names.DO_NOT_DISRUPT: "12m"}, {names.SAFE_TO_EVICT: "false"}),
    *({names.DISRUPT_WINDOW: window} for window in ("*/9 * * * * 2m", "5,25 * * * * 3m")),
)
pod_options = st.fixed_dictionaries(
    {
        "cpu": one_of("100m", "1", "3"),
        "grace": one_of(0, 30, 600),
        "annotations": protections,
        "start_after": one_of("1s", "90s"),
        "stop_after": one_of(None, "2s", "Never"),
        "priorityClassName": one_of(None, None, "system-cluster-critical"),
        "tolerations": one_of(None, None, None, [{"operator": "Exists"}]),
    }
)
pdb_specs = one_of({"minAvailable": 1}, {"maxUnavailable": 0}, {"maxUnavailable": 1})
node_names, apps = st.sampled_from(NODES), st.sampled_from(APPS)
moments = st.integers(0, 30 * 60).map(lambda n: f"{n}s") | one_of("10m", "10m5s", "13m")


def on_node(at, name, **parts):
    """Unlike a patch it cannot miss: it brings the node back if it has gone."""
    return s.apply(at, s.node(name, **parts))


node_changes = one_of(
    *({"annotations": {names.DRAIN: value}} for value in ("true", "1m", "false")),
    {"annotations": {names.DRAIN: "5m", names.TERMINATE: "true"}},
    *({"annotations": {key: value}} for key in (names.HOLD, names.DO_NOT_DISRUPT) for value in ("true", "false")),
    *({"annotations": {names.MAINTENANCE: value}} for value in ("true", "false")),
    {"annotations": {names.HOLD: format_instant(s.START + s.minutes(15))}},
    {"taints": []},
    {"unschedulable": True},
    {"unschedulable": False},
    {"pool": "other"},
    {"labels": {"image": "v2"}},
    *({"status": {"conditions": [{"type": "Ready", "status": status}]}} for status in ("Unknown", "True")),
)
steps = st.one_of(
    st.builds(lambda at, name: [on_node(at, name), s.stop_kubelet(at, name)], moments, node_names),
    st.builds(lambda at, name: [on_node(at, name), s.delete(at, "Node", name)], moments, node_names),
    st.builds(lambda at, name, spec: [s.apply(at, s.policy(name, **spec))], moments, one_of("web", "other"), settings),
    st.builds(lambda at: [s.apply(at, s.policy()), s.delete(at, "DisruptionPolicy", "web")], moments),
    st.builds(lambda at, app, spec: [s.apply(at, s.pdb(f"{app}-2", app, **spec))], moments, apps, pdb_specs),
    st.builds(lambda at, n: [s.apply(at, s.deployment("extra", n, cpu="1", **_KEEP_UP))], moments, st.integers(0, 4)),
    st.builds(lambda at, name: [s.apply(at, s.pod(f"late-{name}-{at}", name, app="api"))], moments, node_names),
    st.builds(lambda at, length: [s.stop_controller(at, length)], moments, one_of("1s", "4m")),
)


thrifty_settings = some(
    podRules=pod_rules,
    consolidationPolicy=one_of("Balanced"),
    consolidationGracePeriod=one_of("1m"),
    workloadCooldown=one_of("5m"),
    ignoreJobsShorterThan=one_of("5m"),
    minSavings=one_of("20%"),
    minDrainTime=one_of("2m"),
    terminationGracePeriod=one_of("3m"),
    budgets=one_of([]),
    maxDisrupted=one_of("100%"),
)


def scenarios():
    """The parts and the keywords to give to `simulate`."""
    return incidents() | consolidations()


@st.composite
def consolidations(draw):
    """Among all that can stop it, consolidation seldom gets a turn. Here it starts at once, and is then disturbed."""
    parts = [s.policy(consolidateAfter=draw(one_of("0s", "30s")), offerings=SIZES, **draw(thrifty_settings))]
    for name in NODES:
        cpus = draw(one_of([2.5], [0.5], [1, 1], [0.3, 1.5, 1.5]))
        each = {"app": draw(apps), "stop_after": draw(one_of("1s", None)), "start_after": "5s"}
        parts += loaded(name, *cpus, kind=draw(one_of(MEDIUM, LARGE)), each=each)
    if draw(st.booleans()):
        parts.append(s.daemon_set("logs", cpu="100m", **_KEEP_UP))
    parts += [step for group in draw(st.lists(steps, max_size=3)) for step in group]
    early = st.integers(0, 240).map(lambda n: f"{n}s")
    changes = draw(st.lists(st.tuples(early, node_names, node_changes), max_size=3))
    parts += [on_node(at, name, **change) for at, name, change in changes]
    parts += draw(st.lists(st.builds(s.stop_controller, early, one_of("1s", "2m")), max_size=1))
    sold_out = one_of([{"instanceType": "m"}], [{"instanceType": "small"}])
    return parts, draw(some(launchTime=one_of("20s", "20s", "Never"), autoscale=st.booleans(), soldOut=sold_out))


@st.composite
def incidents(draw):
    parts = [s.policy(**draw(settings))]
    for name in NODES:
        labels = {"image": draw(one_of("v1", "v2")), names.INSTANCE_TYPE: "medium"}
        parts.append(s.node(name, age=draw(one_of(None, "5m", "3h")), labels=labels))
    for app, kind in zip(APPS, (s.deployment, s.stateful_set, s.deployment), strict=True):
        parts.append(kind(app, draw(st.integers(0, 3)), **draw(pod_options)))
        if draw(st.booleans()):
            parts.append(s.pdb(app, **draw(pdb_specs)))
    if draw(st.booleans()):
        parts.append(s.daemon_set("logs", **_KEEP_UP))
    if draw(st.booleans()):
        parts += [s.pod("solo", "a", owner=None, claim="data", **draw(pod_options)), *s.volume("data", "a")]
    if draw(st.booleans()):
        parts.append(s.deployment("pinned", nodeName="b", **_KEEP_UP))
    parts += [step for group in draw(st.lists(steps, min_size=2, max_size=6)) for step in group]
    changes = draw(st.lists(st.tuples(moments, node_names, node_changes), min_size=3, max_size=10))
    parts += [on_node(at, name, **change) for at, name, change in changes]
    sold_out = one_of([], [{"instanceType": "m"}])
    world = some(
        soldOut=sold_out,
        launchTime=one_of("20s", "11m", "Never"),
        autoscale=st.booleans(),
        apiClockSkew=one_of("-20s", "20s"),
    )
    return parts, draw(world)
