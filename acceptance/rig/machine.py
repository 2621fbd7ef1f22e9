"""One machine: a kubelet, containerd and kube-proxy in namespaces of their own, on the lab's bridge."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from acceptance.rig import lab, supplies
from acceptance.rig.commands import run

BRIDGE, GATEWAY = "br0", "10.200.0.1"
POD_NETWORK, SERVICE_NETWORK = "10.244.0.0/16", "10.96.0.0/24"
NUMBERS = range(1, 61)  # each machine that there ever is takes one

# No cgroup controller is used. So requests count for scheduling, and limits are not enforced.
CONTAINERD = """version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{pause}"
  disable_cgroup = true
  disable_apparmor = true
  restrict_oom_score_adj = true
  disable_hugetlb_controller = true
  cni = {{ bin_dir = "{plugins}", conf_dir = "{disk}/cni" }}
[plugins."io.containerd.internal.v1.opt"]
  path = "{disk}/opt"
"""


def address_of(number: int) -> str:
    return f"10.200.0.{10 + number}"


def routes(but: int = 0) -> list[str]:
    """Commands for `ip` that lead to the pods of every other machine."""
    return [f"route add 10.244.{number}.0/24 via {address_of(number)}" for number in NUMBERS if number != but]


async def ip(*commands: str, namespace: str = "") -> None:
    await run("ip", *(("-netns", namespace) if namespace else ()), "-batch", "-", stdin="\n".join(commands))


def image_store() -> Path:
    return lab.folder() / "images"


async def unpack_images() -> None:
    """Unpacks the images once, into a store that every machine then starts from."""
    socket, config = "/run/unpack/containerd.sock", lab.folder() / "unpack.toml"
    config.write_text(
        f'version = 2\nroot = "{image_store()}"\nstate = "/run/unpack"\ngrpc = {{ address = "{socket}" }}\n'
        'disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n'
    )
    with subprocess.Popen(["containerd", f"--config={config}"], stderr=subprocess.DEVNULL) as containerd:
        try:
            client = ("ctr", f"--address={socket}", "--connect-timeout=60s", "--namespace=k8s.io")
            await run(*client, "images", "import", supplies.image_archive())
        finally:
            containerd.terminate()


class Machine:
    def __init__(self, name: str, number: int, labels: Mapping[str, str], taints: Sequence[Mapping[str, str]]) -> None:
        self.name, self.number, self.address = name, number, address_of(number)
        self.provider_id = f"lab:///{number}"
        self.disk = lab.folder() / "machines" / name
        self._labels, self._taints = labels, taints
        self._cable = f"veth{number}"
        self._cgroup = Path(os.environ[lab.CGROUP], name)
        self._process: subprocess.Popen[bytes] | None = None

    async def install(self, kubeconfig: Path) -> None:
        for name in ("lib", "log", "cni"):
            (self.disk / name).mkdir(parents=True)
        # Layers never change, so machines share them. Only containerd's databases must be their own.
        store = self.disk / "lib/containerd"
        await run("cp", "--archive", "--link", image_store(), store)
        for database in store.glob("*/*.db"):
            database.unlink()
            shutil.copy(image_store() / database.relative_to(store), database)
        addresses = {"type": "host-local", "subnet": f"10.244.{self.number}.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
        files = {
            "cni/pods.conflist": {
                "cniVersion": "0.4.0",
                "name": "pods",
                "plugins": [{"type": "ptp", "ipam": addresses}],
            },
            "kubelet.json": self._kubelet(),
            "kube-proxy.json": self._kube_proxy(),
        }
        for name, content in files.items():
            (self.disk / name).write_text(json.dumps(content))
        plugins = supplies.runtime() / "usr/lib/cni"
        config = CONTAINERD.format(pause=supplies.PAUSE, plugins=plugins, disk=self.disk)
        (self.disk / "containerd.toml").write_text(config)
        shutil.copy(kubeconfig, self.disk / "kubeconfig")

    def _kubelet(self) -> dict[str, object]:
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "providerID": self.provider_id,
            "registerWithTaints": self._taints,
            "nodeLeaseDurationSeconds": 20,
            "clusterDNS": [GATEWAY],  # see dns.py
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "volumePluginDir": f"{self.disk}/volume-plugins",
            "authentication": {"x509": {"clientCAFile": f"{lab.folder()}/ca.crt"}},
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "localStorageCapacityIsolation": False,
            "evictionHard": {"memory.available": "0%"},
            "imageGCHighThresholdPercent": 100,
            "oomScoreAdj": 0,
        }

    def _kube_proxy(self) -> dict[str, object]:
        return {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": f"{lab.folder()}/kube-proxy.kubeconfig"},
            "mode": "iptables",
            "clusterCIDR": POD_NETWORK,
            "oomScoreAdj": 0,
            # With these at 0 it leaves the kernel's settings alone.
            "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
        }

    async def power_on(self) -> None:
        await ip(
            f"netns add {self.name}",
            f"link add {self._cable} type veth peer name eth0 netns {self.name}",
            f"link set {self._cable} master {BRIDGE} up",
        )
        await ip(
            "link set lo up",
            f"link set eth0 address 02:00:00:00:00:{self.number:02x} up",  # which others remember across a reboot
            f"address add {self.address}/24 dev eth0",
            f"route add default via {GATEWAY}",
            *routes(but=self.number),
            namespace=self.name,
        )
        self._cgroup.mkdir()
        command = [
            *("nsenter", f"--net=/run/netns/{self.name}"),
            *("unshare", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--fork", "--kill-child", "--mount-proc"),
            *("catatonit", "--", sys.executable, "-I", Path(__file__).with_name("boot.py"), self.disk),
            f"--kubeconfig={self.disk}/kubeconfig",
            f"--node-ip={self.address}",
            f"--node-labels={','.join(f'{key}={value}' for key, value in self._labels.items())}",
        ]
        with (self.disk / "log/kubelet.log").open("ab") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, preexec_fn=lambda: lab.join(self._cgroup)
            )

    async def power_off(self) -> None:
        """Pulls the plug: no process is told, and no connection is closed."""
        if process := self._process:
            self._process = None
            await ip(f"link delete {self._cable}", f"netns delete {self.name}")
            await asyncio.to_thread(lab.destroy, self._cgroup)
            process.wait()

    async def cut_off(self) -> None:
        """Drops all its traffic. Its containers run on."""
        await ip(f"link set {self._cable} nomaster")

    async def reconnect(self) -> None:
        await ip(f"link set {self._cable} master {BRIDGE}")

    async def forget_connections(self, port: int) -> None:
        """Drops what the kernel remembers of the lab's connections to this port."""
        entries = ("--proto=tcp", f"--orig-src={GATEWAY}", f"--orig-port-dst={port}")
        for _ in range(10):  # it gives up if an entry expires under its hands
            done = await run("nsenter", f"--net=/run/netns/{self.name}", "conntrack", "--delete", *entries, check=False)
            if "have been deleted" in done.stderr:  # its exit status is 1 for none, as for an error
                return
        raise RuntimeError(done.stderr)

    def check(self) -> None:
        if self._process and self._process.poll() is not None:
            raise RuntimeError(f"{self.name} stopped:\n{(self.disk / 'log/kubelet.log').read_text()[-3000:]}")
