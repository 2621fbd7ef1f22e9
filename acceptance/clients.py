"""The workloads' users. They know nothing of drainlog, and never try a request twice.

async with clients(cluster, job_on="web-1") as seen:
    ...
assert seen.harm() == {}
"""

import asyncio
import base64
import contextlib
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import aiohttp

from acceptance import workloads
from acceptance.rig.cluster import RealCluster, is_true
from acceptance.workloads import ETCD_MEMBERS, INGRESS, NAMESPACE, WEB_APPS
from drainlog.sandbox.client import ApiError

TIMEOUT_SECONDS = 2
HEALTH_CHECK_SECONDS = 0.5
WRITES_A_SECOND, ADMISSIONS_A_SECOND = 10, 2
# A shorter gap between acknowledged writes may be an election.
QUORUM_LOST_AFTER_SECONDS = 2
KILL_SLACK_SECONDS = 0.5  # a process notes its signal a little late, and its last breath a little early
EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"
FAILURES = (OSError, TimeoutError, aiohttp.ClientError, ApiError)

_job_numbers = itertools.count(1)


class Life(NamedTuple):
    """What a pod that ignores SIGTERM has noted, by the wall clock."""

    signalled: float | None
    last_alive: float

    @property
    def had_its_grace(self) -> bool:
        needed = workloads.STUBBORN_GRACE_SECONDS - KILL_SLACK_SECONDS
        return self.signalled is not None and self.last_alive - self.signalled >= needed


def life_of(cluster: RealCluster, pod: str) -> Life:
    notes = [line.split() for line in (cluster.disks / f"{pod}.life").read_text().splitlines()]
    return Life(next((float(at) for what, at in notes if what == "signalled"), None), float(notes[-1][1]))


@dataclass
class Seen:
    sent: Counter[str] = field(default_factory=Counter)  # by client, like the next
    failed: dict[str, list[tuple[float, str]]] = field(default_factory=lambda: defaultdict(list))  # when sent, and why
    _failed_numbers: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    acknowledged: dict[str, float] = field(default_factory=dict)  # when, by key
    lost_writes: int = 0
    seconds_without_quorum: float = 0
    repeated_steps: int = 0  # of the Job
    cut_short: list[str] = field(default_factory=list)  # pods that were killed before their grace period was over

    async def count(self, client: str, request: Callable[[], Awaitable[None]]) -> None:
        self.sent[client] += 1
        sent_at, number = time.time(), self.sent[client]
        try:
            await request()
        except FAILURES as error:
            self.failed[client].append((sent_at, repr(error)[:200]))
            self._failed_numbers[client].add(number)

    def failed_in_a_row(self, client: str) -> int:
        """The most requests that did."""
        runs = Counter(number - rank for rank, number in enumerate(sorted(self._failed_numbers[client])))
        return max(runs.values(), default=0)

    def harm(self) -> dict[str, str]:
        """Says what each client suffered, if anything."""
        found = {}
        for name, failed in self.failed.items():
            (first, why), last = min(failed), max(failed)[0]
            when = f"in {last - first:.1f} s from {time.strftime('%T', time.gmtime(first))}"
            found[name] = f"{len(failed)} of {self.sent[name]} requests failed {when}: {why}"
        for name, amount, text in (
            ("writes", self.lost_writes, f"{self.lost_writes} that were acknowledged are gone"),
            ("quorum", self.seconds_without_quorum, f"no write for {self.seconds_without_quorum:.1f} s"),
            ("job", self.repeated_steps, f"{self.repeated_steps} steps were lost"),
            ("stubborn", self.cut_short, f"{', '.join(self.cut_short)} had too little grace"),
        ):
            if amount:
                found[name] = text
        return found


async def get(host: str, port: int = 80) -> None:
    """One request on a connection of its own, with less work than a library would do."""
    async with asyncio.timeout(TIMEOUT_SECONDS):
        reader, writer = await asyncio.open_connection(host, port)
        try:
            writer.write(b"GET /healthz HTTP/1.0\r\n\r\n")
            answer = await reader.read()
        finally:
            writer.close()
    if answer[9:12] != b"200":
        raise OSError(f"the answer was {answer[:40]!r}")


class Balancer:
    """As a cloud's: it uses the nodes that are not excluded by their label, and whose health check finds a pod."""

    def __init__(self, cluster: RealCluster) -> None:
        self._cluster = cluster
        self._healthy: dict[str, bool] = {}  # by address
        self._turns = itertools.count()

    async def check(self) -> None:
        nodes = await self._cluster.items(f"/api/v1/nodes?labelSelector=pool={workloads.POOL},!{EXCLUDED}")
        addresses = [node["status"]["addresses"][0]["address"] for node in nodes if node["status"].get("addresses")]
        self._healthy = {address: self._healthy.get(address, False) for address in addresses}
        await asyncio.gather(*map(self._check, addresses))

    async def _check(self, address: str) -> None:
        try:
            await get(address, workloads.HEALTH_PORT)
            healthy = True
        except FAILURES:
            healthy = False
        if address in self._healthy:
            self._healthy[address] = healthy

    async def get(self) -> None:
        if not (healthy := [address for address, passed in self._healthy.items() if passed]):
            raise OSError("the balancer has no node")
        await get(healthy[next(self._turns) % len(healthy)], workloads.NODE_PORT)


class Writer:
    """Writes new keys to etcd, and at the end looks for each that was acknowledged."""

    def __init__(self, http: aiohttp.ClientSession, seen: Seen) -> None:
        self._http, self._seen = http, seen
        self._members = itertools.cycle(ETCD_MEMBERS.values())
        self._prefix, self._numbers = f"{time.time_ns()}/", itertools.count()
        self._began = time.time()

    async def write(self) -> None:
        """Asks the members in turn, since one may be down while the others have their quorum."""
        key = f"{self._prefix}{next(self._numbers)}"
        with contextlib.suppress(*FAILURES):
            await self._call("put", key=key, value=key)
            self._seen.acknowledged[key] = time.time()

    async def verify(self, ended: float) -> None:
        found = await self._call("range", key=self._prefix, range_end=f"{self._prefix}~")
        stored = {base64.b64decode(pair["value"]).decode() for pair in found.get("kvs", ())}
        self._seen.lost_writes = len(self._seen.acknowledged.keys() - stored)
        times = sorted([self._began, *self._seen.acknowledged.values(), ended])
        gaps = (later - earlier for earlier, later in itertools.pairwise(times))
        self._seen.seconds_without_quorum = sum(gap for gap in gaps if gap > QUORUM_LOST_AFTER_SECONDS)

    async def _call(self, method: str, **fields: str) -> dict:
        body = {name: base64.b64encode(text.encode()).decode() for name, text in fields.items()}
        async with self._http.post(f"http://{next(self._members)}:2379/v3/kv/{method}", json=body) as reply:
            reply.raise_for_status()
            return dict(await reply.json())


async def _admit(cluster: RealCluster) -> None:
    pod = workloads.manifest("v1", "Pod", "probe", spec=workloads.stubborn(cluster, "probe")["spec"])
    (await cluster.request("POST", f"/api/v1/namespaces/{NAMESPACE}/pods?dryRun=All", pod)).ok()


async def _repeat(work: Callable[[], Awaitable[None]], rate: float, stop: asyncio.Event) -> None:
    """Starts the work at a steady rate, however long each takes."""
    clock = asyncio.get_running_loop().time
    async with asyncio.TaskGroup() as running:
        due = clock()
        while not stop.is_set():
            running.create_task(work())
            due = max(due + 1 / rate, clock())
            await asyncio.sleep(due - clock())


@contextlib.asynccontextmanager
async def client_of(cluster: RealCluster, address: str, rate: float = 10) -> AsyncIterator[Seen]:
    """Uses one Service, from when it serves."""
    seen, stop, request = Seen(), asyncio.Event(), partial(get, address)

    async def serves() -> bool:
        return not any(await asyncio.gather(request(), return_exceptions=True))

    await cluster.until(f"{address} serves", serves)
    load = asyncio.create_task(_repeat(partial(seen.count, address, request), rate, stop))
    try:
        yield seen
    finally:
        stop.set()
        await load


@contextlib.asynccontextmanager
async def clients(cluster: RealCluster, job_on: str | None, rate: float = 20) -> AsyncIterator[Seen]:
    """Uses every workload, from when all serve until all are whole again. `rate` is each web app's, a second."""
    seen, balancer, stop = Seen(), Balancer(cluster), asyncio.Event()
    requests = {name: partial(get, app.address) for name, app in WEB_APPS.items()}
    requests |= {INGRESS: balancer.get, "webhook": partial(_admit, cluster)}

    async def all_serve() -> bool:
        await balancer.check()
        return not any(await asyncio.gather(*(request() for request in requests.values()), return_exceptions=True))

    await workloads.settle(cluster)
    await cluster.until("every client is served", all_serve)
    # A connection that a dead pod left unanswered is remembered for two minutes, and one that reuses its source port
    # is sent to that pod too. So harm that was done earlier would be counted again.
    ports = (80, workloads.NODE_PORT, workloads.WEBHOOK_PORT)
    await asyncio.gather(*(machine.forget_connections(port) for machine in cluster.machines.values() for port in ports))
    job = job_on and await _start_job(cluster, job_on)
    earlier = set(cluster.disks.glob("stubborn-*.life")) - {
        cluster.disks / f"{pod['metadata']['name']}.life" for pod in await workloads.pods_of(cluster, "stubborn")
    }
    timeout, fresh = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS), aiohttp.TCPConnector(force_close=True)
    async with aiohttp.ClientSession(timeout=timeout, connector=fresh) as http:
        writer = Writer(http, seen)
        rates = {
            partial(seen.count, name, request): rate if name in WEB_APPS else ADMISSIONS_A_SECOND
            for name, request in requests.items()
        }
        rates |= {balancer.check: 1 / HEALTH_CHECK_SECONDS, writer.write: WRITES_A_SECOND}
        load = asyncio.gather(*(_repeat(work, each, stop) for work, each in rates.items()))
        try:
            yield seen
            await workloads.settle(cluster)
        finally:
            stop.set()
            ended = time.time()
            await load
        await writer.verify(ended)
    if job:
        seen.repeated_steps = await _finish_job(cluster, job)
    running = {pod["metadata"]["name"] for pod in await workloads.pods_of(cluster, "stubborn")}
    ended_pods = {path.stem for path in set(cluster.disks.glob("stubborn-*.life")) - earlier} - running
    seen.cut_short = sorted(pod for pod in ended_pods if not life_of(cluster, pod).had_its_grace)


async def _start_job(cluster: RealCluster, node: str) -> str:
    name = f"job-{next(_job_numbers)}"
    await cluster.apply(workloads.job(cluster, name, node))

    async def working() -> bool:
        return any(
            is_true(pod, "Ready") and pod["spec"]["nodeName"] == node for pod in await workloads.pods_of(cluster, name)
        )

    await cluster.until(f"{name} runs on {node}", working)
    return name


async def _finish_job(cluster: RealCluster, name: str) -> int:
    """Gives how many of its steps it has had to do again. It need not be awaited once it has begun anew."""
    path, record = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs/{name}", cluster.disks / f"{name}.steps"

    async def known() -> bool:
        return record.read_text().split().count("0") > 1 or is_true(await cluster.get(path), "Complete")

    await cluster.until(f"{name} completes or begins again", known)
    steps = record.read_text().split()
    await cluster.delete(path)
    return len(steps) - 1 - steps[::-1].index("0")
