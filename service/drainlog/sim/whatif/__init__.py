"""Runs a recorded cluster's workload again in the simulator, under its own policy and under another."""

from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal

from msgspec.structs import fields

from drainlog.audit.reports import Shown, present
from drainlog.errors import BadInput
from drainlog.model.facts import PolicyFileFact
from drainlog.model.log import unseal
from drainlog.model.units import Instant, format_instant, to_datetime
from drainlog.sim.whatif.caveats import caveats, of_the_policy
from drainlog.sim.whatif.player import Player
from drainlog.sim.whatif.recorded import Recorded
from drainlog.sim.whatif.tally import Figures
from drainlog.state.fold import apply
from drainlog.store.database import Connection
from drainlog.store.log import first_position, position_at, read_records
from drainlog.store.states import load_state

Progress = Callable[[int, int], None]  # done, and of how many


class Difference(Shown):
    """What the new policy changes in one row, and whether the simulator is good enough to say so."""

    difference: Decimal | None  # the new policy's figure less the recorded one's; None if it is withheld
    error: Decimal  # how far the simulation of the recorded policy is from what happened
    withheld: bool


def differences(happened: Figures, recorded: Figures, new: Figures) -> dict[str, Difference]:
    """By the JSON name of each row that has a figure in all three columns."""
    found = {}
    for row in fields(Figures):
        truth, before, after = (getattr(column, row.name) for column in (happened, recorded, new))
        if None not in (truth, before, after):
            error, difference = abs(Decimal(before - truth)), Decimal(after - before)
            withheld = error > abs(difference)
            found[row.encode_name] = Difference(None if withheld else difference, error, withheld)
    return found


class Comparison(Shown):
    start: datetime
    end: datetime
    happened: Figures
    recorded_policy: Figures
    new_policy: Figures
    changes: dict[str, Difference]
    cannot_know: list[str]


async def read_span(
    conn: Connection, cluster: str, since: Instant | None, until: Instant | None, now: Instant, on_progress: Progress
) -> tuple[Recorded, Instant]:
    """The span and its end. It starts once every watch has synced, and ends no later than the record does."""
    head, latest, _ = await present(conn, cluster, now)
    first = await first_position(conn, cluster) - 1 if since is None else await position_at(conn, cluster, since)
    last = head.position if until is None else min(head.position, await position_at(conn, cluster, until))
    state = await load_state(conn, cluster, first)
    recorded = (
        Recorded(state, max(since or 0, state.stored.now))
        if state.current and not state.syncing and first <= last
        else None
    )
    async for page in read_records(conn, cluster, first, last):
        for record in page:
            if record.position != state.stored.position + 1:
                raise BadInput(f"event {state.stored.position + 1} is missing from the log. Run `drainlog replay`.")
            if recorded:
                recorded.read(unseal(record))
                continue
            apply(state, unseal(record))
            if state.current and not state.syncing:
                recorded = Recorded(state, record.at)
        on_progress(state.stored.position - first, last - first)
    end = latest if until is None else min(until, latest)
    if recorded is None or recorded.start >= end:
        raise BadInput(
            f"the log of cluster {cluster!r} has no span of synced time there; it ends at {format_instant(latest)}. "
            "Check --from and --to."
        )
    return recorded, end


def compare(
    recorded: Recorded, end: Instant, given: Sequence[PolicyFileFact], on_progress: Progress, autoscale: bool = False
) -> Comparison:
    script, length = recorded.script(end, autoscale), end - recorded.start
    # One price list serves all columns, so that a difference in cost is a difference in machines.
    offerings = [*recorded.offerings.values(), *(offering for fact in given for offering in fact.settings.offerings)]
    columns = [recorded.tally.figures(end, offerings, script.shapes)]

    def report(at: Instant) -> None:
        on_progress((len(columns) - 1) * length + at - script.start, 2 * length)

    for policies in ((), given):
        player = Player(script, policies, offerings)
        player.play(report)
        columns.append(player.tally.figures(end, offerings, script.shapes))
    unknown = [*of_the_policy(script, given), *caveats(recorded, script, given, columns, player.unrepeated)]
    happened, before, after = columns
    changes = differences(happened, before, after)
    return Comparison(to_datetime(script.start), to_datetime(end), happened, before, after, changes, unknown)
