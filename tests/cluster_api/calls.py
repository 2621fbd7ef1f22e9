"""The provider's four actions, as the rules send them."""

from drainlog.model.actions import CheckGroup, Discard, Launch, Terminate
from drainlog.model.decisions import Replacement
from drainlog.model.inputs import Result
from drainlog.model.policy import Offering, Provider, ProviderType
from drainlog.runtime.workers import perform
from drainlog.sandbox.client import wait_for
from tests.live.harness import NODES


class Calls:
    def __init__(self, api, cluster):
        self.api, self._cluster, self._uids = api, cluster, {}

    async def _about(self, node):
        if node not in self._uids:
            self._uids[node] = (await self._cluster.get(f"{NODES}/{node}"))["metadata"]["uid"]
        provider = Provider(ProviderType.CLUSTER_API)
        return {"rule": "test", "node": node, "node_uid": self._uids[node], "provider": provider}

    async def check(self, node):
        action = CheckGroup(**await self._about(node), provider_id=f"test://{node}", launches=True)
        return await perform(self.api, action)

    async def launch(self, group, node):
        replacement = Replacement(f"for-{node}", Offering(instance_type="small", allocatable={}))
        fields = {"replacement": replacement, "policy": "web", "provider_id": f"test://{node}"}
        return await perform(self.api, Launch(**await self._about(node), group=f"default/{group}", **fields))

    async def launched(self, group, node):
        """Repeats the launch until it names the machine, and gives that name."""

        async def named():
            outcome = await self.launch(group, node)
            assert outcome.result is Result.OK, outcome
            return outcome.provider_id.removeprefix("test://")

        return await wait_for(named, 60, f"a machine for {node}")

    async def discard(self, group, node, machine=""):
        fields = {"key": f"for-{node}", "group": f"default/{group}", "provider_id": machine and f"test://{machine}"}
        return await perform(self.api, Discard(**await self._about(node), **fields))

    async def terminate(self, node, shrink=True, known_pods=()):
        action = Terminate(**await self._about(node), shrink=shrink, known_pods=known_pods)
        return await perform(self.api, action)
