"""Prices of Linux machines on EC2: on-demand from the Price List API, and spot from the price history."""

import asyncio
import re
from collections.abc import AsyncIterator, Collection
from datetime import datetime
from typing import TypeVar

import msgspec

from drainlog.errors import BadInput, Unreachable
from drainlog.model.units import Price, parse_price
from drainlog.prices.machine import ON_DEMAND, SPOT, Machine, Prices
from drainlog.providers.aws.sdk import AwsError, Failure, call

RETRY_SECONDS = (1, 2, 4, 8)
MAX_PAGES = 200
MAX_FILTER_VALUES = 200

# A Local Zone, such as us-west-2-lax-1a, has prices of its own, and the API of its region.
_ZONE = re.compile(r"(?P<location>(?P<region>[a-z]{2,4}(?:-[a-z]+)+-\d+)(?:-[a-z]+-\d+)?)[a-z]?")
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}


class _Page(msgspec.Struct, rename="pascal"):
    next_token: str = ""


class _Products(_Page):
    price_list: list[str] = []  # each is JSON


class _Dimension(msgspec.Struct, rename="camel"):
    unit: str
    price_per_unit: dict[str, str]  # by currency


class _Term(msgspec.Struct, rename="camel"):
    price_dimensions: dict[str, _Dimension]


class _Terms(msgspec.Struct, rename="pascal"):
    on_demand: dict[str, _Term] = {}


class _Product(msgspec.Struct):
    terms: _Terms


class _SpotPrice(msgspec.Struct, rename="pascal"):
    instance_type: str
    availability_zone: str
    spot_price: str
    timestamp: datetime


class _History(_Page):
    spot_price_history: list[_SpotPrice] = []


P = TypeVar("P", bound=_Page)


async def aws_prices(machines: Collection[Machine], now: datetime) -> Prices:
    """Prices the machines whose zone or region is AWS's. A spot machine in any zone gets its region's highest price."""
    places = {m: place for m in machines if (place := _ZONE.fullmatch(m.zone) or _ZONE.fullmatch(m.region))}
    if machines and not places:
        raise BadInput("--aws: no node has a zone or region label of AWS's. Give --csv or --opencost instead.")
    linux = {machine: place for machine, place in places.items() if machine.os == "linux"}
    on_demand = {m: (m.instance_type, p["location"]) for m, p in linux.items() if m.capacity_type == ON_DEMAND}
    spot = {machine: place["region"] for machine, place in linux.items() if machine.capacity_type == SPOT}
    try:
        listed = {key: await _on_demand(*key) for key in sorted(set(on_demand.values()))}
        prices = {machine: listed[key] for machine, key in on_demand.items()}
        for region in sorted(set(spot.values())):
            here = [machine for machine in spot if spot[machine] == region]
            latest = await _spot(region, sorted({machine.instance_type for machine in here}), now)
            for machine in here:
                by_zone = latest.get(machine.instance_type, {})
                prices[machine] = by_zone.get(machine.zone, 0) if machine.zone else max(by_zone.values(), default=0)
    except AwsError as error:
        raise (BadInput if error.failure is Failure.ACCESS else Unreachable)(str(error)) from None
    except (msgspec.DecodeError, ValueError):
        raise Unreachable("AWS gave a price that cannot be read. Check the proxy and the endpoint.") from None
    return {machine: price for machine, price in prices.items() if price}


async def _on_demand(instance_type: str, location: str) -> Price:
    """The price, or 0 if none is listed."""
    terms = _PLAIN_LINUX | {"instanceType": instance_type, "regionCode": location}
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()]
    endpoint, currency = ("cn-northwest-1", "CNY") if location.startswith("cn-") else ("us-east-1", "USD")
    pages = _pages("pricing", endpoint, "GetProducts", _Products, ServiceCode="AmazonEC2", Filters=filters)
    try:
        products = [msgspec.json.decode(text, type=_Product) async for page in pages for text in page.price_list]
    except AwsError as error:
        if location.startswith("us-gov-") and error.failure is Failure.ACCESS:
            advice = "Use the credentials of a standard account that may call pricing:GetProducts, or give --csv."
            raise BadInput(f"--aws: GovCloud has no Price List API, and us-east-1 has its prices. {advice}") from None
        raise
    dimensions = (d for p in products for term in p.terms.on_demand.values() for d in term.price_dimensions.values())
    hourly = (d.price_per_unit.get(currency, "0") for d in dimensions if d.unit.lower() in ("hrs", "hours"))
    return max(map(parse_price, hourly), default=0)


async def _spot(region: str, instance_types: list[str], now: datetime) -> dict[str, dict[str, Price]]:
    """The latest prices, by type and zone."""
    history: list[_SpotPrice] = []
    for start in range(0, len(instance_types), MAX_FILTER_VALUES):
        pages = _pages(
            "ec2",
            region,
            "DescribeSpotPriceHistory",
            _History,
            StartTime=now,
            ProductDescriptions=["Linux/UNIX", "Linux/UNIX (Amazon VPC)"],
            Filters=[{"Name": "instance-type", "Values": instance_types[start : start + MAX_FILTER_VALUES]}],
        )
        history += [entry async for page in pages for entry in page.spot_price_history]
    latest: dict[str, dict[str, Price]] = {}
    for entry in sorted(history, key=lambda entry: entry.timestamp):
        latest.setdefault(entry.instance_type, {})[entry.availability_zone] = parse_price(entry.spot_price)
    return latest


async def _pages(service: str, region: str, operation: str, answer: type[P], **request: object) -> AsyncIterator[P]:
    for _ in range(MAX_PAGES):
        page = await _patiently(service, region, operation, answer, request)
        yield page
        if not page.next_token:
            return
        request["NextToken"] = page.next_token
    raise Unreachable(f"{service}:{operation} in {region} gave more than {MAX_PAGES} pages. Check the endpoint.")


async def _patiently(service: str, region: str, operation: str, answer: type[P], request: dict[str, object]) -> P:
    """Asks again after throttling or a server's error. These requests only read."""
    for wait in RETRY_SECONDS:
        try:
            return await call(service, region, operation, answer, **request)
        except AwsError as error:
            if error.failure is not Failure.THROTTLED and error.outcome.status < 500:
                raise
        await asyncio.sleep(wait)
    return await call(service, region, operation, answer, **request)
