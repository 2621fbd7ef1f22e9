"""What a drain would do to a pod that its owner does not expect."""

from drainlog.audit.lint.exposure import Exposure
from drainlog.audit.lint.findings import Code, Findings
from drainlog.model import names
from drainlog.model.decisions import Evidence
from drainlog.model.facts import PodFact
from drainlog.model.policy import Mode
from drainlog.model.units import SECOND, format_duration, format_instant
from drainlog.state.cluster import State


def check_pod(found: Findings, state: State, pod: PodFact, place: Exposure, left: bool) -> None:
    """Checks what a drain would do to a pod. `left` means that drains do not evict it."""
    if not place.drainable:
        return
    if left and not pod.daemon:
        found.add(
            Code.DIES_WITH_NODE,
            pod.workload,
            "Its pods tolerate the taint of a drain, so they are not evicted: they die with the node, past any PDB.",
            f"Give each toleration a key, other than {names.DISRUPTED_TAINT} and {names.KARPENTER_TAINT}.",
            {"pdbs": tuple(pdb.name for pdb in state.index.pdbs.selecting(pod))},
            pod.subject(),
        )
    scheduler, policy = pod.needs.scheduler, place.node.policy
    unknown = scheduler and scheduler not in state.policies.schedulers
    if unknown and not left and pod.reschedulable and policy.uid and policy.mode is Mode.MANAGE:
        found.add(
            Code.UNKNOWN_SCHEDULER,
            pod.workload,
            f"Its pods use the scheduler {scheduler}, so drainlog cannot tell where they would fit. "
            "Drains that first need room for them do not start.",
            f"If it filters as kube-scheduler does, add {scheduler} to the schedulers of {policy.title}.",
            {"scheduler": scheduler},
            pod.subject(),
        )
    if not left and place.shortest_period and pod.grace_seconds * SECOND > place.shortest_period[0]:
        grace, period = format_duration(pod.grace_seconds * SECOND), format_duration(place.shortest_period[0])
        source = place.shortest_period[1]
        found.add(
            Code.GRACE_EXCEEDS_TGP,
            pod.workload,
            f"Its pods ask for {grace} to stop, and a drain may take {period} ({source}). "
            f"They are deleted as it starts, past any PDB, with {period}.",
            f"Raise terminationGracePeriod above {grace}, or lower terminationGracePeriodSeconds.",
            {"grace": grace, "period": period, "source": source},
            pod.subject(),
        )
    if pod.needs.claims and place.expires_at is not None and not pod.daemon:
        claims = (state.index.pvcs.get((pod.namespace, name)) for name in pod.needs.claims)
        # An ephemeral claim is meant to go with its pod. Older logs tell one only by its name.
        lasting = (c for c in claims if c and not (c.ephemeral or c.name.startswith(f"{pod.name}-")))
        if any(volume.local for claim in lasting if (volume := state.index.pvs.get(claim.volume))):
            figures: Evidence = {"firstExpiry": format_instant(place.expires_at), "node": pod.node}
            found.add(
                Code.LOCAL_VOLUME_EXPIRES,
                pod.workload,
                "Its pods keep data on local volumes of nodes that expire. The data goes with the node, "
                "and the pod then fits nowhere.",
                "Run them in a pool whose expireAfter is Never, or move the data to network volumes.",
                figures,
                pod.subject(),
            )
