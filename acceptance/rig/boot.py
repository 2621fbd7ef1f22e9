"""Boots one machine: `python boot.py DISK`. It runs inside the machine's own namespaces, and becomes its kubelet."""

import os
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

# A kubelet sets these for the whole kernel unless they have its values already. It is shown copies that do.
KUBELET_WANTS = {
    "vm/overcommit_memory": "1",
    "vm/panic_on_oom": "0",
    "kernel/panic": "10",
    "kernel/panic_on_oops": "1",
    "kernel/keys/root_maxkeys": "1000000",
    "kernel/keys/root_maxbytes": "25000000",
}
MACHINE_WIDE = ("/proc/sys/kernel", "/proc/sys/vm", "/proc/sys/fs", "/sys/module")


def mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", *arguments], check=True)


def contain(disk: Path) -> None:
    for point in ("/run", "/sys/fs/cgroup"):
        mount("-t", "tmpfs", "machine", point)
    mount("-t", "cgroup2", "machine", "/sys/fs/cgroup")
    for name in ("lib", "log"):
        mount("--bind", disk / name, f"/var/{name}")
    for point in MACHINE_WIDE:
        mount("--bind", "--read-only", point, point)
    for name, value in (KUBELET_WANTS | {"kernel/random/boot_id": str(uuid.uuid4())}).items():
        if (real := Path("/proc/sys", name)).exists():
            (copy := Path("/run", real.name)).write_text(f"{value}\n")
            mount("--bind", copy, real)
    mount("--make-rshared", "/")


def start(disk: Path, program: str, *flags: str) -> None:
    with (disk / "log" / f"{program}.log").open("ab") as log:
        subprocess.Popen([program, *flags], stdout=log, stderr=log)


def await_containerd() -> None:
    """`ctr` waits for the socket to appear, but gives up at once if nothing listens on it yet."""
    deadline = time.monotonic() + 60
    while subprocess.run(
        ["ctr", "--connect-timeout=60s", "version"], stdout=subprocess.DEVNULL, check=False
    ).returncode:
        if time.monotonic() > deadline:
            sys.exit("containerd did not answer within 60 s")
        time.sleep(0.1)


if __name__ == "__main__":
    disk, kubelet_flags = Path(sys.argv[1]), sys.argv[2:]
    socket.sethostname(disk.name)
    contain(disk)
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    start(disk, "containerd", f"--config={disk}/containerd.toml")
    start(disk, "kube-proxy", f"--config={disk}/kube-proxy.json")
    await_containerd()
    os.execvp("kubelet", ["kubelet", f"--config={disk}/kubelet.json", *kubelet_flags])
