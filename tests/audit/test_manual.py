"""The manual's queries and commands, run as written on the incident that it describes."""

import re
import shlex

import pytest

from tests import scenario as s
from tests.recorded import drainlog, incident_database, stamp, store
from tests.scenario import EXAMPLES

DOCS = EXAMPLES.parent / "docs"
COOKBOOK = dict(re.findall(r"```sql\n-- (.*?)\n(.*?)```", (DOCS / "sql.md").read_text(), re.DOTALL))
QUESTIONS = dict(re.findall(r"^## (\d+)\. (.*?)(?=^## )", (DOCS / "incident.md").read_text(), re.DOTALL | re.MULTILINE))
API, PROBE, REPORT, WIKI = (f"deployment/default/{name}" for name in ("api", "probe", "report", "wiki"))
PROTECTION = "karpenter.sh/do-not-disrupt"
HOLDERS = "Who held drains or kept them from starting, the longest first"

ROWS = {
    "Open drains, the overdue first, and what holds each": [
        ("batch-a", "Expired", None, "do-not-disrupt", PROTECTION, "train-x", stamp("2h"))
    ],
    "Drains by reason and actor, and how long those that ended took": [
        ("Expired", "drainlog", 3, "01:00:00"),
        ("Underutilized", "drainlog", 1, "00:00:55"),
    ],
    "The workloads that are moved most": [(PROBE, 2, 2), (REPORT, 2, 2), (API, 1, 1), (WIKI, 1, 1)],
    "Pods lost in each hour": [(stamp("1h"), 2), (stamp("2h"), 3), (stamp("3h"), 1)],
    "Time without a Ready pod": [(API, 1, 120), (PROBE, 2, 100), (REPORT, 2, 40)],
    "The disruption that began each outage": [
        (REPORT, stamp("1h"), "report-7d9f-x", "evicted", "web-a"),
        (API, stamp("1h59m30s"), "api-7d9f-x", "forced", "web-a"),
        (PROBE, stamp("2h"), "probe-7d9f-x", "abandoned", "web-a"),
        (REPORT, stamp("2h1m35s"), "report-7d9f-1", "evicted", "web-b"),
        (PROBE, stamp("2h2m5s"), "probe-7d9f-1", "abandoned", "web-b"),
    ],
    "What stuck drains cost, by policy": [("batch", 4, 2), ("web", 1, 0.2), ("tools", 0, 0)],
    HOLDERS: [
        ("do-not-disrupt", "default", PROTECTION, None, "04:00:00"),
        ("budget", None, "1", "web", "01:00:00"),
        ("pdb", "default", "api", None, "00:59:30"),
        ("missing", None, "web", "web", "00:01:35"),
        ("surge", "default", WIKI, None, "00:00:05"),
    ],
    "Protections that a deadline overrode": [(stamp("1h59m30s"), "default", "api-7d9f-x", "pdb", 30)],
    "Replacements that took over a minute to become Ready": [("api-7d9f-x", "web-c", "00:02:00")],
    "Whether consolidation's pods landed where it planned": [(1, 1)],
    "Nodes that were due, and what they waited for": [
        ("web-b", "Expired", "budget", "01:00:00", ["web-a"]),
        ("web-b", "Expired", "missing", "00:01:35", None),
    ],
    "Coming waves of expiry": [("batch", stamp("2h"), 1), ("web", stamp("48h"), 2)],
    "The nodes that existed at one moment": [
        ("batch-a", 0.5),
        *((name, 0.2) for name in ("tools-a", "tools-b", "web-c", "web-d")),
    ],
    "Requests that were turned down, from the raw log": [("default/api-7d9f-x", "pdb", stamp("1h"))],
}

# What the output must contain, with runs of spaces as one.
ANSWERS = {
    "1": [f"force-deleted by drainlog at {stamp('1h59m30s')}, on web-a", "Overrode its PDB", f"Deadline {stamp('2h')}"],
    "2": ["it was created at 2026-01-01T00:00:00Z, and expireAfter was 72h"],
    "3": [
        f"zero-ready {REPORT} {stamp('1h')} 00:00:20 below-pdb default/api {stamp('1h59m30s')} 00:02:00 "
        f"zero-ready {API} {stamp('1h59m30s')} 00:02:00 zero-ready {PROBE} {stamp('2h')} 00:00:50 "
        f"zero-ready {REPORT} {stamp('2h1m35s')} 00:00:20 zero-ready {PROBE} {stamp('2h2m5s')} 00:00:50"
    ],
    "4": [f"until default api-7d9f-x {API} pdb api {stamp('1h')} {stamp('1h59m30s')}"],
    "5": ["Deadline none. DisruptionPolicy batch has no terminationGracePeriod."],
    "6": ["web-a api-7d9f-x forced pdb 30", "web-a probe-7d9f-x abandoned", "web-b probe-7d9f-1 abandoned"],
    "7": [f"{PROTECTION} was 'True', which protects nothing"],
    "8": ["allows 1 of 4 nodes out, with 1 out (web-a)"],
    "9": [f"{REPORT} {stamp('1h')} web-a web-b 2 {REPORT} {stamp('2h1m35s')} web-b web-d 2"],
    "10": ["default 0.60 2.20 -1.60"],
    "11": [f"detail {stamp('1h')} - policy web {{", '"expireAfter": "72h"', f"{stamp('45m')} blind pod start"],
    "12": [
        "Forced deletions 1 1 0",
        f"web-c web {stamp('48h')} web-d web {stamp('48h10m')}",
        "pdb-never-allows pdb/default/api",
    ],
}


@pytest.fixture(scope="module")
async def incident(postgres):
    async with incident_database(postgres, "manual") as url:
        yield url


@pytest.mark.parametrize("title", sorted(COOKBOOK.keys() | ROWS.keys()))
async def test_the_cookbook(incident, title):
    done = await drainlog(incident, "sql", COOKBOOK[title], "-o", "json")
    assert (done.status, done.err) == (0, "")
    assert [tuple(row.values()) for row in done.json] == ROWS[title]


async def test_the_cookbook_ranks_holders_as_the_report_does(database_url):
    """A PDB keeps a drain from starting for 50m, while three pods hold another for the same 20m."""
    drifted = [s.policy(desiredNode={"matchLabels": {"image": "new"}}), s.node("a"), s.node("b", None)]
    held = [s.node("c", None), *(s.pod(name, "c", annotations=s.DO_NOT_DISRUPT) for name in "xyz"), s.drain("30m", "c")]
    run = s.simulate(drifted, s.pod("db", "a"), s.pdb("db", minAvailable=1), held, duration="50m")
    await store(run, database_url)
    ranked = (await drainlog(database_url, "sql", COOKBOOK[HOLDERS], "-o", "json")).json
    assert [(row["name"], row["waited"]) for row in ranked] == [("db", "00:50:00"), (PROTECTION, "00:20:00")]
    holders = (await drainlog(database_url, "report", "-o", "json")).json["holders"]
    assert [(h["name"], h["deferredSeconds"], h["heldSeconds"]) for h in holders] == [
        ("db", 3000, 0),
        (PROTECTION, 0, 1200),
    ]


@pytest.mark.parametrize("number", sorted(QUESTIONS.keys() | ANSWERS.keys(), key=int))
async def test_the_questions_after_an_incident(incident, number, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for policy in re.findall(r"```yaml\n(.*?)```", QUESTIONS[number], re.DOTALL):
        (tmp_path / "web.yaml").write_text(policy)
    [script] = re.findall(r"```sh\n(.*?)```", QUESTIONS[number], re.DOTALL)
    printed = []
    for arguments in map(shlex.split, re.split(r"^drainlog ", script, flags=re.MULTILINE)[1:]):
        done = await drainlog(incident, *arguments)
        assert done.status == (arguments == ["lint"]), done.err
        printed += done.out.split()
    for answer in ANSWERS[number]:
        assert answer in " ".join(printed)
