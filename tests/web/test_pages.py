"""The console in a real browser. One test drives it, since a browser takes seconds to start on each worker."""

import html
import re

from drainlog.sandbox.client import wait_for
from drainlog.store.database import connect
from drainlog.web.app import console_app
from drainlog.web.pages import ROUTES
from tests.recorded import execute, store
from tests.scenario import drain, node, pod, policy, simulate
from tests.web.browser import chromium
from tests.web.conftest import serving
from tests.web.incident import LONG_CLUSTER, LONG_NODE

THEN = "2026-01-05T03:00:00Z"
BOX = "document.querySelector({!r}).getBoundingClientRect().{}"
WAITING = "document.querySelector('#waiting').parentElement"
OFF_SCREEN = """
[...document.querySelectorAll('body *')]
  .filter(each => each.getBoundingClientRect().right > innerWidth + 1 && !each.closest('thead'))
  .map(each => each.outerHTML.slice(0, 80)).slice(0, 3)
"""
CUT_NAMES = "[...document.querySelectorAll('.name:not(text)')].filter(e => e.scrollWidth > e.clientWidth + 1).length"
LONE_LABELS = """
[...document.querySelectorAll('td[data-label]')].filter(e => e.offsetWidth && !e.innerText.trim())
  .map(e => e.dataset.label)
"""


async def test_the_console_in_chromium(site, log_url, tmp_path):
    async with chromium(tmp_path) as browser:
        await every_page_is_clean_in_light_and_dark(browser, site)
        await an_operator_follows_the_incident(browser, site)
        await nothing_is_off_screen(browser, site)
        await an_open_page_keeps_itself_up_to_date(browser, site, log_url)


async def every_page_is_clean_in_light_and_dark(browser, site):
    pages = [
        "/",
        f"/drains/{await site.drain_of('web-1')}",
        "/rollouts",
        "/history",
        "/report",
        "/nodes",
        f"/cluster?at={THEN}",
    ]
    with_hostile_text, backgrounds = [], set()
    for index, page in enumerate([*pages, "/explain?subject=spare"]):
        await browser.open(site.url + page, ("light", "dark")[index % 2])
        backgrounds.add(await browser.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert await browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), page
        assert await browser.texts("main img") == [], page
        assert browser.seen("Log.entryAdded") + browser.seen("Runtime.exceptionThrown") == [], page
        assert all(each["request"]["url"].startswith(site.url) for each in browser.seen("Network.requestWillBeSent"))
        [text] = await browser.texts("main")
        assert "\u202e" not in text, page
        with_hostile_text += [page] * ("<img src=x onerror=" in text)
    assert with_hostile_text == ["/", "/nodes", f"/cluster?at={THEN}", "/explain?subject=spare"]
    assert backgrounds == {"rgb(245, 246, 248)", "rgb(14, 17, 23)"}

    await browser.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))")
    assert await browser.evaluate("typeof ran") == "undefined"


async def an_operator_follows_the_incident(browser, site):
    await browser.open(site.url)
    assert await browser.texts("#open-drains a") == ["mixed-1", "web-3"]
    await browser.call("Emulation.setFocusEmulationEnabled", enabled=True)
    await browser.call("Input.dispatchKeyEvent", type="keyDown", key="Tab", windowsVirtualKeyCode=9)
    assert await browser.evaluate(BOX.format(".skip:focus", "top")) > 0
    assert await browser.evaluate("document.querySelector(document.activeElement.hash).tagName") == "MAIN"
    assert await browser.texts("#open-drains b") == ["6h overdue", "in 3h"]
    assert await browser.texts("#waiting a") == ["spare", "web-4"]

    await browser.leave_by(
        "search = document.querySelector('header form'); search.subject.value = 'web1'; search.submit()"
    )
    await browser.leave_by("[...document.querySelectorAll('.nearest a')].find(a => a.text == 'web-1').click()")
    assert (await browser.texts(".summary"))[0].startswith("web-1 was removed")

    await browser.leave_by("document.querySelector('.heading a').click()")
    drawn = [
        len(await browser.texts(f"#timeline .{kind}")) for kind in ("blocked", "terminating", "forced", "replaced")
    ]
    assert drawn == [2, 3, 2, 5]
    edges = [("#timeline .blocked", "right"), ("#timeline .forced", "left"), ("#timeline .forced", "right")]
    unblocked, forced, gone = [await browser.evaluate(BOX.format(*edge)) for edge in edges]
    deadline = await browser.evaluate(BOX.format(".deadline path", "left"))
    assert abs(unblocked - forced) < 2 and abs(gone - deadline) < 2
    assert gone - forced > 100  # 90 s of a 4 h drain can still be seen
    assert sum("evict default/api-7d9f" in row for row in await browser.texts("#decisions tr")) == 1

    await browser.open(f"{site.url}/history")
    assert await browser.texts("#churn .legend span") == ["Expired 4", "evicted 4", "forced 2"]
    await browser.leave_by(
        "filters = document.querySelector('.filters'); filters.phase.value = 'Done'; filters.submit()"
    )
    assert await browser.texts("#drains a") == ["web-2", "web-1"]


async def nothing_is_off_screen(browser, site):
    cluster = f"cluster={LONG_CLUSTER}"
    drain = (await site.api(f"drains?{cluster}"))["items"][0]["id"]
    pages = [route.path.format(id=drain) + "?" for route in ROUTES]
    pages += [f"/cluster?at={THEN}&", f"/cluster?at={THEN}&node={LONG_NODE}&", f"/explain?subject={LONG_NODE}&"]
    pages += ["/explain?subject=ledger&", "/explain?subject=canary&", f"/history?node={LONG_NODE}x&"]
    for page in pages:
        await browser.open(f"{site.url}{page}{cluster}")
        await browser.evaluate("document.querySelector('.clusters').open = true")
        for width in (1280, 390):
            await browser.resize(width)
            assert await browser.evaluate(OFF_SCREEN) == [], (page, width)
            assert await browser.evaluate(CUT_NAMES) == 0, (page, width)
        assert await browser.evaluate(LONE_LABELS) == [], page


async def an_open_page_keeps_itself_up_to_date(browser, site, log_url):
    async def until(expression):
        await wait_for(lambda: browser.evaluate(expression), 60, expression)

    async def heard(mode, at):
        await conn.execute("UPDATE drainlog.clusters SET mode = $1, seen_at = $2 WHERE cluster = 'default'", mode, at)

    hurried = "const wait = setTimeout; window.setTimeout = (what, ms) => wait(what, ms / 50)"
    await browser.call("Page.addScriptToEvaluateOnNewDocument", source=hurried)
    await browser.resize(390, 400)
    footer, notice = "document.querySelector('footer').textContent", "document.getElementById('frozen')"
    async with connect(log_url) as conn:
        ended = await conn.fetchval("SELECT seen_at FROM drainlog.clusters WHERE cluster = 'default'")
        await browser.open(site.url)
        # No table is too wide for the window, so one is made so.
        await browser.evaluate("document.styleSheets[0].insertRule('#waiting { min-width: 900px }')")
        await browser.evaluate(f"{WAITING}.scrollLeft = 120; scrollTo(0, 500)")
        for _ in range(2):  # the controller starts, stops, and starts again
            try:
                await heard("Manage", await conn.fetchval("SELECT now() + '1h'"))
                await until(f"{footer}.includes('Recording in mode')")
            finally:
                await heard(None, ended)
            await until(f"{footer}.includes('Not recording')")
    assert await browser.evaluate(f"[{WAITING}.scrollLeft, scrollY]") == [120, 500]

    await browser.evaluate("getSelection().selectAllChildren(document.querySelector('#waiting'))")
    await until(f"!{notice}.hidden && {notice}.textContent.includes('selected')")
    assert 0 <= await browser.evaluate(BOX.format("#frozen", "top")) < 400
    assert "web-4" in await browser.evaluate("String(getSelection())")
    await browser.evaluate("getSelection().removeAllRanges()")
    await until(f"{notice}.hidden")

    await browser.evaluate("document.querySelector('header [type=search]').focus()")
    await browser.call("Input.dispatchKeyEvent", type="keyDown", key="Tab", windowsVirtualKeyCode=9)
    await until(f"{notice}.textContent.includes('focus')")
    await browser.call("Input.dispatchKeyEvent", type="keyDown", key="Escape")
    await until(f"{notice}.hidden")

    for offline, expected in (
        (True, f"{notice}.textContent.includes('cannot be refreshed')"),
        (False, f"{notice}.hidden"),
    ):
        speeds = {"latency": 0, "downloadThroughput": -1, "uploadThroughput": -1}
        await browser.call("Network.emulateNetworkConditions", offline=offline, **speeds)
        await until(expected)

    await browser.call("Fetch.enable")  # which leaves every request unanswered
    await until(f"{notice}.textContent.includes('no answer')")
    await browser.call("Fetch.disable")

    await browser.open(f"{site.url}/fleet")
    await browser.evaluate("const main = document.querySelector('main'); main.querySelector('details').open = true")
    await until("!main.isConnected")
    assert await browser.evaluate("document.querySelector('main details').open")


async def test_every_link_keeps_the_cluster_and_leads_to_a_page(site):
    async def without_the_switch(page):
        return re.sub("<details.*?</details>", "", (await site.get(page)).body, flags=re.DOTALL)

    drain = (await site.api("drains?cluster=churn"))["items"][0]["id"]
    links = {}
    for page in (
        "/?",
        "/report?limit=1&",
        "/history?limit=2&",
        f"/drains/{drain}?",
        "/nodes?",
        "/cluster?at=2026-01-05T01:30:00Z&",
    ):
        for found in re.findall(r'<a [^>]*href="(/[^"]*)"', await without_the_switch(f"{page}cluster=churn")):
            links[re.sub(r"\d", "", found)] = html.unescape(found)  # one of each shape
    assert [link for link in links.values() if "cluster=churn" not in link] == ["/openapi.json"]
    assert {link: status for link in links.values() if (status := (await site.get(link)).status) != 200} == {}


async def test_the_fleet_is_shown_by_a_server_whose_own_cluster_is_unknown(log_url):
    async with serving(console_app(log_url, "absent", "127.0.0.1", None)) as site:
        assert [(await site.get(path)).status for path in ("/", "/fleet", "/api/v1/fleet")] == [404, 200, 200]


async def test_a_relative_time_becomes_a_lasting_link(site):
    reply = await site.get("/history?from=3d&to=&reason=expired")
    assert reply.status == 302
    assert re.fullmatch(r"/history\?cluster=default&from=[-\d]+T[:\d]+Z&reason=Expired", reply.headers["Location"])


async def test_a_failure_page_shows_what_was_typed_as_text(site):
    for page in ("/explain?subject=%3Cb%3E", "/?cluster=%22%3E%3Cb%3E", "/cluster?at=%3Cb%3E"):
        reply = await site.get(page)
        assert (reply.status in (400, 404), "<b>" in reply.body, "&lt;b&gt;" in reply.body) == (True, False, True)


async def test_a_surge_is_shown_as_a_move_and_not_as_a_block(database_url):
    rules = policy(podRules=[{"name": "all", "action": "Surge"}])
    web = pod("web", "a", owner="Deployment", start_after="30s")
    await store(simulate(rules, node("a"), node("b"), web, drain("1m", "a", terminate=True)), database_url)
    async with serving(console_app(database_url, "default", "127.0.0.1", None)) as site:
        number = await site.drain_of("a")
        page, [moved] = (await site.get(f"/drains/{number}")).body, (await site.api(f"drains/{number}"))["pods"]
    assert '<rect class="surging"' in page and '<rect class="blocked"' not in page
    assert "Ready beforehand on b" in page
    assert (moved["rule"], moved["surged"]) == ("all", True)
    assert await execute(database_url, "SELECT longest_recovery_seconds FROM drainlog.workload_churn") == [(0,)]
