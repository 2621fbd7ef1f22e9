"""Each way to an outage: `explain` says what would have prevented it, and with that done the incident has none."""

from typing import NamedTuple

import pytest

from drainlog.audit import advice
from drainlog.audit.explain import prevention
from drainlog.model import names
from drainlog.model.rows import PodDisruptionRow, ShortfallRow
from drainlog.state.shortfalls import ZERO_READY
from drainlog.store import states
from tests import scenario as s
from tests.audit import remedies as r
from tests.audit.applying import Cluster, unprinted
from tests.audit.remedies import EVICTING, GUARD, ONE_DOWN, SURGING, by_hand, cluster, members, on_pods, web
from tests.audit.test_explain import asking, numbers, recorded  # noqa: F401
from tests.recorded import incident_database, store


class Incident(NamedTuple):
    cluster: list
    ways: dict[str, list]  # by their whole text, in order
    unavoidable: str = ""


def apart(size=2, kind="Deployment"):
    """The further replica comes later, once `a` is no longer the only open node, and shuns the first."""
    term = {"topologyKey": names.HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}
    shun = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return [r.scaled(size, kind), on_pods(kind, affinity=shun)]


def slow(start_after, **options):
    return s.deployment("web", start_after=start_after, **options)


def deadline(period, at="5m"):
    """It takes the place of the request that the incident has at that time."""
    return s.drain(at, "a", period)


def interrupted(*more, **spec):
    notice = s.patch("5m", "Node", "a", spec={"taints": [{"key": names.SPOT_TAINT, "effect": "NoSchedule"}]})
    return cluster(*more, notice, s.stop_kubelet("7m", "a"), provider=None, **spec)


def own(name, node, owner="StatefulSet", **options):
    return s.pod(name, node, app="web", owner=owner, **{"start_after": "30s"} | options)


def kubectl(*pods):
    return [s.evict("5m", name) for name in pods]


FIRST, IN_TURN = ", so that a second pod starts first", ", so that they move one by one"
SECOND, GUARDED = "run a second replica on another node", " under a PDB with maxUnavailable: 1"
SPREAD, AS_SET = "spread its pods over several nodes", "run it as a StatefulSet with two replicas on different nodes"
SURGE, ROOM = "set action: Surge in the pod rule all", "keep room for it on another node"
ROLL, SHARE = "give its Deployment a RollingUpdate strategy with a maxSurge", "move its data to a ReadWriteMany claim"
OURS, HEED = "have drainlog drain the node", "give the node a policy in mode Manage with interruption: {}"
NO_SECOND = "no second pod could run: no Deployment owns it"
TWO, TWO_MEMBERS = apart(), apart(kind="StatefulSet")
TO_SET = [r.remove("Deployment", "web"), members(2), *TWO_MEMBERS]
UNMARKED = on_pods(annotations={names.ON_DRAIN: None})
SMALL, LARGE = (r.edit("Node", "b", status={"allocatable": {"cpu": cpu}}) for cpu in (1, 4))
ON_B = own("web-9", "b")

# fmt: off
INCIDENTS = {
    "an Evict rule": Incident(by_hand(web(), **EVICTING), {SURGE + FIRST: [SURGING], SECOND + GUARDED: [*TWO, GUARD]}),
    "an Evict rule, and two pods": Incident(by_hand(web(2), **EVICTING), {
        SURGE + IN_TURN: [SURGING], "give them a PDB with maxUnavailable: 1": [GUARD], SPREAD + GUARDED: [*TWO, GUARD],
    }),
    "an Evict rule, and a PDB that allows all": Incident(by_hand(web(2), s.pdb("web", minAvailable=0), **EVICTING), {
        SURGE + IN_TURN: [SURGING],
        "set maxUnavailable: 1 on PDB default/web in place of minAvailable": [ONE_DOWN],
        SPREAD: TWO,
    }),
    "an Evict annotation": Incident(by_hand(web(annotations=s.EVICT)), {
        f"take the annotation {names.ON_DRAIN} off its pods{FIRST}": [UNMARKED], SECOND + GUARDED: [*TWO, GUARD],
    }),
    "the rule and the annotation": Incident(by_hand(web(annotations=s.EVICT), **EVICTING), {
        f"{SURGE} and take the annotation {names.ON_DRAIN} off its pods{FIRST}": [SURGING, UNMARKED],
        SECOND + GUARDED: [*TWO, GUARD],
    }),
    "a pod that is skipped": Incident(r.drifted(
        web(labels={names.CLUSTER_API_DRAIN: "skip"}), r.on_node({names.HOLD: "true"}),
        s.annotate("5m", "a", {names.HOLD: None}),
    ), {
        f"take the label {names.CLUSTER_API_DRAIN} off its pods{FIRST}": [
            on_pods(labels={names.CLUSTER_API_DRAIN: None}),
        ],
        SECOND: [*TWO, r.third()],
    }),
    "a sole StatefulSet pod": Incident(by_hand(members(1)), {SECOND: TWO_MEMBERS}, NO_SECOND),
    **{
        name: Incident(by_hand(web(strategy=strategy)), {ROLL + FIRST: [r.ROLLING], SECOND: TWO})
        for name, strategy in (("Recreate", "Recreate"), ("maxSurge 0", {"maxSurge": 0, "maxUnavailable": 1}))
    },
    "a claim for one node": Incident(by_hand(web(claim="data", strategy="Recreate"), *r.claim("ReadWriteOnce")), {
        f"{SHARE} and {ROLL}{FIRST}": [*r.claim("ReadWriteMany"), r.ROLLING], AS_SET: TO_SET,
    }),
    "a Deployment's local volume": Incident(by_hand(web(claim="data"), *s.local_volume()), {
        SHARE + FIRST: [r.NETWORKED, r.edit("PersistentVolumeClaim", "data", spec={"accessModes": ["ReadWriteMany"]})],
        AS_SET: TO_SET,
    }),
    "a StatefulSet's local volumes": Incident(by_hand(
        *s.local_volume(), own("web-0", "a", claim="data"), own("web-1", "a", claim="data"),
    ), {SPREAD: [r.remove("Pod", "web-1"), ON_B]}, "its claim data is a local volume"),
    "a pinned pod": Incident(by_hand(web(nodeSelector={names.HOSTNAME: "a"})), {
        f"stop pinning its pods to one node{FIRST}": [on_pods(nodeSelector=None)],
        f"stop pinning its pods to one node and {SECOND}": [on_pods(nodeSelector=None), *TWO],
    }),
    "a deadline, and do-not-disrupt": Incident(by_hand(web(annotations=s.DO_NOT_DISRUPT), deadline="10m"), {
        f"take {names.DO_NOT_DISRUPT} off its pods{FIRST}": [on_pods(annotations={names.DO_NOT_DISRUPT: None})],
        SECOND: TWO,
    }),
    "a deadline, and a PDB that allows none": Incident(
        by_hand(members(2), s.pdb("web", maxUnavailable=0), deadline="10m"),
        {f"set maxUnavailable: 1 on PDB default/web{IN_TURN}": [ONE_DOWN], SPREAD: TWO_MEMBERS},
    ),
    "a deadline, and two PDBs": Incident(by_hand(web(2), GUARD, s.pdb("x", "web", minAvailable=1), deadline="10m"), {
        f"set maxUnavailable: 1 on PDB default/web and delete its other PDBs{IN_TURN}": [
            r.remove("PodDisruptionBudget", "x"),
        ],
        SPREAD: TWO,
    }),
    "a deadline before the second pod is Ready": Incident(by_hand(slow("3m"), deadline="2m"), {
        f"give the drain a deadline of 4m{FIRST}": [deadline("4m")], SECOND: TWO,
    }),
    "a deadline before the last pod's turn": Incident(by_hand(members(3), deadline="1m"), {
        f"give the drain a deadline of 4m{IN_TURN}": [deadline("4m")],
        SPREAD: [*apart(3, "StatefulSet"), r.third()],
    }),
    "a deadline, and a start that outlasts the surge": Incident(cluster(slow("12m"), deadline("20m", "15m")), {
        f"give its pods a Surge rule with a timeout of 13m{FIRST}": [
            r.setting(podRules=[r.rule("Surge", timeout="13m")]),
        ],
        SECOND: TWO,
    }),
    "a deadline, and no room": Incident(by_hand(web(cpu=2), SMALL, deadline="5m"), {
        f"{ROOM} and see that a new pod is Ready before the deadline{FIRST}": [LARGE],
        f"{ROOM} and {SECOND}": [LARGE, *TWO],
    }),
    "a deadline, and a quota": Incident(by_hand(web(), s.quota(1), deadline="5m"), {
        f"see that a new pod is Ready before the deadline{FIRST}": [s.quota(9)],
        SECOND: [*TWO, s.quota(2)],
    }),
    "a deadline, and a new pod that is never Ready": Incident(
        by_hand(own("web-0", "a", "Deployment", start_after="Never"), deadline="5m"), {
            f"see that a new pod is Ready before the deadline{FIRST}": [own("web-0", "a", "Deployment")],
            SECOND: [own("web-1", "b", "Deployment")],
        },
    ),
    "a deadline, and a sibling that is down": Incident(
        by_hand(own("web-0", "a"), ON_B | {"status": r.unready("1h")}, deadline="20m"),
        {"keep its other pods Ready on other nodes": [ON_B | {"status": None}]}, NO_SECOND,
    ),
    "an interruption that is too short": Incident(
        interrupted(slow("3m"), interruption={}), {SECOND: TWO},
        "its pods need 3m35s to move, and an interruption leaves less",
    ),
    "an interruption that a grace period uses up": Incident(
        interrupted(web(grace=120), interruption={}, **EVICTING), {SECOND: TWO},
        "its pods need 2m35s to move, and an interruption leaves less",
    ),
    "an interruption that nothing heeds": Incident(interrupted(web()), {
        HEED + FIRST: [r.setting(interruption={})], SECOND: TWO,
    }),
    "another drainer": Incident(cluster(own("web-0", "a", "Deployment"), *kubectl("web-0")), {
        OURS + FIRST: [deadline("true")], SECOND + GUARDED: [own("web-1", "b", "Deployment"), GUARD],
    }),
    "another drainer, on two nodes at once": Incident(cluster(own("web-0", "a"), ON_B, *kubectl("web-0", "web-9")), {
        OURS + IN_TURN: [deadline("true"), s.drain("5m", "b"), r.third()],
        "give them a PDB with maxUnavailable: 1": [GUARD],
        f"run one more replica on another node{GUARDED}": [r.third(), own("web-2", "c"), GUARD],
    }),
    "a node that is deleted": Incident(cluster(web(), s.delete("5m", "Node", "a")), {
        OURS + FIRST: [s.drain("5m", "a", terminate=True)], SECOND: TWO,
    }),
    "a node that fails": Incident(
        cluster(web(), s.stop_kubelet("5m", "a")), {SECOND: TWO}, "its node a failed with no notice",
    ),
    "a node that fails, and no room": Incident(
        cluster(web(cpu=2), SMALL, s.stop_kubelet("5m", "a")), {f"{ROOM} and {SECOND}": [LARGE, *TWO]},
        "its node a failed with no notice",
    ),
    "a NoExecute taint": Incident(
        cluster(web(), s.patch("5m", "Node", "a", spec={"taints": [{"key": "x", "effect": "NoExecute"}]})),
        {SECOND: TWO}, "something else ended its pod (taint-evicted)",
    ),
}
# fmt: on
NOTHING = "Nothing would have prevented it: its pods belong to their nodes, and cannot move."
NOT_OURS = "No drain, eviction or lost node caused it, so nothing in drainlog would have prevented it."
UNKNOWN = "The log does not show the time before it, so what would have prevented it is not known."
MORE = "2 more workloads went down; explain each, such as statefulset/default/db3."


@pytest.fixture(scope="module")
async def url(postgres):
    async with incident_database(postgres, "prevented") as url:
        yield url


def text_of(incident):
    lead = f"No drain could have kept it up, since {incident.unavoidable}. " if incident.unavoidable else ""
    return f"{lead}To prevent that, {', or '.join(incident.ways)}."


@pytest.mark.parametrize("incident", INCIDENTS.values(), ids=INCIDENTS)
async def test_the_pod_the_workload_and_the_node_say_what_would_have_prevented_it(url, incident):
    run, name = Cluster(incident.cluster).run("1h"), f"run-{next(numbers)}"
    await store(run, url, name)
    pod = next(row for row in run.rows(PodDisruptionRow) if row.node == "a")
    for subject in (pod.workload, f"pod/default/{pod.pod}", "node/a"):
        lead, _, text = (await asking(url, name)(subject))["Prevention"].partition(". ")
        assert lead.startswith(f"{pod.workload} was down for ")
        assert text == text_of(incident)


@pytest.mark.parametrize(
    ("incident", "changes"),
    [
        pytest.param(incident, changes, id=f"{name}: {way}")
        for name, incident in INCIDENTS.items()
        for way, changes in incident.ways.items()
    ],
)
def test_with_that_done_the_pod_still_leaves_and_there_is_no_outage(incident, changes):
    replaced = {change["at"] for change in changes if "at" in change}
    run = Cluster([*(part for part in incident.cluster if part.get("at") not in replaced), *changes]).run("1h")
    assert any(row.node == "a" for row in run.rows(PodDisruptionRow))
    assert (run.summary.zero_ready_seconds, [row for row in run.rows(ShortfallRow) if row.kind == ZERO_READY]) == (
        0,
        [],
    )


async def test_it_says_so_where_nothing_would_have_helped_or_the_log_cannot_tell(recorded):  # noqa: F811
    nodes = s.policy(), s.node("a"), s.node("b", None)
    ask = await recorded(*nodes, own("web-0", "a"), s.delete("5m", "Pod", "web-0"))
    assert (await ask("statefulset/default/web"))["Prevention"].endswith(NOT_OURS)
    assert "Prevention" not in await ask("node/a")

    ask = await recorded(*nodes, own("web-0", "a", "DaemonSet"), s.evict("5m", "web-0"))
    assert (await ask("daemonset/default/web"))["Prevention"].endswith(NOTHING)

    ask = await recorded(*nodes, own("web-0", "a"), s.drain("5m", "a"), s.apply("30m", s.node("c")), pruned_to="20m")
    assert (await ask("statefulset/default/web"))["Prevention"].endswith(UNKNOWN)


async def test_no_cause_is_ruled_out_that_the_log_could_not_see(recorded):  # noqa: F811
    parts = s.node("a"), s.node("b"), own("web-0", "a", start_after="20m", grace=0), s.delete("5m", "Pod", "web-0")
    ask = await recorded(*parts, s.stop_controller("4m", "10m"), duration="30m")
    assert (await ask("statefulset/default/web"))["Prevention"].endswith(UNKNOWN)
    ask = await recorded(*parts, s.delete("5m", "Node", "a"))
    assert "its node a failed with no notice" in (await ask("statefulset/default/web"))["Prevention"]


async def test_a_second_outage_is_not_put_down_to_the_first(recorded):  # noqa: F811
    twice = s.evict("1m", "web-0"), s.evict("1m40s", "web-0")  # the first successor is never Ready
    ask = await recorded(s.node("a"), own("web-0", "a"), *twice, s.stop_kubelet("5m", "a"))
    assert "its node a failed with no notice" in (await ask("statefulset/default/web"))["Prevention"]


async def test_only_what_went_down_by_then_is_told_and_a_node_tells_the_longest_outages(recorded):  # noqa: F811
    sole = [s.pod(f"db{n}-0", "a", app=f"db{n}", owner="StatefulSet", start_after=f"{9 - n}m") for n in range(5)]
    ask = await recorded(s.policy(), s.node("a"), s.node("b"), sole, own("web", "a", "Deployment"), s.drain("5m", "a"))
    told = [detail.text for detail in (await ask("node/a"))[...].details if detail.label == "Prevention"]
    assert [text.split()[0][-3:] for text in told[:3]] + told[3:] == ["db0", "db1", "db2", MORE]
    for spared in (await ask("pod/default/web"), await ask("deployment/default/web"), await ask("node/a", "4m")):
        assert "Prevention" not in spared


async def test_a_node_with_many_outages_takes_one_fold(recorded, monkeypatch):  # noqa: F811
    """Each is still judged by its own moment: `db1` gets a PDB after `db0` has gone."""
    sole = [s.pod(f"db{n}-0", "a", app=f"db{n}", owner="StatefulSet", start_after=f"{3 - n}m") for n in range(3)]
    steps = [s.evict(f"{10 * n + 5}m", f"db{n}-0") for n in range(3)]
    steps += [s.apply("10m", s.pdb("db1", maxUnavailable=1))]
    ask = await recorded(s.node("a"), s.node("b"), sole, steps, duration="1h")
    folded = []
    monkeypatch.setattr(prevention, "nearest_state", lambda *a, read=states.nearest_state: folded.append(a) or read(*a))

    async def told():
        return [detail.text for detail in (await ask("node/a"))[...].details if detail.label == "Prevention"]

    assert [GUARDED in text for text in await told()] == [True, False, True]
    assert len(folded) == 1
    monkeypatch.setattr(prevention, "_REACH", 1)
    assert (await told())[1:] == ["2 more workloads went down; explain each, such as statefulset/default/db1."]


@pytest.mark.parametrize(("removed_at", "lacks_room"), [("1m", False), ("30m", True)])
async def test_pods_of_other_workloads_take_up_room_though_their_events_are_skimmed(recorded, removed_at, lacks_room):  # noqa: F811
    big, gone = s.pod("big", "b", cpu=3, owner=None), s.delete(removed_at, "Pod", "big")
    parts = s.node("a", cpu=4), s.node("b", cpu=4), own("web-0", "a", cpu=2), big, gone, s.stop_kubelet("5m", "a")
    ask = await recorded(*parts, duration="20m")
    assert (ROOM in (await ask("statefulset/default/web"))["Prevention"]) == lacks_room


def test_all_advice_is_tried_here_or_on_a_finding_of_lint():
    lints = (
        fix for case in r.CASES if case.code == "pdb-never-allows" for fix in Cluster(case.cluster).fixes(case.code)
    )
    texts = [*map(text_of, INCIDENTS.values()), *lints, NOTHING, NOT_OURS, UNKNOWN, MORE, "x was down for 1s from now"]
    assert unprinted(texts, advice, prevention) == []
