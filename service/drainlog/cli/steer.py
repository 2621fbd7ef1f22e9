"""`drainlog hold` and `unmark`. They go through Kubernetes alone, so its RBAC decides who may use them."""

import asyncio
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from drainlog.cli.options import ForOption, Kube, ReasonOption, end_of, now, parse_for
from drainlog.cli.output import say
from drainlog.errors import BadInput, DrainlogError
from drainlog.model import names
from drainlog.model.claims import karpenters_deadline
from drainlog.model.facts import NodeFact
from drainlog.model.units import format_instant

if TYPE_CHECKING:
    from drainlog.kube.client import Api


async def hold(
    kube: Kube,
    node: Annotated[str, Argument(metavar="NODE", help="The node's name.")],
    reason: ReasonOption = None,
    for_: ForOption = None,
    off: Annotated[bool, Option("--off", help="Lift the hold.")] = False,
) -> None:
    """Bar every action on a node, and cancel its drain unless that is already terminating the machine.

    It does not stop Karpenter, and says so if that is already deleting the node.

    Example: `drainlog hold node-a --for 2h --reason "debugging the kernel"`
    """
    from drainlog.kube.signature import signature, unsigned

    if off and (reason is not None or for_ is not None):
        raise BadInput("--off cannot be combined with --reason or --for.")
    length = parse_for(for_)
    async with kube.connect() as api:
        fact = await api.get_node(node.removeprefix("node/"))
        if off:
            await api.annotate_node(fact.name, fact.uid, {names.HOLD: None, **unsigned(names.HOLD)})
            say(f"{fact.name} is no longer on hold.")
            return
        # Alongside: the hold must not wait for a long list, and once it is set drainlog takes its deadline off.
        warning = asyncio.create_task(_beyond_a_hold(api, fact))
        try:
            signed, until = await signature(api, names.HOLD, reason), await end_of(api, length)
            value = "true" if until is None else format_instant(until)
            if fact.annotations.get(names.HOLD) == value:  # only a change takes a field from its manager
                await api.annotate_node(fact.name, fact.uid, {names.HOLD: value.title(), **signed})
            await api.annotate_node(fact.name, fact.uid, {names.HOLD: value, **signed})
            end = "" if until is None else f" until {value}"
            say(f"{fact.name} is on hold{end}. Lift it with `drainlog hold {fact.name} --off`.")
            if fact.held_at(now()):
                say(f"That replaces the hold by {fact.signatures[names.HOLD].text or 'someone unknown'}.")
            if text := await warning:
                say(text)
        finally:
            warning.cancel()


async def _beyond_a_hold(api: "Api", node: NodeFact) -> str:
    """Gives a warning if Karpenter is deleting the node, and otherwise nothing. A failed read is part of the answer."""
    from drainlog.kube.claims import find_claim

    if node.deleted is None and names.NODE_POOL not in node.labels:
        return ""
    try:
        claim = await find_claim(api, node)
    except DrainlogError as error:
        if node.deleted is None:
            return ""
        return (
            f"{node.name} is already being deleted, which a hold does not stop. Karpenter keeps any deadline that "
            f"its NodeClaim has had, and that cannot be read: {error}"
        )
    if claim is None or claim.deleted is None:
        return ""
    lead = f"Karpenter is already deleting {node.name}, and a hold does not stop its evictions."
    if (deadline := karpenters_deadline(claim)) is None:
        return f"{lead} NodeClaim {claim.name} has no deadline now, but Karpenter keeps any that it had before."
    return (
        f"{lead} The deadline {format_instant(deadline)} on NodeClaim {claim.name} cannot be taken back: "
        "Karpenter deletes the remaining pods by then, despite PDBs and do-not-disrupt."
    )


async def unmark(kube: Kube, dry_run: Annotated[bool, Option("--dry-run", help="Only list them.")] = False) -> bool:
    """Remove drainlog's taints, cordons, labels, conditions and deadlines, and give back the pods that it has detached.

    It needs no database. Stop `drainlog serve` first. Exits with 1 if a mark could not be removed.

    Example: `drainlog unmark --dry-run`
    """
    from drainlog.kube import unmark as cleaning

    async with kube.connect(read_only=dry_run) as api:
        found = [cleaned async for cleaned in cleaning.unmark(api, dry_run)]
    for subject, marks, failures, requests, note in found:
        if marks:
            verb = "would remove" if dry_run else "could not remove all of" if failures else "removed"
            say(f"{subject}: {verb} {', '.join(marks)}")
            for failure in failures:
                say(f"  {failure}")
        if note:
            say(f"{subject}: {note}")
        if "deadline" in marks:
            say(
                f"{subject}: a running Karpenter keeps that deadline all the same, and deletes the remaining pods by it"
            )
        if requests:
            say(f"{subject}: left {', '.join(requests)}, which a person set and a later install would act on")
    if not any(cleaned.marks for cleaned in found):
        say("No mark of drainlog's is in this cluster.")
    return not any(cleaned.failures for cleaned in found)
