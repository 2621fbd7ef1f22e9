"""For each blocker with a remedy: a cluster in which it holds the node `a` at 20m, and each remedy as a change then.

`status`, `explain`, `plan`, `rollout status`, the console and notifications all print these.
"""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import asdict, replace

from drainlog.model import actions, names
from drainlog.model.facts import Kind, NodePoolFact, PdbFact, PodFact, PolicyFileFact
from drainlog.model.inputs import ClockSkew, Lifelines, Outcome, Result, WatchLost, WatchSynced
from drainlog.model.policy import Mode
from drainlog.model.rows import DrainRow, RolloutRow
from drainlog.rules import node as node_rules
from drainlog.sim.machines import Machines
from tests import scenario as s
from tests.audit import remedies as r
from tests.audit.remedies import (
    NEW,
    OLD,
    ONE_FOR_ONE,
    WEBHOOK,
    by_hand,
    cluster,
    drifted,
    edit,
    gone,
    on_node,
    remove,
    serve,
    setting,
    third,
)
from tests.planner.pools import LARGE, MEDIUM, SIZES, loaded
from tests.rules.incidents import REPAIR, UNLIMITED, readiness
from tests.rules.test_commands import IN_TURN
from tests.rules.test_guard import KARPENTERS_TAINT, deleting
from tests.rules.test_launches import FUSE, GPU, karpenters
from tests.rules.test_missing import control_plane
from tests.rules.test_preferences import apart, spread, zoned

NOW = "20m"
WAIT = []  # the one remedy that changes nothing


def drained(run):
    return not r.stuck(run)


class Held(NamedTuple):
    kind: str
    cluster: list
    remedies: dict[str, list]  # by words of the remedy
    goal: Callable = drained  # which a change reaches by `soon`, and waiting does not
    soon: str = "40m"
    waited: str = "3h"  # by when waiting has reached it, if that is a remedy


def in_service(run):
    return "a" in run.nodes and not run.nodes["a"].closed


def emptied(run):
    return not run.cluster.pods_on("a")


def settled(run):
    """Whether the node has gone, or is back in service with no drain open."""
    return gone(run) or (in_service(run) and all(row.ended_at for row in run.rows(DrainRow)))


def do(action, at=NOW):
    return {"at": at, "do": action}


def scenario(**spec):
    return serve(scenario=spec)


def answers(action, cause, result=Result.REFUSED, until=None):
    """The API server or the provider gives this answer until it is `MENDED`, which it may be by itself."""

    def begin(simulation):
        real, fault = simulation.api._answer, Outcome(result, cause=cause, message="no") if cause else Outcome(result)
        simulation.api._answer = lambda asked, pod: fault if isinstance(asked, action) else real(asked, pod)

    return [do(begin, "0s"), *([do(MENDED["do"], until)] if until else [])]


def restart(mode="Manage", **flags):
    def action(simulation):
        simulation.flags |= flags
        simulation.controller.mode = Mode(mode)
        simulation.controller.stop(1000)

    return do(action)


def tell(event, at=NOW):
    return do(lambda simulation: simulation.controller._inbox.append(event), at)


def alter(kind, name, at=NOW, **fields):
    """Changes what no manifest can say."""

    def action(simulation):
        cluster = simulation.world.cluster
        cluster.put(replace(next(fact for fact in cluster.of(kind).values() if fact.name == name), **fields))

    return do(action, at)


def groups(**fields):
    def action(simulation):
        for group in simulation.world.groups.by_name.values():
            group.spec = replace(group.spec, **fields)

    return do(action)


def grouped(*more, launch="60s", size=(), **spec):
    group = {"name": "g", "matchLabels": {"pool": "web"}, **dict(size)}
    return drifted(*more, scenario(groups=[group], launchTime=launch), **{"provider": AWS, "rollout": TWIN} | spec)


def failing(simulation):
    def decide(state, node, ctx, real=node_rules._decide):
        if node.name == "a":
            raise ZeroDivisionError
        return real(state, node, ctx)

    simulation.patched.setattr(node_rules, "_decide", decide)


def launching(**fields):
    """New machines have these fields from now on, as by a new template."""

    def action(simulation):
        def launch(machines, key, node):
            LAUNCH(machines, key, replace(node, **{name: make(node) for name, make in fields.items()}))

        simulation.patched.setattr(Machines, "launch", launch)

    return action


def resume(name="web"):
    return s.manifest("v1", "Namespace", "kube-system", {"annotations": {names.RESUMED: f"{name}=1", names.PAUSED: ""}})


def on_pod(name="web", annotations=None, labels=None):
    return edit("Pod", name, metadata={"annotations": annotations or {}, "labels": labels or {}})


def ready(name, status="True"):
    return edit("Pod", name, status={"phase": "Running", "conditions": [{"type": "Ready", "status": status}]})


def member(number, node="a", owner="StatefulSet", **options):
    return s.pod(f"web-{number}", node, app="web", owner=owner, **options)


def consolidated(*more, **spec):
    """All of `a` fits on `b`, which stays."""
    nodes = loaded("a", kind=MEDIUM), loaded("b", 1, kind=MEDIUM, annotations=s.DO_NOT_DISRUPT)
    return [
        s.policy(**{"consolidateAfter": "30s", "offerings": [MEDIUM]} | WEBHOOK | spec),
        *nodes[0],
        *nodes[1],
        *more,
    ]


def behind(*more, first=(), **spec):
    """The older node `first` goes before `a`, and its pod takes an hour to stop."""
    slow = first or [SLOW]
    return drifted(s.node("first", age="40d", labels=OLD), *slow, P, *held_until("5s"), *more, **spec)


def windowed(*more, **spec):
    return drifted(P, *more, windows=[{"schedule": "0 2 * * *", "duration": "1h"}], **spec)


def watched(simulation):
    """Makes the NodePool one in the cluster, which is Karpenter's, in place of a file of drainlog's."""
    cluster = simulation.world.cluster
    cluster.remove(pool := next(iter(cluster.of(PolicyFileFact).values())))
    cluster.put(NodePoolFact(**asdict(pool) | {"uid": "pool"}))


def pinning(pinned, at=NOW):
    """Only a pod's managedFields show that its owner has set its node."""

    def action(simulation):
        pod = simulation.world.cluster.named(PodFact, "default/web")
        simulation.world.cluster.put(replace(pod, needs=replace(pod.needs, pinned=pinned)))

    return do(action, at)


def without_status(simulation):
    """The simulator would give the PDB a status at once, so only drainlog is told."""
    pdb = simulation.world.cluster.named(PdbFact, "default/web")
    simulation.controller._inbox.append(replace(pdb, stale=True, allowed=0))


def held_until(at):
    return on_node({names.HOLD: "true"}), s.annotate(at, "a", {names.HOLD: None})


def nobodys(*more):
    """A node of Karpenter's that has no DisruptionPolicy."""
    claimed = s.node("a", None, labels={names.NODE_POOL: "mixed"}), s.node_claim("c", "a")
    return [r.node_pool(), *claimed, s.node("b", None), P, do(watched, "0s"), *more]


LAUNCH, AWS, TWIN = Machines.launch, {"type": "AWSAutoScaling"}, {"replace": "OneForOne"}
MENDED = do(lambda simulation: vars(simulation.api).pop("_answer", None))
P, BIG = s.pod("web", "a"), s.pod("web", "a", cpu=3)
SLOW = s.pod("slow", "first", grace=3600, affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
    "nodeSelectorTerms": [{"matchExpressions": [{"key": names.HOSTNAME, "operator": "NotIn", "values": ["a"]}]}],
}}})  # fmt: skip
FULL, ROOM = s.pod("filler", "b", cpu=3), third(None)
ASKED, AS_NEEDED = [on_node({names.DRAIN: "true"})], [setting(rollout={"replace": "AsNeeded"})]
SAFE, OWN_PROVIDER = [on_pod(annotations={names.SAFE_TO_EVICT: "true"})], [setting(**WEBHOOK)]
BY_KARPENTER = [remove("Node", "a")]  # the simulator has no Karpenter to do it
DOWN = member(1, "b", status=r.unready("1h"))
BROKEN = s.pod("broken", "first", owner="StatefulSet", start_after="Never")
TWIN_POD = s.pod("web-2", "b", app="web", owner="Deployment", annotations=s.EVICT)
NEVER = [P, s.pdb("web", minAvailable=1)]
UNGUARDED = [remove("PodDisruptionBudget", "web")]
HOOK = {"name": "backup", "before": "Drain", "timeout": "9h"}
PAUSE = s.manifest("v1", "Namespace", "kube-system", {"annotations": {names.PAUSED: "web"}})
OFF = {"key": names.OUT_OF_SERVICE_TAINT, "effect": "NoExecute"}
STARTING = {"key": "node.cilium.io/agent-not-ready", "effect": "NoSchedule"}
TAINTED = {"key": names.DISRUPTED_TAINT, "effect": "NoSchedule"}
PG = s.pod("pg-0", "a", app="pg", owner="StatefulSet", cpu=3), tell(Lifelines(("default/pg-0",)), "1s")
NO_PLUGIN = launching(name=lambda _: "new", allocatable=lambda node: node.allocatable | {FUSE: 0})
TRAINING = s.pod("train", "a", containers=[{"name": "main", "resources": {"requests": {GPU: 1, FUSE: 1}}}])
TYPED = edit("Node", "a", metadata={"labels": {names.INSTANCE_TYPE: "m"}})
ZONE_A = [edit("Node", "a", metadata={"labels": {names.ZONE: "z"}})]


def preferring(**wish):
    """Two pods of `web` that would rather not be together, as they would be on `b`."""
    kept = edit("Node", "b", metadata={"annotations": s.DO_NOT_DISRUPT})
    return [
        s.policy(consolidateAfter="30s", **WEBHOOK),
        *zoned("a", "b"),
        kept,
        s.deployment("web", 2, cpu="100m", **wish),
    ]


# fmt: off
CASES = [
    Held("mode", by_hand(P, serve(mode="guard")), {"--mode manage": [restart()]}),
    Held("mode", by_hand(P, serve(only=["b"])), {"run `drainlog serve`": [restart(only=())]}),
    Held("mode", by_hand(P, mode="Guard"), {"mode to Manage": [setting(mode="Manage")]}),
    Held("mode", nobodys(s.drain("5m", "a")), {
        "leave it to Karpenter": BY_KARPENTER, "write a DisruptionPolicy": [s.policy("mixed", nodePool="mixed")],
    }),
    Held("mode", by_hand(P, alter(PolicyFileFact, "web", "1m", error="no")), {
        "mend the policy": [alter(PolicyFileFact, "web", error=None)],
    }),
    Held("mode", by_hand(P, s.policy("all", nodeSelector={})), {"narrow one": [s.policy("all")]}),
    Held("in-turn", cluster(
        P, s.node("first"), SLOW,
        s.annotate("1m", "first", IN_TURN), s.annotate("2m", "a", IN_TURN),
    ), {"wait": WAIT, "start it now": [on_node({names.IN_TURN: None})]}),
    Held("node-do-not-disrupt", drifted(on_node(s.DO_NOT_DISRUPT)), {
        "off the node": [on_node({names.DO_NOT_DISRUPT: None})],
    }),
    Held("hold", drifted(on_node({names.HOLD: "true"})), {"hold a --off": [on_node({names.HOLD: None})]}),
    Held("volume", by_hand(*s.volume("data", "a")), {"the CSI driver": [remove("VolumeAttachment", "va-data")]}),
    Held("admission", by_hand(P, *answers(actions.Evict, "admission")), {
        "mend the webhook": [MENDED], "exempt": [MENDED],
    }),
    Held("error", by_hand(P, *answers(actions.Evict, "error", Result.ERROR)), {"mend the cause": [MENDED]}),
    Held("unseen-pdb", by_hand(P, *answers(actions.Evict, "pdb")), {"look for that PDB": [MENDED]}),
    Held("provider", drifted(*answers(actions.Terminate, "provider")), {"look into": [MENDED]}, gone),
    Held("not-terminated", drifted(*answers(actions.Terminate, "", Result.OK)), {
        "look into the provider": [MENDED], "kubectl delete node a": [remove("Node", "a")],
    }, gone),
    *(
        Held(kind, grouped(*answers(actions.CheckGroup, kind)), {
            "mend that": [MENDED],
            "another provider": [s.policy("other", desiredNode={"matchLabels": NEW}, **WEBHOOK),
                                 edit("Node", "a", metadata={"labels": {"pool": "other"}})],
        }, gone, "1h")
        for kind in ("no-group", "group-unsafe")
    ),
    Held("provider-access", grouped(*answers(actions.CheckGroup, "provider-access", Result.ERROR)), {
        "mend that": [MENDED],
    }),
    Held("throttled", grouped(*answers(actions.CheckGroup, "throttled", Result.ERROR, "1h")), {
        "wait": WAIT, "rate limit raised": [MENDED],
    }),
    Held("no-capacity", grouped(*answers(actions.Launch, "no-capacity", until="90m"), launchTimeout="1h"), {
        "wait": WAIT, "more instance types": [MENDED],
    }),
    Held("group-full", grouped(size={"maxSize": 2}), {"maximum size": [groups(maximum=3)]}, soon="1h"),
    Held("group-busy", grouped(
        s.node("first", age="40d", labels=OLD), SLOW, *held_until("1m"), size={"maxSize": 4}, **UNLIMITED,
    ), {"wait": WAIT, "maximum size": [groups(maximum=9)]}),
    Held("group-settling", grouped(
        s.node("first", age="40d", labels=OLD), s.apply("19m30s", resume()), PAUSE, *held_until("19m40s"), **UNLIMITED,
    ), {"wait": WAIT}, soon=NOW),
    Held("group-at-minimum", [
        s.policy(consolidateAfter="1m", provider=AWS), s.node("a"),
        scenario(groups=[{"name": "g", "matchLabels": {"pool": "web"}, "minSize": 1}]),
    ], {"minimum size": [groups(minimum=0)]}, soon="90m"),
    Held("bad-notice", cluster(on_node({names.INTERRUPT_AT: "soon"}), interruption={}), {
        "a time like": [on_node({names.INTERRUPT_AT: r.NOTICE})], "remove it": [on_node({names.INTERRUPT_AT: None})],
    }, lambda run: not any(node.deferral for node in run.state.nodes.values())),
    Held("bad-annotation", by_hand(deadline="soon"), {"true": ASKED, "30m": [on_node({names.DRAIN: "30m"})]}),
    Held("stale-watch", drifted(*held_until("2m"), tell(WatchLost(Kind.PV, "no"), "1m")), {
        "`watch lost`": [tell(WatchSynced(Kind.PV))], "mend the cause": [tell(WatchSynced(Kind.PV))],
    }),
    Held("clock-skew", by_hand(P, tell(ClockSkew(s.minutes(5)), "1m")), {"set the clocks right": [tell(ClockSkew(0))]}),
    Held("internal-error", by_hand(P, do(failing, "1m"), scenario(faults=True)), {
        "kubectl drain a": [r.CORDONED, s.evict(NOW, "web")],
    }, emptied),
    Held("surge-timeout", by_hand(member(0, owner="Deployment"), s.quota(1)), {"mend that": [s.quota(2)]}),
    Held("surge-timeout", by_hand(member(0, owner="Deployment", start_after="12m")), {
        "a Surge rule with a longer timeout": [setting(podRules=[r.rule("Surge", timeout="15m")])],
        "=Evict": [on_pod("web-0", s.EVICT)],
    }, soon="1h"),
    Held("replicas", by_hand(member(0), DOWN, member(2, "b")), {"other pods": [ready("web-1")]}),
    Held("last-ready", by_hand(member(0), DOWN), {"other pods": [ready("web-1")]}),
    Held("starting-pod", cluster(
        s.apply("17m", member(0, start_after="5m", status={"phase": "Pending"})), member(1, "b"),
        s.pdb("web", minAvailable=2), s.drain("18m", "a"), s.apply("25m", member(2, "b")),
    ), {"wait for it to start": WAIT}, soon=NOW),
    Held("wait-completed", by_hand(s.pod("web", "a", run_for="1h"), podRules=[r.rule("WaitCompleted")]), {
        "wait for it": WAIT, "delete the pod": [remove("Pod", "web")],
    }),
    Held("runs-to-completion", by_hand(s.pod("web", "a", owner="Job", run_for="1h")), {"wait": WAIT, "annotate": SAFE}),
    Held("no-owner", by_hand(s.pod("web", "a", owner=None)), {"annotate": SAFE}),
    Held("cooperate-timeout", by_hand(*r.OPERATED, podRules=[r.rule("Cooperate", timeout="5m")], cordon=False), {
        "operator's log": [remove("Pod", "db")], "cordon: false": [setting(cordon=None)],
    }),
    Held("paused", drifted(PAUSE), {"drainlog resume": [resume()]}),
    Held("paused", drifted(paused=True), {"take paused: true out": [setting(paused=None)]}),
    Held("soft-spread", preferring(**spread()), {
        "constraint away": [r.on_pods(topologySpreadConstraints=None)], "by hand": ASKED,
    }),
    Held("soft-anti-affinity", preferring(**apart()), {
        "anti-affinity away": [r.on_pods(affinity=None)], "by hand": ASKED,
    }),
    Held("headroom", consolidated(headroom="80%"), {"lower headroom": [setting(headroom="5%")]}),
    Held("move-price", [
        s.policy(consolidateAfter="30s", offerings=SIZES, movePrice="100%", **WEBHOOK), *loaded("a", 3.5, kind=LARGE),
    ], {"lower movePrice": [setting(movePrice="1%")]}),
    Held("only-pod", consolidated(member(0)), {
        "a second replica": [member(1, "b")], "annotate": [on_pod("web-0", {names.SAFE_TO_EVICT: "true"})],
    }),
    Held("foreign-controller", consolidated(s.pod("web", "a", owner="Database"), member(1, "b", "Database")), {
        "give it a PDB": [s.pdb("web", minAvailable=1)], "annotate": SAFE,
    }),
    Held("starting", consolidated(edit("Node", "a", spec={"taints": [STARTING]})), {
        "lifts the taint": [edit("Node", "a", spec={"taints": None})],
    }),
    Held("awaited", [
        s.policy(consolidateAfter="30s", **WEBHOOK), s.pod("train", owner=None),
        s.apply("15m", s.node("a", taints=[{"key": "gpu", "effect": "NoSchedule"}])),
    ], {"wait": WAIT, "--terminate": [on_node({names.DRAIN: "true", names.TERMINATE: "true"})]}, gone, "25m"),
    Held("min-nodes", drifted(minNodes=2), {
        "add a node": [third()], "lower minNodes": [setting(minNodes=1)], "OneForOne": [setting(**ONE_FOR_ONE)],
    }),
    Held("min-nodes", drifted(*ZONE_A, minNodesPerZone=1), {
        "add a node there": [s.node("c", labels=NEW | {names.ZONE: "z"})],
        "lower minNodesPerZone": [setting(minNodesPerZone=0)],
        "OneForOne": [setting(**ONE_FOR_ONE)],
    }),
    Held("cannot-launch", drifted(provider={"type": "DeleteNode"}, **ONE_FOR_ONE), {
        "a provider that launches": OWN_PROVIDER, "AsNeeded": AS_NEEDED,
    }),
    Held("no-twin", cluster(TYPED, desiredNode={"matchLabels": {names.INSTANCE_TYPE: "l"}}, **ONE_FOR_ONE), {
        "allow that type and zone": [setting(desiredNode={"matchLabels": {names.INSTANCE_TYPE: None} | NEW})],
        "AsNeeded": AS_NEEDED,
    }),
    Held("domain", behind(
        edit("Node", "first", metadata={"labels": {"rack": "1"}}),
        edit("Node", "a", metadata={"labels": {"rack": "2"}}),
        rollout={"oneDomainAtATime": "rack"}, budgets=[], maxDisrupted="100%",
    ), {"wait for those nodes": WAIT}),
    Held("canary-failed", behind(first=[BROKEN], rollout={"canary": 1}), {
        "an edit of the policy": [ready("broken"), setting(minNodes=1)],
        "`drainlog resume": [ready("broken"), resume()],
    }),
    Held("missing", behind(first=[BROKEN]), {
        "get their successors Ready": [ready("broken")],
        "drainlog resume web": [resume()],
    }),
    Held("missing", behind(first=[s.pod("x", "first", annotations={"sim.drainlog.dev/never-ready-on": "image=v2"})]), {
        "go back to what worked": [setting(desiredNode={"matchLabels": OLD})],
    }, lambda run: all(pod.ready for pod in run.pods.values())),
    Held("kept-replacement", behind(
        s.quota(2), do(launching(name=lambda _: "kept"), "0s"), do(launching(), "5m"),
        first=[s.pod("sole", "first", owner="Deployment")], podRules=[r.rule("Surge", timeout="17m")], **ONE_FOR_ONE,
    ), {
        "mend what cancelled": [s.quota(9)],
        "remove": [remove("Node", "kept")],
        "drainlog resume": [resume()],
    }),
    Held("second-blow", r.expired(
        member(0, start_after="Never"), member(1), terminationGracePeriod="10m",
    ), {"get the other pods": [ready("web-0")], "drainlog resume": [resume()]}),
    Held("force-cooldown", r.expired(
        s.node("first", age="40d"), s.pod("slow", "first", grace=600), terminationGracePeriod="1m", forceCooldown="1h",
        maxDisrupted=1,
    ), {"then wait": WAIT, "lower forceCooldown": [setting(forceCooldown="5m")]}),
    Held("hook", by_hand(hooks=[HOOK]), {
        f"annotate node a {names.HOOK_PREFIX}backup-": [on_node({names.HOOK_PREFIX + "backup": None})],
        "once its work is done": [on_node({names.HOOK_PREFIX + "backup": None})],
    }),
    Held("not-returned", cluster(
        s.annotate("1m", "a", {names.MAINTENANCE: "true"}), readiness("5m", "a", "False"),
        s.annotate("6m", "a", {names.MAINTENANCE: None}),
    ), {"bring the node back": [readiness(NOW, "a", "True")], "remove it": [remove("Node", "a")]}, settled),
    Held("not-ready", r.expired(readiness("1m", "a", "Unknown"), provider={"type": "DeleteNode"}, maxDisrupted=2), {
        "taint the node": [edit("Node", "a", spec={"taints": [TAINTED, OFF]})],
    }, gone),
    Held("no-provider", drifted(provider=None), {
        "kubectl delete node a": [remove("Node", "a")],
        "new image in place": [edit("Node", "a", metadata={"labels": NEW})],
        "a provider": OWN_PROVIDER,
    }, settled),
    Held("no-nodeclaim", drifted(provider={"type": "Karpenter"}), {
        "another provider": OWN_PROVIDER, "by hand": [remove("Node", "a")],
    }, gone),
    Held("bad-deadline", [s.policy(mode="Guard"), *deleting(deadline="soon"), s.node("b"), *NEVER], {
        "correct": [edit("NodeClaim", "claim-a", metadata={"annotations": {names.CLAIM_DEADLINE: r.NOTICE}})],
        "remove": [edit("NodeClaim", "claim-a", metadata={"annotations": {names.CLAIM_DEADLINE: None}})],
    }, lambda run: not any(row.kind == "bad-deadline" for row in run.state.nodes["a"].drain.blockers.values())),
    Held("guard-queue", [
        s.policy(mode="Guard", terminationGracePeriod="1h", maxDisrupted=1), s.node("b"), *NEVER,
        *deleting("a", "5h"), *deleting("first", "8h"), s.pod("slow", "first", grace=3600),
        s.pdb("slow", minAvailable=1),
    ], {"wait for the drains": WAIT, "raise maxDisrupted": [setting(maxDisrupted=2)]}, emptied, "25m"),
    Held("returning", by_hand(s.deployment("web", nodeName="a", stop_after="2s")), {
        "from pinning its pods": [r.on_pods(nodeName=None)],
        "=skip": [r.on_pods(labels={names.CLUSTER_API_DRAIN: "skip"})],
    }),
    Held("too-many-unhealthy", cluster(
        *r.old_nodes(3), readiness("1m", "a", "Unknown"), readiness("2m", "n0", "Unknown"), repair=REPAIR,
    ), {"find the common cause": [readiness(NOW, "n0", "True")]}, gone),
    Held("born-drifted", drifted(P, do(launching(labels=lambda node: node.labels | OLD), "0s"), **ONE_FOR_ONE), {
        "match desiredNode, then edit the policy": [do(launching()), setting(minNodes=1)],
    }, soon="1h"),
    Held("pending-pod", [
        s.policy(consolidateAfter="16m", **WEBHOOK), s.node("a"), s.node("b", None), s.pod("next", "a"),
        s.pod("web", "a", cpu=3, owner="StatefulSet", annotations=s.EVICT, stop_after="20s"),
        s.apply("16m25s", s.pod("filler", "b", cpu=3, owner=None)),
    ], {"make room for it": [ROOM]}, gone, "1h"),
    Held("quorum", [
        s.policy(budgets=[], maxDisrupted=3), *control_plane("a"), *control_plane("b", status=r.unready("1h")),
        s.annotate("1m", "a", {names.MAINTENANCE: "true"}), s.patch("1h", "Pod", "etcd-b", status=ready("")["status"]),
    ], {"wait for b": WAIT, "mend it": [ready("etcd-b")]}),
    Held("left-pool", behind(
        s.patch("10s", "Node", "a", metadata={"labels": {"pool": "x"}}),
        first=[s.pod("quick", "first", owner="StatefulSet", annotations=s.EVICT)],
    ), {
        "undo that change": [edit("Node", "a", metadata={"labels": {"pool": "web"}})], "drainlog resume": [resume()],
    }, lambda run: all(row.ended_at for row in run.rows(RolloutRow))),
    Held("detached", cluster(
        member(0, owner="Deployment", start_after="Never"), s.drain("1m", "a"), restart("Observe") | {"at": "2m"},
        s.drain("3m", "a", None),
    ), {
        "--mode manage": [restart()],
    }, lambda run: not any(pod.detached for pod in run.pods.values())),
    Held("phase", drifted(P, scenario(launchTime="5h"), launchTimeout="9h", **ONE_FOR_ONE), {
        "the provider's launch": [do(lambda sim: sim.world.cluster.put(*sim.world.machines.launched.values()))],
    }),
    Held("phase", cluster(s.pod("web", "a", grace=7200), s.drain("1m", "a")), {
        "drainlog explain node/a": [s.delete(NOW, "Pod", "web", gracePeriodSeconds=0)],
    }),
    Held("phase", drifted(s.drain("0s", "a")), {
        "give it back": [on_node({names.DRAIN: None})], "remove the machine": [remove("Node", "a")],
    }, gone),
    Held("phase", [s.policy(mode="Guard"), *deleting(), s.node("b")], {"what terminates it": BY_KARPENTER}, gone),
    Held("successor-room", by_hand(member(0, cpu=3), FULL), {"add room": [ROOM], "=Evict": [on_pod("web-0", s.EVICT)]}),
    Held("lifeline", by_hand(*PG, FULL), {"add room for it": [ROOM], "move it yourself": [remove("Pod", "pg-0")]}),
    Held("lifeline", by_hand(*PG, member(0, start_after="Never")), {
        "get the successor": [ready("web-0")], "drainlog resume": [resume("*")],
    }),
    Held("lifeline", by_hand(
        P, s.node("first"), s.pod("pg-0", "first", app="pg", owner="StatefulSet", start_after="Never"), PG[1],
        s.drain("1m", "first"),
    ), {"get its successor Ready": [ready("pg-0")], "drainlog resume": [resume("*")]}),
    Held("control-plane", drifted(edit("Node", "a", metadata={"labels": {names.CONTROL_PLANE[0]: ""}})), {
        "by hand": ASKED,
    }),
    Held("keep", drifted(s.pod("web", "a", labels={names.KEEP: "true"}), serve(keep=["default"])), {"by hand": ASKED}),
    Held("karpenter", [*karpenters(), edit("NodePool", "web", spec={"disruption": {"budgets": None}})], {
        "a budget of 0": [edit("NodePool", "web", spec={"disruption": {"budgets": [{"nodes": "0"}]}})],
    }),
    Held("local-volume", drifted(*s.local_volume()), {
        "delete the claim default/data": [remove("PersistentVolumeClaim", "data")],
        "discardLocalVolumes: true": [setting(discardLocalVolumes=True)],
    }, gone),
    Held("still-running", cluster(s.pod("web", "a", grace=3600), s.drain("1m", "a"), s.drain("2m", "a", "5m")), {
        "wait for it to stop": WAIT, "--terminate": [on_node({names.TERMINATE: "true"})],
    }),
    Held("device", [
        *karpenters(capacity={GPU: 1, "cpu": 4}, allocatable={"cpu": 4, GPU: 4, FUSE: 1}, launchTimeout="2h"), TRAINING,
        do(NO_PLUGIN, "0s"),
    ], {"the device plugin": [edit("Node", "new", status={"allocatable": {FUSE: 1}})]}),
    Held("limits", [*karpenters(), P, edit("NodePool", "web", spec={"limits": {"cpu": 4}})], {
        "raise the limits": [edit("NodePool", "web", spec={"limits": {"cpu": 64}})],
    }),
    Held("static-pool", [*karpenters(replicas=1), P], {
        # The simulator has no Karpenter to add that node.
        "raise its replicas by one": [edit("NodePool", "web", spec={"replicas": 2}), ROOM],
        "leave the node to Karpenter": BY_KARPENTER,
    }),
    Held("sold-out", drifted(
        BIG, FULL, scenario(soldOut=[{"instanceType": "m"}]),
        do(lambda sim: setattr(sim.world.machines, "sold_out", ()), "1h"), offerings=[s.offering()],
    ), {"wait": WAIT, "offerings of other types": [setting(offerings=[s.offering(), LARGE])]}),
    Held("pdb", by_hand(*NEVER), {"relax PDB default/web": [r.ONE_DOWN]}),
    Held("pdb", by_hand(*NEVER, s.pdb("too", "web", minAvailable=0), r.ONE_DOWN), {
        "only one PDB": [remove("PodDisruptionBudget", "too")],
    }),
    Held("pdb", by_hand(member(0, annotations=s.EVICT), DOWN, r.GUARD), {"other pods": [ready("web-1")]}),
    Held("pdb", by_hand(member(0, status=r.unready("1h")), DOWN, r.GUARD), {
        "AlwaysAllow": [r.budget(unhealthyPodEvictionPolicy="AlwaysAllow")],
    }),
    Held("pdb", by_hand(*(member(n, on, "Job", annotations=s.EVICT) for n, on in enumerate("ab")), r.GUARD), {
        "if that lasts, give PDB default/web a minAvailable": [r.budget(maxUnavailable=None, minAvailable=1)],
    }),
    Held("do-not-disrupt", by_hand(s.pod("web", "a", annotations=s.DO_NOT_DISRUPT)), {
        "off default/web": [on_pod(annotations={names.DO_NOT_DISRUPT: None})],
    }),
    Held("do-not-disrupt", by_hand(s.pod("web", "a", annotations={names.DISRUPT_WINDOW: r.WINDOW})), {
        "wait for the window": WAIT, "off default/web": [on_pod(annotations={names.DISRUPT_WINDOW: None})],
    }),
    Held("do-not-disrupt", by_hand(s.pod("web", "a", annotations={names.DISRUPT_WINDOW: "0 2"})), {
        "mend": [on_pod(annotations={names.DISRUPT_WINDOW: "25 0 * * * 1h"})],
        "take it off": [on_pod(annotations={names.DISRUPT_WINDOW: None})],
    }),
    Held("no-room", drifted(BIG, FULL), {"add room": [ROOM], "offerings": [setting(offerings=SIZES)]}),
    Held("no-room", drifted(P, pinning(True, "0s")), {
        "take nodeName out": [pinning(False)],
        "--terminate --deadline 10m": [on_node({names.DRAIN: "10m", names.TERMINATE: "true"})],
    }),
    Held("no-room", drifted(s.pod("web", "a", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}])), {
        "by hand": ASKED,
    }),
    Held("no-room", drifted(s.pod("web", "a", schedulerName="packer")), {
        "add packer": [setting(schedulers=["packer"])], "by hand": ASKED,
    }),
    Held("window", windowed(), {
        "wait for the window": WAIT, "widen it": [setting(windows=[{"schedule": "0 0 * * *", "duration": "3h"}])],
    }),
    Held("clock-stopped", r.expired(
        *NEVER, windows=[{"schedule": "0 0,2 * * *", "duration": "15m"}], forceOutsideWindows=False,
        terminationGracePeriod="20m",
    ), {"wait for the window": WAIT, "forceOutsideWindows: true": [setting(forceOutsideWindows=True)]}),
    Held("budget", behind(budgets=[{"nodes": "1"}], maxDisrupted=3), {
        "wait for the nodes": WAIT, "raise the budget": [setting(budgets=[{"nodes": "2"}])],
    }),
    Held("budget", drifted(budgets=[{"nodes": "0"}]), {"raise the budget": [setting(budgets=[{"nodes": "1"}])]}),
    Held("budget", drifted(budgets=[{"nodes": "0", "schedule": "0 0 * * *", "duration": "1h"}]), {
        "wait until": WAIT, "raise the budget": [setting(budgets=[{"nodes": "1"}])],
    }),
    Held("max-disrupted", behind(budgets=[], maxDisrupted=1), {
        "wait for the drains": WAIT, "raise maxDisrupted": [setting(maxDisrupted=2)],
    }),
    Held("max-disrupted", drifted(r.DOWN, budgets=[], maxDisrupted=1), {
        "repair": [readiness(NOW, "down", "True")], "remove down": [remove("Node", "down")],
        "raise maxDisrupted": [setting(maxDisrupted=2)],
    }),
]
# fmt: on

# What `explain` puts together: the ways to a deadline, and a PDB's remedy as fitted to its pod.
FITTED = {
    "annotation": [on_pod(annotations={names.ON_DRAIN: None})],
    "scale": [TWIN_POD],
    "maxUnavailable: 1": [r.ONE_DOWN],
}
KEPT_POD, LET_GO = (
    s.pod("web", "a", annotations=s.DO_NOT_DISRUPT),
    {"off default/web": [on_pod(annotations={names.DO_NOT_DISRUPT: None})]},
)
# The simulator has no other drainer that would then evict it.
LET_GO_BY_THEM = {words: [*changes, s.evict(NOW, "web")] for words, changes in LET_GO.items()}
SOLE = s.pod("web", "a", owner="Deployment", annotations=s.EVICT)
EVICTED_AGAIN = [do(lambda sim: [sim.world.pdbs.evict(pod) for pod in sim.world.cluster.pods_on("a")], "25m")]
IN_30M, EMPTYING = [on_node({names.DRAIN: "30m"})], (s.pod("gone", "a"), r.CORDONED, s.evict("1m", "gone"), KEPT_POD)
BOUNDED = setting(terminationGracePeriod="5m")
ADOPTING = setting(terminationGracePeriod="5m", adoptCordonsAfter="5m")
CLAIMED = [
    *deleting(node=s.node("a", None, labels={names.NODE_POOL: "mixed"}, taints=KARPENTERS_TAINT)),
    s.node("b", None),
    KEPT_POD,
]
# fmt: off
EXPLAINED = [
    Held("", by_hand(SOLE, NEVER[1]), {
        **FITTED, "--deadline 30m`, which deletes": IN_30M,
    }, soon="1h"),
    Held("", [s.policy(mode="Observe"), *deleting(), s.node("b"), SOLE, NEVER[1], *EVICTED_AGAIN], {
        "off its pods and set the policy's mode to Guard": [*FITTED["annotation"], setting(mode="Guard")],
        "give its NodePool a terminationGracePeriod": [setting(mode="Guard", terminationGracePeriod="5m")],
        "scale": FITTED["scale"],
        "maxUnavailable: 1": FITTED["maxUnavailable: 1"],
    }, emptied),
    Held("", by_hand(KEPT_POD, deadline="1h"), {"wait for the deadline": WAIT, **LET_GO}),
    Held("", by_hand(member(0, owner="Deployment", start_after="8m"), s.drain("15m", "a"), deadline=None), {
        "second pod": WAIT,
    }, soon=NOW),
    Held("", by_hand(
        P, s.pdb("web", minAvailable=0), do(without_status, "4m"),
        *answers(actions.Evict, "pdb", until="1h"),
    ), {
        "wait for kube-controller-manager": WAIT, "--deadline 30m": IN_30M,
    }, soon="55m"),
    Held("", r.expired(
        KEPT_POD, windows=[{"schedule": "0 0,2 * * *", "duration": "15m"}], forceOutsideWindows=False,
        terminationGracePeriod="20m",
    ), {"wait for the next window": WAIT, **LET_GO}),
    Held("", r.expired(
        KEPT_POD, tell(ClockSkew(s.minutes(5)), "10m"), windows=[{"schedule": "0 0 * * *", "duration": "23h"}],
        forceOutsideWindows=False, terminationGracePeriod="20m",
    ), {"set the clocks right": [tell(ClockSkew(0))], **LET_GO}),
    Held("", cluster(*EMPTYING, adoptCordonsAfter="5m", mode="Guard"), {
        "a terminationGracePeriod": [BOUNDED], **LET_GO,
    }, emptied),
    Held("", cluster(*EMPTYING), {
        "take it over": IN_30M, "set adoptCordonsAfter and terminationGracePeriod": [ADOPTING], **LET_GO_BY_THEM,
    }, emptied, "1h"),
    Held("", cluster(*EMPTYING, mode="Observe"), {
        "for it and set the policy's mode to Guard": [ADOPTING, setting(mode="Guard")], **LET_GO_BY_THEM,
    }, emptied),
    Held("", cluster(*EMPTYING, adoptCordonsAfter="90m", terminationGracePeriod="5m"), {
        "wait for drainlog to adopt it": WAIT, "take it over": IN_30M, **LET_GO_BY_THEM,
    }, emptied, "1h"),
    Held("", [r.node_pool(terminationGracePeriod="5m"), *CLAIMED, serve(mode="observe")], {
        "run with --mode guard": [restart("Guard")], **LET_GO_BY_THEM,
    }, emptied),
    Held("", [r.node_pool(), *CLAIMED, serve(mode="observe")], {
        "Period and run with --mode guard": [r.node_pool(terminationGracePeriod="5m"), restart("Guard")],
        **LET_GO_BY_THEM,
    }, emptied),
    Held("", by_hand(), {
        "remove the machine": [remove("Node", "a")], "drain a --cancel": [on_node({names.DRAIN: None})],
    }, settled),
    Held("", cluster(s.annotate("1m", "a", {names.MAINTENANCE: "true"})), {
        f"done, run `kubectl annotate node a {names.MAINTENANCE}-`": [on_node({names.MAINTENANCE: None})],
    }, settled),
    Held("", drifted(scenario(launchTime="1h"), launchTimeout="2h", **ONE_FOR_ONE), {"wait for its replacement": WAIT}),
    Held("", [s.policy(mode="Guard"), *deleting(), s.node("b")], {"what terminates it": BY_KARPENTER}, gone),
    Held("", [
        s.policy(consolidateAfter="19m", **WEBHOOK), s.node("a"), s.node("b", None), s.pod("next", "a"),
        s.pod("web", "a", cpu=3, owner="StatefulSet", annotations=s.EVICT, grace=120),
    ], {"wait; if a successor finds no node": WAIT}, soon=NOW),
]
# fmt: on
