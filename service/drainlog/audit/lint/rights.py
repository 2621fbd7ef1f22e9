"""Rights that `serve` found missing when it started."""

from drainlog.audit.lint.findings import Code, Findings
from drainlog.state.cluster import State


def check_surges(found: Findings, state: State) -> None:
    if lacks := state.stored.leader.surge_lacks:
        found.add(
            Code.SURGE_FORBIDDEN,
            "clusterrole/drainlog",
            f"drainlog may not {', '.join(lacks)}, so it can surge no pod, and a Deployment's last Ready one holds "
            "its drain.",
            "Set the chart's rbac.surge=true, or grant that and restart `drainlog serve`. To accept the outage, give "
            "such pods a pod rule with action: Evict.",
            {"needs": lacks},
        )
