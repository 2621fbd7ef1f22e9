"""Carrying a plan out: the checks before the first eviction, the soft taint, and rolling back."""

import pytest
from msgspec.structs import replace

from drainlog.model import names
from drainlog.sim.machines import Machines
from tests.planner.pools import (
    ANY_NUMBER,
    LARGE,
    MEDIUM,
    SIZES,
    SMALL,
    consolidating,
    launched,
    loaded,
    marked,
    moves,
    removed,
    soft_taint,
    started,
)
from tests.rules.incidents import change_policy, endings, phases
from tests.scenario import (
    DO_NOT_DISRUPT,
    annotate,
    apply,
    delete,
    minutes,
    offering,
    patch,
    pdb,
    pod,
    seconds,
    stop_controller,
)

PAIR = [*loaded("a", 1), *loaded("b", 1, 1)]
OBSTACLES = {
    "do-not-disrupt": lambda at: annotate(at, "a-1", DO_NOT_DISRUPT, "Pod"),
    "node-do-not-disrupt": lambda at: annotate(at, "a", DO_NOT_DISRUPT),
    "pdb": lambda at: apply(at, pdb("a-1", minAvailable=1)),
    "cordoned": lambda at: patch(at, "Node", "a", spec={"unschedulable": True}),
    "no-room": lambda at: apply(at, pod("big", "b", cpu="2", owner=None)),
    "no-longer-due": lambda at: change_policy(at, consolidationPolicy="WhenEmpty"),
}
TRIO = [part for name in "abc" for part in loaded(name, 2.5, kind=MEDIUM)]


def test_proposed_writes_nothing_for_fifteen_seconds(simulate):
    run = simulate(consolidating(), PAIR)
    assert phases(run)[:3] == [(seconds(30), "Proposed"), (seconds(45), "Preparing"), (seconds(50), "Draining")]
    assert min(run.times()) == seconds(45)


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_proposed_checks_again(simulate, obstacle):
    run = simulate(consolidating(), PAIR, OBSTACLES[obstacle]("40s"), duration="50s")
    assert (endings(run)[0], run.actions(node="a")) == ((seconds(45), obstacle), [])


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_preparing_checks_again_and_rolls_back(simulate, obstacle):
    run = simulate(consolidating(), PAIR, OBSTACLES[obstacle]("47s"), duration="55s")
    assert endings(run)[0] == (seconds(50), obstacle)
    assert [request.action for request in run.actions(node="a")] == ["taint", "untaint"]
    assert "a" not in marked(run)


def test_failing_launch_evicts_nothing_and_is_tried_ever_less_often(simulate):  # karpenter#1293
    run = simulate(consolidating(offerings=SIZES), loaded("a", 1, kind=LARGE), launchTime="Never", duration="65m")
    gaps = [start - end for (end, _), (start, _) in zip(endings(run), started(run)[1:], strict=False)]
    assert {cause for _, cause in endings(run)} == {"replacement-timeout"}
    assert (gaps, run.actions("evict"), marked(run)) == ([minutes(5), minutes(10)], [], [])


def test_failing_launch_spares_every_node_of_a_merger(simulate):
    run = simulate(consolidating(offerings=SIZES, **ANY_NUMBER), TRIO, launchTime="Never")
    assert run.actions("launch") and not run.actions("evict")


def send_instead(monkeypatch, instance_type):
    """The provider is out of the type that is asked for."""
    launch = Machines.launch

    def substitute(self, key, node):
        launch(self, key, replace(node, labels=node.labels | {names.INSTANCE_TYPE: instance_type}))

    monkeypatch.setattr(Machines, "launch", substitute)


@pytest.mark.parametrize("limits", [{}, ANY_NUMBER], ids=["one", "unlimited"])
@pytest.mark.parametrize("nodes", [loaded("a", 1, kind=MEDIUM), TRIO], ids=["single", "merger"])
@pytest.mark.parametrize("sent", ["dear", "unlisted"])
def test_replacement_that_is_not_cheaper_gets_no_pod(simulate, monkeypatch, nodes, limits, sent):  # karpenter#1293
    send_instead(monkeypatch, sent)
    run = simulate(consolidating(offerings=[*SIZES, offering("dear", 0.6, cpu=8)], **limits), nodes)
    assert (endings(run)[0][1], run.actions("evict")) == ("not-cheaper", [])
    assert removed(run) and not {"a", "b", "c"} & set(removed(run))
    assert len(launched(run)) - len(removed(run)) <= 2  # the last ones may not have been collected yet


def test_replacement_that_saves_less_than_min_savings_gets_no_pod(simulate, monkeypatch):
    send_instead(monkeypatch, "dear")
    policy = consolidating(offerings=[*SIZES, offering("dear", 0.29, cpu=2)], minSavings="20%")
    run = simulate(policy, loaded("a", 1, kind=LARGE), duration="3m")
    assert (endings(run)[0][1], run.actions("evict")) == ("min-savings", [])


@pytest.mark.parametrize("blocked", "ab")
def test_merger_that_no_longer_pays_is_given_up_before_any_eviction(simulate, blocked):
    """The new machine costs more than any one of the nodes."""
    nodes = [part for name in "ab" for part in loaded(name, 2.5, kind=MEDIUM)]
    run = simulate(consolidating(offerings=SIZES), nodes, annotate("1m", blocked, DO_NOT_DISRUPT))
    assert (launched(run), moves(run), sorted(run.nodes), marked(run)) == (["large"], [], ["a", "b"], [])


def test_merger_that_still_pays_goes_on_without_a_blocked_node(simulate):
    run = simulate(consolidating(offerings=SIZES), TRIO, annotate("1m", "c", DO_NOT_DISRUPT))
    assert (launched(run), removed(run), marked(run)) == (["large"], ["a", "b"], [])


def queue(*more, **spec):
    """`a`, `b` and `c` are to go, one at a time, and each takes two minutes to stop its pod."""
    slow = [part for name in "abc" for part in loaded(name, 0.5, each={"grace": 120, "stop_after": None})]
    return [consolidating(**spec), slow, loaded("keep", 0.5, 0.5), *more]


def test_soft_taint_keeps_pods_off_the_nodes_that_go_later(simulate):
    run = simulate(*queue(apply("1m", pod("new", cpu="100m"))))
    assert [soft_taint(run, name)[:1] for name in ("b", "c", "keep")] == [[(seconds(45), True)]] * 2 + [[]]
    assert moves(run) == [(f"{name}-1", name, "keep") for name in "abc"]
    assert (run.pods["new"].node, removed(run)) == ("keep", ["a", "b", "c"])


def test_soft_taint_only_prefers(simulate):
    [taint] = simulate(*queue(), duration="1m").nodes["c"].taints
    assert (taint.key, taint.effect) == (names.PLANNED_TAINT, "PreferNoSchedule")


@pytest.mark.parametrize(
    "change",
    [
        delete("1m", "DisruptionPolicy", "web"),
        change_policy("1m", mode="Guard"),
        change_policy("1m", mode="Observe"),
        change_policy("1m", consolidationPolicy="WhenEmpty"),
        change_policy("1m", consolidateAfter="Never"),
        change_policy("1m", budgets=[{"nodes": "0"}]),
        patch("1m", "Node", "c", metadata={"labels": {"pool": "none"}}),
        annotate("1m", "c", {names.HOLD: "true"}),
        annotate("1m", "c-1", DO_NOT_DISRUPT, "Pod"),
    ],
    ids=["deleted", "guard", "observe", "when-empty", "never", "budget", "relabelled", "hold", "do-not-disrupt"],
)
def test_soft_taint_goes_at_once_with_its_cause(simulate, change):
    run = simulate(*queue(change))
    assert (soft_taint(run, "c"), marked(run)) == ([(seconds(45), True), (minutes(1), False)], [])


def test_soft_taint_goes_when_the_room_is_needed_after_all(simulate):
    run = simulate(*queue(apply("1m", pod("big", "keep", cpu="2.5", owner=None))))
    assert (len({"b", "c"} & set(removed(run))), marked(run)) == (1, [])  # one can still go, onto the other


@pytest.mark.parametrize("at", ["30s", "35s", "45s", "47s", "100s", "107s", "112s", "130s"])
def test_restart_in_the_middle_of_a_plan_buys_and_moves_nothing_twice(simulate, at):
    run = simulate(consolidating(offerings=SIZES), TRIO, stop_controller(at, "2m"))
    assert (len(run.nodes), run.summary.nodes_launched, len(moves(run)), marked(run)) == (1, 1, 3, [])


@pytest.mark.parametrize(("price", "bought"), [(0.16, ["medium"]), (0.15, ["medium", "bargain"])])
def test_pod_is_moved_a_second_time_only_for_a_quarter_of_the_price(simulate, price, bought):
    sale = apply("10m", consolidating(offerings=[*SIZES, offering("bargain", price, cpu=4)]))
    run = simulate(consolidating(offerings=SIZES), loaded("a", 3, kind=LARGE), sale)
    assert launched(run) == bought


def test_pods_are_evicted_in_the_order_in_which_they_were_found_to_fit(simulate):
    run = simulate(consolidating(), loaded("a", 0.1, 1, 0.5), loaded("b", *[0.1] * 5, 3.9, cpu=8))
    assert [request.pod for request in run.actions("evict")] == ["default/a-2", "default/a-3", "default/a-1"]


def test_a_drain_keeps_its_destination_although_another_drains_pods_have_just_landed_there(simulate):
    """The first drain waits a minute for its machine. Cancelling it would waste that."""
    wide = {"cpu": 8, "price": 0.36, "labels": {"disk": "ssd"}}
    nodes = [
        *loaded("a", 2, 0.5, **wide),
        *loaded("b", 1, cpu=4, price=0.19, labels={"disk": "ssd"}),
        *loaded("c", 0.5, 0.5, 0.5, **wide),
        *loaded("d", 1, 0.5, 1, **wide),
        *loaded("e", 0.5, 1, 2, 1, **wide),
    ]
    tied = pod("tied", "c", cpu="500m", nodeSelector={"disk": "ssd"})
    run = simulate(consolidating(offerings=[SMALL], headroom="0%", **ANY_NUMBER), nodes, tied, duration="5m")
    assert launched(run) == ["small"] and sorted(removed(run)) == ["a", "c", "d"] and not run.actions("untaint")
