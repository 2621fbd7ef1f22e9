"""The lab keeps to itself. These tests start a second one inside it, and look at that from outside."""

import asyncio
import contextlib
import errno
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from acceptance.rig import boot, lab
from acceptance.rig.commands import run

INNER = """
import asyncio
from acceptance.rig.cluster import real_cluster

async def main():
    async with real_cluster():
        print("ready", flush=True)
        await asyncio.sleep(200)

asyncio.run(main())
"""
OUTER = """
import os, signal, sys
from acceptance.rig import lab

signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background begins by ignoring it
sys.exit(lab.run([sys.executable, "-c", sys.argv[1]], os.environ[lab.KUBERNETES]))
"""
SETTINGS = [*boot.KUBELET_WANTS, "net/netfilter/nf_conntrack_max", "net/netfilter/nf_conntrack_buckets"]


def machine_state():
    return {
        "settings": {name: path.read_text() for name in SETTINGS if (path := Path("/proc/sys", name)).exists()},
        "cgroups": sorted(map(str, lab.own_cgroup().rglob("cgroup.procs"))),
        "processes": (lab.own_cgroup() / "cgroup.procs").read_text(),
        "mounts": Path("/proc/self/mountinfo").read_text(),
        "files": sorted(lab.folder().iterdir()),
        "links": socket.if_nameindex(),
    }


async def test_nothing_is_changed_or_left_behind_even_after_kill_9():
    before = machine_state()
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", OUTER, INNER, stdout=subprocess.PIPE)
    assert await process.stdout.readline() == b"ready\n"
    during = machine_state()
    assert during["cgroups"] != before["cgroups"] and during["settings"] == before["settings"]

    process.kill()

    await process.wait()
    for _ in range(100):
        await asyncio.sleep(0.1)
        if len((lab.own_cgroup() / "cgroup.procs").read_text()) == len(before["processes"]):
            break
    assert machine_state() == before


def test_ctrl_c_ends_it_with_no_traceback():
    before, inner = machine_state(), "import time; print('ready', flush=True); time.sleep(200)"
    command = [sys.executable, "-c", OUTER, inner]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == (b"", 130)
    assert machine_state()["cgroups"] == before["cgroups"]


async def test_there_is_no_route_out(cluster):
    routes = (await run("ip", "route", "show", "table", "all")).stdout
    assert "default" not in routes
    assert {name for _, name in socket.if_nameindex() if name not in ("lo", "br0") and "veth" not in name} == set()


def processes_of(machine):
    return (lab.own_cgroup().parent / machine / "cgroup.procs").read_text().split()


def command_of(pid):
    with contextlib.suppress(OSError):  # iptables and the like come and go
        return Path("/proc", pid, "comm").read_text().strip()


async def test_a_node_cannot_change_the_kernels_settings(cluster):
    kubelet = min((pid for pid in processes_of("infra") if command_of(pid) == "kubelet"), key=int)
    for name in ("kernel/pid_max", "vm/swappiness", "fs/file-max"):
        with pytest.raises(OSError) as refused:
            os.close(os.open(f"/proc/{kubelet}/root/proc/sys/{name}", os.O_WRONLY))
        assert refused.value.errno == errno.EROFS


def test_without_root_it_says_so(monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    with pytest.raises(SystemExit, match="needs root"):
        lab.run(["true"])
