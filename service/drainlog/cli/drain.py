"""`drainlog drain`: its arguments, and the order of its steps."""

import asyncio
from functools import partial
from typing import Annotated

from typer import Argument, Option

from drainlog.cli.choosing import OwnPolicies, Pickup, SelectorOption, check_choice, choose
from drainlog.cli.options import Format, Kube, Log, Output, ReasonOption, parse_deadline, parse_length, parse_pickup
from drainlog.cli.output import notice, say
from drainlog.errors import BadInput, DrainlogError
from drainlog.model import names
from drainlog.model.units import SECOND
from drainlog.model.wording import some


async def drain(
    kube: Kube,
    log: Log,
    nodes: Annotated[list[str] | None, Argument(metavar="NODE", help="The nodes' names.")] = None,
    selector: SelectorOption = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would happen to each pod.")] = False,
    reason: ReasonOption = None,
    deadline: Annotated[
        str | None,
        Option(metavar="DURATION", help="Delete the pods that remain after this long. Default: the policy's period."),
    ] = None,
    timeout: Annotated[str, Option(metavar="DURATION", help="Give up after this long, and give the node back.")] = "0s",
    force: Annotated[bool, Option("--force", help="Evict pods that have no owner.")] = False,
    delete_emptydir_data: Annotated[
        bool, Option("--delete-emptydir-data", help="Go on although pods lose what they keep in an emptyDir.")
    ] = False,
    ignore_daemonsets: Annotated[bool, Option("--ignore-daemonsets", help="Always so.")] = False,
    terminate: Annotated[bool, Option("--terminate", help="Have the provider remove the machine afterwards.")] = False,
    cancel: Annotated[bool, Option("--cancel", help="Withdraw the request, and give the node back.")] = False,
    wait: Annotated[bool, Option(help="Follow the drain to its end, and not only until `serve` has begun it.")] = True,
    policy: OwnPolicies = None,
    pickup: Pickup = "15s",
    output: Output = Format.TABLE,
) -> bool:
    """Drain nodes without hurting their workloads. It needs nothing installed in the cluster.

    It shows what will happen to each pod, and then follows them. If `drainlog serve` is acting, that does the work.
    Several nodes go in turn. With no deadline or time-out, it waits for ever for a pod that cannot be moved.
    Ctrl-C gives back the nodes that are not drained yet.

    Example: `drainlog drain node-a --reason "kernel update" --timeout 30m`
    """
    from drainlog.cli.acting import Actor, acting, await_turn
    from drainlog.cli.follow import Follower, request_for
    from drainlog.cli.preview import check_drainable, emit_outcomes, print_preview, read_preview
    from drainlog.kube.signature import signature

    check_choice(nodes, selector)
    if cancel and (deadline or terminate or dry_run or force):
        raise BadInput("--cancel cannot be combined with --deadline, --terminate, --force or --dry-run.")
    value, patience, limit = parse_deadline(deadline), parse_pickup(pickup), parse_length("--timeout", timeout)
    tell = notice if output is Format.JSON else say
    async with kube.connect(read_only=dry_run) as api:
        chosen = [seen.node for seen in (await choose(api, nodes, selector)).values()]
        follower, named = Follower(api, chosen, selector, patience, tell), [node.name for node in chosen]
        check = partial(check_drainable, api, force=force, delete_data=delete_emptydir_data)
        previews, timer = None, asyncio.timeout(limit / SECOND if limit else None)
        try:
            async with timer:
                if cancel:
                    return await follower.cancel(log, policy)
                request = {
                    names.DRAIN: value,
                    names.TERMINATE: "true" if terminate else None,
                    names.IN_TURN: "true" if len(chosen) > 1 else None,
                    names.FORCE: await check(chosen),
                }
                repeats = not any(request_for(node, request) for node in chosen)
                actor = None if dry_run else await await_turn(api, named, patience, repeats)
                if actor is Actor.ITSELF and not wait:
                    raise BadInput("--no-wait needs a `drainlog serve --mode manage` to do the work, and none acts.")
                previews = await read_preview(api, log, chosen, request, policy, required=actor is not Actor.LEADER)
                print_preview(previews, tell)
                if actor is not Actor.LEADER and (refused := next((each for each in previews if each.refusal), None)):
                    raise DrainlogError(f"{refused.node} cannot be drained: {refused.refusal}.")
                if actor is None:
                    return True
                signed = await signature(api, names.DRAIN, reason)
                if actor is Actor.ITSELF:
                    await follower.renew(request, signed)
                async with acting(actor, api, log, named, policy, patience) as at_work:
                    await check(await follower.read())  # again, since it may have waited long for its turn
                    well = await follower.drain(at_work, request, signed, wait)
                    timer.reschedule(None)
                    if missing := await at_work.await_pods(tell):
                        notice(f"No successor is Ready yet for {some(missing)}.")
                    if at_work.itself:
                        tell(at_work.obstacles.advise(f"explain node/{named[0]}") + " tells what happened.")
                    return well
        except TimeoutError:
            if not timer.expired():
                raise
            raise DrainlogError(f"gave up after {timeout}.") from None
        finally:
            if not cancel:
                await follower.await_returns()
            if output is Format.JSON and (cancel or previews is not None):
                emit_outcomes(previews or [], follower.outcomes, dry_run)
