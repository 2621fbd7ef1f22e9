"""Things that go wrong around a replica, and what it must say of them."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager, suppress

from drainlog.sandbox.client import MERGE, wait_for
from tests.live.harness import NODES, annotate
from tests.live.objects import pod, policy

DO_NOT_DISRUPT = {"karpenter.sh/do-not-disrupt": "true"}
POLICY = policy(provider={"type": "DeleteNode"}, minDrainTime="0s")
TOO_MANY = b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nConnection: close\r\nContent-Length: 4\r\n\r\nbusy"


def tls_of(cluster):
    """For a server of the test's own on loopback, which the cluster's CA vouches for."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cluster.root / "tls.crt", cluster.root / "tls.key")
    return context


class Proxy:
    """Forwards to a port on loopback."""

    def __init__(self, target, tls):
        self.silent = False  # swallows everything, a close too, as a firewall that has forgotten the connection does
        self.refusing = False  # closes each new connection
        self.throttled = ()  # the HTTP methods that get a 429
        self.turned_away = 0
        self._target, self._tls, self._ends = target, tls, []

    @classmethod
    @asynccontextmanager
    async def to(cls, port, cluster=None):
        """With a cluster, it opens that one's TLS, so as to see requests."""
        proxy = cls(port, cluster and ssl.create_default_context(cafile=cluster.ca_file))
        server = await asyncio.start_server(proxy._serve, "127.0.0.1", 0, ssl=cluster and tls_of(cluster))
        proxy.port = server.sockets[0].getsockname()[1]
        try:
            yield proxy
        finally:
            server.close()
            proxy.cut()

    def cut(self):
        """Ends every connection, and any silence."""
        self.silent = False
        while self._ends:
            if not (end := self._ends.pop()).is_closing():  # early Pythons 3.11 cannot abort TLS that has closed
                end.transport.abort()

    async def _serve(self, requests, client):
        if self.refusing:
            return client.close()
        self._ends.append(client)
        try:
            answers, server = await asyncio.open_connection("127.0.0.1", self._target, ssl=self._tls)
        except OSError:
            client.close()
            return
        self._ends.append(server)
        await asyncio.gather(self._pump(requests, server, client), self._pump(answers, client))

    async def _pump(self, source, sink, asker=None):
        with suppress(OSError):
            while data := await source.read(2**16):
                if asker and data.startswith(self.throttled):
                    self.turned_away += 1
                    asker.write(TOO_MANY)
                    asker.close()
                    break
                if not self.silent and not sink.is_closing():
                    sink.write(data)
        if not self.silent:
            sink.close()


def through(proxy, drainlog):
    """The flags of a replica that reaches the API server by way of the proxy."""
    config = json.loads(drainlog.cluster.kubeconfig("drainlog").read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{proxy.port}"
    return ["--kubeconfig", drainlog.write("kubeconfig", config)]


async def add_stuck_nodes(cluster, *names):
    """Each has one pod, named after it, that only a deadline can take."""
    await asyncio.gather(*(cluster.add_node(name, {"pool": "web"}) for name in names))
    await cluster.apply(*(pod(name, name, DO_NOT_DISRUPT, grace=1) for name in names))


async def start_drain(drainlog, node, deadline="1h"):
    """Gives the drain once it is stuck and its writes are answered, so that no request is on its way."""
    await annotate(drainlog.cluster, node, drain=deadline, terminate="true")
    answered = "SELECT count(*) FROM events WHERE type = 'action.outcome' AND node = $1"
    statement = f"SELECT * FROM drain_state WHERE node = $1 AND pods_blocking > 0 AND ({answered}) >= 2"
    [drain] = await drainlog.rows(statement, node)

    async def announced():  # the pod is told last
        about = [entry["body"]["involvedObject"] for entry in drainlog.sent("create", "events")]
        return ("Pod", node) in [(target["kind"], target["name"]) for target in about]

    await wait_for(announced, 60, f"an Event about the pod on {node}")
    return drain


async def finish_drain(drainlog, drain):
    """Brings the deadline forward, unless the node has gone already. It must end as the same drain."""
    node = drain["node"]
    sooner = {"metadata": {"annotations": {"drainlog.dev/drain": "1s"}}}
    assert (await drainlog.cluster.request("PATCH", f"{NODES}/{node}", sooner, content_type=MERGE)).status in (200, 404)
    ended = await drainlog.ended(node)
    assert (ended["id"], ended["started_at"]) == (drain["id"], drain["started_at"])
    assert (ended["phase"], ended["forced"]) == ("Done", 1)


async def says(replica, text, *, ready, leader):
    """Waits until /readyz has the text, and its status and the metrics agree."""

    async def agree():
        status, body = await replica.get("/readyz")
        if text not in body:
            return False
        assert status == (200 if ready else 503), body
        metrics = (await replica.get("/metrics"))[1]
        return f"\ndrainlog_ready {ready:.1f}\n" in metrics and f"\ndrainlog_leader {leader:.1f}\n" in metrics

    await wait_for(agree, 60, f"/readyz saying {text!r}, with ready {ready} and leader {leader}")
    assert (await replica.get("/healthz"))[0] == 200


async def leads(replica):
    await says(replica, "leading", ready=1, leader=1)
