"""The engine inside a command, whose view may be behind the command's own requests."""

from drainlog.cli.leading import OwnLeader, leading
from drainlog.cli.options import Log
from drainlog.kube.client import connect
from drainlog.model import names
from drainlog.model.facts import NodeFact
from drainlog.runtime.inbox import Inbox
from tests.live.harness import NODES


async def test_a_node_that_is_marked_after_its_request_has_gone_is_given_back(cluster, database_url, monkeypatch):
    async def closed():
        spec = (await cluster.get(f"{NODES}/a"))["spec"]
        return spec.get("unschedulable") or names.DISRUPTED_TAINT in [taint["key"] for taint in spec.get("taints", ())]

    def lagging(inbox, *inputs, post=Inbox.post):
        post(inbox, *(each for each in inputs if not isinstance(each, NodeFact)))

    uid = (await cluster.add_node("a"))["metadata"]["uid"]
    async with (
        connect(cluster.kubeconfig(), None, read_only=False) as api,
        leading(api, Log(database_url), ("a",), [], 15),
    ):
        await api.annotate_node("a", uid, {names.DRAIN: "true"})
        await cluster.wait_for(closed)
        # As if it had yet to see the request when asked, and then acted on it in its last turn.
        monkeypatch.setattr(Inbox, "post", lagging)
        monkeypatch.setattr(OwnLeader, "_is_back", lambda *_: True)
        await api.annotate_node("a", uid, {names.DRAIN: None})
    assert not await closed()
