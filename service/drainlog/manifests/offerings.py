"""Writes offerings as a policy has them."""

import re
import sys
import textwrap
from collections.abc import Iterable
from decimal import Decimal

import yaml

from drainlog.model.policy import Offering
from drainlog.model.units import format_price

# kubectl takes more for numbers and booleans than PyYAML does, such as 1e3 and y.
_PLAIN = re.compile(r"[A-Za-z][-\w./]+|[0-9]+(?:m|[KMGT]i)")


def written_offerings(offerings: Iterable[Offering]) -> dict[str, list[dict[str, object]]]:
    return {"offerings": [_written(offering) for offering in offerings]}


def offerings_yaml(offerings: Iterable[Offering]) -> str:
    """The field `offerings`, indented to stand under `spec`."""
    written = written_offerings(offerings)
    return textwrap.indent(
        yaml.dump(written, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=sys.maxsize), "  "
    )


def _written(offering: Offering) -> dict[str, object]:
    fields = {
        "instanceType": offering.instance_type,
        "capacityType": offering.capacity_type,
        "zone": offering.zone,
        "price": None if offering.price is None else Decimal(format_price(offering.price)),
        "allocatable": {name: _quantity(name, amount) for name, amount in sorted(offering.allocatable.items())},
        "labels": dict(offering.labels),
        "taints": [
            {"key": t.key, **({"value": t.value} if t.value else {}), "effect": t.effect} for t in offering.taints
        ],
    }
    return {name: value for name, value in fields.items() if value not in (None, "", {}, [])}


def _quantity(resource: str, amount: int) -> int | str:
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else amount // 1000
    if amount and resource.startswith(("memory", "ephemeral-storage", "hugepages-")):
        for suffix, unit in (("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10)):
            if amount % unit == 0:
                return f"{amount // unit}{suffix}"
    return amount


class _Dumper(yaml.SafeDumper):
    def text(self, value: str) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", value, None if _PLAIN.fullmatch(value) else '"')

    def decimal(self, value: Decimal) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:float", f"{value:f}")


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(Decimal, _Dumper.decimal)
