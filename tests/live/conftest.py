"""The `drainlog` command, run as a user runs it, against the real control plane and real Postgres."""

import pytest

from tests.live.harness import Drainlog


@pytest.fixture
async def drainlog(cluster, database_url, tmp_path):
    harness = Drainlog(cluster, database_url, tmp_path)
    yield harness
    await harness.close()
