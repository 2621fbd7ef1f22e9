"""`drainlog pause` and `resume`. They go through Kubernetes alone, so they need no access to the log."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from drainlog.cli.options import ForOption, Kube, ReasonOption, end_of, now, parse_for, parse_pickup, setting
from drainlog.cli.output import notice, say
from drainlog.errors import BadInput, DrainlogError, Unreachable
from drainlog.model.names import EVERYTHING
from drainlog.model.units import format_instant
from drainlog.model.wording import count

if TYPE_CHECKING:
    from drainlog.kube.client import Api
    from drainlog.kube.pauses import PauseReport

POLL_SECONDS = 0.1

Policy = Annotated[str | None, Argument(metavar="[POLICY]", help="A policy's name. Default: everything.")]
Pickup = Annotated[str, setting("--pickup", "How long to wait for the leader to confirm it.", "DURATION")]


async def pause(
    kube: Kube, policy: Policy = None, reason: ReasonOption = None, for_: ForOption = None, pickup: Pickup = "15s"
) -> None:
    """Stop starting, evicting, forcing and terminating. Open drains keep their marks, and their deadlines move.

    It waits for the leader to confirm, and names the nodes that a pause can no longer stop.

    Example: `drainlog pause web --for 2h --reason "incident 412"`
    """
    from drainlog.kube.pauses import ask_to_pause, forget_pause

    name, patience, length = _name(policy), parse_pickup(pickup), parse_for(for_)
    async with kube.connect() as api:
        until, began = await end_of(api, length), now()
        before = await ask_to_pause(api, name, until, reason)

        def shows(seen: "PauseReport") -> bool:
            return name in seen.listed or (length is not None and began + length <= now())

        report = await _confirmed(api, "the pause is asked for", shows, patience)
        if not _knows(report, name):
            if name not in before:
                await forget_pause(api, name)
            raise _unknown(report, name, "so nothing was paused")
        end = "" if until is None else f"{format_instant(until)} or "
        if name == EVERYTHING:
            say(f"Everything is paused, until {end}`drainlog resume`.")
        else:
            say(f"Policy {name} is paused, until {end}`drainlog resume {name}`.")
        policies = [each for each in report.policies if name in (each.name, EVERYTHING)]
        if beyond := [text for each in policies for text in each.beyond]:
            say("The pause does not stop these nodes:")
            for text in beyond:
                say(f"  {text}")
        if any(each.interrupts for each in policies):
            say("A node that is interrupted is still drained. `drainlog hold NODE` stops that too.")


async def resume(kube: Kube, policy: Policy = None, pickup: Pickup = "15s") -> bool:
    """Let one policy, or every policy, go on: lift its pause, and write off the pods that are missing since its drains.

    A rollout whose canary has failed tries another. Exits with 1 if something else keeps a policy paused.

    Example: `drainlog resume web`
    """
    from drainlog.kube.pauses import ask_to_resume, forget_resume, read_report

    name, patience = _name(policy), parse_pickup(pickup)
    entry = f"{name}={datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    async with kube.connect() as api:
        earlier = None
        with suppress(DrainlogError):  # that it cannot be read is said below, once the edit stands
            earlier = (await read_report(api)).report
        before = await ask_to_resume(api, name, entry)
        report = await _confirmed(
            api, "the request to resume is made", lambda seen: _resumed(seen, name, entry), patience
        )
        if not _knows(report, name):
            await forget_resume(api, entry)
            outcome = "but its name was taken off the pauses" if name in before else "so nothing was resumed"
            raise _unknown(report, name, outcome)
        for line in _written_off(earlier, name):
            say(line)
        still = sorted({each.name for each in report.policies if each.paused and name in (each.name, EVERYTHING)})
        for each in still:
            notice(f"Policy {each} stays paused: {_why_paused(report, each)}")
        if not still:
            say("Nothing is paused." if name == EVERYTHING else f"Policy {name} is not paused.")
        return not still


def _name(policy: str | None) -> str:
    from drainlog.manifests.builtin import paused_names

    if policy is not None and (paused_names(policy) != (policy,) or "=" in policy):
        raise BadInput(f"{policy!r} cannot be the name of a policy. Give one name, or none for everything.")
    return policy or EVERYTHING


async def _confirmed(
    api: "Api", stands: str, shows: Callable[["PauseReport"], bool], patience_seconds: float
) -> "PauseReport":
    """Waits for a report that shows the edit. It must be a new one, since a leader that has died leaves its last."""
    from drainlog.kube.pauses import read_report

    clock = asyncio.get_running_loop().time
    limit = clock() + patience_seconds
    try:
        earlier = (await read_report(api)).version
        while clock() < limit:
            version, report, _ = await read_report(api)
            if report and version != earlier and shows(report):
                return report
            await asyncio.sleep(POLL_SECONDS)
    except DrainlogError as error:
        raise Unreachable(f"{stands}, but the leader's answer cannot be read: {error}") from None
    raise Unreachable(
        f"{stands}, but no leader confirmed that within {patience_seconds:g}s. It counts as soon as one sees it. "
        "Is `drainlog serve` running in guard or manage mode, and may it write its Lease?"
    )


def _resumed(report: "PauseReport", name: str, entry: str) -> bool:
    """Whether the leader has seen the entry, or a later one that has replaced it."""
    asked_at = entry.partition("=")[2]
    entries = (each.partition("=") for each in report.resumed)
    return any(named in (name, EVERYTHING) and at >= asked_at for named, _, at in entries)


def _written_off(before: "PauseReport | None", name: str) -> Iterator[str]:
    for policy in before.policies if before else ():
        if name in (policy.name, EVERYTHING):
            if policy.missing:
                yield f"Policy {policy.name} no longer waits for {count(policy.missing, 'missing pod')}."
            if policy.canary_failure:
                yield f"Policy {policy.name} tries another canary."


def _knows(report: "PauseReport", name: str) -> bool:
    return name == EVERYTHING or any(each.name == name for each in report.policies)


def _unknown(report: "PauseReport", name: str, outcome: str) -> BadInput:
    known = ", ".join(sorted({each.name for each in report.policies if each.name})) or "none"
    return BadInput(f"the leader knows no policy named {name!r}, {outcome}. It knows: {known}.")


def _why_paused(report: "PauseReport", name: str) -> str:
    if EVERYTHING in report.listed:
        return "everything is paused. `drainlog resume` with no name lifts that."
    return f"it has paused: true. Take that out of the policy {name}."
