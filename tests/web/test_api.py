import re

import msgspec
import pytest

from drainlog.audit import dossier, listings
from drainlog.audit.explain.moment import Moment
from drainlog.sim.recording import record
from drainlog.store.database import connect
from drainlog.web import api, pages, stream
from drainlog.web.app import console_app
from tests.web.conftest import serving
from tests.web.incident import HOSTILE, incident


async def test_status_has_the_overdue_drain_first(site):
    status = await site.api("status")
    assert [(d["node"], d["blockers"][0]["kind"]) for d in status["drains"]] == [
        ("mixed-1", "do-not-disrupt"),
        ("web-3", "pdb"),
    ]
    assert (await site.api("status?cluster=churn"))["cluster"] == "churn"


@pytest.mark.parametrize(
    ("route", "limit"), [("drains", 1), ("pod-disruptions", 2), ("nodes", 3), ("events", 100), ("events?node=web-2", 4)]
)
async def test_pages_add_up_to_the_whole(site, route, limit):
    route += "&" if "?" in route else "?"
    whole = await site.api(f"{route}limit=1000")
    assert (len(whole["items"]) > limit, whole["next"]) == (True, None)
    assert await site.items(f"{route}limit={limit}") == whole["items"]


@pytest.mark.parametrize(
    ("path", "key", "expected"),
    [
        ("drains?actor=karpenter", "node", ["mixed-1"]),
        ("drains?phase=Done&reason=expired&policy=web", "node", ["web-2", "web-1"]),
        ("drains?from=2026-01-05T02:00:00Z&to=2026-01-05T03:00:00Z", "node", ["web-1", "mixed-1"]),
        ("drains?from=2026-01-05T03:00:00+01:00&to=2026-01-05T04:00:00%2B01:00", "node", ["web-1", "mixed-1"]),
        ("pod-disruptions?method=forced", "pod", ["api-7d9f", "report-x2k"]),
        ("pod-disruptions?workload=replicaset/default/cart", "pod", ["cart-5c6b"]),
        ("pod-disruptions?from=2026-01-05T04:59:00Z&to=2026-01-05T04:59:59Z", "pod", ["api-7d9f"]),
        ("nodes?name=web", "phase", ["Draining", None]),
        ("nodes?name=spare", "instanceType", [HOSTILE]),
        ("nodes?name=%25", "node", []),
        ("events?type=pod.delete", "subject", ["default/report-x2k", "default/api-7d9f"]),
        ("events?type=pod.delete&from=2026-01-05T04:59:30Z", "subject", ["default/api-7d9f"]),
        ("events?type=pod.delete&to=2026-01-05T04:58:30Z", "subject", ["default/report-x2k"]),
    ],
)
async def test_filters(site, monkeypatch, path, key, expected):
    monkeypatch.setattr(listings, "SCANNED_EVENTS", 100)
    assert [item[key] for item in await site.items(path)] == expected


async def test_one_drain(site, monkeypatch):
    path = f"drains/{await site.drain_of('web-1')}"
    found = await site.api(path)
    assert sorted(blocker["kind"] for blocker in found["blockers"]) == ["do-not-disrupt", "pdb"]
    [cart] = [pod for pod in found["pods"] if pod["pod"] == "cart-5c6b"]
    assert (cart["goneAt"], cart["replacementReadyAt"]) == ("2026-01-05T01:00:08Z", "2026-01-05T01:00:20Z")
    decisions = found["decisions"]
    assert (decisions[0]["type"], decisions[-1]["type"]) == ("drain.started", "drain.ended")
    assert {d["outcome"] for d in decisions if d["text"] == "evict default/api-7d9f"} == {"refused"}

    monkeypatch.setattr(dossier, "MAX_DECISIONS", len(decisions) - 5)
    first = await site.api(path)
    rest = await site.api(f"{path}?after={first['moreDecisionsAfter']}")
    assert (first["decisions"] + rest["decisions"], rest["moreDecisionsAfter"]) == (decisions, None)


async def test_a_drain_outlives_its_events(database_url):
    simulation = incident().simulation
    await record(simulation.controller.log, database_url, "default", simulation.world.clock.now)
    async with connect(database_url) as conn:
        await conn.execute(
            "SET session_replication_role = replica; DELETE FROM drainlog.events WHERE at < '2026-01-05T05:30:00Z'"
        )
    async with serving(console_app(database_url, "default", "127.0.0.1", None)) as site:
        reply = await site.get(f"/drains/{await site.drain_of('web-1')}")
    timeline = reply.body.partition("</svg>")[0]
    assert (timeline.count('<rect class="forced"'), "pod.delete default/api-7d9f" in reply.body) == (2, True)


async def test_the_past(site):
    at = "at=2026-01-05T03:00:00Z"
    then = await site.api(f"cluster?{at}&limit=2")
    assert [(d["node"], len(d["blockers"])) for d in then["drains"]] == [("mixed-1", 1), ("web-1", 2)]
    assert (then["nodeCount"], len(then["nodes"]), then["moreNodesAfter"]) == (6, 2, "spare")
    assert [pod["pod"] for pod in (await site.api(f"cluster?{at}&node=web-1"))["pods"]] == ["api-7d9f", "report-x2k"]
    assert (await site.api(f"explain?subject=web-1&{at}"))["drain"]["phase"] == "Draining"
    assert (await site.api("explain?subject=web-1"))["drain"]["phase"] == "Done"


async def test_the_present_and_a_drain_are_shown_without_a_fold(site, monkeypatch):
    monkeypatch.delattr(Moment, "state")
    drains = [f"/drains/{drain['id']}" for drain in await site.items("drains")]
    for page in ("/", "/history", "/pods", "/nodes", "/cluster", "/explain?subject=mixed-1", *drains):
        assert (await site.get(page)).status == 200, page


@pytest.mark.parametrize(
    ("path", "parameter"),
    [
        ("drains?limit=0", "limit"),
        ("drains?limit=1001", "limit"),
        ("drains?limit=1&limit=2", "limit"),
        ("drains?reason=boredom", "reason"),
        ("drains?phase=Over", "phase"),
        ("drains?from=yesterday", "from"),
        ("drains?from=1h&to=2h", "from"),
        ("drains?to=9999-12-31T23:59:59-23:00", "to"),
        ("drains?before=99999999999999999999", "before"),
        ("drains?nod=a", "nod"),
        ("drains?policy=%00", "policy"),
        (f"drains?actor={'a' * 601}", "actor"),
        ("drains/first", "id"),
        ("pod-disruptions?cursor=x", "cursor"),
        ("explain", "subject"),
        ("explain?subject=a/b/c/d", "subject"),
        ("explain?subject=web-1&at=2020-01-01T00:00:00Z", "at"),
        ("cluster?at=2020-01-01T00:00:00Z", "at"),
        ("events/stream?after=999999", "after"),
    ],
    ids=lambda value: value[:40],
)
async def test_a_bad_parameter_is_named(site, path, parameter):
    reply = await site.get(f"/api/v1/{path}")
    assert (reply.status, reply.body["parameter"], repr(parameter) in reply.body["error"]) == (400, parameter, True)


@pytest.mark.parametrize(
    ("path", "nearest"),
    [
        ("status?cluster=chrun", "churn"),
        ("events/stream?cluster=chrun", "churn"),
        ("drains?node=mixd-1", "mixed-1"),
        ("drains?policy=wbe", "web"),
        ("nodes?policy=wbe", "web"),
        ("events?node=mixd-1", "mixed-1"),
        ("explain?subject=pod/default/api-7d9", "default/api-7d9f"),
        ("cluster?node=spar", "spare"),
    ],
)
async def test_an_unknown_name_gets_the_nearest(site, path, nearest):
    reply = await site.get(f"/api/v1/{path}")
    assert (reply.status, reply.body["nearest"][0]) == (404, nearest)


async def test_nothing_but_reading(site):
    assert (await site.get("/api/v1/drains", "POST")).status == 405
    assert (await site.get("/api/v1/drains/999999")).status == 404
    assert (await site.get("/static/..%2Fapp.py")).status == 404


async def test_an_outage_is_a_503_and_passes(site, postgres):
    await postgres.stop()
    for path in ("/", "/api/v1/status", "/api/v1/explain?subject=web-1", stream.PATH):
        reply = await site.get(path)
        assert (reply.status, "reach Postgres" in str(reply.body)) == (503, True)
    await postgres.start()
    assert (await site.get("/")).status == 200


def conforms(value, schema, schemas):
    """As much of JSON Schema as the document uses; and no property may be left undescribed."""
    if "$ref" in schema:
        return conforms(value, schemas[schema["$ref"].rpartition("/")[2]], schemas)
    if "anyOf" in schema:
        return any(conforms(value, option, schemas) for option in schema["anyOf"])
    if "enum" in schema or "type" not in schema:
        return value in schema.get("enum", [value])
    types = {"object": dict, "array": list, "string": str, "integer": int, "number": float | int, "boolean": bool}
    if not isinstance(value, types.get(schema["type"], type(None))):
        return False
    if "properties" in schema:
        known = schema["properties"]
        return value.keys() == known.keys() and all(conforms(value[key], known[key], schemas) for key in value)
    return "items" not in schema or all(conforms(item, schema["items"], schemas) for item in value)


async def test_the_specification_describes_every_route_and_its_answers(site, log_url):
    document = await site.api("/openapi.json")
    served = {route.resource.canonical for route in console_app(log_url, "default", "::1", None).router.routes()}
    assert set(document["paths"]) == {path for path in served if path.startswith("/api/")}
    schemas = document["components"]["schemas"]
    assert set(re.findall(r'#/components/schemas/([^"]+)', msgspec.json.encode(document).decode())) == set(schemas)
    assert all(re.fullmatch(r"[\w.-]+", name) for name in schemas)
    for cluster, node in (("default", "web-1"), ("churn", "first")):
        drain = (await site.api(f"drains?cluster={cluster}"))["items"][-1]["id"]
        for route in api.ROUTES:
            operation = document["paths"][route.path]["get"]
            required = "".join(
                f"&subject={node}" for p in operation["parameters"] if p["required"] and p["in"] != "path"
            )
            answer = await site.api(f"{route.path.format(id=drain)}?cluster={cluster}{required}")
            schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
            assert conforms(answer, schema, schemas), route.path
            assert not conforms(answer | {"extra": 1}, schema, schemas)


def test_the_manual_lists_every_route(pytestconfig):
    manual = "".join((pytestconfig.rootpath / f"docs/{page}.md").read_text() for page in ("console", "fleet"))
    paths = [route.path for route in (*api.ROUTES, *pages.ROUTES)] + [stream.PATH]
    assert [path for path in paths if f"`{path}`" not in manual] == []
