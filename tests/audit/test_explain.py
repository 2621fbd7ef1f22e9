"""`drainlog explain` on recorded runs."""

import itertools

import pytest

from drainlog.audit.explain import explain
from drainlog.audit.explain.subjects import parse_subject
from drainlog.cli.options import now
from drainlog.errors import BadInput
from drainlog.model import names
from drainlog.store.database import reading
from drainlog.store.upkeep import prune
from tests.planner.pools import ANY_NUMBER, LARGE, MEDIUM, SIZES, consolidating, loaded
from tests.recorded import at, drainlog, incident_database, stamp, store, store_as_led
from tests.scenario import (
    DO_NOT_DISRUPT,
    annotate,
    apply,
    delete,
    drain,
    node,
    node_claim,
    offering,
    patch,
    pdb,
    pod,
    policy,
    simulate,
    stateful_set,
    stop_controller,
    stop_kubelet,
)

numbers = itertools.count()


@pytest.fixture(scope="module")
async def url(postgres):
    async with incident_database(postgres, "explained") as url:
        yield url


def asking(url, cluster):
    async def ask(subject, when=None):
        """The details by label, with the summary under "" and the whole answer under `...`."""
        async with reading(url) as conn:
            answer = await explain(conn, cluster, subject, now(), when and at(when))
        told = {"": answer.summary, ...: answer}
        for detail in answer.details:
            told[detail.label] = f"{told.get(detail.label, '')} {detail.text}".strip()
        return told

    return ask


@pytest.fixture
def incident(url):
    return asking(url, "default")


@pytest.fixture
def recorded(url):
    async def recorded(*parts, pruned_to=None, **options):
        cluster, run = f"run-{next(numbers)}", simulate(*parts, **options)
        if pruned_to:
            await store_as_led(run, url, cluster, [pruned_to])
            assert (await prune(url, cluster, at(pruned_to))).partitions == 1
        else:
            await store(run, url, cluster)
        return asking(url, cluster)

    return recorded


async def test_a_stuck_drain_of_karpenters_reads_as_a_whole(url):
    logs = pod("logs-1", "node-a", app="logs", owner="DaemonSet")
    await store(simulate("guard-ends-a-stuck-drain.yaml", logs, mode="observe"), url, "stuck")
    done = await drainlog(url, "explain", "node/node-a", "--cluster", "stuck")
    assert done.out.splitlines()[:5] == [
        "node-a has been draining for 47h10m (Expired at 168h, started by Karpenter; inferred).",
        "  Held by    default/api-7d9f: PDB default/api needs 1 healthy pod and has 1, so it can never allow this.",
        "  Waiting    1 DaemonSet pod, behind it.",
        "  Deadline   none. NodePool mixed has terminationGracePeriod 4h, but NodeClaim mixed-x2k predates it.",
        "  Why        NodeClaim mixed-x2k was deleted at 2026-01-03T01:00:00Z; "
        "it had outlived its expireAfter of 168h.",
    ]
    assert "  Record     begins at 2026-01-05T00:00:00Z" in done.out
    assert (
        "  To end it  run with --mode guard, or scale replicaset/default/api to 2, or set maxUnavailable: 1 on "
        "PDB default/api in place of minAvailable if it may be down while it moves." in done.out
    )


async def test_the_advice_for_anothers_drain_fits_its_deadline_and_the_policys_mode(recorded):
    stuck = [node("a"), pod("x", "a", annotations=DO_NOT_DISRUPT), delete("1m", "NodeClaim", "c")]
    ask = await recorded(policy(mode="Observe", terminationGracePeriod="4h"), node_claim("c", "a"), stuck)
    assert (await ask("a"))["To end it"].startswith("set the policy's mode to Guard, or take")
    ask = await recorded(node_claim("c", "a", terminationGracePeriod="4h"), stuck, mode="observe")
    assert (await ask("a"))["To end it"].startswith("wait for the deadline, or take")
    assert stamp("4h30s") in (await ask("pod/x"))["Fate"]


async def test_an_open_drain_is_explained_by_the_policy_that_has_its_node_now(recorded):
    stuck = [node("a"), pod("x", "a", annotations=DO_NOT_DISRUPT), delete("1m", "NodeClaim", "c")]
    moved = patch("10m", "Node", "a", metadata={"labels": {"pool": "next"}})
    policies = policy(mode="Observe"), policy("next", terminationGracePeriod="4h")
    ask = await recorded(*policies, node_claim("c", "a"), stuck, moved, mode="guard")
    assert (await ask("a", "5m"))["Policy"].startswith("DisruptionPolicy/web in mode Observe")
    for when in ("20m", None):
        told = await ask("a", when)
        assert "from DisruptionPolicy/next" in told["Deadline"]
        assert told["Policy"].startswith("DisruptionPolicy/next in mode Guard")
        assert told["To end it"].startswith("wait for the deadline")


async def test_a_deadline_that_karpenter_keeps_is_told_after_a_hold_too(recorded):
    stuck = [node("a"), pod("x", "a", annotations=DO_NOT_DISRUPT), delete("1m", "NodeClaim", "c")]
    held = annotate("20m", "a", {names.HOLD: "true"})
    ask = await recorded(policy(terminationGracePeriod="10m"), node_claim("c", "a"), stuck, held, mode="guard")
    assert "Karpenter" not in await ask("a", "10m")
    kept = f"keeps the deadline {stamp('11m')} that drainlog sent to NodeClaim c once it has seen it. No hold"
    assert (await ask("a"))["Karpenter"].startswith(kept)
    ask = await recorded(node_claim("c", "a", terminationGracePeriod="4h"), stuck, held, mode="guard")
    assert (await ask("a"))["Karpenter"].startswith(f"keeps the deadline {stamp('4h1m')} of NodeClaim c")


async def test_a_node_that_rests_drained_is_not_overdue(recorded):
    ask = await recorded(policy(), node("a"), node("b"), pod("x", "a"), drain("1m", "a", "10m"), duration="3h")
    for when in ("5m", "2h"):
        assert (await ask("a", when))["Deadline"].startswith(f"{stamp('11m')} (the node is drained), from")


async def test_an_ended_drain(incident):
    told = await incident("node/web-a")
    assert told[""] == f"web-a was removed at {stamp('2h')}, after a drain of 1h (Expired at 72h, started by drainlog)."
    assert f"can never allow this (for 59m30s from {stamp('1h')})" in told["Held by"]
    assert told["Deadline"] == f"{stamp('2h')} (kept), from DisruptionPolicy/web terminationGracePeriod."
    assert "api-7d9f-x was forced despite its PDB, with 30s of grace; default/probe-7d9f-x died" in told["Pods"]
    assert f"changed at {stamp('1h')}: budgets 1; expireAfter 72h" in told["Policy"]
    assert not {"To end it", "Waited", "Blind"} & told.keys()
    told = await incident("web-b")
    assert (
        told["Waited"]
        == "1h1m to start: the budget of 1 allows 1 of 4 nodes out, with 1 out when the wait began (web-a)."
    )
    assert "not reached" in told["Deadline"]


async def test_a_past_time_knows_nothing_of_what_came_after(incident):
    told = await incident("web-a", "1h10s")
    assert told[""].startswith(f"At {stamp('1h10s')}, web-a had been draining for 10s")
    assert "(in 59m50s)" in told["Deadline"]
    assert told["To end it"].startswith("wait for the deadline, or set maxUnavailable: 1 on PDB default/api")
    answer = told[...]
    assert (answer.drain.phase, answer.drain.ended_at, answer.blockers[0].until) == ("Draining", None, None)
    assert [(pod.pod, pod.replacement_node) for pod in answer.pods] == [("default/report-7d9f-x", None)]
    before = await incident("web-a", "30m")
    assert before[""] == f"At {stamp('30m')}, web-a was not being drained: no reason applied."
    assert "expireAfter 168h" in before["Policy"]
    assert before["Expires"].startswith("in 71h30m")


async def test_a_node_that_waits_and_ones_that_are_left_alone(incident, recorded):
    told = await incident("web-b", "1h30m")
    assert told[""].endswith("web-b was due to be drained (Expired), and had waited 30m.")
    assert "with 1 out (web-a)" in told["Held by"]
    assert "raise the budget" in told["To start it"]
    assert (await incident("web-c"))["Expires"] == "in 42h, at 2026-01-07T00:00:00Z."
    assert (await incident("tools-a", "1h"))["Consolidation"].startswith("not for another 2h")
    full = [node("a"), node("b"), pod("x", "a", cpu=3), pod("y", "b", cpu=3)]
    ask = await recorded(policy(consolidateAfter="1m"), full, node("c", pool=None, unschedulable=True))
    assert "no way to remove it that pays" in (await ask("a"))["Consolidation"]
    told = await ask("c")
    assert (told["Cordoned"][:7], told["Policy"]) == ("for 1h.", "none, so it is drained only by hand.")
    ask = await recorded(policy(expireAfter="10m"), node("a"), mode="observe")
    assert (await ask("a"))["To start it"] == "run with --mode manage."
    assert "--mode Observe" in (await ask("a", "5m"))["Mode"]


async def test_a_cancelled_drain_is_told_beside_the_present(recorded):
    held = [policy(), node("a"), pod("x", "a", annotations=DO_NOT_DISRUPT), drain("1m", "a")]
    ask = await recorded(held, annotate("5m", "a", {names.DRAIN: None}))
    told = await ask("a")
    assert told[""] == "a is not being drained: no reason applies."
    assert told["Earlier"] == f"a drain (Manual) from {stamp('1m')} was cancelled: the request was withdrawn."
    during = await ask("a", "3m")
    assert "`drainlog drain a --deadline 30m`" in during["To end it"]
    assert "Earlier" not in during


async def test_each_phase_and_reason_is_put_in_words(recorded):
    drift = policy(desiredNode={"matchLabels": {"image": "v2"}}, offerings=[offering()])
    told = await (await recorded(drift, node("a"), pod("x", "a")))("a", "30s")
    assert told[""].endswith("It was in the phase Preparing.")
    assert told["Deadline"].startswith("none yet")
    assert told["Why"] == "its label image was unset, and the policy asks for In v2."
    repair = policy(repair=[{"condition": "Ready", "status": "Unknown", "after": "10m"}])
    ask = await recorded(repair, [node(name) for name in "abcde"], stop_kubelet("1m", "a"), drain("30m", "b"))
    assert (await ask("a"))["Why"] == f"it had been Ready=Unknown since {stamp('1m50s')}, and repair waits 10m."
    assert "`drainlog drain b --cancel`" in (await ask("b"))["To end it"]


async def test_nodes_that_others_took(recorded):
    tainted = patch(
        "1m", "Node", "a", spec={"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}
    )
    steps = [tainted, delete("2m", "Pod", "x"), delete("5m", "Node", "a"), delete("9m", "Node", "b")]
    ask = await recorded(node("a"), node("b"), pod("x", "a"), pod("z", "a"), steps, apply("20m", node("a")))
    assert "after a drain of 4m (Underutilized, started by Cluster Autoscaler; inferred)" in (await ask("a", "6m"))[""]
    assert (await ask("a"))[""] == "a is not being drained: no reason applies."  # its namesake
    assert (await ask("b"))[""].startswith(f"b was removed at {stamp('9m')}, without being drained")
    assert (await ask("pod/x"))[""] == f"default/x was deleted by someone else at {stamp('2m')}, on a."
    assert (await ask("pod/z"))[""] == f"default/z died with its node, a, at {stamp('5m')}."


async def test_disrupted_pods(incident):
    told = await incident("pod/default/api-7d9f-x")
    assert told[""] == f"default/api-7d9f-x was force-deleted by drainlog at {stamp('1h59m30s')}, on web-a."
    assert (told["Overrode"], told["Grace"]) == ("its PDB.", "30s.")
    assert told["It held"].startswith("the drain for 59m30s: PDB default/api")
    told = await incident("pod/report-7d9f-x")
    assert "'True', which protects nothing" in told["Protection"]
    assert told["Replaced"] == "by report-7d9f-1 on web-b, Ready 20s later."


async def test_pods_that_are_still_there_or_simply_went(incident, recorded):
    assert f"at {stamp('1h59m30s')}, it is deleted" in (await incident("pod/api-7d9f-x", "1h30m"))["Fate"]
    assert "dies with the node" in (await incident("pod/probe-7d9f-x", "1h30m"))["Fate"]
    told = await incident("pod/train-x")
    assert told[""] == "default/train-x is on batch-a, and has not been disrupted."
    assert told["Node"].startswith("batch-a has been draining for 4h")
    assert "Fate" not in told
    ask = await recorded(node("a"), pod("x", "a", owner=None), pod("big", cpu=64), delete("1m", "Pod", "x"))
    assert (await ask("pod/x"))[""] == "default/x is gone from a, and no drain or eviction took it."
    assert "waiting for a node" in (await ask("pod/big"))[""]


async def test_namesakes_of_a_stateful_set_are_kept_apart(recorded):
    steps = [drain("1m", "a", terminate=True), apply("5m", pdb("db", minAvailable=1)), drain("10m", "b", "10m")]
    ask = await recorded(policy(), node("a"), node("b"), stateful_set("db"), steps)
    first = await ask("pod/db-0", "15m")
    assert first[""] == f"default/db-0 was evicted by drainlog at {stamp('1m')}, on a."
    assert first["Now"] == "a new pod of that name is on b."
    assert "b had been draining for 5m" in first["Its node"]
    assert "It held" not in first
    second = await ask("pod/db-0")
    assert second[""] == f"default/db-0 was force-deleted by drainlog at {stamp('19m30s')}, on b."
    assert second["Replaced"] == "by db-0, which has no node yet."
    assert (await ask("sts/db"))[
        "No Ready pod"
    ] == f"for 40m30s from {stamp('19m30s')}, and still; 2 times and 41m in all."


async def test_workloads(incident):
    told = await incident("deploy/report")
    assert told[""] == f"deployment/default/report has had 2 pods disrupted since {stamp('1h')}: 2 evicted."
    assert told["5h ago"].endswith("on web-a (Expired). Moved to web-b.")
    assert (await incident("deploy/report", "90m"))["No Ready pod"] == f"for 20s from {stamp('1h')}."
    told = await incident("job/default/train")
    assert (told[""], told["Runs on"]) == ("No pod of job/default/train has been disrupted.", "batch-a.")
    assert told["Holds"].startswith(f"batch-a since {stamp('2h')}: default/train-x")
    assert "Holds" not in await incident("deploy/shop")


async def test_a_blind_interval_is_told_only_for_the_drain_that_it_touches(recorded):
    nodes = [policy(), node("a"), node("b"), pod("x", "a", annotations=DO_NOT_DISRUPT)]
    ask = await recorded(nodes, drain("1m", "a"), stop_controller("5m", "6m"), drain("20m", "b"))
    told = await ask("a")
    assert told["Blind"].startswith(f"10m from {stamp('1m')}")
    assert [gap.blind for gap in told[...].gaps] == [True]
    assert "has not caught up" in (await ask("a", "8m"))["Blind"]
    assert "Blind" not in await ask("b")


async def test_history_and_quiet_pods_outlive_pruning(recorded):
    pods = [pod("x", "a"), pod("quiet", "b", annotations=DO_NOT_DISRUPT), pod("done", "c", owner=None)]
    steps = [drain("1m", "a", terminate=True), drain("20m", "b"), delete("25m", "Pod", "done", gracePeriodSeconds=0)]
    ask = await recorded(policy(), node("a"), node("b"), node("c"), pods, steps, pruned_to="10m")
    assert (await ask("a"))[""].startswith(f"a was removed at {stamp('1m30s')}")
    assert (await ask("pod/x"))[""].startswith("default/x was evicted by drainlog")
    assert (await ask("rs/quiet"))["Holds"].startswith("b since")
    assert (await ask("pod/quiet"))[""] == "default/quiet is on b, and has not been disrupted."
    assert (await ask("pod/done"))[""].startswith("default/done is gone from c")
    during = await ask("a", "70s")
    assert "had been draining for 10s" in during[""]
    assert "before the log starts" in during["As of"]
    assert (await ask("b", "70s"))[""] == f"No drain of b is on record for {stamp('70s')}."
    with pytest.raises(BadInput, match="pruned"):
        await ask("pod/quiet", "70s")


async def test_json_has_the_facts(url):
    answer = (await drainlog(url, "explain", "batch-a", "-o", "json")).json
    assert (answer["subject"], answer["at"], answer["policy"]) == (
        "node/batch-a",
        stamp("6h"),
        "DisruptionPolicy/batch",
    )
    drain = answer["drain"]
    assert (drain["reason"], drain["startedAt"], drain["deadline"]) == ("Expired", stamp("2h"), None)
    assert [(blocker["kind"], blocker["pod"]) for blocker in answer["blockers"]] == [("do-not-disrupt", "train-x")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["web-aa"], "no node, pod or workload named 'web-aa' is on record. Did you mean web-a"),
        (["pod/default/api"], "Did you mean default/api-7d9f-1"),
        (["deployment/git"], "Did you mean statefulset/default/git"),
        (["node/default/a"], "a node has no namespace"),
        (["a\x1b[2J"], "cannot explain"),
        (["a/b/c/d"], "cannot explain"),
        (["web-a", "--at", "yesterday"], "is not a time"),
        (["web-a", "--at", "2020-01-01T00:00:00Z"], "nothing had been recorded"),
        (["pod/report-7d9f-2", "--at", stamp("30m")], "had not been seen yet"),
        (["web-a", "--cluster", "other"], "no cluster named 'other'"),
    ],
)
async def test_bad_input(url, arguments, message):
    done = await drainlog(url, "explain", *arguments)
    assert (done.status, done.out) == (2, "")
    assert message in done.err
    assert "\x1b" not in done.err


def test_kubectls_spellings():
    assert parse_subject("Deployments.apps/shop/api") == ("deployment", "shop", "api")
    assert parse_subject("po/x").likeliest == ("pod", "default", "x")
    assert parse_subject("nodes/ip-10.ec2.internal") == ("node", "", "ip-10.ec2.internal")


async def test_text_from_the_cluster_does_not_steer_the_terminal(url):
    odd = {"ownerReferences": [{"kind": "Thing", "name": "\x1b[2J[red]\nx", "uid": "u", "controller": True}]}
    await store(simulate(node("a"), pod("x", "a", metadata=odd), drain("1m", "a")), url, "odd")
    done = await drainlog(url, "explain", "pod/x", "--cluster", "odd")
    assert r"thing/default/\x1b[2J[red]\nx" in done.out


def ruled(action, *pods, **spec):
    return [policy(podRules=[{"name": "mine", "action": action}], **spec), node("a"), node("spare", "other"), *pods]


SOLE = pod("web-0", "a", app="web", owner="Deployment", start_after="30s")
NEVER_READY = pod("web-0", "a", app="web", owner="Deployment", start_after="5h")
DRIFTED = {"desiredNode": {"matchLabels": {"image": "v2"}}}


async def test_a_move_is_not_called_free_of_an_outage_if_the_new_pod_crashes(recorded):
    parts = *ruled("Surge", SOLE), drain("1m", "a", terminate=True)
    [second] = simulate(*parts, duration="3m").pods
    crash = patch("3m", "Pod", second, status={"conditions": [{"type": "Ready", "status": "False"}]})
    ask = await recorded(*parts, crash)
    assert "no outage" in (await ask("pod/web-0", "2m"))[""]
    for subject in ("pod/web-0", "a", "deployment/web"):
        assert "no outage" not in str(await ask(subject))


async def test_a_surged_pod_was_moved_with_no_outage(recorded):
    ask = await recorded(*ruled("Surge", SOLE), drain("1m", "a", terminate=True))
    told = await ask("pod/web-0")
    assert told[""].endswith("and moved with no outage.") and told["Replaced"].endswith("Ready 5s earlier.")
    assert (told["Rule"], told[...].pods[0].surged) == ("mine.", True)
    assert "default/web-0 was moved with no outage" in (await ask("a"))["Pods"]
    assert "No Ready pod" not in await ask("deployment/web")
    during = await ask("pod/web-0", "1m10s")
    assert (during["Rule"], during["To end it"]) == ("mine (Surge).", "wait for the second pod.")


async def test_a_surge_that_timed_out_is_told_with_its_cause(recorded):
    ask = await recorded(*ruled("Surge", NEVER_READY, **DRIFTED), duration="20m")
    for subject in ("pod/web-0", "deployment/web"):
        undone = (await ask(subject, "10m30s"))["Undone"]
        assert undone.startswith("10m later") and undone.endswith("did not become Ready.")
    assert "a surge timed out, and was undone" in (await ask("a", "10m30s"))["Earlier"]
    assert (await ask("a", "10m30s"))["Not moved"].startswith("default/web-0: its surge was undone after 10m")


async def test_a_lifted_cordon_is_named_and_drainlogs_own_is_nobodys_oversight(recorded):
    lifted = patch("5m", "Node", "a", spec={"unschedulable": False})
    ask = await recorded(node("a"), pod("web", "a", annotations=DO_NOT_DISRUPT), drain("1m", "a"), lifted)
    assert "someone lifted the cordon" in (await ask("a"))["Earlier"]
    left_over = node("a", unschedulable=True, annotations={names.OWNS_CORDON: "true"})
    assert "Cordoned" not in await (await recorded(left_over, mode="Observe"))("a")


async def test_a_skipped_pod_names_its_rule(recorded):
    held = pod("held", "a", annotations=DO_NOT_DISRUPT)
    ask = await recorded(*ruled("Skip", SOLE, held), drain("1m", "a", "10m", terminate=True))
    assert (await ask("pod/web-0", "2m"))["Fate"] == "it is not evicted, and dies with the node."
    assert "default/web-0 died with the node, under the rule mine" in (await ask("a"))["Pods"]


async def test_a_jobs_lost_work_is_told_with_what_would_have_saved_it(recorded):
    ask = await recorded(node("a"), node("b"), pod("etl-0", "a", app="etl", owner="Job"), drain("1m", "a", "10m"))
    assert (await ask("pod/etl-0", "2m"))["Rule"] == "the default (WaitCompleted)."
    assert (await ask("job/etl"))["Lost"].endswith("give drains a longer deadline.")


async def test_an_announced_outage_and_how_long_its_pod_was_missing(recorded):
    sole = pod("db-0", "a", app="db", owner="StatefulSet", start_after="8m")
    ask = await recorded(node("a"), node("b"), sole, drain("1m", "a"))
    told = await ask("pod/db-0")
    assert told["Outage"] == f"announced at {stamp('1m')}. No second pod could run: no Deployment owns it."
    assert told["Missing"] == f"until {stamp('9m35s')}: it is back after 8m35s."
    assert "Missing" not in await ask("a")


async def test_a_reprieve_is_told_and_moves_a_pods_time(recorded):
    ask = await recorded(*ruled("Surge", NEVER_READY), drain("1m", "a", "4m"), stop_controller("2m", "4m"))
    told = await ask("pod/web-0", "7m")
    assert told["Reprieve"].startswith(f"2m from {stamp('6m')} for pods that could still leave safely")
    assert stamp("8m") in told["Fate"]


async def test_a_tolerating_pod_is_moved_by_drainlog_and_left_by_others(recorded):
    pods = [pod("x", "a", annotations=DO_NOT_DISRUPT, tolerations=[{"operator": "Exists"}])]
    own = await recorded(node("a"), pods, drain("1m", "a", "9h"))
    assert (await own("pod/x"))["Fate"].endswith("it is deleted for the deadline.")
    pods.append(pod("held", "a", annotations=DO_NOT_DISRUPT))
    theirs = await recorded(node("a"), node_claim("c", "a"), pods, delete("1m", "NodeClaim", "c"), mode="observe")
    assert "another's drain does not evict it" in (await theirs("pod/x"))["Fate"]


async def test_the_keep_label_is_told_as_what_it_counts_for(recorded):
    kept = [pod(name, "a", labels={names.KEEP: "true"}, metadata={"namespace": name}) for name in ("drainlog", "shop")]
    ask = await recorded(node("a"), kept)
    assert (await ask("drainlog/drainlog"))["Protection"].endswith("its node is drained only by hand.")
    assert (await ask("shop/shop"))["Protection"].endswith("in this namespace that is a do-not-disrupt.")


async def test_scaling_is_not_advised_under_max_unavailable(recorded):
    ask = await recorded(*ruled("Evict", SOLE, **DRIFTED), pdb("web", maxUnavailable=0))
    assert (await ask("a"))["To start it"] == (
        "set action: Surge in the pod rule mine, so that a second pod starts first, "
        "or set maxUnavailable: 1 on PDB default/web if it may be down while it moves."
    )


async def test_money_of_a_merge_a_replacement_and_an_empty_node(recorded):
    merged = [part for name in "abc" for part in loaded(name, 2.5, kind=MEDIUM)]
    ask = await recorded(consolidating(offerings=SIZES, **ANY_NUMBER), merged, duration="10m")
    for name in "abc":
        assert (await ask(f"node/{name}"))["Why"].startswith(
            "it cost 0.20 an hour, as one of several nodes that cost 0.60 together; "
            "replacing them with new capacity at 0.30 was to save 0.30, and its share of that is 0.10;"
        )
    parts = [*loaded("a", 1, kind=LARGE), *loaded("idle", kind=MEDIUM, taints=[{"key": "x", "effect": "NoSchedule"}])]
    ask = await recorded(consolidating(offerings=SIZES, **ANY_NUMBER), parts, duration="10m")
    replaced, idle = await ask("node/a"), await ask("node/idle")
    assert "it cost 0.30 an hour, and replacing it with new capacity at 0.10 was to save 0.20;" in replaced["Why"]
    assert "it cost 0.20 an hour, and removing it was to save 0.20;" in idle["Why"]
    assert str(idle[...].drain.hourly_saving) == "0.20"


async def test_a_pod_whose_node_was_never_seen_is_explained(recorded):
    ask = await recorded(node("a"), pod("far", "x", owner="Deployment"), duration="30s")
    told = await ask("pod/far")
    assert told[""] == "default/far is on x, and has not been disrupted."
    assert told["Node"] == "x does not exist, so the pod counts as down."
    assert (await ask("deployment/default/far"))["Runs on"] == "x (gone)."


async def test_a_pod_whose_node_registered_again_is_not_said_to_have_died(recorded):
    ask = await recorded(node("a"), pod("z", "a"), delete("1m", "Node", "a"), apply("80s", node("a")), duration="5m")
    assert (await ask("pod/z"))[""] == "default/z is on a, and has not been disrupted."
    assert "died" not in (await ask("pod/z", "70s"))[""]
