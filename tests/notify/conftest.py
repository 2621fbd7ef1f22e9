import pytest

from tests.live.conftest import drainlog  # noqa: F401
from tests.notify.receivers import Alertmanager, hooks_server


@pytest.fixture
async def hooks():
    async with hooks_server() as server:
        yield server


@pytest.fixture
async def alertmanager(hooks, tmp_path):
    server = Alertmanager(tmp_path, hooks)
    try:
        await server.start()
        yield server
    finally:
        await server.stop()
