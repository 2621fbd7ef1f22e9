"""A real Kubernetes control plane on loopback, with a stand-in kubelet.

async with control_plane() as cluster:
    await cluster.add_node("node-a")
    await cluster.apply(deployment, budget)
    await cluster.wait_for(lambda: cluster.get("/api/v1/namespaces/default/pods/web-0"))
"""

import contextlib
import json
import secrets
import ssl
import subprocess
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

import aiohttp
import trustme

from drainlog.errors import Unreachable
from drainlog.sandbox.binaries import Toolset, locate
from drainlog.sandbox.client import Client, Manifest, wait_for
from drainlog.sandbox.kubelet import Kubelet, timestamp
from drainlog.sandbox.ports import LOOPBACK, free_ports
from drainlog.sandbox.processes import Processes

API_SERVER, CONTROLLER_MANAGER, SCHEDULER = "kube-apiserver", "kube-controller-manager", "kube-scheduler"
ETCD = Toolset(("etcd >=3.4",), ("etcd",))
KUBERNETES = Toolset(("kubernetes-server 1.34.*",), (API_SERVER, CONTROLLER_MANAGER, SCHEDULER))
NODE_ALLOCATABLE = {"cpu": "4", "memory": "16Gi", "pods": "110"}
NOT_READY_TAINT = "node.kubernetes.io/not-ready"
SERVER_NAME = "sandbox.test"
MASTERS = ("admin", "drainlog", "kubelet", CONTROLLER_MANAGER, SCHEDULER)
LIMITED = "limited"  # in no group: it may do only what a role binding gives it
START_SECONDS = 120
REQUEST_SECONDS = 60


class Cluster(Client):
    """A running control plane; get one from `control_plane`. Its users are MASTERS and LIMITED."""

    wait_for = staticmethod(wait_for)

    def __init__(self, root: Path, url: str, tokens: Mapping[str, str], http: aiohttp.ClientSession) -> None:
        super().__init__(url, tokens, http)
        self.root = root
        self._processes = Processes(root)
        self._kubelet = Kubelet(self)

    def kubeconfig(self, user: str = "admin") -> Path:
        return self.root / f"{user}.kubeconfig"

    async def add_node(
        self,
        name: str,
        labels: Mapping[str, str] | None = None,
        *,
        allocatable: Mapping[str, str] | None = None,
        taints: Sequence[Mapping[str, str]] = (),
        annotations: Mapping[str, str] | None = None,
        provider_id: str | None = None,
    ) -> Manifest:
        """Register a Ready node, and return it once the node controller has lifted its not-ready taint."""
        room = {**NODE_ALLOCATABLE, **(allocatable or {})}
        labels = {"kubernetes.io/hostname": name, **(labels or {})}
        node = {
            "metadata": {"name": name, "labels": labels, "annotations": dict(annotations or {})},
            "spec": {"taints": list(taints), "providerID": provider_id},
            "status": {"capacity": room, "allocatable": room, "conditions": [ready_condition()]},
        }
        (await self.request("POST", "/api/v1/nodes", node, user="kubelet")).ok()
        self._kubelet.serve(name)

        async def schedulable() -> Manifest | None:
            seen: Manifest = (await self.request("GET", f"/api/v1/nodes/{name}")).ok()
            return None if any(taint["key"] == NOT_READY_TAINT for taint in seen["spec"].get("taints", [])) else seen

        return await wait_for(schedulable, START_SECONDS, f"node {name} schedulable")

    async def _wait_until_served(self, path: str) -> None:
        async def served() -> bool:
            self._processes.check()
            try:
                return (await self.request("GET", path)).status == 200
            except aiohttp.ClientError:
                return False

        try:
            await wait_for(served, START_SECONDS)
        except TimeoutError:
            raise Unreachable(f"The local control plane did not serve {path} within {START_SECONDS}s.") from None

    async def _start(self, programs: Mapping[str, Path], flags: Mapping[str, Sequence[str]]) -> None:
        for name in ("etcd", API_SERVER):
            self._processes.start(programs[name], flags[name])
        await self._wait_until_served("/readyz")
        for name in (SCHEDULER, CONTROLLER_MANAGER):
            self._processes.start(programs[name], flags[name])
        await self._wait_until_served("/api/v1/namespaces/default/serviceaccounts/default")  # made by a controller
        self._kubelet.start()


def ready_condition() -> Manifest:
    return {"type": "Ready", "status": "True", "lastHeartbeatTime": timestamp(), "lastTransitionTime": timestamp()}


def _write_credentials(root: Path, url: str) -> dict[str, str]:
    """Write the certificates, tokens and kubeconfig files, and return each user's bearer token."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(root / "ca.crt")
    certificate = authority.issue_cert(LOOPBACK, SERVER_NAME)
    certificate.cert_chain_pems[0].write_to_path(root / "tls.crt")
    certificate.private_key_pem.write_to_path(root / "tls.key")

    tokens = {user: secrets.token_hex(16) for user in (*MASTERS, LIMITED)}
    rows = (f"{token},{user},{user}{',system:masters' if user in MASTERS else ''}\n" for user, token in tokens.items())
    (root / "tokens.csv").write_text("".join(rows))
    for user, token in tokens.items():
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": {"server": url, "certificate-authority": f"{root}/ca.crt"}}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
        }
        (root / f"{user}.kubeconfig").write_text(json.dumps(config))
    return tokens


def _default_flags(etcd: Path, port: int, etcd_port: int, peer_port: int) -> dict[str, str]:
    store, peer = f"http://{LOOPBACK}:{etcd_port}", f"http://{LOOPBACK}:{peer_port}"
    # Without frequent progress reports, an old etcd makes watches that name no version fail with 504.
    usage = subprocess.run([etcd, "--help"], capture_output=True, text=True, env={}, check=False)
    progress = "watch-progress-notify-interval"
    prefix = "--" if f" --{progress}" in usage.stdout + usage.stderr else "--experimental-"
    controller = "--secure-port=0 --leader-elect=false --kube-api-qps=500 --kube-api-burst=1000"
    return {
        "etcd": f"""--data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store}
            --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}
            --heartbeat-interval=100 --election-timeout=500 --unsafe-no-fsync {prefix}{progress}=1s""",
        API_SERVER: f"""--etcd-servers={store} --bind-address={LOOPBACK} --secure-port={port}
            --advertise-address={LOOPBACK} --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24
            --tls-cert-file=tls.crt --tls-private-key-file=tls.key --service-account-issuer=https://{SERVER_NAME}
            --service-account-key-file=tls.key --service-account-signing-key-file=tls.key
            --authorization-mode=RBAC --token-auth-file=tokens.csv --disable-admission-plugins=ServiceAccount
            --enable-admission-plugins=OwnerReferencesPermissionEnforcement""",
        SCHEDULER: f"--kubeconfig={SCHEDULER}.kubeconfig {controller}",
        CONTROLLER_MANAGER: f"""--kubeconfig={CONTROLLER_MANAGER}.kubeconfig {controller}
            --flex-volume-plugin-dir=flex --root-ca-file=ca.crt""",
    }


@contextlib.asynccontextmanager
async def control_plane(kind: type[Cluster] = Cluster) -> AsyncIterator[Cluster]:
    """Start a throw-away cluster, which is handed out as a `kind`."""
    programs = {}
    for toolset in (ETCD, KUBERNETES):
        directory = await locate(toolset)
        programs.update({name: directory / name for name in toolset.programs})
    port, etcd_port, peer_port = free_ports(3)
    url = f"https://{LOOPBACK}:{port}"
    defaults = _default_flags(programs["etcd"], port, etcd_port, peer_port)
    async with contextlib.AsyncExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="drainlog-cluster-")))
        tokens = _write_credentials(root, url)
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=root / "ca.crt"))
        http = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=REQUEST_SECONDS))
        cluster = kind(root, url, tokens, await stack.enter_async_context(http))
        stack.callback(cluster._processes.kill_all)
        stack.push_async_callback(cluster._kubelet.stop)
        await cluster._start(programs, {name: text.split() for name, text in defaults.items()})
        yield cluster
