from datetime import UTC, datetime

import pytest

from drainlog.errors import BadInput, Unreachable
from drainlog.prices.aws import aws_prices
from drainlog.prices.machine import Machine
from tests.aws.fake import REGION, ZONES, Fault, fake_aws
from tests.aws.fake_prices import PriceLists
from tests.live import harness
from tests.prices.cluster import dump, machine

NOW = datetime(2026, 1, 6, tzinfo=UTC)
ON_DEMAND, SPOT = (Machine("m5.large", kind, ZONES[0]) for kind in ("on-demand", "spot"))


@pytest.fixture
async def aws(monkeypatch, one_certificate):
    async with fake_aws(PriceLists) as aws:
        monkeypatch.setenv("AWS_ENDPOINT_URL", aws.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(one_certificate))
        monkeypatch.setattr("drainlog.prices.aws.RETRY_SECONDS", (0, 0))
        aws.add_product("m5.large", REGION, "0.1070000000")
        aws.add_spot("m5.large", ZONES[0], "0.041000")
        yield aws


async def test_the_command_prints_both_kinds_and_names_what_is_not_listed(aws, tmp_path):
    path = dump(tmp_path, machine("a"), machine("b", spot=True), machine("c", "z9.large"))
    result = await harness.run("offerings", "-f", path, "--aws")
    assert [line.split()[1] for line in result.out.splitlines() if "price" in line] == ["0.107", "0.041"]
    assert result.err.startswith("z9.large (on-demand, eu-west-1a) has no price in AWS's lists")


async def test_each_machine_gets_the_price_of_its_own_place(aws):
    aws.add_product("m5.large", "us-west-2-lax-1", "0.115")
    aws.add_product("m5.large", "cn-north-1", "0.9", "CNY")
    aws.add_spot("m5.large", ZONES[0], "0.08", at="2026-01-04T00:00:00Z")
    aws.add_spot("m5.large", ZONES[1], "0.05")
    expected = {
        ON_DEMAND: 107_000,
        ON_DEMAND._replace(zone=ZONES[1]): 107_000,
        ON_DEMAND._replace(zone="us-west-2-lax-1a"): 115_000,
        ON_DEMAND._replace(zone="cn-north-1a"): 900_000,
        SPOT: 41_000,
        SPOT._replace(zone="", region=REGION): 50_000,
    }
    unknown = [
        SPOT._replace(zone=ZONES[2]),
        ON_DEMAND._replace(os="windows"),
        ON_DEMAND._replace(capacity_type="reserved"),
        ON_DEMAND._replace(zone="rack-1"),
    ]
    assert await aws_prices([*expected, *unknown], NOW) == expected


async def test_throttling_is_waited_out_but_not_for_ever(aws):
    aws.before["GetProducts"] += [Fault("ThrottlingException"), Fault("InternalErrorException", status=500)]
    assert await aws_prices([ON_DEMAND], NOW) == {ON_DEMAND: 107_000}
    aws.before["DescribeSpotPriceHistory"] += [Fault("RequestLimitExceeded", status=503)] * 3
    with pytest.raises(Unreachable, match="limits the rate of ec2:DescribeSpotPriceHistory"):
        await aws_prices([SPOT], NOW)


async def test_a_missing_permission_and_another_cloud_are_named(aws):
    aws.allowed.clear()
    for each, action in ((ON_DEMAND, "pricing:GetProducts"), (SPOT, "ec2:DescribeSpotPriceHistory")):
        with pytest.raises(BadInput, match=f"Allow {action}"):
            await aws_prices([each], NOW)
    with pytest.raises(BadInput, match="no node has a zone or region label of AWS's"):
        await aws_prices([Machine("e2-small", "spot", "us-central1-a", "us-central1")], NOW)
    assert len(aws.requests) == 2


async def test_govcloud_has_no_price_list_of_its_own_and_its_credentials_are_not_blamed(aws):
    machine = ON_DEMAND._replace(zone="us-gov-west-1a")
    aws.add_product("m5.large", "us-gov-west-1", "0.121")
    assert await aws_prices([machine], NOW) == {machine: 121_000}
    aws.in_govcloud = True
    with pytest.raises(BadInput, match=r"^--aws: GovCloud has no Price List API.*--csv"):
        await aws_prices([machine], NOW)
