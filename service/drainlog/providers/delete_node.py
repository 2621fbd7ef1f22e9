"""The DeleteNode provider: removes the Node object, and leaves the machine to whoever runs it."""

import msgspec

from drainlog.kube.answers import Head
from drainlog.kube.client import Api, node_fact
from drainlog.kube.outcomes import HELD, REPLACED
from drainlog.kube.resources import member
from drainlog.model import names
from drainlog.model.decisions import Terminate
from drainlog.model.facts import Kind
from drainlog.model.inputs import Outcome, Result


async def terminate(api: Api, action: Terminate) -> Outcome:
    target = member(Kind.NODE, action.node)
    reply = await api.get(target)
    node = node_fact(reply.body)
    if node.uid != action.node_uid:
        return REPLACED
    if node.held:
        return HELD
    if not node.ready and not node.has_taint(names.OUT_OF_SERVICE_TAINT):
        advice = f"Once the machine is off, taint the node {names.OUT_OF_SERVICE_TAINT}:NoExecute"
        message = f"the node is not Ready, so its pods may still be running. {advice}"
        return Outcome(Result.REFUSED, cause="not-ready", message=message)
    # With the version too, a hold that lands after the read still stops the deletion.
    version = msgspec.json.decode(reply.body, type=Head).metadata.resource_version
    reply = await api.write("DELETE", target, {"preconditions": {"uid": action.node_uid, "resourceVersion": version}})
    return Outcome(Result.OK, reply.status)
