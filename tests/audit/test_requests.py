"""Who has asked, and why, wherever it is shown. A reason stays text."""

import json

import pytest
from markupsafe import escape

from drainlog.model import names
from drainlog.web.app import console_app
from tests import scenario as s
from tests.notify.conftest import hooks  # noqa: F401
from tests.notify.playback import notified
from tests.recorded import at, drainlog, stamp, store_as_led
from tests.rules.test_who_and_why import KUBE_SYSTEM, pause
from tests.web.conftest import serving

REASON = "=1+1 <script> `x` <!channel> [red]\x1b[2J"
SHOWN = REASON.replace("\x1b", r"\x1b")
WINDOW = {names.DISRUPT_WINDOW: "0 2 * * * 4h Europe/Oslo"}


@pytest.fixture(scope="module")
def run():
    nodes = [s.node("a"), s.node("held", age="2h"), s.node("bare"), s.node("spare", None)]
    return s.simulate(
        [s.policy(expireAfter="130m"), s.policy("batch"), KUBE_SYSTEM, *nodes, s.pod("db", "a", annotations=WINDOW)],
        s.signed("1m", "a", names.DRAIN, "50m", by="alice", reason=REASON),
        s.signed("2m", "held", names.HOLD, stamp("2h"), by="bob", reason=REASON),
        s.signed("3m", "bare", names.HOLD, manager="alice"),
        pause("4m", "batch", f"batch\tcarol\t{REASON}"),
        duration="40m",
    )


async def test_the_commands_and_the_console_say_who_and_why(run, database_url):
    await store_as_led(run, database_url, cuts=["5m"])
    drain, hold = f'alice ("{SHOWN}")', f'by bob ("{SHOWN}"), until {stamp("2h")}'
    paused, bare = f'Policy batch is paused by carol ("{SHOWN}"), until it is lifted', "by the field manager alice,"
    for command, wanted in (
        (["status"], [drain, hold, paused, bare]),
        (["history"], [drain]),
        (["explain", "node/a"], [drain, f"next opens at {stamp('1h')}"]),
        (["explain", "pod/default/db"], [drain, f"next opens at {stamp('1h')}"]),
        (["explain", "node/held"], [hold]),
        (["sql", "SELECT requested_by, request_reason FROM disruptions", "-o", "csv"], [f"alice,'{SHOWN}"]),
    ):
        done = await drainlog(database_url, *command, now=at("41m"))
        assert [text for text in wanted if text not in done.out] == [], done
    assert "bob" not in (await drainlog(database_url, "explain", "node/held", "--at", stamp("90s"))).out
    assert (await drainlog(database_url, "replay", "-o", "json")).json["mismatches"] == 0
    assert (await drainlog(database_url, "log", "rebuild", "--check")).status == 0

    async with serving(console_app(database_url, "default", "127.0.0.1", None)) as site:
        for path, wanted in (("/", [drain, hold]), ("/history", [drain]), ("/explain?subject=node/held", [hold])):
            page = (await site.get(path)).body
            assert [text for text in wanted if str(escape(text)) not in page] == [], path
        [found] = (await site.api("drains"))["items"]
    assert (found["requestedBy"], found["requestReason"], found["requestSigned"]) == ("alice", REASON, True)


async def test_notifications_say_who_and_why(run, database_url, hooks):  # noqa: F811
    async with notified(run, database_url, slack_url=hooks.slack_url) as log:
        await log.until("40m")
        told = {row["kind"]: row["description"] for row in await log.stored()}
    who = {"DrainlogDrainStuck": "alice", "DrainlogPodWillBeForced": "alice"}
    who |= {"DrainlogRolloutStopped": "bob", "DrainlogPaused": "carol"}
    assert [kind for kind, user in who.items() if f'by {user} ("{SHOWN}")' not in told.get(kind, "")] == [], told
    [text] = hooks.texts
    assert "&lt;script&gt; 'x' &lt;!channel&gt;" in text and "<!" not in text


async def test_a_plan_of_a_dump_names_the_next_opening(tmp_path):
    yearly = s.pod("db", "a", annotations={names.DISRUPT_WINDOW: "0 2 29 2 * 1m Europe/Oslo"})
    (tmp_path / "dump").write_text(json.dumps([s.policy(), s.node("a"), s.node("spare", None), yearly]))
    done = await drainlog(None, "plan", "-f", tmp_path / "dump", "--node", "a", now=s.START)
    assert "next opens at 2028-02-29T01:00:00Z" in done.out, done
