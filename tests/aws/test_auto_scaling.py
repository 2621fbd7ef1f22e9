import asyncio
from types import SimpleNamespace

import pytest

from drainlog.kube.transport import Withheld
from drainlog.model import names
from drainlog.model.inputs import Group, Result
from tests.aws.driver import GROUP, check, discard, launch, terminate
from tests.aws.fake import DOCUMENTED_ACTIONS, LAUNCH, TERMINATE, ZONES, Dropped, Fault, model

NO_REBALANCE = {"SuspendedProcesses": [{"ProcessName": "AZRebalance"}]}
READS = ["DescribeInstances", "DescribeAutoScalingInstances"]


@pytest.fixture
def source(aws):
    """One of the three instances of `web`."""
    return [aws.add_instance(zone) for zone in ZONES][1]


def newest(aws):
    return list(aws.instances.values())[-1]


def boot(instance):
    instance.state, instance.listed = "InService", True


def refusal(outcome):
    assert outcome.result is Result.REFUSED, outcome
    return f"{outcome.cause}: {outcome.message}"


def markets(base, percentage):
    split = {"OnDemandBaseCapacity": base, "OnDemandPercentageAboveBaseCapacity": percentage}
    return {"MixedInstancesPolicy": {"InstancesDistribution": split}}


async def test_a_check_gives_the_bounds_and_warns_of_rebalancing(aws, source):
    aws.groups["web"] |= {"MinSize": 2, "MaxSize": 3}
    assert "AZRebalance is on in web" in (await check(source.provider_id)).group.warning
    aws.groups["web"] |= NO_REBALANCE
    assert (await check(source.provider_id)).group == Group(GROUP, size=3, minimum=2, maximum=3)
    assert aws.changes == []


@pytest.mark.parametrize(
    ("zone", "region"),
    [("us-west-2-lax-1a", "us-west-2"), ("us-gov-east-1b", "us-gov-east-1"), ("cn-north-1a", "cn-north-1")],
)
async def test_the_region_follows_from_the_node(aws, monkeypatch, zone, region):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-north-1")
    aws.add_group("far", [zone])
    group = (await check(aws.add_instance(zone, "far").provider_id)).group
    assert (group.name, group.warning) == (f"{region}/far", "")
    assert {signed_for for _, signed_for in aws.requests} == {region}


@pytest.mark.parametrize(
    "provider_id", ["", "gce://p/z/n", "aws:///eu-west-1a/0a1b/fargate-ip-10-0-0-1", "aws:///eu-west-1.example/i-1"]
)
async def test_a_node_that_is_no_instance_is_refused_without_a_request(aws, provider_id):
    for step in (check, terminate):
        assert refusal(await step(provider_id)).startswith(f"no-group: its providerID is {provider_id!r}")
    assert aws.requests == []


async def test_an_instance_outside_any_group_is_refused_and_left_running(aws):
    alone = aws.add_instance(group=None)
    for step in (check, launch, terminate, discard):
        assert refusal(await step(alone.provider_id)) == f"no-group: instance {alone.id} is in no Auto Scaling group."
    assert "in the node's account" in refusal(await check("aws:///eu-west-1a/i-0abc"))


@pytest.mark.parametrize(
    ("fields", "complaint", "mended"),
    [
        (
            {"LaunchConfigurationName": "old"},
            "Give it a launch template",
            {"LaunchTemplate": {"LaunchTemplateName": "new"}},
        ),
        (markets(0, 50), "mixes spot and on-demand instances. Use one group for each", markets(0, 0)),
        (markets(1, 0), "mixes spot and on-demand instances. Use one group for each", markets(1, 100)),
        ({"WarmPoolConfiguration": {"MinSize": 0}}, "Delete the warm pool", {}),
        ({"SuspendedProcesses": [{"ProcessName": "Launch"}]}, "Resume it", {"SuspendedProcesses": []}),
        ({"AvailabilityZones": ZONES[:1]}, f"{ZONES[1]}. Give it a subnet there", {"AvailabilityZones": ZONES[:2]}),
    ],
)
async def test_a_group_that_cannot_launch_refuses_only_a_drain_that_would_until_it_is_mended(
    aws, source, fields, complaint, mended
):
    aws.groups["web"] |= fields
    said = refusal(await check(source.provider_id))
    assert said.startswith("group-unsafe") and complaint in said
    assert (await check(source.provider_id, launches=False)).result is Result.OK
    aws.groups["web"] = {key: value for key, value in aws.groups["web"].items() if key not in fields} | mended
    assert [(await step(source.provider_id)).result for step in (check, launch)] == [Result.OK] * 2


async def test_a_group_that_counts_otherwise_needs_both_changes_that_its_refusal_names(aws, source):
    overrides = [{"InstanceType": "m5.large", "WeightedCapacity": "4"}]
    group = aws.groups["web"]
    group |= {"DesiredCapacityType": "vcpu", "MixedInstancesPolicy": {"LaunchTemplate": {"Overrides": overrides}}}
    assert "Remove its instance weights" in refusal(await check(source.provider_id))
    del overrides[0]["WeightedCapacity"]
    assert "set its desired capacity type to units" in refusal(await check(source.provider_id))
    group["DesiredCapacityType"] = "units"
    assert (await check(source.provider_id)).result is Result.OK


async def test_a_group_whose_launches_are_suspended_loses_no_instance_that_it_would_have_to_replace(aws, source):
    aws.groups["web"]["SuspendedProcesses"] = [{"ProcessName": "Launch"}]
    stalled = (await check(source.provider_id, launches=False)).group.stalled
    assert "Launch process is suspended" in stalled
    assert (refusal(await terminate(source.provider_id, shrink=False)), aws.changes) == (f"group-unsafe: {stalled}", [])
    assert [(await terminate(source.provider_id, shrink)).result for shrink in (True, False)] == [Result.OK] * 2
    assert aws.changes == [(TERMINATE, source.id, -1)]


@pytest.mark.parametrize("fields", [markets(0, 0), markets(2, 100)])
async def test_a_group_of_one_market_can_launch(aws, source, fields):
    aws.groups["web"] |= fields
    assert (await check(source.provider_id)).result is Result.OK


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"DesiredCapacityType": "vcpu"}, "group-unsafe"),
        ({"MixedInstancesPolicy": {"LaunchTemplate": {"Overrides": [{"WeightedCapacity": "4"}]}}}, "group-unsafe"),
        ({"Operator": {"Principal": "ecs.amazonaws.com"}}, "group-unsafe: only ecs.amazonaws.com may change web"),
        ({"Status": "Delete in progress"}, "being-removed"),
    ],
)
async def test_a_weighted_operated_or_vanishing_group_refuses_every_drain(aws, source, fields, cause):
    aws.groups["web"] |= fields
    assert refusal(await check(source.provider_id, launches=False)).startswith(cause)


@pytest.mark.parametrize("state", ["Terminating", "Terminating:Wait", "Terminating:Proceed", "Terminated"])
async def test_an_instance_that_is_going_changes_no_size(aws, source, state):
    source.state = state
    for step in (check, launch):
        assert refusal(await step(source.provider_id)).startswith("being-removed")
    assert (await terminate(source.provider_id)).result is Result.OK
    assert aws.changes == []


@pytest.mark.parametrize("state", ["Standby", "Detaching", "Terminating:Retained"])
async def test_an_instance_that_was_set_aside_is_left_alone(aws, source, state):
    source.state = state
    for step in (check, launch, terminate):
        assert refusal(await step(source.provider_id)).startswith(f"group-unsafe: instance {source.id} is {state}")
    by_hand = "terminate it by hand" in (await terminate(source.provider_id)).message
    source.state = "Terminated" if by_hand else "InService"
    assert (by_hand, (await terminate(source.provider_id)).result) == ("Retained" in state, Result.OK)


async def test_no_drain_begins_while_an_instance_refresh_replaces_the_group(aws, source):
    over = {"Successful", "Failed", "Cancelled", "RollbackFailed", "RollbackSuccessful"}
    for status in model("autoscaling").shape_for("InstanceRefreshStatus").enum:
        aws.refreshes = [status, "Successful"]
        outcome = await check(source.provider_id, launches=False)
        assert (outcome.result is Result.OK, "instance refresh" in outcome.message) == (
            status in over,
            status not in over,
        )


@pytest.mark.parametrize("taint", [names.REBALANCE_TAINT, names.SPOT_TAINT, names.SCHEDULED_TAINT])
@pytest.mark.parametrize("rebalances", [True, False])
async def test_a_group_that_replaces_a_spot_instance_at_risk_keeps_its_size(aws, source, taint, rebalances):
    aws.groups["web"]["CapacityRebalance"] = rebalances
    theirs = rebalances and taint != names.SCHEDULED_TAINT
    assert (await check(source.provider_id, taint=taint)).cause == ("being-removed" if theirs else "")
    assert (await check(source.provider_id, launches=False, taint=taint)).result is Result.OK
    await terminate(source.provider_id, taint=taint)
    assert aws.changes == [(TERMINATE, source.id, 0 if theirs else -1)]


@pytest.mark.parametrize(("size", "change"), [(4, -1), (3, 0)])
async def test_a_group_shrinks_for_a_replaced_node_only_while_it_is_larger_than_before(aws, source, size, change):
    aws.groups["web"]["DesiredCapacity"] = size
    assert (await terminate(source.provider_id, size_before=3)).result is Result.OK
    assert aws.changes == [(TERMINATE, source.id, change)]


async def test_each_key_launches_one_instance_in_the_sources_zone(aws, source):
    first, again = await asyncio.gather(launch(source.provider_id), launch(source.provider_id))
    assert first == again and (first.result, first.provider_id) == (Result.OK, newest(aws).provider_id)
    assert (newest(aws).zone, aws.size()) == (source.zone, 4)
    assert (await launch(source.provider_id, "k" * 63)).provider_id != first.provider_id
    assert aws.size() == 5


@pytest.mark.parametrize(("when", "operation"), [("before", LAUNCH), *(("after", each) for each in (*READS, LAUNCH))])
async def test_a_launch_that_is_cut_off_anywhere_grows_the_group_once_even_to_its_maximum(aws, source, when, operation):
    aws.groups["web"]["MaxSize"] = 4
    getattr(aws, when)[operation].append(Dropped())
    assert (await launch(source.provider_id)).result is Result.ERROR
    assert (await launch(source.provider_id)).provider_id == newest(aws).provider_id
    assert aws.changes == [(LAUNCH, newest(aws).id, 1)]


async def test_a_launch_is_found_again_after_its_token_has_expired_and_its_source_has_gone(aws, source):
    first = await launch(source.provider_id)
    boot(newest(aws))
    aws.tokens.clear()
    assert await launch(source.provider_id) == first
    source.state = "Terminated"
    assert await launch(source.provider_id) == first
    assert aws.size() == 4


async def test_a_launch_that_aws_has_not_finished_is_in_doubt_and_not_refused(aws, source, monkeypatch):
    aws.before[LAUNCH].append(Fault("IdempotentCallInProgress", status=500))
    monkeypatch.setattr(aws, "launch_instances", lambda ClientToken, **_: {"ClientToken": ClientToken})
    assert [(await launch(source.provider_id)).result for _ in range(2)] == [Result.ERROR] * 2


async def test_a_group_that_changed_after_the_check_refuses_the_launch(aws, source):
    aws.groups["web"]["MaxSize"] = 3
    assert refusal(await launch(source.provider_id)) == "group-full: web is at its maximum size of 3."
    aws.groups["web"] |= {"MaxSize": 4, "AvailabilityZones": ZONES[:1]}
    assert refusal(await launch(source.provider_id)).endswith(f"No such group in {source.zone}")
    assert aws.size() == 3


@pytest.mark.parametrize(
    ("codes", "cause"),
    [
        (["InvalidFleetConfiguration", "InsufficientInstanceCapacity"], "no-capacity"),
        (["VcpuLimitExceeded"], "no-capacity"),
        (["RequestLimitExceeded"], "throttled"),
        (["InvalidAMIID.NotFound"], "provider"),
    ],
)
async def test_a_launch_that_gives_no_instance_says_why(aws, source, codes, cause):
    aws.launch_errors = codes
    said = refusal(await launch(source.provider_id))
    assert said == f"{cause}: web launched nothing in {source.zone}: {codes[-1]}: Sorry"
    assert aws.size() == 3


@pytest.mark.parametrize("shrink", [True, False])
async def test_a_termination_takes_the_named_instance_once(aws, source, shrink):
    assert [(await terminate(source.provider_id, shrink)).result for _ in range(2)] == [Result.OK] * 2
    del aws.instances[source.id]
    assert (await terminate(source.provider_id, shrink)).result is Result.OK
    assert aws.changes == [(TERMINATE, source.id, -shrink)]


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("fault", [Dropped(), Fault("InternalFailure", status=500)], ids=["lost", "500"])
async def test_the_sdk_never_repeats_a_termination_and_the_next_try_looks_first(aws, source, when, fault):
    getattr(aws, when)[TERMINATE].append(fault)
    assert (await terminate(source.provider_id)).result is Result.ERROR
    assert aws.sent(TERMINATE) == 1
    assert (await terminate(source.provider_id)).result is Result.OK
    assert aws.changes == [(TERMINATE, source.id, -1)]


async def test_terminations_at_once_stop_shrinking_at_the_minimum(aws, source):
    aws.groups["web"]["MinSize"] = 2
    outcomes = await asyncio.gather(*(terminate(each.provider_id) for each in aws.instances.values()))
    assert {outcome.result for outcome in outcomes} == {Result.OK}
    assert sorted(change for _, _, change in aws.changes) == [-1, 0, 0]


async def test_another_objection_to_shrinking_is_not_taken_for_the_minimum(aws, source):
    aws.before[TERMINATE].append(Fault("ValidationError", "Not today"))
    outcome = await terminate(source.provider_id)
    assert (outcome.result, outcome.message.endswith("Not today"), aws.changes) == (Result.ERROR, True, [])


async def test_a_discard_launches_nothing(aws, source):
    assert (await discard()).result is Result.GONE
    assert aws.sent(LAUNCH) == 0


async def test_a_discard_after_a_lost_answer_names_the_instance_before_it_removes_it_once(aws, source):
    aws.after[LAUNCH].append(Dropped())
    await launch(source.provider_id)
    new = newest(aws)
    new.listed = True
    found = await discard()
    assert (found.result, found.provider_id, aws.sent(TERMINATE)) == (Result.REFUSED, new.provider_id, 0)
    assert "ScalingActivityInProgress" in (await discard(new.provider_id)).message
    boot(new)
    aws.after[TERMINATE].append(Dropped())
    assert [(await discard(new.provider_id)).result for _ in range(2)] == [Result.ERROR, Result.GONE]
    assert aws.changes == [(LAUNCH, new.id, 1), (TERMINATE, new.id, -1)]


async def test_a_discard_leaves_the_instance_with_which_the_group_replaced_ours(aws, source):
    await launch(source.provider_id)
    ours = newest(aws)
    ours.state, ours.listed = "Terminated", True
    aws.add_instance(source.zone)
    aws.groups["web"]["DesiredCapacity"] = 4
    assert (await launch(source.provider_id)).provider_id == ours.provider_id
    outcome = await discard(ours.provider_id)
    assert outcome.result is Result.GONE and "one larger" in outcome.message
    assert aws.changes == [(LAUNCH, ours.id, 1)]


async def test_a_process_that_no_longer_leads_changes_nothing(aws, source):
    def check_write(request):
        raise Withheld(request)

    for step in (launch, terminate, discard):
        with pytest.raises(Withheld):
            await step(source.provider_id, api=SimpleNamespace(check_write=check_write))
    assert aws.changes == []


@pytest.mark.parametrize("action", DOCUMENTED_ACTIONS)
async def test_each_action_of_the_documented_iam_policy_is_needed_and_is_named_when_missing(aws, source, action):
    aws.allowed.remove(action)
    outcomes = [await step(source.provider_id) for step in (check, launch, terminate)]
    failed = next(outcome for outcome in outcomes if outcome.result is not Result.OK)
    assert (failed.result, failed.cause) == (Result.ERROR, "provider-access")
    assert f"Allow {action} in drainlog's IAM policy" in failed.message
    aws.allowed.add(action)
    step = (check, launch, terminate)[outcomes.index(failed)]
    assert (await step(aws.add_instance().provider_id)).result is Result.OK


@pytest.mark.parametrize(("operation", "code"), [(READS[0], "RequestLimitExceeded"), (LAUNCH, "Throttling")])
async def test_throttling_asks_for_a_wait(aws, source, operation, code):
    aws.before[operation].append(Fault(code, "Rate exceeded"))
    outcome = await launch(source.provider_id)
    assert (outcome.result, outcome.cause, outcome.retry_after > 0) == (Result.ERROR, "throttled", True)
    assert (operation in outcome.message, aws.sent(operation)) == (True, 1)
