"""What holds a node, as far as the user of a command may read it."""

from contextlib import suppress
from typing import TypeVar

from drainlog.cli.options import DEFAULT_CLUSTER
from drainlog.cli.output import notice
from drainlog.errors import BadInput, DrainlogError, Unreachable
from drainlog.kube.client import Api
from drainlog.kube.lease import Lease
from drainlog.kube.pauses import PauseReport, read_report
from drainlog.model import names
from drainlog.model.blockers import blocker_of, blocker_text, held_text
from drainlog.model.facts import NodeFact
from drainlog.model.rows import BlockerRow, DeferralRow, DrainStateRow, Row
from drainlog.model.wording import some
from drainlog.store.database import Connection
from drainlog.store.tables import read_rows

PAUSED = (
    "it is paused, until `drainlog resume POLICY` (with no name if everything is paused), "
    "or until paused: true is taken out of its policy"
)
UNMARK = "If drainlog or its database is down, `drainlog unmark` gives nodes back without them"
AWAITING_ANOTHER = "Waiting for another drainlog command, which is at work on other nodes of this cluster."
END_MAINTENANCE = (
    f"`kubectl annotate node NODE {names.MAINTENANCE}-` ends its maintenance. "
    "With no `serve`, `drainlog drain NODE --cancel` then gives it back."
)
NOT_TAKEN_OVER = (
    "someone else is draining the node. drainlog takes that over only in mode Manage, "
    "and never from Karpenter, Cluster Autoscaler or a deletion"
)

R = TypeVar("R", bound=Row)


def taken_by(lease: Lease, nodes: list[str]) -> BadInput:
    process = lease.holder.rpartition(", ")[2]
    return BadInput(f"another drainlog command is at work on {some(nodes)} ({process}). Let it finish.")


def not_taken_up(what: str, nodes: str, why: list[str]) -> DrainlogError:
    """The error for a request that waits. With no obstacle on record, it is likely that no drainlog has seen it."""
    cause = "; ".join(why) or f"is `drainlog serve --mode manage` running, and may it manage {nodes}?"
    return (DrainlogError if why else Unreachable)(f"nothing took up {what}: {cause}")


class Obstacles:
    """Reads the leader's Lease, and the log if it is given one."""

    def __init__(self, api: Api, log: "Connection | None" = None, cluster: str = "") -> None:
        self._api, self.log, self.cluster = api, log, cluster

    def advise(self, command: str) -> str:
        """Quotes a command that reads the log, so that it reads this cluster's."""
        flag = "" if self.cluster in ("", DEFAULT_CLUSTER) else f" --cluster {self.cluster}"
        return f"`drainlog {command}{flag}`"

    async def recorded(self, node: str, row: type[BlockerRow | DeferralRow]) -> list[str]:
        return [blocker_text(blocker_of(found)) for found in await self._rows(row, node=node, until=None)]

    async def holding(self, node: str) -> list[str]:
        return [held_text(blocker_of(row)) for row in await self._rows(BlockerRow, node=node, until=None)]

    async def why_not_started(self, node: str) -> list[str]:
        """Says what keeps a request waiting. The blockers of someone else's drain are not that."""
        if any(drain.actor != names.DRAINLOG for drain in await self._rows(DrainStateRow, node=node)):
            return [NOT_TAKEN_OVER]
        return await self.recorded(node, DeferralRow) + await self.recorded(node, BlockerRow)

    async def _rows(self, row: type[R], **equal: str | None) -> list[R]:
        if self.log is None:
            return []
        try:
            return await read_rows(self.log, self.cluster, row, **equal)
        except Exception:
            if not self.log.is_closed():
                raise
            notice("The connection to the log is lost, so this goes on without saying all that holds a node.")
            notice(f"{UNMARK}.")
            self.log = None
            return []

    async def paused(self, nodes: list[NodeFact]) -> set[str]:
        """Gives the names of those that the leader says are paused."""
        report = await self.report()
        return {node.name for node in nodes if report and report.pauses(node.labels)}

    async def stopped(self, node: NodeFact) -> bool:
        """Whether a pause holds the node's drain."""
        return (report := await self.report()) is not None and report.stops(node)

    async def unattended(self) -> list[str]:
        """Says so if the last leader has stopped writing its Lease."""
        with suppress(BadInput):
            _, report, recent = await read_report(self._api)
            return [f"  No drainlog is acting. {UNMARK}."] if report and not recent else []
        return []

    async def report(self) -> PauseReport | None:
        with suppress(BadInput):  # someone who may annotate a node need not be allowed to read the Lease
            _, report, recent = await read_report(self._api)
            return report if recent else None
        return None
