"""`drainlog drain`."""

from typing import Annotated

from typer import Option

from drainlog.cli.options import Kube, Log, parse_deadline, parse_pickup, setting
from drainlog.cli.steer import NodeArgument
from drainlog.errors import BadInput


async def drain(
    kube: Kube,
    log: Log,
    node: NodeArgument,
    deadline: Annotated[
        str | None,
        Option(metavar="DURATION", help="Delete the pods that remain after this long. Default: the policy's period."),
    ] = None,
    terminate: Annotated[bool, Option("--terminate", help="Have the provider remove the machine afterwards.")] = False,
    cancel: Annotated[bool, Option("--cancel", help="Withdraw the request, and give the node back.")] = False,
    wait: Annotated[bool, Option(help="Follow the drain to its end, and not only until it has started.")] = True,
    pickup: Annotated[str, setting("--pickup", "Withdraw a request that is not taken up by then.", "DURATION")] = "15s",
) -> bool:
    """Ask for a node to be drained, and follow it. With access to the log it also names what holds the drain.

    With no deadline, it waits for ever for a pod that has no room elsewhere, runs to completion or has no owner.

    Example: `drainlog drain node-a --deadline 30m --terminate`
    """
    from drainlog.cli.follow import Follower, Obstacles, read_obstacles

    if cancel and (deadline or terminate):
        raise BadInput("--cancel cannot be combined with --deadline or --terminate.")
    value, patience = parse_deadline(deadline), parse_pickup(pickup)
    async with kube.connect() as api:
        fact = await api.get_node(node.removeprefix("node/"))
        if cancel:
            return await Follower(api, fact, Obstacles(api), patience).cancel()
        if fact.held:
            raise BadInput(f"{fact.name} is on hold. Lift that first, with `drainlog hold {fact.name} --off`.")
        async with read_obstacles(api, log) as obstacles:
            return await Follower(api, fact, obstacles, patience).drain(value, terminate, wait)
