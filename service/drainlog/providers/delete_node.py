"""The DeleteNode provider: removes the Node object, and leaves the machine to whoever runs it."""

from drainlog.kube.client import Api
from drainlog.kube.resources import member
from drainlog.model.actions import Terminate
from drainlog.model.facts import Kind, NodeFact
from drainlog.model.inputs import Outcome, Result


async def terminate(api: Api, action: Terminate, node: NodeFact, version: str) -> Outcome:
    # With the version too, a hold that lands after the read still stops the deletion.
    options = {"preconditions": {"uid": node.uid, "resourceVersion": version}}
    return Outcome(Result.OK, (await api.write("DELETE", member(Kind.NODE, node.name), options)).status)
