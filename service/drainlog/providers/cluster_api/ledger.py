"""The record of drainlog's resizes, kept on the MachineDeployment so that one patch changes both it and the size."""

from datetime import UTC, datetime, timedelta

import msgspec

from drainlog.kube.outcomes import Stop
from drainlog.model import names
from drainlog.model.inputs import Result
from drainlog.providers.cluster_api.groups import Group
from drainlog.providers.cluster_api.management import Management
from drainlog.providers.cluster_api.objects import Machine

ANNOTATION = "drainlog.dev/resizes"
KEPT_FOR = timedelta(days=7)  # a launch whose drain was cancelled after its machine came is never closed


class Growth(msgspec.Struct):
    """One launch. The Machines that were there are told by their age, since a list of all could outgrow the object."""

    at: datetime
    source: str  # the UID of the Machine that it replaces
    since: str  # when the youngest Machine was made
    seen: list[str]  # the UIDs of those made in that second

    @classmethod
    def of(cls, source: Machine, machines: list[Machine]) -> "Growth":
        since = max(machine.metadata.creation_timestamp for machine in machines)
        seen = [machine.metadata.uid for machine in machines if machine.metadata.creation_timestamp == since]
        return cls(datetime.now(UTC).replace(microsecond=0), source.metadata.uid, since, seen)

    def precedes(self, machine: Machine) -> bool:
        return machine.metadata.creation_timestamp >= self.since and machine.metadata.uid not in self.seen


class Ledger(msgspec.Struct, omit_defaults=True):
    grown: dict[str, Growth] = {}  # by the launch's key
    shrunk: list[str] = []  # the UIDs of the deleted Machines for which the size is settled

    @classmethod
    def of(cls, group: Group) -> "Ledger":
        try:
            return msgspec.json.decode(group.deployment.metadata.annotations.get(ANNOTATION, "{}"), type=cls)
        except msgspec.DecodeError as error:
            remedy = "Remove it, and check the number of replicas."
            message = f"the annotation {ANNOTATION} of {group.deployment} cannot be read: {error}. {remedy}"
            raise Stop(Result.ERROR, "group-unsafe", message) from None

    def unclaimed(self, key: str, machines: list[Machine]) -> list[Machine]:
        """Lists the Machines that have come since this launch and belong to none, oldest first.

        Within one second, the oldest is the one that fewest launches precede. To take another would leave a later
        launch with only a Machine that was there before it.
        """

        def age(machine: Machine) -> tuple[str, int, str]:
            launches = sum(growth.precedes(machine) for growth in self.grown.values())
            return machine.metadata.creation_timestamp, launches, machine.metadata.name

        free = (m for m in machines if names.LAUNCH not in m.metadata.labels and not (m.deleting or m.hooked))
        return sorted(filter(self.grown[key].precedes, free), key=age)

    async def write(self, management: Management, group: Group, machines: list[Machine], size: int) -> None:
        """Stores the ledger and the size together, and drops what no retry can ask about any more."""
        uids, oldest = {machine.metadata.uid for machine in machines}, datetime.now(UTC) - KEPT_FOR
        kept = Ledger(
            {key: growth for key, growth in self.grown.items() if growth.at.astimezone(UTC) > oldest},
            [uid for uid in self.shrunk if uid in uids],
        )
        text = msgspec.json.encode(kept).decode() if kept.grown or kept.shrunk else None
        await management.patch(group.deployment, {"annotations": {ANNOTATION: text}}, size)


def staying(machines: list[Machine], ledger: Ledger) -> int:
    """Counts the Machines that the size must cover: all but those whose removal is settled or is someone else's."""
    return sum(not m.going and m.metadata.uid not in ledger.shrunk for m in machines)
