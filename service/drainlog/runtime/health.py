"""What the service says of itself, to probes and metrics."""

from dataclasses import dataclass

from drainlog.model.units import Duration
from drainlog.runtime.clock import Clock
from drainlog.state.cluster import State


@dataclass
class Health:
    clock: Clock
    standing_by: bool = False
    state: State | None = None  # only while leading
    lease_until: Duration = 0  # by the clock's elapsed time; renewed by each successful call to the database
    problem: str = "starting"
    other_leader: str = ""  # one with another database, while that keeps this one from acting
    log_bytes: int | None = None
    failure: str = ""  # what ended the last term, until a batch has been committed since

    @property
    def leased(self) -> bool:
        return self.clock.elapsed() < self.lease_until

    @property
    def acting(self) -> bool:
        """Whether this replica leads, and no other database's leader keeps it from acting."""
        return self.state is not None and self.leased and not self.other_leader

    def not_ready(self) -> str | None:
        """Why this replica could not act now. A standby is ready, since it could take over."""
        if self.state is None and not self.standing_by:
            return self.problem
        if not self.leased:
            return "the database does not answer"
        if self.other_leader:
            return "a drainlog with another database acts on this cluster"
        if self.state is not None and (self.state.syncing or not self.state.current):
            stale = self.state.stored.watches.stale.items()
            causes = "; ".join(f"{kind}: {'syncing' if gap.cause == 'start' else gap.cause}" for kind, gap in stale)
            return f"the view of the cluster is stale ({causes or 'syncing'})"
        return None
