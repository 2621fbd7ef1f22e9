"""Stands in for the API server of a large cluster, which two cores cannot run: `python -m ... NODES PORT`.

It lists and streams recorded objects, and keeps patches to nodes and the Lease. It has as many PDBs as nodes, whose
status never changes. It refuses to evict the stuck pods, and replaces any other at once. It is steered under /bench.
"""

import asyncio
import json
import sys
import time
from bisect import bisect_right
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from itertools import count

from aiohttp import web

from benchmarks.recorded import PODS_PER_NODE, REPLICAS, Stage, node_name, node_object, pdb_object, pod_json
from drainlog.model import names
from drainlog.sim.patching import merged

STUCK_NODES, STUCK_PODS = 200, 3  # the last nodes hold so many pods that refuse eviction, and nothing else
_LINES_PER_WRITE = 64
_ABSENT_GROUPS = ("/apis/karpenter.sh", "/apis/drainlog.dev")
_REFUSAL = {
    "kind": "Status",
    "code": 429,
    "details": {"causes": [{"reason": "DisruptionBudget", "message": "no room"}]},
}
Pod = tuple[int, int | None, int]  # serial, app, node


class Server:
    def __init__(self, nodes: int) -> None:
        self.nodes = {node_name(number): node_object(number) for number in range(nodes)}
        self.busy = nodes - STUCK_NODES
        slots = nodes * PODS_PER_NODE - STUCK_NODES * STUCK_PODS
        self.apps = slots // REPLICAS
        self.pods = [(slot, slot % self.apps, slot * 7919 % self.busy) for slot in range(slots)]
        self.pods += [(slots + n, None, self.busy + n // STUCK_PODS) for n in range(STUCK_NODES * STUCK_PODS)]
        self.held = {serial: node for serial, app, node in self.pods if app is None}
        self.serials, self.slots, self.version = count(len(self.pods)), count(), 1
        self.history: dict[str, list[tuple[int, str, Callable[[], str]]]] = {"pods": [], "nodes": []}
        self.slot_of: dict[int, int] = {}  # by serial, where the two differ
        self.news = asyncio.Event()
        self.deletes: list[tuple[str, float]] = []
        self.held_lease: object = {"metadata": {"resourceVersion": "1"}}

    def emit(self, kind: str, change: str, render: Callable[..., str]) -> None:
        self.version += 1
        self.history[kind].append((self.version, change, partial(render, version=self.version)))
        self.news.set()

    def node_json(self, name: str, version: int) -> str:
        self.nodes[name]["metadata"]["resourceVersion"] = str(version)
        return json.dumps(self.nodes[name])

    def replace(self, slot: int, node: int | None = None) -> tuple[Pod, Pod]:
        old = self.pods[slot]
        new = self.pods[slot] = (next(self.serials), old[1], old[2] if node is None else node)
        self.slot_of[new[0]] = slot
        for stage in Stage:
            pod = partial(pod_json, *(new if stage <= Stage.READY else old), stage)
            self.emit("pods", "MODIFIED" if stage else "ADDED", pod)
        self.emit("pods", "DELETED", partial(pod_json, *old, Stage.STOPPED))
        return old, new

    async def evict(self, request: web.Request) -> web.Response:
        serial = int(request.match_info["name"].rpartition("-")[2])
        if serial in self.held:
            return web.json_response(_REFUSAL, status=429)
        if self.pods[slot := self.slot_of.get(serial, serial)][0] == serial:
            candidates = (next(self.slots) * 7919 % self.busy for _ in count())
            self.replace(
                slot, next(n for n in candidates if names.DISRUPTED_TAINT not in str(self.nodes[node_name(n)]["spec"]))
            )
        return web.json_response({"kind": "Status", "code": 201}, status=201)

    async def churn(self, request: web.Request) -> web.Response:
        """Replaces pods as a rollout does, with seven watch events for each."""
        before = self.version
        for _ in range(int(request.query["pods"])):
            old, new = self.replace(next(self.slots) % (len(self.pods) - len(self.held)))
        return web.json_response({"from": before, "events": self.version - before, "last": new[0], "gone": old[0]})

    async def collection(self, request: web.Request) -> web.StreamResponse:
        kind = request.path.rpartition("/")[2]
        if request.path.startswith(_ABSENT_GROUPS):
            return web.json_response({"kind": "Status", "code": 404}, status=404)
        if "watch" in request.query:
            return await self.watch(request, self.history.get(kind, []))
        start, limit = int(request.query.get("continue", 0)), int(request.query.get("limit", 500))
        total, items = 0, []
        if kind == "pods":
            total, items = len(self.pods), [pod_json(*pod, Stage.READY, 1) for pod in self.pods[start : start + limit]]
        elif kind == "nodes":
            total, items = len(self.nodes), [self.node_json(n, 1) for n in list(self.nodes)[start : start + limit]]
        elif kind == "poddisruptionbudgets":
            total = len(self.nodes)
            items = [json.dumps(pdb_object(app)) for app in range(total)[start : start + limit]]
        metadata = {"resourceVersion": str(self.version), "continue": str(start + limit) * (start + limit < total)}
        return web.json_response(text=f'{{"metadata":{json.dumps(metadata)},"items":[{",".join(items)}]}}')

    async def watch(
        self, request: web.Request, history: list[tuple[int, str, Callable[[], str]]]
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        ends = time.monotonic() + int(request.query.get("timeoutSeconds", 600))
        sent = bisect_right(history, int(request.query["resourceVersion"]), key=lambda entry: entry[0])
        try:
            while (left := ends - time.monotonic()) > 0:
                if lines := history[sent : sent + _LINES_PER_WRITE]:
                    sent += len(lines)
                    await response.write("".join(f'{{"type":"{t}","object":{o()}}}\n' for _, t, o in lines).encode())
                else:
                    self.news.clear()
                    await asyncio.wait_for(self.news.wait(), left)
        except (TimeoutError, ConnectionError):
            pass
        return response

    async def node(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        if request.method == "PATCH":
            self.nodes[name] = merged(self.nodes[name], await request.json())
            self.emit("nodes", "MODIFIED", partial(self.node_json, name))
        return web.json_response(text=self.node_json(name, self.version))

    async def pod(self, request: web.Request) -> web.Response:
        serial = int(request.match_info["name"].rpartition("-")[2])
        pod = serial, None, self.held.get(serial, 0)
        if request.method == "DELETE" and serial in self.held:
            self.deletes.append((node_name(pod[2]), time.time()))
            ends = datetime.fromtimestamp(time.time() + 5, UTC).isoformat(timespec="seconds")
            self.emit("pods", "MODIFIED", partial(pod_json, *pod, Stage.TERMINATING, deleted=ends))
            gone = partial(self.emit, "pods", "DELETED", partial(pod_json, *pod, Stage.STOPPED))
            asyncio.get_running_loop().call_later(5, gone)
        return web.json_response(text=pod_json(*pod, Stage.READY, self.version))

    async def lease(self, request: web.Request) -> web.Response:
        if request.method == "PUT":
            self.held_lease = await request.json()
        return web.json_response(self.held_lease)

    def routes(self) -> list[web.RouteDef]:
        def always(body: object) -> Callable[[web.Request], object]:
            async def answer(_: web.Request) -> web.Response:
                return web.json_response(body)

            return answer

        pod = "/api/v1/namespaces/{namespace}/pods/{name}"
        return [
            web.post("/bench/churn", self.churn),
            web.get("/bench/deletes", always(self.deletes)),
            *(web.get(path, always({})) for path in ("/version", "/readyz")),
            web.get("/api/v1/namespaces/kube-system", always({"metadata": {"uid": "benchmark"}})),
            web.post(f"{pod}/eviction", self.evict),
            web.route("*", pod, self.pod),
            web.route("*", "/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}", self.lease),
            *(web.route("*", f"/api/v1/nodes/{{name}}{part}", self.node) for part in ("", "/status")),
            web.get("/{path:.*}", self.collection),
        ]


async def _application(nodes: int) -> web.Application:
    app = web.Application()
    app.add_routes(Server(nodes).routes())
    return app


if __name__ == "__main__":
    web.run_app(
        _application(int(sys.argv[1])), host="127.0.0.1", port=int(sys.argv[2]), print=None, shutdown_timeout=0.1
    )
