"""The lab: network, mount and process namespaces and a cgroup, which hold a cluster and whatever runs beside it.

It has no route out, and its files are in memory. The kernel removes all of that with its first process. Only the
cgroup's folders would stay, so a janitor outside removes them.
"""

import asyncio
import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from acceptance.rig import supplies
from drainlog.errors import DrainlogError
from drainlog.sandbox.binaries import cache_dir

CGROUP = "DRAINLOG_LAB_CGROUP"  # set only inside
KUBERNETES = "DRAINLOG_LAB_KUBERNETES"
PREFIX = "drainlog-lab-"
SYSTEM_PATH = ("/usr/sbin", "/usr/bin", "/sbin", "/bin")


def folder() -> Path:
    """The lab's files. Outside it, the folder is empty."""
    return supplies.home() / "lab"


def inside() -> bool:
    return CGROUP in os.environ


def require_root() -> None:
    if sys.platform != "linux" or os.geteuid() != 0:
        sys.exit("The cluster with real nodes needs root on Linux, to make namespaces and run kubelets. Use sudo.")


def prepare(kubernetes: str = supplies.NEWEST) -> None:
    """Fetches and builds all that a lab needs, since it has no network."""
    require_root()
    try:
        asyncio.run(supplies.programs(kubernetes))
    except DrainlogError as error:
        sys.exit(str(error))
    supplies.build_images()


def run(command: Sequence[str], kubernetes: str = supplies.NEWEST) -> int:
    """Runs a command in a new lab, and gives its exit status. `prepare` comes first."""
    require_root()
    path = [Path(sys.executable).parent, *asyncio.run(supplies.programs(kubernetes)), *SYSTEM_PATH]
    folder().mkdir(exist_ok=True)
    parent = own_cgroup()
    for stale in parent.glob(f"{PREFIX}*"):  # of a lab whose janitor was killed with it
        if "populated 0" in (stale / "cgroup.events").read_text():
            _remove(stale)
    cgroup = parent / f"{PREFIX}{os.getpid()}"
    environment = {
        **{name: os.environ[name] for name in ("PYTHONPATH", "TERM", "CI", "CNPG_MANIFEST") if name in os.environ},
        "PATH": os.pathsep.join(map(str, path)),
        "HOME": str(folder()),
        "TMPDIR": str(folder()),
        "KUBECONFIG": str(folder() / "admin.kubeconfig"),
        "DRAINLOG_CACHE_DIR": str(cache_dir()),
        KUBERNETES: kubernetes,
        CGROUP: str(cgroup),
    }
    me = (sys.executable, "-m", "acceptance.rig.lab")
    namespaces = ("unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
    # The janitor waits for the end of its input, which comes however this process ends.
    with subprocess.Popen([*me, "janitor", cgroup], stdin=subprocess.PIPE, start_new_session=True, cwd=supplies.ROOT):
        (cgroup / "lab").mkdir(parents=True)
        first = ["setpriv", "--pdeathsig", "KILL", *namespaces, "catatonit", "--", *me, "enter", *command]
        try:
            return subprocess.call(first, env=environment, cwd=supplies.ROOT, preexec_fn=lambda: join(cgroup / "lab"))
        except KeyboardInterrupt:
            return 130


def join(cgroup: Path) -> None:
    (cgroup / "cgroup.procs").write_text("0")


def own_cgroup() -> Path:
    """This process's cgroup in the unified hierarchy."""
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    if not (mount := next((point for _, point, kind, *_ in mounts if kind == "cgroup2"), None)):
        sys.exit("The cluster with real nodes needs cgroup v2, alone or beside v1, and none is mounted.")
    own = next(line for line in Path("/proc/self/cgroup").read_text().splitlines() if line.startswith("0::"))
    return Path(mount + own.removeprefix("0::"))


def destroy(cgroup: Path) -> None:
    """Kills every process in a cgroup and below it, and removes it."""
    (cgroup / "cgroup.kill").write_text("1")
    for _ in range(1200):
        if "populated 0" in (cgroup / "cgroup.events").read_text():
            break
        time.sleep(0.05)
    _remove(cgroup)


def _remove(cgroup: Path) -> None:
    for path, _, _ in os.walk(cgroup, topdown=False):
        os.rmdir(path)


def _enter(command: list[str]) -> None:
    for point in ("/run", folder()):
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755,size=75%", "lab", point], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.execvp(command[0], command)


if __name__ == "__main__":
    if sys.argv[1] == "enter":
        _enter(sys.argv[2:])
    sys.stdin.read()
    with contextlib.suppress(FileNotFoundError):
        destroy(Path(sys.argv[2]))
