import asyncio
import json

from aiohttp import web

from drainlog.errors import Unreachable
from drainlog.kube import client, watch
from drainlog.kube.answers import Rejected
from drainlog.kube.stream import WatchReader
from drainlog.kube.watch import _until_one_fails
from drainlog.manifests.crd import policy_crd
from drainlog.model.facts import Kind, KubeEventFact, PodFact, PolicyFact
from drainlog.model.inputs import Listed, Rechecked, Removed, WatchLost, WatchSynced, WatchUnavailable
from drainlog.sandbox.client import wait_for
from tests.kube.manifests import PODS, POLICY, create, grant, pod


async def test_a_list_comes_in_pages_and_has_no_cursor_until_its_end(cluster, api, following, monkeypatch):
    monkeypatch.setattr(client, "PAGE_OBJECTS", 2)
    uids = {await create(cluster, pod(f"p{number}")) for number in range(5)}
    pods = following(api, Kind.POD)
    assert await pods.next(Listed) == Listed(Kind.POD, frozenset(uids))
    assert [(len(inputs), bool(cursor)) for inputs, cursor in pods.calls[:3]] == [(2, False), (2, False), (2, True)]
    assert {fact.uid for fact in pods.of(PodFact)} == uids


async def test_a_resumed_watch_is_synced_only_after_what_it_missed(cluster, api, following):
    old = await create(cluster, pod("old"))
    first = following(api, Kind.POD)
    await first.next(Listed)
    await first.stop()
    new = [await create(cluster, pod(f"p{number}")) for number in range(20)]
    await cluster.delete(f"{PODS}/old")
    second = following(api, Kind.POD, first.cursor)
    await second.next(WatchSynced)
    assert [fact.uid for fact in second.inputs[:20]] == new
    synced = second.inputs.index(WatchSynced(Kind.POD))
    assert second.inputs[synced - 1] == Removed(Kind.POD, old)


async def test_a_small_kind_is_compared_with_a_list_before_it_counts_as_synced(cluster, api, following):
    uid = (await cluster.add_node("a"))["metadata"]["uid"]
    nodes = following(api, Kind.NODE)
    await nodes.next(Listed)
    assert nodes.doubts.raise_doubt() and not nodes.doubts.raise_doubt()
    assert (await nodes.next(Rechecked, 2)).uids == {uid}
    assert "contradicted" in nodes.of(WatchLost)[0].cause
    assert not nodes.of(WatchSynced)


async def test_the_list_of_pods_runs_beside_the_watch_and_never_undoes_it(cluster, api, following, monkeypatch):
    monkeypatch.setattr(client, "PAGE_OBJECTS", 1)
    monkeypatch.setattr(watch, "DENIED_RETRY_SECONDS", 0.05)
    kept, gone = await create(cluster, pod("kept")), await create(cluster, pod("gone"))
    cursor, pages, failing = (await cluster.get(PODS))["metadata"]["resourceVersion"], api.pages, True

    def flaky(*arguments):
        if failing:
            raise Unreachable("no answer in time.")
        return pages(*arguments)

    monkeypatch.setattr(api, "pages", flaky)
    pods = following(api, Kind.POD, cursor)
    await pods.next(WatchSynced)
    await cluster.delete(f"{PODS}/gone")
    new = await create(cluster, pod("new"))
    await wait_for(lambda: asyncio.sleep(0, new in [fact.uid for fact in pods.of(PodFact)]))
    assert pods.doubts.unconfirmed == {Kind.POD}
    failing = False
    assert (await pods.next(Rechecked, 3)).uids == {kept, gone, new}
    assert [fact.uid for part in pods.of(Rechecked) for fact in part.facts] == [kept]
    assert not pods.of(WatchLost) and not pods.doubts.unconfirmed


async def test_a_list_that_expires_is_made_again_no_later_than_the_watch_has_come(cluster, api, following, monkeypatch):
    monkeypatch.setattr(watch, "DENIED_RETRY_SECONDS", 0)
    kept = await create(cluster, pod("kept"))
    cursor, pages, asked = (await cluster.get(PODS))["metadata"]["resourceVersion"], api.pages, []

    async def expiring(*arguments):
        asked.append(arguments)
        if len(asked) == 1:
            await create(cluster, pod("unseen"))
            raise Rejected(410, b"", "")
        async for page in pages(*arguments):
            yield page

    monkeypatch.setattr(api, "pages", expiring)
    monkeypatch.setattr(watch.Watch, "_keep_up", lambda _: asyncio.Event().wait())  # it lags
    assert (await following(api, Kind.POD, cursor).next(Rechecked, 2)).uids == {kept}


async def test_a_cursor_from_the_future_leads_to_a_list(cluster, api, following):
    uid = await create(cluster, pod("a"))
    assert (await following(api, Kind.POD, "99999999999").next(Listed)).uids == {uid}


async def test_a_restart_is_one_loss_and_a_missed_deletion_shows_in_the_new_list(cluster, api, following):
    kept, _ = await create(cluster, pod("kept")), await create(cluster, pod("missed"))
    asleep, awake = following(api, Kind.POD), following(api, Kind.POD)
    await asleep.next(Listed)
    await asleep.stop()
    await cluster.delete(f"{PODS}/missed")
    await awake.next(Listed)
    await create(cluster, pod("later"))
    await cluster.delete(f"{PODS}/later")
    await awake.next(Removed)
    await cluster.restart_apiserver()
    woken = following(api, Kind.POD, asleep.cursor)
    assert (await woken.next(Listed)).uids == {kept}
    assert "410" in woken.of(WatchLost)[0].cause
    await awake.next((Listed, WatchSynced), 2)  # it can resume if nothing at all was written after its cursor
    [lost] = awake.of(WatchLost)
    assert lost.since is not None


async def test_a_pod_that_is_escaped_to_six_megabytes_passes(cluster, api, following):
    pods = following(api, Kind.POD)
    await pods.next(Listed)
    uid = await create(cluster, pod("big", containers=[{"name": "main", "image": "app", "args": ["<" * 2**20]}]))
    assert (await pods.next(PodFact)).uid == uid
    assert not pods.of(WatchLost)


async def test_renewals_deliver_nothing(cluster, api, following, monkeypatch):
    monkeypatch.setattr(watch, "RENEW_SECONDS", (1, 1))
    opened, stream = [], api.stream
    monkeypatch.setattr(api, "stream", lambda *arguments: opened.append(arguments) or stream(*arguments))
    pods = following(api, Kind.POD)

    async def renewed_twice():
        return len(opened) >= 4

    await wait_for(renewed_twice)
    assert pods.inputs == [Listed(Kind.POD, frozenset())]


async def test_a_crd_is_absent_then_forbidden_then_watched(cluster, limited, following, monkeypatch):
    monkeypatch.setattr(watch, "DENIED_RETRY_SECONDS", 0.1)
    policies = following(limited, Kind.POLICY)
    assert await policies.next(WatchUnavailable) == WatchUnavailable(Kind.POLICY)
    await cluster.apply(policy_crd(), POLICY)
    cause = (await policies.next(WatchUnavailable, 2)).cause
    assert 'apiGroups: ["drainlog.dev"], resources: [disruptionpolicies], verbs: [list, watch]' in cause
    await cluster.apply(*grant("drainlog.dev", "disruptionpolicies", "list", "watch"))
    await policies.next(Listed)
    assert [type(found) for found in policies.inputs] == [WatchUnavailable, WatchUnavailable, PolicyFact, Listed]


async def test_an_essential_kind_that_may_only_be_listed_is_lost_and_never_synced(cluster, limited, following):
    await cluster.apply(*grant("", "pods", "list"))
    pods = following(limited, Kind.POD)
    assert 'apiGroups: [""], resources: [pods], verbs: [list, watch]' in (await pods.next(WatchLost)).cause
    assert len(pods.inputs) == 1


async def test_events_about_pods_are_not_streamed(cluster, api, following):
    uids = {}
    for kind, scope in (("Pod", {"namespace": "default"}), ("Node", {})):
        event = {
            "metadata": {"name": f"about-{kind.lower()}"},
            "involvedObject": {"kind": kind, "name": "a", "uid": "u", **scope},
            "source": {"component": "karpenter"},
            "reason": "DisruptionTerminating",
            "firstTimestamp": "2026-01-05T00:00:00Z",
        }
        created = await cluster.request("POST", "/api/v1/namespaces/default/events", event)
        uids[kind] = created.ok()["metadata"]["uid"]
    notices = following(api, Kind.KUBE_EVENT)
    listed = (await notices.next(Listed)).uids
    assert uids["Node"] in listed and uids["Pod"] not in listed
    assert [fact.uid for fact in notices.of(KubeEventFact)] == [uids["Node"]]


def empty_list(**metadata):
    return web.json_response({"metadata": {"resourceVersion": "7", **metadata}, "items": []})


async def silence(request):
    await web.StreamResponse().prepare(request)
    await asyncio.Event().wait()


async def test_a_silent_watch_is_lost(scripted, following, monkeypatch):
    monkeypatch.setattr(watch, "RENEW_SECONDS", (1, 1))
    monkeypatch.setattr(watch, "SILENCE_MARGIN_SECONDS", 0.5)

    async def handler(request):
        return await silence(request) if "watch" in request.query else empty_list()

    assert "was silent" in (await following(await scripted(handler), Kind.POD).next(WatchLost)).cause


async def test_an_expired_continue_token_starts_the_list_again(scripted, following):
    answers = [empty_list(**{"continue": "next"}), web.json_response({"reason": "Expired"}, status=410), empty_list()]
    tokens = []

    async def handler(request):
        if "watch" in request.query:
            return await silence(request)
        if request.query["limit"] == "1":
            return empty_list()
        tokens.append(request.query.get("continue"))
        return answers.pop(0)

    await following(await scripted(handler), Kind.POD).next(Listed)
    assert tokens == [None, "next", None]


async def test_a_server_that_is_starting_does_not_make_policies_unavailable(scripted, following):
    asked = []

    async def handler(request):
        if request.path == "/readyz":
            asked.append(request.path)
            return web.Response(status=500)
        if len(asked) < 2:
            return web.Response(status=404)
        return await silence(request) if "watch" in request.query else empty_list()

    policies = following(await scripted(handler), Kind.POLICY, "7")
    await policies.next(Rechecked)
    assert [type(found) for found in policies.inputs] == [WatchLost, Rechecked]


def test_lines_are_read_however_they_are_cut_and_bad_ones_are_skipped():
    def line(kind, **metadata):
        return json.dumps({"type": kind, "object": {"metadata": metadata}}).encode() + b"\n"

    data = b"{oops\n\xff\n" + line("DELETED", uid="u", resourceVersion="8") + line("BOOKMARK", resourceVersion="9")
    for cut in range(len(data)):
        reader = WatchReader(Kind.POD)
        first, second = reader.feed(data[:cut]), reader.feed(data[cut:])
        assert (first.inputs + second.inputs, second.cursor) == ([Removed(Kind.POD, "u")], "9")


async def test_a_watch_that_fails_as_it_is_cancelled_still_ends():
    """Otherwise it would try again for ever, and a leader that has lost its lock would never stand by."""

    async def failing():
        following.cancel()
        raise ConnectionError

    following = asyncio.create_task(_until_one_fails(failing, asyncio.Event().wait))
    await asyncio.wait([following])
    assert following.cancelled()
