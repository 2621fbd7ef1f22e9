"""AWS's price APIs on loopback: moto has no Price List, and one spot price for everything. A page holds one entry."""

import json
from datetime import datetime

from aiohttp import web
from botocore.validate import validate_parameters

from tests.aws.fake import Aws, Fault, _run, model
from tests.test_manual import ROOT, blocks

LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
# A request that leaves out a filter gets one of these dearer products too.
OTHERS = {
    "operatingSystem": "Windows",
    "tenancy": "Dedicated",
    "preInstalledSw": "SQL Ent",
    "capacitystatus": "UnusedCapacityReservation",
    "marketoption": "CapacityBlock",
    "regionCode": "sa-east-1",
}


class PriceLists(Aws):
    def __init__(self):
        super().__init__()
        self.allowed = set(json.loads(blocks(ROOT / "docs/prices.md", "json")[0])["Statement"][0]["Action"])
        self.products, self.history = [], []
        self.in_govcloud = False  # where the credentials are from

    def add_product(self, instance_type, location, price, currency="USD"):
        plain = LINUX | {"instanceType": instance_type, "regionCode": location}
        self.products += [_product(plain | {field: value}, {currency: "99.0"}) for field, value in OTHERS.items()]
        self.products += [_product(plain, {currency: each}) for each in ("0.0000000000", price)]

    def add_spot(self, instance_type, zone, price, at="2026-01-05T00:00:00Z"):
        entry = {"InstanceType": instance_type, "AvailabilityZone": zone, "Timestamp": at}
        self.history.append(entry | {"ProductDescription": "Linux/UNIX", "SpotPrice": price})
        self.history.append(entry | {"ProductDescription": "Windows", "SpotPrice": "99.0"})

    def describe_spot_price_history(self, StartTime, ProductDescriptions, Filters, NextToken="0"):
        [only] = Filters
        known = model("ec2").operation_model("DescribeSpotPriceHistory").input_shape.members["Filters"].documentation
        assert only["Name"] == "instance-type" and "<code>instance-type</code>" in known
        assert isinstance(StartTime, datetime)
        found = [
            entry
            for entry in self.history
            if entry["InstanceType"] in only["Values"] and entry["ProductDescription"] in ProductDescriptions
            if entry["AvailabilityZone"].startswith(self.requests[-1][1])
        ]
        return {"NextToken": ""} | _page("SpotPriceHistory", found, NextToken)

    def get_products(self, ServiceCode, Filters, NextToken="0"):
        assert ServiceCode == "AmazonEC2" and {each["Type"] for each in Filters} == {"TERM_MATCH"}
        wanted = {each["Field"]: each["Value"] for each in Filters}.items()
        found = [json.dumps(each) for each in self.products if wanted <= each["product"]["attributes"].items()]
        return {"FormatVersion": "aws_v1"} | _page("PriceList", found, NextToken)

    async def handle(self, request):
        if "X-Amz-Target" not in request.headers:
            return await super().handle(request)
        region, service = request.headers["Authorization"].split("/")[2:4]
        name = request.headers["X-Amz-Target"].removeprefix(model(service).metadata["targetPrefix"] + ".")
        self.requests.append((name, region))
        try:
            operation, parameters = model(service).operation_model(name), json.loads(await request.read())
            validate_parameters(parameters, operation.input_shape)
            assert region in ("us-east-1", "eu-central-1", "ap-south-1", "cn-northwest-1")
            if self.in_govcloud:  # any service may give this error, so the model does not list it
                return web.json_response({"__type": "UnrecognizedClientException"}, status=400)
            if f"{service}:{name}" not in self.allowed:
                raise Fault("AccessDeniedException", f"User: drainlog is not authorized to perform: {service}:{name}")
            _run(self.before[name])
            answer = self.get_products(**parameters)
            validate_parameters(answer, operation.output_shape)
        except Fault as fault:
            assert fault.code in {shape.name for shape in operation.error_shapes}
            return web.json_response({"__type": fault.code, "Message": fault.message}, status=fault.status)
        except Exception as error:
            self.misfits.append(error)
            raise
        return web.json_response(answer, content_type="application/x-amz-json-1.1")


def _product(attributes, per_unit):
    def term(unit, prices):
        return {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": {"unit": unit, "pricePerUnit": prices}}}}

    terms = {"OnDemand": term("Hrs", per_unit), "Reserved": term("Quantity", {"USD": "500"})}
    return {"product": {"attributes": attributes}, "terms": terms}


def _page(field, entries, token):
    at = int(token)
    return {field: entries[at : at + 1]} | ({"NextToken": str(at + 1)} if at + 1 < len(entries) else {})
