"""What the cluster is made of: programs from conda-forge and Debian, and images that are built here.

All of it is kept in drainlog's cache. This is the only part that needs the network.
"""

import os
import shutil
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

from deploy.render import HELM
from drainlog.sandbox.binaries import Toolset, cache_dir, fetch
from drainlog.sandbox.cluster import ETCD
from drainlog.sandbox.postgres_server import PostgresServer

ROOT = Path(__file__).parents[2]
NEWEST, OLDEST = "1.34", "1.30"
LAST_RELEASE, LAST_RELEASE_COMMIT = "0.2.0", "b168d0c"
DEBIAN = "bookworm"  # whose Python is the Dockerfile's
BASE = "docker.io/library/python:3.11-slim"
APPS, PAUSE, DRAINLOG = "localhost/apps:1", "localhost/pause:1", "localhost/drainlog"
OPERATOR, POSTGRES = "localhost/cnpg:1", "localhost/postgres:15"

# Each program that must be installed, with its Debian package.
INSTALLED = {
    "buildah": "buildah",
    "mmdebstrap": "mmdebstrap",
    "catatonit": "catatonit",
    "conntrack": "conntrack",
    "iptables": "iptables",
    "ip": "iproute2",
    "unshare": "util-linux",
    "git": "git",
}
# These are only unpacked, since installing them would start a server.
UNPACKED = ("containerd", "runc", "containernetworking-plugins")
_BUILD = ("build", "--isolation", "chroot", "--layers", "--pull-never", "--tag")


def home() -> Path:
    return cache_dir() / "acceptance"


def runtime() -> Path:
    return home() / "runtime"


def image_archive() -> Path:
    return home() / "images.tar"


async def programs(version: str) -> list[Path]:
    """Fetches the programs, and gives the folders that hold them."""
    if missing := sorted(package for program, package in INSTALLED.items() if not shutil.which(program)):
        sys.exit(f"The cluster with real nodes needs more programs. Run: apt-get install {' '.join(missing)}")
    if not runtime().exists():
        home().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home()) as scratch:
            _run("apt-get", "download", *UNPACKED, cwd=scratch)
            for package in Path(scratch).glob("*.deb"):
                _run("dpkg-deb", "--extract", package, "root", cwd=scratch)
            Path(scratch, "root").rename(runtime())
    specs = tuple(f"kubernetes-{part} {version}.*" for part in ("server", "node", "client"))
    kubernetes = Toolset(specs, ("kube-apiserver", "kubelet", "kube-proxy", "kubectl"))
    return [
        *[await fetch(toolset) for toolset in (kubernetes, ETCD, HELM)],
        await PostgresServer(home() / "no-database").binaries(),  # for a command that keeps a log of its own
        runtime() / "usr/bin",
        runtime() / "usr/sbin",
    ]


def check_out_last_release(folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile() as archive:
        _run("git", "archive", "--format=tar", f"--output={archive.name}", LAST_RELEASE_COMMIT, cwd=ROOT)
        _run("tar", "--extract", "--no-same-permissions", "--file", archive.name, "--directory", folder)
    return folder


def build_images() -> None:
    """Builds every image into one archive."""
    if BASE.encode() not in _buildah("images", "--format", "{{.Name}}:{{.Tag}}"):
        _make_base()
    with tempfile.TemporaryDirectory(dir=home()) as scratch:
        released, layout = check_out_last_release(Path(scratch, "released")), Path(scratch, "layout")
        apps = ROOT / "acceptance/apps"
        builds = {
            f"{DRAINLOG}:test": ("--file", ROOT / "deploy/Dockerfile", ROOT),
            f"{DRAINLOG}:{LAST_RELEASE}": ("--file", released / "deploy/Dockerfile", released),
            PAUSE: ("--target", "pause", apps),
            APPS: (apps,),
        }
        if manager := os.environ.get("CNPG_BIN"):
            shutil.copy(manager, shutil.copytree(apps, Path(scratch, "operator")) / "manager")
            builds[OPERATOR] = ("--file", apps / "Dockerfile.operator", Path(scratch, "operator"))
            builds[POSTGRES] = ("--target", "packages", apps)
        for name, arguments in builds.items():
            print(f"Building {name}", file=sys.stderr, flush=True)
            _buildah(*_BUILD, name, *arguments)
            _buildah("push", "--disable-compression", name, f"oci:{layout}:{name}")
        # The name keeps the first stage, whose packages take minutes to install, when earlier builds are pruned.
        _buildah(*_BUILD, f"{DRAINLOG}:build", "--target", "build", *builds[f"{DRAINLOG}:test"])
        _buildah("rmi", "--prune")
        _run("tar", "--create", "--file", archive := Path(scratch, "images.tar"), "--directory", layout, ".")
        archive.replace(image_archive())


def _make_base() -> None:
    """Makes the Dockerfile's base from Debian's packages, so that no registry of images is needed."""
    print(f"Making {BASE} from Debian {DEBIAN}", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory(dir=home()) as scratch:
        packages = "python3-pip,python3-venv,python-is-python3,ca-certificates"
        _run("mmdebstrap", "--variant=apt", f"--include={packages}", DEBIAN, Path(scratch, "root.tar"))
        # pip is to trust what this machine trusts, since a package cache may have a certificate of its own.
        shutil.copy(ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt", f"{scratch}/ca.crt")
        Path(scratch, "Dockerfile").write_text(
            "FROM scratch\nADD root.tar /\nCOPY ca.crt /etc/ssl/certs/machine.pem\n"
            "RUN rm /usr/lib/python3*/EXTERNALLY-MANAGED\n"
            "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin PIP_CERT=/etc/ssl/certs/machine.pem\n"
        )
        _buildah(*_BUILD, BASE, scratch)


def _buildah(*arguments: str | Path) -> bytes:
    # In a mount namespace of its own, its mounts go with it.
    storage = ("--root", home() / "storage", "--runroot", home() / "run", "--storage-driver", "overlay")
    return _run("unshare", "--mount", "buildah", *storage, *arguments)


def _run(*command: str | Path, cwd: str | Path | None = None) -> bytes:
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        said = (done.stdout + done.stderr)[-4000:].decode(errors="replace")
        sys.exit(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{said}")
    return done.stdout
