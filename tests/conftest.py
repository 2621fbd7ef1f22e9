"""Real servers for tests, and a guard that keeps tests away from the user's own cluster, cloud and data.

All tests and fixtures of a process share one event loop, so a server started once serves them all.
"""

import gc
import itertools
import os
import socket
import tempfile
from pathlib import Path

import asyncpg
import pytest
import structlog
from hypothesis import HealthCheck, settings

from drainlog.model.policy import Provider, ProviderType
from drainlog.sandbox.binaries import cache_dir
from drainlog.sandbox.postgres_server import PostgresServer
from drainlog.state.cluster import State
from tests import scenario
from tests.sandbox.control_plane import control_plane

settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")

database_numbers = itertools.count()


def pytest_configure(config):
    """Runs before any test module is imported: kubernetes-asyncio reads KUBECONFIG on import."""
    cache = cache_dir()
    for name in list(os.environ):
        if name.startswith(("AWS_", "DRAINLOG_", "KUBERNETES_", "PG")):
            del os.environ[name]
    direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1,localhost"]))
    os.environ.update(DRAINLOG_CACHE_DIR=str(cache), KUBECONFIG=os.devnull, NO_PROXY=direct, no_proxy=direct)
    keep_off_aws(config)


def pytest_collection_finish():
    """Collects garbage as the command does, and never looks through the tests themselves."""
    from drainlog.cli import GC_THRESHOLDS

    gc.set_threshold(*GC_THRESHOLDS)
    gc.freeze()


def keep_off_aws(config):
    """Gives the AWS SDK dummy credentials, no metadata service, and a port of ours that refuses every connection."""
    closed = socket.socket()
    closed.bind(("127.0.0.1", 0))
    config.add_cleanup(closed.close)
    os.environ.update(
        AWS_ACCESS_KEY_ID="dummy-key-id",
        AWS_SECRET_ACCESS_KEY="dummy-secret-key",
        AWS_SESSION_TOKEN="dummy-session-token",
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{closed.getsockname()[1]}",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        BOTO_CONFIG=os.devnull,
    )


def move_home(patch, home):
    patch.setenv("HOME", str(home))
    patch.setenv("XDG_DATA_HOME", str(home / ".local/share"))
    patch.setenv("XDG_CONFIG_HOME", str(home / ".config"))


@pytest.fixture(scope="session", autouse=True)
def session_home(tmp_path_factory):
    """Covers the fixtures that outlive a test."""
    with pytest.MonkeyPatch.context() as patch:
        move_home(patch, tmp_path_factory.mktemp("home"))
        yield


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    """A folder of their own, since pytest lists its base folder each time that it makes one there."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def private_home(session_home, homes):
    """Each test and its subprocesses get a home of their own, with no kubeconfig and no data in it."""
    with pytest.MonkeyPatch.context() as patch:
        move_home(patch, Path(tempfile.mkdtemp(dir=homes)))
        yield


@pytest.fixture(autouse=True)
def default_logging():
    """A command that a test runs in this process sets the log's level, which would hide lines from later tests."""
    yield
    structlog.reset_defaults()


@pytest.fixture(scope="session")
async def postgres(tmp_path_factory):
    """A test may stop, crash or restart it: `database_url` starts it again."""
    server = PostgresServer(tmp_path_factory.mktemp("postgres"), {"fsync": "off", "full_page_writes": "off"})
    await server.start()
    yield server
    await server.crash()


@pytest.fixture
async def database_url(postgres):
    """A fresh, empty database."""

    async def execute(statement):
        await postgres.start()
        connection = await asyncpg.connect(postgres.url())
        try:
            await connection.execute(statement)
        finally:
            await connection.close()

    name = f"test_{next(database_numbers)}"
    await execute(f"CREATE DATABASE {name}")
    yield postgres.url(name)
    await execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@pytest.fixture(scope="session")
async def shared_control_plane():
    async with control_plane() as cluster:
        yield cluster


@pytest.fixture
async def cluster(shared_control_plane):
    """A real control plane with no nodes, workloads or CRDs, and an empty audit view."""
    await shared_control_plane.reset()
    return shared_control_plane


@pytest.fixture
def simulate():
    """Runs a scenario in virtual time: see tests/scenario.py."""
    return scenario.simulate


@pytest.fixture
def no_provider(monkeypatch):
    """Takes away the provider that the simulator gives to every node."""
    monkeypatch.setattr(State, "provider", lambda *_: Provider(ProviderType.NONE))
