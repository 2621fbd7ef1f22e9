"""No value from the cluster may fail a commit, or raise on its way there."""

import json
from itertools import count
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from drainlog import engine
from drainlog.manifests.objects import KINDS, decode_fact
from drainlog.model import names
from drainlog.model.facts import Kind
from drainlog.model.inputs import Answered, Listed, Outcome, Removed, Result
from drainlog.model.log import Entry, link, unseal
from drainlog.model.policy import Mode
from drainlog.model.rows import DecisionRow, Row, ShortfallRow
from drainlog.model.storable import indexable
from drainlog.state import checkpoint
from drainlog.state.cluster import State
from drainlog.store import schema, tables
from drainlog.store.migrate import migrate
from drainlog.store.rebuild import rebuild
from drainlog.store.tables import read_rows
from tests import scenario as s
from tests.recorded import drainlog, store_as_led

# Random, since Postgres compresses a value before it finds it too long.
LONG = Random(0).randbytes(1536).hex()
WIDE = "".join(map(chr, Random(0).choices(range(0x10000, 0x10FFFF), k=3000)))
TEXTS = ["a", "a\0", "a\ufffd", "a\ud800", "\\u0000", LONG, LONG + "x", LONG[:2000], LONG[:300], WIDE, WIDE[:500]]
NUMBERS = [0, -1, 2**31, 2**63 - 1, 2**63, -(2**63) - 1, 10**30, 253_402_300_800_000]
TIMES = ["0000-01-01T00:00:00Z", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "8999-12-31T00:00:00Z"]
SPELLINGS = ["2540000h", "9" * 40, "1e99", "999999.9", "-1", "100000000000%", "true"]
VALUES = {
    schema.TEXT: st.sampled_from(TEXTS),
    schema.FLAG: st.booleans(),
    schema.EVIDENCE: st.dictionaries(st.sampled_from(TEXTS), st.sampled_from([*TEXTS, *NUMBERS]), max_size=2),
    **dict.fromkeys((schema.INT, schema.INSTANT, schema.PRICE), st.sampled_from(NUMBERS)),
}
cluster_names = (f"{number}{LONG}"[:253] for number in count())


def rows_of(row_class):
    columns = schema.metadata.tables[f"drainlog.{row_class.TABLE}"].c
    return st.builds(row_class, **{name: VALUES[columns[name].type] for name in row_class.__struct_fields__})


async def test_any_rows_and_events_commit_and_can_be_found(lead, conn, stored):
    cluster, batches = next(cluster_names), []

    @settings(max_examples=12)
    @given(st.tuples(*(st.lists(rows_of(row_class), min_size=1, max_size=4) for row_class in Row.__subclasses__())))
    def draw(lists):
        batches.append([row for rows in lists for row in rows])

    draw()
    writer = await lead(cluster)
    for rows in batches:
        await writer.append([], rows, {})
        for row in {type(row): row for row in rows}.values():
            assert await read_rows(conn, cluster, type(row), **{name: getattr(row, name) for name in row.KEY})
    for row_class in Row.__subclasses__():
        assert await conn.fetch(f"SELECT * FROM drainlog.{row_class.TABLE}")  # each time fits in a datetime

    previous = writer.head.hash
    events = [Answered(1, Outcome(Result.ERROR, message=text), node=text, name=text) for text in TEXTS]
    await writer.append([Entry(position, 1, 0, event) for position, event in enumerate(events, 1)], [], {})
    for text, record in zip(TEXTS, await stored(cluster), strict=True):
        assert record.hash == (previous := link(previous, record))
        assert unseal(record).event.name == text.replace("\ud800", "\ufffd")


async def test_long_names_stay_apart_and_those_that_become_one_key_are_one_row(lead, conn):
    rows = [ShortfallRow("below-pdb", name, 0) for name in ("a\0", "a\ufffd", "a\ud800", LONG, LONG + "x")]
    await (await lead()).append([], rows, {})
    found = [row.name for row in await read_rows(conn, "prod", ShortfallRow)]
    assert sorted(name[:250] for name in found) == sorted(["a\ufffd", LONG[:250], LONG[:250]])
    assert rows[3].name == LONG


async def test_rows_that_are_too_large_for_one_statement_take_several(lead, conn, monkeypatch):
    monkeypatch.setattr(tables, "MAX_JSON_CHARS", 8000)
    rows = [DecisionRow(position, 0, None, None, "type", "rule", {"pdb": LONG}) for position in range(7)]
    assert max(len(text) for _, text in tables.plan_changes(rows)) <= 8000
    await (await lead()).append([], rows, {})
    assert await read_rows(conn, "prod", DecisionRow) == rows


def objects():
    """A small cluster in which two nodes are drained, and which has a value in most fields that are read."""
    then, later = s.ago("2h"), s.ago("1m")
    ready = [{"type": "Ready", "status": "True", "reason": "fine", "lastTransitionTime": then}]
    running = {"phase": "Running", "startTime": then, "conditions": ready}
    asked = {names.DRAIN: "1m", names.HOURLY_PRICE: "0.1"}
    pod = {"status": running, "grace": 5, "cpu": "1", "priority": 1}
    leaving = {"deletionTimestamp": later, "deletionGracePeriodSeconds": 30}
    budget = {"expectedPods": 2, "currentHealthy": 1, "desiredHealthy": 2, "disruptionsAllowed": 0}
    notice = {"involvedObject": {"kind": "Node", "name": "b", "uid": "b"}, "source": {"component": "karpenter"}}
    claim = s.node_claim("c", "b", age="2h", annotations={names.CLAIM_DEADLINE: later}, terminationGracePeriod="1m")
    claim["metadata"]["deletionTimestamp"] = later
    found = [
        s.policy(expireAfter="1h", terminationGracePeriod="2m", offerings=[s.offering()]),
        s.node("a", age="2h", cpu="4", annotations=asked, status={"conditions": ready}),
        s.node("b", age="2h", cpu="4", taints=[{"key": names.KARPENTER_TAINT, "effect": "NoSchedule"}]),
        claim,
        s.pod("api", "a", claim="data", **pod),
        s.pod("kept", "a", annotations={names.DO_NOT_DISRUPT: "3h", names.DELETION_COST: "1"}, **pod),
        s.pod("leaving", "b", owner="StatefulSet", metadata=leaving, **pod),
        s.pdb("api", minAvailable=2) | {"status": budget},
        s.daemon_set("logs", cpu="1"),
        s.manifest("v1", "Namespace", "default"),
        s.manifest("v1", "Event", "e", reason="DisruptionTerminating", message="m", firstTimestamp=later, **notice),
        *s.volume("data", "a"),
    ]
    for number, obj in enumerate(found):
        obj["metadata"] |= {"uid": str(number), "namespace": "default", "creationTimestamp": then}
    return [(KINDS[obj.pop("apiVersion").rpartition("/")[0], obj.pop("kind")].kind, obj) for obj in found]


def leaves(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            yield from leaves(item)
        else:
            yield value, key


def lived_through(cluster):
    """The batches of a leader that sees the objects come, lets their deadlines pass, and sees them go."""
    facts = [fact for kind, obj in cluster if (fact := decode_fact(kind, json.dumps(obj).encode()))]
    lists = [Listed(kind, frozenset(fact.uid for fact in facts if kind is fact.KIND)) for kind in Kind]
    state = State()
    batches = [engine.step(state, [engine.started(Mode.MANAGE), *facts, *lists], s.START)]
    for minute in range(1, 5):
        answers = [Answered(at, Outcome(Result.REFUSED, 429, "pdb")) for at, _ in batches[-1].actions]
        batches.append(engine.step(state, answers, s.START + s.minutes(minute)))
    checkpoint.restore(checkpoint.VERSION, checkpoint.compress(checkpoint.encode(state)))
    gone = [Removed(fact.KIND, fact.uid) for fact in reversed(facts)]
    return [*batches, engine.step(state, gone, s.START + s.minutes(5))]


def spoiled(changes):
    cluster = objects()
    places = [place for _, obj in cluster for place in leaves(obj)]
    for index, value in changes:
        holder, key = places[index]
        holder[key] = value
    return cluster


KEYS = [key for _, obj in objects() for _, key in leaves(obj)]
ODD = [*TEXTS, *NUMBERS, *TIMES, *SPELLINGS]


async def test_odd_objects_are_decoded_decided_on_committed_and_rebuilt(lead, url):
    clusters = []

    @settings(max_examples=10)
    @given(st.lists(st.tuples(st.integers(0, len(KEYS) - 1), st.sampled_from(ODD)), min_size=5, max_size=25))
    def draw(changes):
        clusters.append(spoiled(changes))

    draw()
    clusters += [spoiled((i, LONG) for i, key in enumerate(KEYS) if key in ("name", "nodeName", "namespace"))]
    for name, cluster in zip(cluster_names, clusters, strict=False):
        batches, writer = lived_through(cluster), await lead(name)
        for batch in batches:
            await writer.append(batch.entries, batch.rows, {})
        assert (await rebuild(url, name, check=True)).differences == []


async def test_a_pdb_with_a_long_name_is_explained_and_its_log_replays_and_imports(simulate, database_url, tmp_path):
    run = simulate(s.node("a"), s.pod("api", "a"), s.pdb(LONG, "api", minAvailable=2), s.drain("1m", "a", "5m"))
    await store_as_led(run, database_url)
    explained = await drainlog(database_url, "explain", "pod/default/api", "-o", "json")
    assert LONG in explained.out
    found = await drainlog(database_url, "sql", "TABLE blockers", "-o", "json")
    assert LONG in [row["name"] for row in found.json]
    for command in (["replay"], ["log", "rebuild", "--check"], ["log", "export", tmp_path / "log"]):
        assert (await drainlog(database_url, *command)).status == 0
    assert (await drainlog(database_url, "log", "import", tmp_path / "log", "--cluster", "copy")).status == 0


async def test_a_long_name_that_the_first_release_could_store_is_migrated(lead, conn, url):
    row = ShortfallRow("below-pdb", "é" * 5000, 0)
    await conn.execute("INSERT INTO drainlog.shortfalls VALUES ('prod', $1, $2, 'epoch')", row.kind, row.name)
    await conn.execute("ALTER TABLE drainlog.pod_disruptions DROP rule, DROP surged; DROP TABLE drainlog.rollouts")
    await conn.execute("DROP TABLE drainlog.missing_pods, drainlog.stalls, drainlog.holds_and_pauses")
    for table in ("drains", "drain_state"):
        dropped = "DROP requested_by CASCADE, DROP request_reason, DROP request_signed"
        await conn.execute(f"ALTER TABLE drainlog.{table} {dropped}")
    await conn.execute("ALTER TABLE drainlog.drains DROP due")
    await conn.execute("ALTER TABLE drainlog.clusters DROP other_leader, DROP log_id")
    await conn.execute("DROP TABLE drainlog.notifications, drainlog.notification_cursors")
    await conn.execute("UPDATE drainlog.schema_version SET version_num = '0001'")
    await migrate(url)
    await (await lead()).append([], [replace(row, until=9)], {})
    assert await read_rows(conn, "prod", ShortfallRow) == [replace(row, name=indexable(row.name), until=9)]
