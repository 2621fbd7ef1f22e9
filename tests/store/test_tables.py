from datetime import UTC, datetime
from decimal import Decimal
from typing import get_args, get_type_hints

import pytest
from msgspec.structs import replace
from sqlalchemy import select

from drainlog.model.rows import DecisionRow, Deletion, DrainRow, PodDisruptionRow, Row, WatchGapRow
from drainlog.model.units import MAX_DURATION, to_instant
from drainlog.store import schema
from drainlog.store.selects import fetch
from drainlog.store.tables import read_rows

NOON = datetime(2026, 1, 5, 12, 0, 0, 123000, tzinfo=UTC)
ODD = "é🙂 '\"\\u0000\n$1 %s"
SAMPLES = [
    (schema.INSTANT, to_instant(NOON)),
    (schema.PRICE, 192_001),
    (schema.INT, 2**40),
    (schema.TEXT, ODD),
    (schema.FLAG, True),
    (schema.EVIDENCE, {"n": 2**62, "s": ODD, "yes": True, "pods": ("a", "b"), "none": None}),
]


def sample(row_class, nulls=False, **fields):
    columns = schema.metadata.tables[f"drainlog.{row_class.TABLE}"].c
    values = {
        column.name: None if nulls and column.nullable else next(v for kind, v in SAMPLES if kind is column.type)
        for column in columns
        if column.name != "cluster"
    }
    return row_class(**values | fields)


async def test_every_kind_of_row_is_written_replaced_and_deleted(lead, conn):
    writer = await lead()
    classes = Row.__subclasses__()
    for nulls in (False, True):
        rows = [sample(row_class, nulls) for row_class in classes]
        await writer.append([], rows, {})
        assert [await read_rows(conn, "prod", row_class) for row_class in classes] == [[row] for row in rows]
    await writer.append([], [Deletion(type(row), tuple(getattr(row, k) for k in row.KEY)) for row in rows], {})
    assert not any([await read_rows(conn, "prod", row_class) for row_class in classes])


@pytest.mark.parametrize("row_class", Row.__subclasses__())
def test_keys_and_nulls_follow_the_model(row_class):
    table = schema.metadata.tables[f"drainlog.{row_class.TABLE}"]
    assert table.primary_key.columns.keys() == ["cluster", *row_class.KEY]
    optional = {name for name, kind in get_type_hints(row_class).items() if type(None) in get_args(kind)}
    assert {column.name for column in table.c if column.nullable} == optional


async def test_the_last_change_to_a_key_wins(lead, conn):
    writer = await lead()
    a, b, c = (WatchGapRow(position, "pod", "first", 5) for position in (1, 2, 3))
    changes = [Deletion(WatchGapRow, (3, "pod")), c, a, b, replace(a, until=9), Deletion(WatchGapRow, (2, "pod"))]
    await writer.append([], changes, {})
    assert await read_rows(conn, "prod", WatchGapRow) == [replace(a, until=9), c]
    assert await read_rows(conn, "prod", WatchGapRow, until=None, kind="pod") == [c]
    assert await read_rows(conn, "prod", WatchGapRow, until=9) == [replace(a, until=9)]


async def test_extreme_values_do_not_lose_their_batch(lead, conn):
    writer = await lead()
    instants = [-62135596800000, -1, to_instant(NOON) + MAX_DURATION, 253402300799999]
    drains = [sample(DrainRow, id=n, deadline=at, hourly_saving=-(10**15) - 1) for n, at in enumerate(instants)]
    pod = sample(PodDisruptionRow, workload=" ".join(str(n * n) for n in range(20_000)))
    await writer.append([], [*drains, pod, sample(DecisionRow, rule="a\0", evidence={"\0": "\\\0"})], {})
    assert await read_rows(conn, "prod", DrainRow) == drains
    assert await read_rows(conn, "prod", PodDisruptionRow, workload=pod.workload) == [pod]
    [decision] = await read_rows(conn, "prod", DecisionRow)
    assert (decision.rule, decision.evidence) == ("a\ufffd", {"\ufffd": "\\\ufffd"})


async def test_disruptions_counts_each_clusters_pods_in_sql_units(lead, conn):
    methods = ["evicted", "evicted", "forced", "abandoned"]
    pods = [sample(PodDisruptionRow, pod_uid=str(n), disruption_id=1, method=m) for n, m in enumerate(methods)]
    await (await lead("prod")).append([], [sample(DrainRow, id=1), sample(DrainRow, id=2), *pods], {})
    await (await lead("test")).append([], pods, {})
    view = schema.disruptions.c
    statement = select(view.evicted, view.forced, view.started_at, view.hourly_price).where(view.id.in_([1, 2]))
    assert [tuple(row) for row in await fetch(conn, statement.order_by(view.id))] == [
        (2, 1, NOON, Decimal("0.192001")),
        (0, 0, NOON, Decimal("0.192001")),
    ]
