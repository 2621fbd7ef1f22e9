"""The control plane and its machines.

async with real_cluster() as cluster:
    await cluster.add_node("a", {"pool": "web"})
    await cluster.kubectl("get", "nodes")
"""

import asyncio
import contextlib
import json
import secrets
import shutil
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import aiohttp
import trustme

from acceptance.rig import lab, machine
from acceptance.rig.commands import run
from acceptance.rig.machine import BRIDGE, GATEWAY, SERVICE_NETWORK, Machine, ip
from drainlog.sandbox.client import Client, Manifest
from drainlog.sandbox.processes import Processes

T = TypeVar("T")

URL = f"https://{GATEWAY}:6443"
INFRA = "infra"  # the node, and its pool, for what is not under test. The lab reaches Services through it
NODE_GRACE_SECONDS = 25  # until a silent node is not Ready; Kubernetes' own is 40 or 50
POLL_SECONDS = 0.25

_CONTROLLER = "--kubeconfig=admin.kubeconfig --secure-port=0 --leader-elect=false"
FLAGS = {
    "etcd": "--data-dir=etcd --unsafe-no-fsync --experimental-watch-progress-notify-interval=1s",
    "kube-apiserver": f"""--etcd-servers=http://127.0.0.1:2379 --bind-address={GATEWAY} --advertise-address={GATEWAY}
        --service-cluster-ip-range={SERVICE_NETWORK} --tls-cert-file=server.pem --tls-private-key-file=server.pem
        --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=server.pem
        --service-account-signing-key-file=server.pem --client-ca-file=ca.crt --token-auth-file=tokens.csv
        --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction
        --kubelet-client-certificate=admin.pem --kubelet-client-key=admin.pem
        --kubelet-preferred-address-types=InternalIP""",
    "kube-scheduler": _CONTROLLER,
    "kube-controller-manager": f"""{_CONTROLLER} --root-ca-file=ca.crt --flex-volume-plugin-dir=flex
        --node-monitor-grace-period={NODE_GRACE_SECONDS}s""",
}


def is_true(found: Manifest | None, condition: str) -> bool:
    conditions = (found or {}).get("status", {}).get("conditions", ())
    return any((each["type"], each["status"]) == (condition, "True") for each in conditions)


class RealCluster(Client):
    def __init__(self, authority: trustme.CA, token: str, http: aiohttp.ClientSession) -> None:
        super().__init__(URL, {"admin": token}, http)
        self.authority = authority
        self.machines: dict[str, Machine] = {}
        self.disks = lab.folder() / "disks"  # every node has this folder, as it would a network disk
        self._numbers = iter(machine.NUMBERS)
        self._servers = Processes(lab.folder())

    async def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return (await run("kubectl", *arguments, stdin=stdin)).stdout

    async def items(self, path: str) -> list[Manifest]:
        return list((await self.request("GET", path)).ok()["items"])

    async def node(self, name: str) -> Manifest | None:
        found: Manifest | None = await self.get(f"/api/v1/nodes/{name}")
        return found

    async def until(self, what: str, probe: Callable[[], Awaitable[T | None]], timeout: float = 90) -> T:
        """Polls until `probe` gives something. It fails at once if a server or a kubelet has stopped by itself."""
        try:
            async with asyncio.timeout(timeout):
                while not (found := await probe()):
                    self._servers.check()
                    for each in self.machines.values():
                        each.check()
                    await asyncio.sleep(POLL_SECONDS)
        except TimeoutError:
            raise TimeoutError(f"Not within {timeout:g} s: {what}") from None
        return found

    async def launch(self, name: str, labels: Mapping[str, str], taints: Sequence[Mapping[str, str]] = ()) -> Machine:
        """Switches on a new machine. Its node registers some seconds later."""
        new = self.machines[name] = Machine(name, next(self._numbers), labels, taints)
        await new.install(self._kubeconfig(name, f"system:node:{name}", "system:nodes"))
        await new.power_on()
        return new

    async def add_node(self, name: str, labels: Mapping[str, str]) -> None:
        await self.launch(name, labels)
        await self._await_boot(name)

    async def remove_node(self, name: str) -> None:
        """Switches the machine off, and deletes its Node as a cloud's controller would."""
        if old := self.machines.pop(name, None):
            await old.power_off()
            await asyncio.to_thread(shutil.rmtree, old.disk)
        await self.delete(f"/api/v1/nodes/{name}")

    async def reboot(self, name: str) -> None:
        """Cuts the power and restores it, and waits until the kubelet is back."""
        last = ((await self.node(name)) or {})["status"]["nodeInfo"]["bootID"]
        await self.machines[name].power_off()
        await self.machines[name].power_on()
        await self._await_boot(name, last)

    async def _await_boot(self, name: str, last_boot: str = "") -> None:
        async def booted() -> bool:
            node = await self.node(name)
            if not (node and is_true(node, "Ready") and node["status"]["nodeInfo"]["bootID"] != last_boot):
                return False
            return all(taint["key"] != "node.kubernetes.io/not-ready" for taint in node["spec"].get("taints", ()))

        await self.until(f"{name} is Ready", booted)

    def _kubeconfig(self, name: str, user: str, group: str = "") -> Path:
        certificate, path = lab.folder() / f"{name}.pem", lab.folder() / f"{name}.kubeconfig"
        issued = self.authority.issue_cert("client.test", common_name=user, organization_name=group or None)
        issued.private_key_and_cert_chain_pem.write_to_path(certificate)
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": URL, "certificate-authority": f"{path.parent}/ca.crt"}}],
            "users": [{"name": name, "user": {"client-certificate": str(certificate), "client-key": str(certificate)}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}],
        }
        path.write_text(json.dumps(config))
        return path

    async def _start(self) -> None:
        await ip(
            f"link add {BRIDGE} address 02:00:00:00:00:00 type bridge",
            f"address add {GATEWAY}/24 dev {BRIDGE}",
            f"link set {BRIDGE} up",
            *machine.routes(),
            f"route add {SERVICE_NETWORK} via {machine.address_of(machine.NUMBERS[0])}",
        )
        self.disks.mkdir()
        self.disks.chmod(0o777)
        served = self.authority.issue_cert(GATEWAY, "10.96.0.1", "kubernetes.default.svc")
        served.private_key_and_cert_chain_pem.write_to_path(lab.folder() / "server.pem")
        (lab.folder() / "tokens.csv").write_text(f"{self.tokens['admin']},admin,admin,system:masters\n")
        self._kubeconfig("admin", "admin", "system:masters")
        self._kubeconfig("kube-proxy", "system:kube-proxy")
        await asyncio.gather(machine.unpack_images(), self._start_servers())
        await self.add_node(INFRA, {"pool": INFRA})

    async def _start_servers(self) -> None:
        async def serves(path: str) -> bool:
            with contextlib.suppress(aiohttp.ClientError):
                return (await self.request("GET", path)).status == 200
            return False

        for programs, path in (
            (("etcd", "kube-apiserver"), "/readyz"),
            (("kube-scheduler", "kube-controller-manager"), "/api/v1/namespaces/default/serviceaccounts/default"),
        ):
            for program in programs:
                self._servers.start(Path(shutil.which(program) or program), FLAGS[program].split())
            await self.until(f"{path} is served", lambda path=path: serves(path))  # type: ignore[misc]


@contextlib.asynccontextmanager
async def real_cluster() -> AsyncIterator[RealCluster]:
    """Starts the lab's one cluster, with the node `infra`. It ends with the lab."""
    if not lab.inside():
        raise RuntimeError("Real nodes run only inside the lab. Start it with `make acceptance`.")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(lab.folder() / "ca.crt")
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=lab.folder() / "ca.crt"))
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=60)) as http:
        cluster = RealCluster(authority, secrets.token_hex(16), http)
        await cluster._start()
        yield cluster
