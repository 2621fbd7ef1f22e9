"""`drainlog offerings`: which shapes it finds, and that a policy takes what it prints."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from drainlog.cli import app
from drainlog.errors import BadInput
from drainlog.manifests.files import parse_documents
from drainlog.manifests.policy import policy_of
from drainlog.model import names
from drainlog.model.policy import Offering
from drainlog.model.scheduling import Taint
from drainlog.sim.recording import record
from tests.live import harness
from tests.planner.pools import consolidating
from tests.prices.cluster import dump, listed, machine, offerings, prices
from tests.scenario import offering, pod, policy, simulate

HEAD = """\
apiVersion: drainlog.dev/v1alpha1
kind: DisruptionPolicy
metadata: {name: web}
spec:
  nodeSelector: {matchLabels: {pool: web}}
  consolidateAfter: 0s
  provider: {type: Webhook, url: "http://127.0.0.1:9/v1"}
"""


@pytest.fixture
def csv(tmp_path):
    (path := tmp_path / "prices.csv").write_text(
        "instanceType,price,spot\nm5.large,0.107,0.000041\nm5.2xlarge,0.428,\n"
    )
    return path


def read_back(text):
    [document] = parse_documents(text, "policy")
    return policy_of(document).settings.offerings


def test_a_policy_takes_the_yaml_and_the_json_unchanged(tmp_path, csv):
    odd = {"a": "1e3", "b": "y", "c": "010", "d": "null", "e": "true", "f": "1.10"}
    taints = [{"key": "gpu", "value": "no", "effect": "NoSchedule"}]
    nodes = machine("a", labels=odd, taints=taints, room={"nvidia.com/gpu": "1"}), machine("b", spot=True)
    path = dump(tmp_path, policy(), *nodes, pod("p", "a", nodeSelector=odd))
    text, as_json = (offerings("-f", path, "--csv", csv, "-o", syntax).stdout for syntax in ("yaml", "json"))
    room = {"cpu": 1930, "memory": 7 * 2**30, "pods": 29}
    gpu = (Taint("gpu", "NoSchedule", "no"),)
    assert read_back(HEAD + text) == (
        Offering("m5.large", room | {"nvidia.com/gpu": 1}, "on-demand", 107_000, "eu-west-1a", odd, gpu),
        Offering("m5.large", room, "spot", 41, "eu-west-1a"),
    )
    assert read_back(json.dumps(policy(**json.loads(as_json)))) == read_back(HEAD + text)
    assert yaml.safe_load(text) == json.loads(as_json)
    assert '"1e3"' in text and '"y"' in text  # kubectl would read a number and a boolean


def test_what_is_pasted_turns_replacement_on_and_is_printed_again_as_it_is(tmp_path, csv):
    big = machine("big", "m5.2xlarge", room={"cpu": "7910m"})
    path = dump(tmp_path, big, machine("small"), pod("p", "big", cpu="1"), pod("q", "small", cpu="1.5", owner=None))
    (file := tmp_path / "policy.yaml").write_text(HEAD)
    text = offerings("-f", path, "--policy", file, "--csv", csv).stdout
    file.write_text(HEAD + text)
    plan = json.loads(CliRunner().invoke(app, ["plan", "-f", str(path), "--policy", str(file), "-o", "json"]).stdout)
    assert (plan["nodes"][0]["replacements"], plan["hourlySaving"]) == (["m5.large"], 0.321)
    assert offerings("-f", path, "--policy", file, "--csv", csv).stdout == text


def test_a_shape_has_what_all_its_settled_nodes_have(tmp_path):
    labels = {"kubernetes.io/arch": "arm64", "kubernetes.io/os": "linux", "disk": "ssd", "image": "v1"}
    passing = [{"key": key, "effect": "NoSchedule"} for key in (names.SPOT_TAINT, "node.cilium.io/agent-not-ready")]
    nodes = (
        machine("a", labels=labels | {"rack": "1"}, room={"memory": "7000Mi", "nvidia.com/gpu": "1"}),
        machine("b", labels=labels | {"rack": "2"}, room={"nvidia.com/gpu": "1"}),
        machine("starting", labels=labels, taints=passing),
    )
    picky = pod("p", "a", nodeSelector={"disk": "ssd", "rack": "1", names.HOSTNAME: "a"})
    [shape] = listed(offerings("-f", dump(tmp_path, policy(), *nodes, picky)))
    assert shape["allocatable"] == {"cpu": "1930m", "memory": "7000Mi", "nvidia.com/gpu": 1, "pods": 29}
    assert (shape["labels"], shape.get("taints")) == ({"disk": "ssd", "kubernetes.io/arch": "arm64"}, None)


def test_a_shape_with_no_price_is_named_and_never_free(tmp_path, csv):
    csv.write_text(csv.read_text() + "c5.large,0,\n")
    noted = machine("d", "t3.large", annotations={names.HOURLY_PRICE: "0.09"})
    nodes = machine("a"), machine("b", "c5.large"), machine("c", "m5.2xlarge", spot=True), noted, machine("e", None)
    result = offerings("-f", dump(tmp_path, policy(), *nodes), "--csv", csv)
    assert prices(result) == [None, None, 0.107, 0.09]
    assert result.stderr.splitlines() == [
        f"left out 1 node (e): no label {names.INSTANCE_TYPE}.",
        f"c5.large (on-demand, eu-west-1a) has no price in {csv}, so consolidation neither buys nor replaces it.",
        f"m5.2xlarge (spot, eu-west-1a) has no price in {csv}, so consolidation neither buys nor replaces it.",
        f"t3.large (on-demand, eu-west-1a) has no price in {csv}, and keeps the 0.09 that it had.",
    ]


def test_the_policys_own_offerings_are_kept_and_priced_anew(tmp_path, csv):
    mine = [offering("m5.2xlarge", None, labels={"a": "b"}), offering("m5.large", 9), offering("rare", 2)]
    result = offerings("-f", dump(tmp_path, policy(offerings=mine), machine("a")), "--csv", csv)
    assert prices(result) == [0.428, 0.107, 2]
    assert listed(result)[0]["labels"] == {"a": "b"}


def test_a_spot_node_of_a_managed_group_gets_the_spot_price_under_the_type_that_matches_it(tmp_path, csv):
    result = offerings(
        "-f", dump(tmp_path, machine("a", labels={"eks.amazonaws.com/capacityType": "SPOT"})), "--csv", csv
    )
    assert [(entry["capacityType"], entry["price"]) for entry in listed(result)] == [("on-demand", 0.000041)]
    assert f"without the label {names.CAPACITY_TYPE}=spot" in result.stderr


def test_it_takes_the_nodes_of_one_policy(tmp_path):
    control = machine("c", "t3.large", pool=None, labels={names.CONTROL_PLANE[0]: "true"})
    nodes = machine("a"), machine("b", "c5.large", pool="batch"), control
    assert [entry["instanceType"] for entry in listed(offerings("-f", dump(tmp_path, *nodes)))] == [
        "c5.large",
        "m5.large",
    ]
    path = dump(tmp_path, policy(), policy("batch"), policy("idle"), *nodes)
    assert [entry["instanceType"] for entry in listed(offerings("batch", "-f", path))] == ["c5.large"]
    for arguments, complaint in (
        ((), "Name one of: batch, web"),
        (("wbe",), "Did you mean web"),
        (("idle",), "policy idle has no node"),
        (("web", "--aws", "--csv", "x"), "only one of"),
        (("web", "--csv", tmp_path / "x"), "cannot read it"),
    ):
        with pytest.raises(BadInput, match=complaint):
            offerings("-f", path, *arguments)


async def test_it_reads_the_log(database_url, csv):
    run = simulate(consolidating(), machine("a"), mode="Observe")
    await record(run.simulation.controller.log, database_url, "default")
    result = await harness.run("offerings", "--database-url", database_url, "--csv", csv)
    assert [(each.instance_type, each.price) for each in read_back(HEAD + result.out)] == [("m5.large", 107_000)]
