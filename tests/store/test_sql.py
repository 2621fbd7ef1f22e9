"""`drainlog sql`, over a superuser's connection as with the embedded Postgres."""

import asyncio
import csv
import io
import sys

import pytest

from drainlog.sandbox.client import wait_for
from drainlog.store.database import connect
from tests.recorded import drainlog, execute, incident_database, stamp, store
from tests.scenario import DO_NOT_DISRUPT, annotate, drain, node, pod, simulate


@pytest.fixture(scope="module")
async def incident(postgres):
    async with incident_database(postgres, "queried") as url:
        yield url


async def test_values_keep_their_types_in_json(incident):
    query = """
        SELECT node, hourly_price, started_at, deadline, inferred, evicted, ended_at - started_at AS took,
               '{"a": [1.5]}'::jsonb AS figures, 'NaN'::float8 AS nan, 'infinity'::timestamptz AS never, node,
               current_user, current_setting('drainlog.cluster') AS cluster
        FROM disruptions WHERE node = 'tools-a'; -- a comment
    """
    done = await drainlog(incident, "sql", "-", "-o", "json", "--cluster", "x", stdin=query.encode("utf-8-sig"))
    expected = {"node": "tools-a", "hourly_price": 0.2, "started_at": stamp("3h"), "deadline": None, "inferred": False}
    expected |= {"evicted": 1, "took": "00:00:55", "figures": {"a": [1.5]}, "nan": "NaN", "never": "infinity"}
    assert done.json == [expected | {"node_2": "tools-a", "current_user": "drainlog_reader", "cluster": "x"}]


async def test_csv_has_no_formula_and_numbers_stay_numbers(incident):
    query = r"""
        SELECT '=1+1' AS "=name", '+1', '-1', '@x', ' =1', E'\t=1', 'a;=1', 'a,"b"', 'a-b',
               -1, -1.50, 1e-7::float8, NULL
    """
    heading, row = csv.reader(io.StringIO((await drainlog(incident, "sql", query, "-o", "csv")).out))
    assert heading[0] == "'=name"
    assert row == ["'=1+1", "'+1", "'-1", "'@x", "' =1", r"\t=1", "a;'=1", 'a,"b"', "a-b", "-1", "-1.50", "1E-7", ""]


@pytest.mark.parametrize("output", ["table", "csv"])
async def test_text_does_not_steer_the_terminal(incident, output):
    done = await drainlog(incident, "sql", "SELECT E'\\033[2J[red]\\n' AS \"\x1b\"", "-o", output)
    assert done.out.split() == [r"\x1b", r"\x1b[2J[red]\n"]


async def test_rows_are_bounded_and_that_is_said(incident):
    done = await drainlog(incident, "sql", "SELECT generate_series(1, 10000000000) AS n", "--limit", 3, "-o", "csv")
    assert done == (0, "n\n1\n2\n3\n", "There is more than these 3 rows. Raise --limit.\n")
    assert await drainlog(incident, "sql", "VALUES (1), (2)", "--limit", 2, "-o", "csv") == (0, "column1\n1\n2\n", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "is empty"),
        (["SELECT 1,\n2 FORM drains"], "in line 2: syntax error"),
        (["SELECT nod FROM drains"], 'the column "drains.node"'),
        (["TABLE drain"], "There are: blockers, "),
        (["SELECT 1 / 0"], "division by zero"),
        (["SELECT $1::int"], "has a parameter"),
        (["SELECT pg_sleep(60)", "--timeout", "200ms"], "longer than 0.2s. Raise --timeout"),
        (["SELECT 1", "--timeout", "0"], "--timeout '0'"),
        (["SELECT 1", "--timeout", "soon"], "--timeout 'soon'"),
        (["SELECT 1", "--limit", "0"], "--limit 0"),
        (["SELECT repeat('x', 2000000)"], "too large"),
        (["SELECT 1" + " " * 100_000], "longer than 100,000"),
        (["SELECT 1; SELECT 2"], "several statements"),
        (["SELECT 1) a, (SELECT 2"], "syntax error"),
        (["DELETE FROM drains"], "only a query that reads"),
        (["DELETE FROM drains RETURNING id"], "only a query that reads"),
        (["WITH d AS (DELETE FROM drains RETURNING id) TABLE d"], "only a query that reads"),
        (["SELECT 1 INTO copied"], "only a query that reads"),
        (["EXPLAIN ANALYZE DELETE FROM drains"], "only a query that reads"),
        (["SELECT * FROM clusters FOR UPDATE"], "read-only transaction"),
        (["RESET ROLE"], "only a query that reads"),
        (["DO $$ BEGIN RESET ROLE; END $$"], "only a query that reads"),
        (["COPY drains TO STDOUT"], "only a query that reads"),
        (["LOCK events"], "only a query that reads"),
        (["TABLE pg_authid"], "permission denied"),
        (["SELECT set_config('role', 'none', true)"], "the function set_config"),
        (["SELECT PG_CATALOG.PG_ADVISORY_LOCK/**/(1, 1)"], "the function pg_advisory_lock"),
        (['SELECT "pg_try_advisory_xact_lock"(1, 1)'], "the function pg_try_advisory_xact_lock"),
        (["SELECT (1::bigint).pg_advisory_lock"], "the function pg_advisory_lock"),
        ([r'SELECT U&"pg_advisory_loc\006b"(1)'], "Write it plainly"),
        (["SELECT query_to_xml('SELECT 1', true, true, '')"], "the function query_to_xml"),
        (["SELECT pg_terminate_backend(pg_backend_pid())"], "the function pg_terminate_backend"),
        (["SELECT lo_export(1, 'file')"], "the function lo_export"),
        (["SELECT start_part('default', 1)"], "the function start_part"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_what_is_wrong_or_would_do_more_than_read_is_refused(incident, arguments, message):
    done = await drainlog(incident, "sql", *arguments)
    assert (done.status, done.out) == (2, "")
    assert message in done.err


async def test_a_user_who_is_not_in_the_reader_role_queries_as_itself(database_url):
    await drainlog(database_url, "migrate")
    await execute(database_url, "REVOKE SELECT ON drainlog.events FROM drainlog_reader")
    async with connect(database_url) as conn:
        user = await conn.fetchval("SELECT current_user")
    assert (await drainlog(database_url, "sql", "SELECT current_user AS u", "-o", "json")).json == [{"u": user}]
    assert (await drainlog(database_url, "sql", "SELECT pg_read_file('PG_VERSION')")).status == 2


@pytest.mark.parametrize("role", ["none", "drainlog_reader"])
async def test_temporary_files_are_bounded_whatever_the_users_rights(incident, monkeypatch, role):
    monkeypatch.setattr("drainlog.store.adhoc.MAX_SPILL_MIB", 8)
    url, spilling = f"{incident}?role={role}", "SELECT count(*), pg_sleep(0.3) FROM generate_series(1, {})"
    done = await drainlog(url, "sql", spilling.format(50_000_000), "--timeout", "5s")
    assert (done.status, "temporary files (8 MiB at most)" in done.err) == (2, True), done.err
    assert await execute(incident, "SELECT FROM pg_ls_tmpdir()") == []
    assert (await drainlog(url, "sql", spilling.format(300_000), "-o", "json")).json[0]["count"] == 300_000


async def test_a_query_does_not_outlive_the_command_that_watches_its_temporary_files(incident):
    async def running(wanted):
        found = await execute(incident, "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
        return bool(found) == wanted

    arguments = "sql", "SELECT pg_sleep(20)", "--database-url", incident
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "drainlog", *arguments)
    await wait_for(lambda: running(True))
    process.kill()
    await process.wait()
    await wait_for(lambda: running(False), 5, "the end of the query")


async def test_blockers_that_overlap_count_once_toward_stuck_hours(database_url):
    priced = node("a", annotations={"drainlog.dev/hourly-price": "3"})
    pods = [pod(name, "a", annotations=DO_NOT_DISRUPT) for name in "xy"]
    released = annotate("20m", "x", dict.fromkeys(DO_NOT_DISRUPT), "Pod")
    await store(simulate(priced, pods, drain("30s", "a"), released, duration="30m30s"), database_url)
    done = await drainlog(database_url, "sql", "SELECT hours, cost FROM stuck_node_hours", "-o", "json")
    assert done.json == [{"hours": 0.5, "cost": 1.5}]
