"""Reads what is under deploy/, and the pages about it."""

import json
import re

import yaml

from deploy.render import CHART

ROOT = CHART.parents[1]
MANUAL = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("operations", "chart", "metrics"))
ALERTS = CHART / "files/alerts.yaml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


def one(objects, kind, name="drainlog"):
    [found] = [each for each in objects if (each["kind"], each["metadata"]["name"]) == (kind, name)]
    return found


def metrics_in(*texts):
    return set(re.findall(r"\bdrainlog_\w+", " ".join(texts)))
