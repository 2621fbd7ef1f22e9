"""What the tests of `drainlog offerings` share: nodes as a cloud labels them, and running the command."""

import json

import yaml
from typer.testing import CliRunner

from drainlog.cli import app
from drainlog.model import names
from tests.scenario import node

ROOM = {"cpu": "1930m", "memory": "7Gi", "pods": "29", "hugepages-2Mi": "0"}


def machine(name, kind="m5.large", zone="eu-west-1a", spot=False, labels=None, room=None, status=None, **options):
    labels = {names.INSTANCE_TYPE: kind, names.ZONE: zone, names.CAPACITY_TYPE: "spot" if spot else None} | (
        labels or {}
    )
    return node(name, labels=labels, status={"allocatable": ROOM | (room or {}), **(status or {})}, **options)


def dump(folder, *items):
    (path := folder / "dump.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    return path


def offerings(*arguments):
    return CliRunner().invoke(app, ["offerings", *map(str, arguments)], catch_exceptions=False)


def listed(result):
    return yaml.safe_load(result.stdout)["offerings"]


def prices(result):
    return [entry.get("price") for entry in listed(result)]
