"""The catalogue of blockers: for each kind, its sentence, its remedy, and whether waiting can help.

A kind whose words depend on its figures has a function in `blockers.py` instead.
"""

from enum import Enum, auto
from typing import NamedTuple

from drainlog.model import names

ONE_AT_A_TIME = "one-at-a-time"  # a drain that is under way, and that nobody need hurry
CEILINGS = ("budget", "max-disrupted")  # the kinds that say that every place for a drain is taken


class Wait(Enum):
    """Whether waiting can help."""

    BRIEF = auto()  # nearby drains cause it and it passes, so the node keeps its place in a consolidation plan
    MAY_HELP = auto()
    FUTILE = auto()  # it lasts until someone changes the pod or its PDB
    EXEMPT = auto()  # drainlog starts no drain of the node by itself until someone lifts it


class Entry(NamedTuple):
    """What to say of a kind. In the catalogue, the texts may use `{name}`, `{node}` and any figure."""

    sentence: str
    remedy: str = ""
    wait: Wait = Wait.MAY_HELP
    systemic: bool = False  # it holds every pod of a drain, so it is named first


BY_HAND = "drain it by hand with `drainlog drain {node}`"
_OTHER_PROVIDER = "mend that, or move the node to a policy with another provider"
_MODES = {
    "flag": Entry("drainlog runs with --mode {mode}", "run with --mode manage", Wait.EXEMPT),
    "command": Entry(
        "no `drainlog serve` acts, and a command does only what it was asked", "run `drainlog serve`", Wait.EXEMPT
    ),
    "policy": Entry("its policy's mode is {mode}", "set the policy's mode to Manage", Wait.EXEMPT),
    "karpenter": Entry(
        "Karpenter runs its NodePool, and no DisruptionPolicy takes it over",
        "leave it to Karpenter, or write a DisruptionPolicy that names the NodePool",
        Wait.EXEMPT,
    ),
    "broken": Entry("its policy cannot be used: {problem}", "mend the policy", Wait.EXEMPT),
    "conflict": Entry(
        "it is {problem}, and a node may have one policy only", "narrow one of the policies' selectors", Wait.EXEMPT
    ),
}

# A kind has an entry, or one for each name.
CATALOGUE: dict[str, Entry | dict[str, Entry]] = {
    "mode": _MODES,
    "in-turn": Entry(
        "it waits its turn: {limit} may go at once, and it began to wait for {usedBy}",
        "wait, or start it now with `drainlog drain {node}`",
    ),
    "node-do-not-disrupt": Entry("the node has the annotation {name}", "take {name} off the node"),
    "hold": Entry("the node has the annotation {name}", "run `drainlog hold {node} --off`", Wait.EXEMPT),
    "volume": Entry("volume {name} is still attached", "find out why the CSI driver does not detach {name}"),
    "admission": Entry(
        "an admission webhook or policy refused to {name}: {message}",
        "mend the webhook or policy that refuses, or exempt drainlog from it",
        systemic=True,
    ),
    "provider": Entry("the provider refused to {name}: {message}", "look into the provider's refusal", systemic=True),
    "no-group": Entry("the provider finds no group for the node: {message}", _OTHER_PROVIDER, systemic=True),
    "group-unsafe": Entry("its group cannot be changed safely: {message}", _OTHER_PROVIDER, systemic=True),
    "being-removed": Entry("someone else is removing the machine: {message}", systemic=True),
    "group-full": Entry("its group cannot grow: {message}", "raise the group's maximum size", systemic=True),
    "group-settling": Entry(
        "its group {name} has only just grown, and Cluster Autoscaler must have time to read the new size",
        "wait: a group gets one launch every 90s",
        systemic=True,
    ),
    "group-busy": Entry(
        "its group {name} would pass its maximum of {maximum} until another of its drains has ended",
        "wait, or raise the group's maximum size to drain more nodes at once",
        systemic=True,
    ),
    "group-at-minimum": Entry(
        "its group {name} has a size of {size}, with {leaving} leaving, and a minimum of {minimum}",
        "lower the group's minimum size, if it may shrink",
        systemic=True,
    ),
    "no-capacity": Entry(
        "there is no machine to be had: {message}",
        "wait, or give the group more instance types; drainlog retries by itself",
        systemic=True,
    ),
    "provider-access": Entry(
        "the provider cannot be used to {name}: {message}", "mend that; drainlog retries by itself", systemic=True
    ),
    "throttled": Entry(
        "the request to {name} was throttled: {message}",
        "wait, or have the rate limit raised; drainlog retries by itself",
        systemic=True,
    ),
    "bad-notice": Entry(
        "{name} is {value!r}, which is not a time", "set {name} to a time like 2026-01-05T14:30:00Z, or remove it"
    ),
    "error": Entry(
        "the request to {name} failed: {message}",
        "mend the cause of the failure; drainlog retries by itself",
        systemic=True,
    ),
    "stale-watch": Entry(
        "the watch on {name} objects has been lost, and this depends on them",
        "look for `watch lost` in drainlog's output, and mend the cause",
        systemic=True,
    ),
    "internal-error": Entry(
        "a rule failed on this node with {name}, so it is set aside and tried again every minute",
        "report the traceback in drainlog's output as a bug; meanwhile drain the node with `kubectl drain {node}`",
        systemic=True,
    ),
    "surge": Entry("it keeps serving until a second pod of {name} is Ready, at most until {until}", wait=Wait.BRIEF),
    ONE_AT_A_TIME: Entry("pods leave one at a time, each once the last one's successor has a node", wait=Wait.BRIEF),
    "surge-queue": Entry("another pod of {name} is being surged, and they go one at a time", wait=Wait.BRIEF),
    "surge-timeout": Entry(
        "its surge was undone after {timeout}: {cause}",
        "mend that, and drainlog tries again. A pod that starts slowly needs a Surge rule with a longer timeout, "
        f"and one that may be down can have the annotation {names.ON_DRAIN}=Evict",
        Wait.FUTILE,
    ),
    "replicas": Entry(
        "it waits for the other pods of {name} to be Ready", "get the other pods of {name} Ready", Wait.BRIEF
    ),
    "starting-pod": Entry("it is still starting, and {name} is short of its PDB", "wait for it to start", Wait.BRIEF),
    "last-ready": Entry(
        "it is the last Ready pod of {name}, and no second can be started: {obstacle}",
        "get the other pods of {name} Ready",
    ),
    "wait-completed": Entry(
        "it runs to completion, as {name} asks", "wait for it to finish, or delete the pod if its work may be lost"
    ),
    "cooperate": Entry("its eviction was refused, and its operator has {timeout} to move it, as {name} asks"),
    "cooperate-timeout": Entry(
        "its operator has not moved it in {timeout}",
        "look into its operator's log, and check that the policy has not set cordon: false",
        Wait.FUTILE,
    ),
    "paused": Entry(
        "its policy is paused",
        "run `drainlog resume {name}`, with no name if everything is paused, or take paused: true out of the policy",
        systemic=True,
    ),
    "soft-spread": Entry(
        "it prefers to be spread over {name}, and moving it would leave that less even",
        f"take its ScheduleAnyway constraint away, or {BY_HAND}",
    ),
    "soft-anti-affinity": Entry(
        "moving it would put more pods in one {name} that prefer to be apart",
        f"take the preferred anti-affinity away, or {BY_HAND}",
    ),
    "headroom": Entry(
        "headroom is {headroom}, and its drain would leave {free} of the pool's {name} free", "lower headroom"
    ),
    "min-nodes": {
        "minNodes": Entry(
            "minNodes is {minimum}, and its drain would leave {left} Ready of a pool of {poolSize}",
            "add a node, lower minNodes, or for a rollout set rollout.replace: OneForOne",
        ),
        "minNodesPerZone": Entry(
            "minNodesPerZone is {minimum}, and its drain would leave {left} Ready in the zone {zone!r}",
            "add a node there, lower minNodesPerZone, or for a rollout set rollout.replace: OneForOne",
        ),
    },
    "cannot-launch": Entry(
        "OneForOne needs a replacement first, and the provider {name} cannot launch one",
        "give the policy a provider that launches, or set rollout.replace: AsNeeded",
    ),
    "no-twin": Entry(
        "OneForOne needs a machine of its type {name!r} and its zone, which the policy does not allow",
        "allow that type and zone, or set rollout.replace: AsNeeded",
    ),
    "domain": Entry(
        "the nodes with {label}={name!r} are finished first, with {left} left ({nodes})",
        "wait for those nodes; `drainlog status` says what holds them",
    ),
    "canary": Entry("a canary goes first, and the pods that it moves must stay Ready for {soak}"),
    "canary-failed": Entry(
        "the rollout has stopped, since its canary failed: {cause}",
        "mend the cause; an edit of the policy, or `drainlog resume POLICY`, then tries another canary",
        systemic=True,
    ),
    "hook": Entry(
        "it waits for the hook {name}, before {before}",
        f"once its work is done, run `kubectl annotate node {{node}} {names.HOOK_PREFIX}{{name}}-`",
        systemic=True,
    ),
    "not-returned": Entry(
        "its maintenance is over, and it is not Ready, so it stays closed", "bring the node back, or remove it"
    ),
    "unseen-pod": Entry("{message}"),
    "unseen-pdb": Entry(
        "a PDB that drainlog has not seen refused the eviction: {message}",
        "look for that PDB with `kubectl get pdb --all-namespaces`",
    ),
    "not-ready": Entry(
        "the node is not Ready and may still be running, so it is not deleted",
        f"once the machine is off, taint the node {names.OUT_OF_SERVICE_TAINT}:NoExecute",
    ),
    "no-provider": Entry(
        "it is drained, and with no provider a person has to replace the machine",
        "remove the machine and run `kubectl delete node {node}`, give a drifted one its new image in place, "
        "or give the policy a provider",
        systemic=True,
    ),
    "no-nodeclaim": Entry(
        "the provider is Karpenter, but the node has no NodeClaim",
        "give the policy another provider, or remove the node by hand",
    ),
    "bad-deadline": Entry(
        "NodeClaim {name} has the deadline {value!r}, which Karpenter cannot read, so it evicts nothing",
        f"correct or remove the annotation {names.CLAIM_DEADLINE} on NodeClaim {{name}}",
        systemic=True,
    ),
    "guard-queue": Entry(
        "it waits its turn: maxDisrupted lets Guard take on {limit} overdue drains at a time ({usedBy})",
        "wait for the drains ahead of it, or raise maxDisrupted",
        systemic=True,
    ),
    "returning": Entry(
        "{name} keeps putting pods back on the node",
        "stop {name} from pinning its pods to this node or tolerating its taint, "
        f"or label them {names.CLUSTER_API_DRAIN}=skip if they may go with the node",
    ),
    "clock-skew": Entry(
        "the API server's clock differs from drainlog's by {skew}", "set the clocks right", systemic=True
    ),
    "force-cooldown": Entry(
        "drains that cut a pod's grace period short ({usedBy}) keep their places for forceCooldown {name}; "
        "the first place after the wait began is free at {until}",
        "check that terminationGracePeriod is as meant; then wait, or lower forceCooldown",
        systemic=True,
    ),
    "not-terminated": Entry(
        "the provider accepted the termination at {accepted}, and the node is still there",
        "look into the provider and the node's finalizers; once the machine is off, run `kubectl delete node {node}`",
        systemic=True,
    ),
    "too-many-unhealthy": Entry(
        "{unhealthy} of {poolSize} nodes are unhealthy, which is more than a fifth",
        "find the common cause; repairs resume once a fifth of the pool or less is unhealthy",
    ),
    "born-drifted": Entry(
        "a new node was drifted from birth, so replacing more would not help",
        "make new nodes match desiredNode, then edit the policy",
    ),
    "pending-pod": Entry("it replaces a pod that the drain displaced, and has no node", "make room for it"),
    "missing": Entry(
        "pods that left {nodes} are not back ({count} in all), so no further node goes: {pods}",
        "get their successors Ready, go back to what worked, or write them off with `drainlog resume {name}`",
        systemic=True,
    ),
    "kept-replacement": Entry(
        "{name} came for a drain of {source} that was cancelled, and counts as out until it is used",
        "mend what cancelled the drain of {source}, remove {name}, or write it off with `drainlog resume POLICY`",
        systemic=True,
    ),
    "second-blow": Entry(
        "its time has come, but it is not forced while {missing}, also of {name}, is missing",
        "get the other pods of {name} Ready; `drainlog resume POLICY` writes the missing ones off, and so forces it",
        systemic=True,
    ),
    "quorum": Entry(
        "it is a control-plane node, and {name} is another that cannot be relied on: {cause}",
        "wait for {name}, or mend it",
    ),
    "maintenance": Entry("the maintenance of {nodes} needs the pool's room, so consolidation waits for it"),
    "policy-gone": Entry("its policy has gone, and its limits with it, so it waits for another until {until}"),
    "left-pool": Entry(
        "it left the policy's nodes while it was due, as a label or the selector changed",
        "undo that change, or write the node off with `drainlog resume POLICY`",
        Wait.EXEMPT,
    ),
    "detached": Entry(
        "a surge has left it detached from its ReplicaSet, and it has not been given back",
        "run drainlog with --mode manage and the right to patch pods, or run `drainlog unmark`",
    ),
    # For a drain that has stalled with no blocker.
    "phase": {
        "Proposed": Entry("its drain has yet to be checked again"),
        "Preparing": Entry("its drain waits for a replacement to be Ready", "look into the provider's launch"),
        "Draining": Entry("pods have yet to leave it, or to stop", "`drainlog explain node/{node}` says more"),
        "Detaching": Entry("its volumes have yet to detach", "find out why the CSI driver does not detach them"),
        "Drained": Entry(
            "it is drained, and waits for whoever asked for that",
            "finish the work on {node} and give it back, or remove the machine",
        ),
        "Terminating": Entry("its machine has yet to go", "look at what terminates it"),
    },
    "outage": Entry("it is the only pod of {name}, which will be down while it moves, since {cause}"),
    "successor-room": Entry(
        "it is the only pod of {name}, and its successor would fit on no other node",
        f"add room, or annotate the pod {names.ON_DRAIN}=Evict if it may be down until there is some",
    ),
    "lifeline": {
        "room": Entry(
            "it {role}, and would not come back on another node. Without it, drainlog could not give this node back",
            "add room for it, or move it yourself. If drainlog is then down, `drainlog unmark` gives the node back",
            Wait.FUTILE,
        ),
        "missing": Entry(
            "it {role}, so it goes only once the pods before it are back, and {missing} is not",
            "get the successor of {missing} Ready, or write it off with `drainlog resume POLICY`",
        ),
        "moving": Entry(
            "{database} serves drainlog's database and is on its way to another node, so no other drain goes on",
            "get its successor Ready, or write it off with `drainlog resume POLICY`",
        ),
    },
    "only-pod": Entry(
        "it is the only Ready pod of {name}, and no second can run beside it: {obstacle}",
        f"get a second replica Ready, or annotate the pod {names.SAFE_TO_EVICT}=true if it may be down while it moves",
    ),
    "foreign-controller": Entry(
        "a {name} controls it, and no PDB says how many of its pods may go",
        f"give it a PDB, or annotate the pod {names.SAFE_TO_EVICT}=true",
    ),
    "runs-to-completion": Entry(
        "it runs to completion, so an eviction would lose its work",
        f"wait for it to finish, or annotate the pod {names.SAFE_TO_EVICT}=true if its work may be lost",
    ),
    "control-plane": Entry("it is a control-plane node, which is drained only by hand", BY_HAND, Wait.EXEMPT),
    "keep": Entry("it has the label {name}, so its node is drained only by hand", BY_HAND, Wait.EXEMPT),
    "karpenter": Entry(
        "this reason is still Karpenter's: NodePool {name} has no unscheduled budget of 0 for it",
        "to hand it to drainlog, give NodePool {name} a budget of 0 nodes for this reason",
    ),
    "unreadable": Entry("drainlog cannot read {name} objects: {message}"),
    "bad-annotation": Entry(
        "{name} is {value!r}, which is neither true nor a duration", "set {name} to true, or to a duration such as 30m"
    ),
    "back-off": Entry("after a cancelled drain it is left alone until {until}"),
    "marks": Entry("the taint or cordon of an earlier drain is still being removed"),
    "uninitialized": Entry("Karpenter has not finished initializing the node"),
    "starting": Entry("it is starting, and still has the taint {name}", "find out why nothing lifts the taint {name}"),
    "awaited": Entry(
        "it is new and a Pending pod may be waiting for it, so consolidation leaves it alone until {until}",
        "wait, or `drainlog drain {node} --terminate` if no pod needs it",
    ),
    "local-volume": Entry(
        "it holds the local volume {name} of the claim {claim}, whose data would go with it",
        "delete the claim {claim} if its data may be lost, or for a rollout set discardLocalVolumes: true",
    ),
    "still-running": Entry(
        "it may still be running: a kubelet keeps to the first grace period that a pod was given",
        "wait for it to stop, or have the machine removed with `drainlog drain {node} --terminate`",
    ),
    "cordoned": Entry("the node is cordoned"),
    "manual": Entry("a drain of the node has been asked for by hand"),
    "device": Entry(
        "the replacement {on} is Ready, but does not offer {name} yet",
        "see that the device plugin for {name} runs on {on}",
    ),
    "no-owner": Entry(
        "it has no owner, so nothing would bring it back",
        f"annotate the pod {names.SAFE_TO_EVICT}=true if it may be lost",
    ),
    "cooldown": Entry("{name} was moved lately, and is left alone until {until}", wait=Wait.BRIEF),
    "destination": Entry("pods from {name} are on their way to this node"),
    "limits": Entry("a replacement would pass the pool's limit on {name}", "raise the limits of NodePool {name}"),
    "recent-pod-event": Entry(
        "a pod came or went lately, so consolidation leaves it alone until {until}", wait=Wait.BRIEF
    ),
    "not-consolidated": Entry("its policy does not consolidate nodes that are in use"),
    "consolidation-undone": Entry(
        "a node was added right after the last was removed, so consolidation rests until {until}"
    ),
    "budget-closed": Entry("its budget for consolidation is 0"),
    "capacity-buffer": Entry("Karpenter keeps room on it for a CapacityBuffer"),
    "empty": Entry("it is empty", wait=Wait.BRIEF),
    "draining": Entry("it is draining"),
    "queued": Entry("it is in the plan, behind other nodes"),
    "together": Entry("it goes together with {name}, which cannot go yet"),
    "replacement": Entry("its replacement {name} is not Ready yet"),
    "shared-replacement": Entry("one of its pods is meant for another node's replacement, which is not Ready yet"),
    "unquiet": Entry("one of its pods is meant for {name}, where a pod came or went lately"),
    "tight": Entry("it would fit only if the scheduler placed the node's pods in a lucky order"),
    "no-cheaper": Entry("no offering that takes its pods is cheaper"),
    "not-cheaper": Entry("the replacement {name} costs {price} an hour, and what it replaces {replaces}"),
    "moved-before": Entry(
        "a replacement would save only {saving} of {of} an hour, and move pods that were moved lately"
    ),
    "move-price": Entry(
        "it would save {saving} an hour, and moving its pods must save {needed}", "lower movePrice to allow it"
    ),
    "not-chosen": Entry("it could go, but other nodes save more for the room and the moves that they take"),
    "plan-under-way": Entry("a plan is being carried out, and it will be looked at once that has settled"),
    "settled": Entry("consolidation has moved pods to it lately, and the pool's load has not changed since"),
    "min-savings": Entry("a replacement would save {saving} of {of} an hour, which is less than minSavings"),
    "balanced": Entry("the saving is too small for the disruption: Balanced scores it {score}, and asks for 0.50"),
    "spot-to-spot": Entry("{cheaperTypes} cheaper spot types would take its pods, and spot for spot needs {needed}"),
    "spot-to-spot-off": Entry("its policy has spotToSpot off"),
    "launches-in-flight": Entry("too many replacements are still on their way"),
    "no-longer-due": Entry("the reason for its drain no longer applies"),
}
