"""`drainlog history`."""

from tests.recorded import drainlog, store
from tests.scenario import node, policy, simulate


async def test_a_misspelt_node_is_told_apart_from_one_that_was_never_drained(database_url):
    await store(simulate(policy(), [node("web-1")]), database_url)
    assert await drainlog(database_url, "history", "--node", "web-1") == (0, "No drain matches.\n", "")
    done = await drainlog(database_url, "history", "--node", "wbe-1")
    assert (done.status, done.out, "Did you mean web-1?" in done.err) == (2, "", True)
