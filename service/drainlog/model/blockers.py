"""The catalogue of blockers: for each kind, its sentence, its remedy, and whether waiting can help."""

from collections import defaultdict
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from drainlog.model import names
from drainlog.model.decisions import Blocker
from drainlog.model.rows import BlockerRow, DeferralRow
from drainlog.model.units import Instant, parse_instant
from drainlog.model.wording import count, figures_text

NO_OPEN_DRAIN = " (no drain is open)"  # ends the name of a `max-disrupted` that no drain's end will lift
ONE_AT_A_TIME = "one-at-a-time"  # a drain that is under way, and that nobody need hurry
_SCHEDULED = ("budget", "window", "clock-stopped")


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


def pdb_never_allows(needs: int, expected: int) -> bool:
    """Whether a PDB would allow no eviction even with all of its pods healthy."""
    return needs >= expected


def _pdb(blocker: Blocker, node: str) -> Entry:
    figures, pdb = blocker.figures, f"PDB {blocker.namespace}/{blocker.name}"
    if isinstance(overlaps := figures.get("overlaps"), tuple):
        text = f"{pdb} overlaps with {', '.join(overlaps)}, and a pod under several PDBs can never be evicted"
        return Entry(text, f"make only one PDB select {blocker.namespace}/{blocker.pod}", Wait.FUTILE)
    needs, healthy, expected = (figures.get(key) for key in ("needs", "healthy", "expected"))
    fix = f"get the other pods under {pdb} healthy"
    if not (isinstance(needs, int) and isinstance(healthy, int) and isinstance(expected, int)):
        return Entry(f"{pdb} allows no eviction", fix)
    text = f"{pdb} needs {count(needs, 'healthy pod')} and has {healthy}"
    wait = Wait.BRIEF
    if not expected:
        # The figures are the same for both causes.
        text, wait = f"{pdb} has no status yet or cannot count its pods, so it allows no eviction", Wait.FUTILE
        fix = f"if that lasts, give {pdb} a minAvailable that is a whole number below the number of pods"
    elif pdb_never_allows(needs, expected):
        text, fix, wait = f"{text}, so it can never allow this", f"relax {pdb}", Wait.FUTILE
    if figures.get("podReady") is False:
        text += "; this pod is not Ready itself" + ("" if wait is Wait.FUTILE else ", so waiting may never help")
        fix = f"set unhealthyPodEvictionPolicy: AlwaysAllow on {pdb}"
    return Entry(text, fix, wait)


def _do_not_disrupt(blocker: Blocker, node: str) -> Entry:
    text = f"it has the annotation {blocker.name}"
    if "until" in blocker.figures:
        text += f" until {blocker.figures['until']}"
    wait = Wait.MAY_HELP if "for" in blocker.figures else Wait.FUTILE
    return Entry(text, f"take {blocker.name} off {blocker.namespace}/{blocker.pod}", wait)


# The constraints whose names do not say what they are.
_RULED_OUT = {
    "pinned": "because the pod's owner sets its nodeName",
    "nominated": "where the scheduler keeps room for a Pending pod",
    "unmodelled": "by a constraint that drainlog does not model",
    "cordoned": "by a cordon",
}


def _no_room(blocker: Blocker, node: str) -> Entry:
    detail = blocker.figures.get("detail")
    refusals = ", ".join(
        f"{count(nodes, 'node')} {_RULED_OUT.get(constraint, f'by {constraint}')}"
        + (f" ({detail})" if detail and constraint == blocker.name else "")
        for constraint, nodes in blocker.figures.items()
        if isinstance(nodes, int)
    )
    text = f"it fits on no other node; ruled out: {refusals}" if refusals else "it fits on no other node"
    fix = (
        "add room, or give the policy offerings unless its provider launches from groups; "
        f"`drainlog plan --node {node}` says what stops each pod"
    )
    if blocker.name == "pinned":
        fix = f"take nodeName out of the owner's pod template, or {_BY_HAND.format(node=node)}"
    elif blocker.name == "unmodelled":  # no room would help
        fix = _BY_HAND.format(node=node)
    if scheduler := blocker.figures.get("scheduler"):
        text = f"it uses the scheduler {scheduler}, so drainlog cannot tell where it would fit"
        fix = f"add {scheduler} to the policy's schedulers if it filters as kube-scheduler does, or "
        fix += _BY_HAND.format(node=node)
    return Entry(text, fix)


def _static_pool(blocker: Blocker, node: str) -> Entry:
    text = f"NodePool {blocker.name} has a fixed number of replicas"
    if not blocker.figures.get("needsLaunch"):
        return Entry(text)
    return Entry(
        f"it needs a replacement first, and {text}, so Karpenter would remove that at once",
        "raise its replicas by one to make room (with rollout.replace: AsNeeded), "
        "or leave the node to Karpenter by taking away the NodePool's budget of 0",
    )


def _sold_out(blocker: Blocker, node: str) -> Entry:
    figures = blocker.figures
    where = f" in {figures['zone']}" if figures.get("zone") else ""
    why = figures.get("message") or "its NodeClaim was deleted before it had a machine"
    return Entry(
        f"no {figures.get('capacityType')} {blocker.name} could be launched{where} ({why}), "
        f"and no other offering will do; it is tried again at {figures.get('until')}",
        "wait, or give the policy offerings of other types, zones or capacity types (with rollout.replace: AsNeeded); "
        "if no type can be launched, see that the NodePool's node class is Ready",
    )


def _max_disrupted(blocker: Blocker, node: str) -> Entry:
    figures = _in_words(blocker)
    figures["share"] = blocker.name.removesuffix(NO_OPEN_DRAIN)
    text = "maxDisrupted {share} allows {limit} of {poolSize} nodes out, with {used} out when the wait began ({usedBy})"
    if blocker.name.endswith(NO_OPEN_DRAIN):
        text += "; none of them is being drained"
    fixes = []
    if "notReady" in figures:
        text += "; not Ready: {notReady}"
        fixes.append("repair or remove {notReady}")
    if "removed" in figures:
        text += "; removed, and their pods have no node: {removed}"
        fixes.append("make room for the pending pods")
    fix = ", ".join(fixes or ["wait for the drains in progress"]) + ", or raise maxDisrupted"
    return Entry(text.format_map(figures), fix.format_map(figures))


def _budget(blocker: Blocker, node: str) -> Entry:
    figures, until = _in_words(blocker), blocker.figures.get("until")
    if blocker.figures.get("limit") != 0:
        text = "the budget of {name} allows {limit} of {poolSize} nodes out, "
        text += "with {used} out when the wait began ({usedBy})"
        fix = "wait for the nodes that are out, or raise the budget"
    else:
        text, fix = "the budget of {name} allows no node out", "raise the budget"
        if " in " in blocker.name:  # it has a schedule
            fix = f"wait until {until or 'its window closes'}, or {fix}"
    return Entry(text.format_map(figures) + (f"; it is in force until {until}" if until else ""), fix)


def _window(blocker: Blocker, node: str) -> Entry:
    until = blocker.figures.get("until")
    opens = f"; the next opens at {until}" if until else ""
    return Entry(f"none of its windows is open{opens} ({blocker.name})", "wait for the window, or widen it")


def _clock_stopped(blocker: Blocker, node: str) -> Entry:
    until = blocker.figures.get("until")
    text = "the time to its deadline stands still until the next window opens" + (f", at {until}" if until else "")
    return Entry(text, "wait for the window, or set forceOutsideWindows: true")


def _in_words(blocker: Blocker, node: str = "") -> dict[str, object]:
    figures = {k: ", ".join(v) or "none" if isinstance(v, tuple) else v for k, v in blocker.figures.items()}
    return defaultdict(lambda: "?", figures, name=blocker.name, node=node)


_BY_HAND = "drain it by hand with `drainlog drain {node}`"
_OTHER_PROVIDER = "mend that, or move the node to a policy with another provider"
_MODES = {
    "flag": Entry("drainlog runs with --mode {mode}", "run with --mode manage", Wait.EXEMPT),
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

# A kind has an entry, or one for each name, or a function that takes the arguments of `describe` and words its own.
CATALOGUE: dict[str, Entry | dict[str, Entry] | Callable[[Blocker, str], Entry]] = {
    "pdb": _pdb,
    "do-not-disrupt": _do_not_disrupt,
    "no-room": _no_room,
    "mode": _MODES,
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
    ONE_AT_A_TIME: Entry(
        "room is tight, so pods leave one at a time, each once the last one's successor has a node", wait=Wait.BRIEF
    ),
    "surge-queue": Entry("another pod of {name} is being surged, and they go one at a time", wait=Wait.BRIEF),
    "surge-timeout": Entry(
        "its surge was undone after {timeout}: {cause}",
        "mend that, then start the drain afresh with `drainlog hold {node}` and then `drainlog hold {node} --off`",
        Wait.FUTILE,
    ),
    "replicas": Entry("it waits for the other pods of {name} to be Ready", wait=Wait.BRIEF),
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
        "its policy is paused", "run `drainlog resume`, or take paused: true out of the policy", systemic=True
    ),
    "window": _window,
    "clock-stopped": _clock_stopped,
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
        "the nodes with {label}={name!r} are finished first, and {left} are left ({nodes})",
        "wait for those nodes; `drainlog status` says what holds them",
    ),
    "canary": Entry("a canary goes first, and the pods that it moves must stay Ready for {soak}"),
    "canary-failed": Entry(
        "the rollout has stopped, since its canary failed: {cause}",
        "mend the cause; an edit of the policy, or `drainlog pause` and `drainlog resume`, then tries another canary",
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
    "returning": Entry("{name} keeps putting pods back on the node", "stop {name} from pinning its pods to this node"),
    "clock-skew": Entry(
        "the API server's clock differs from drainlog's by {skew}", "set the clocks right", systemic=True
    ),
    "budget": _budget,
    "max-disrupted": _max_disrupted,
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
    "pending-pod": Entry(
        "{pod} replaces a pod that an earlier drain displaced, and has no node yet", "make room for the pending pod"
    ),
    "control-plane": Entry("it is a control-plane node, which is drained only by hand", _BY_HAND, Wait.EXEMPT),
    "keep": Entry("it has the label {name}, so its node is drained only by hand", _BY_HAND, Wait.EXEMPT),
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
        "delete the claim {claim} if its data may be lost",
    ),
    "still-running": Entry(
        "it may still be running: a kubelet keeps to the first grace period that a pod was given",
        "wait for it to stop, or have the machine removed with `drainlog drain {node} --terminate`",
    ),
    "cordoned": Entry("the node is cordoned"),
    "manual": Entry("a drain of the node has been asked for by hand"),
    "static-pool": _static_pool,
    "sold-out": _sold_out,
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
    "empty": Entry("it is empty", wait=Wait.BRIEF),
    "draining": Entry("it is draining"),
    "queued": Entry("it is in the plan, behind other nodes"),
    "together": Entry("it goes together with {name}, which cannot go yet"),
    "replacement": Entry("its replacement {name} is not Ready yet"),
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


def describe(blocker: Blocker, node: str = "") -> Entry:
    """The blocker's entry, with its texts filled in. Only the remedy needs the node."""
    found = CATALOGUE.get(blocker.kind)
    entry = found.get(blocker.name) if isinstance(found, dict) else found
    if entry is None:  # another release recorded it
        listed = f"({figures_text(blocker.figures)})" if blocker.figures else ""
        return Entry(" ".join(filter(None, (blocker.kind, blocker.name, listed))))
    if not isinstance(entry, Entry):
        return entry(blocker, node)
    values = _in_words(blocker, node)
    return Entry(entry.sentence.format_map(values), entry.remedy.format_map(values), entry.wait, entry.systemic)


def blocker_text(blocker: Blocker) -> str:
    """The blocker's sentence, led by the pod if a pod is to blame."""
    text = describe(blocker).sentence
    return f"{blocker.namespace}/{blocker.pod}: {text}" if blocker.pod else text


def held_text(blocker: Blocker, held: str = "held") -> str:
    """Says that a drain is held. "By" can lead a pod's name, but not a sentence."""
    return f"{held}{' by' if blocker.pod else ':'} {blocker_text(blocker)}"


def importance(blocker: Blocker) -> tuple[bool, bool]:
    """A sort key: what holds every pod comes before what holds one, and what will never pass before what may."""
    entry = describe(blocker)
    return not entry.systemic, entry.wait is not Wait.FUTILE


def blocker_of(row: BlockerRow | DeferralRow, now: Instant | None = None) -> Blocker:
    """With `now`, it leaves out a window's next change that has passed, since figures are as of when it was raised."""
    figures, until = row.figures, row.figures.get("until")
    if now is not None and row.kind in _SCHEDULED and isinstance(until, str) and parse_instant(until) <= now:
        figures = {key: value for key, value in figures.items() if key != "until"}
    return Blocker(row.kind, row.name or "", row.namespace or "", row.pod or "", figures)
