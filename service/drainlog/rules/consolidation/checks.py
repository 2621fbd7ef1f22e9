"""Checks one node of the plan against the cluster as it is now, before anything is touched."""

from collections.abc import Mapping, Sequence

from drainlog.model.decisions import Blocker, Move, Phase, Replacement
from drainlog.model.facts import NodeFact
from drainlog.model.plans import machine_name, share_of
from drainlog.model.policy import Settings
from drainlog.model.units import SECOND, WHOLE, Price, format_price
from drainlog.rules.consolidation import progress
from drainlog.rules.consolidation.seating import Seating, in_order
from drainlog.rules.placement import launches, reservations
from drainlog.rules.placement.availability import shortages, unavailable
from drainlog.rules.placement.capacity import Room, RoomSearch
from drainlog.rules.placement.launchable import offerings_for
from drainlog.rules.pods.successors import vacate
from drainlog.scheduling.new_nodes import add_machine
from drainlog.scheduling.packing import largest_first
from drainlog.scheduling.ranking import Ranking, labels_asked
from drainlog.state.cluster import State
from drainlog.state.policies import price_of
from drainlog.state.queue import Context, Topic
from drainlog.state.records import Drain, Node, PlannedStep

# A check costs a look at every node, on the loop. Once a few have failed, the rest of the plan waits its turn.
MIN_FAILED_CHECKS, MAX_FAILED_CHECKS = 2, 5
NODES_LOOKED_AT_IN_VAIN = 5000
# Each check also sets room aside for the pods of every open drain. These two keep a turn of the loop short.
MAX_PODS_UNDER_WAY = 500
NODES_LOOKED_AT_PER_SECOND = 2000  # by starts: two a second among 1,000 nodes, and never fewer than one


def room_for_step(state: State, node: Node, ctx: Context, search: RoomSearch) -> Room | Blocker:
    for topic in (Topic.ROOM, Topic.NODES, Topic.STATUSES):
        ctx.depend_on(topic)
    if (step := state.planned_step(node.name)) is None:  # a drain that has just started took its step apart
        return Blocker("no-longer-due")
    if blocker := search.promised(node):
        return blocker
    if any(progress.took_moved_pods(state, name) for name in step.nodes):
        return Blocker("settled")
    affordable = min(MAX_FAILED_CHECKS, max(MIN_FAILED_CHECKS, NODES_LOOKED_AT_IN_VAIN // len(state.nodes)))
    search.spent = search.spent or search.failed_checks >= affordable or _loop_is_busy(state, ctx)
    if search.spent:
        return Blocker("queued")
    if blocker := _step_waits(state, node, step, search, ctx):
        return blocker
    to_buy = () if step.key else step.offerings
    replacements = tuple(Replacement(launches.launch_key(state, node, n), each) for n, each in enumerate(to_buy))
    search.reserve()
    with state.snapshot.trial():
        machines = [add_machine(state.snapshot, r.offering, r.key) for r in replacements]
        # The step's other nodes follow, so the machine is worth launching only if they would fit too.
        followers = [state.nodes[name] for name in step.nodes if name != node.name] if replacements else []
        homes = [*_destinations(state, step, ctx), *machines]
        keys = {machine_name(step.nodes[0], index): each.key for index, each in enumerate(replacements)}
        planned = {uid: keys.get(to, to) for uid, to in planned_homes(state, step).items()}
        crowded = _home_awaited(state, node, planned, ctx) if planned else _crowded(state, node, homes, ctx)
        moves = crowded or _reschedule(state, [node, *followers], homes, planned)
    if isinstance(moves, Blocker):
        search.failed_checks += 1
        # The plan has the hardest pods first, and those behind must not take their room.
        search.spent = moves.kind == "queued"
        return moves
    return Room(moves, replacements, share_of(step.saving, step.price, price_of(node.fact, node.policy.settings)))


def _loop_is_busy(state: State, ctx: Context) -> bool:
    drains = progress.consolidations(state)
    unmoved = sum(move.uid in state.index.pods_on.get(n.name, ()) for n, d in drains for move in d.pods.moves)
    if unmoved >= MAX_PODS_UNDER_WAY:
        return True
    recent = [d.phase_at for _, d in drains if d.phase is Phase.PROPOSED and ctx.now < d.phase_at + SECOND]
    return len(recent) * len(state.nodes) >= NODES_LOOKED_AT_PER_SECOND and not ctx.reached(min(recent) + SECOND)


def _step_waits(state: State, node: Node, step: PlannedStep, search: RoomSearch, ctx: Context) -> Blocker | None:
    if step.offering is None:
        return None
    if step.key:
        return next((Blocker("replacement", key) for key in step.keys if not state.replacement_ready(key)), None)
    if any(each not in offerings_for(node) for each in step.offerings) or not state.provider(node).can_launch:
        return Blocker("queued")  # the policy has changed, and the next plan will say so
    for offering in step.offerings:
        if blocker := unavailable(state, node.policy, offering, shortages(state, ctx)):
            return blocker
    for name in step.nodes:
        status = state.assessments.statuses.get(state.nodes[name].uid)
        if status is None or status.blocker:
            return Blocker("together", name)
    limited = launches.over_limits(node.policy, search.used(node), step.offerings)
    return limited or search.crowded(node, len(step.offerings))


def recheck(state: State, node: Node, drain: Drain, ctx: Context) -> tuple[Move, ...] | Blocker:
    """Checks a planned node's price and room again, at the end of Proposed and of Preparing."""
    step = state.planned_step(node.name)
    assert step is not None
    if progress.took_moved_pods(state, node.name):
        return Blocker("settled")
    if blocker := _not_cheaper(state, node, drain, step):
        return blocker
    with state.snapshot.trial():
        reservations.Reserved(state, but=node)
        machines = reservations.expect_replacements(state, drain)
        planned = planned_homes(state, step)
        # Those were quiet when the drain began, and other drains' pods have not made them less fit.
        recorded = set(reservations.hints_of(state, drain).values())
        in_use = (name for name in recorded if progress.has_pods_moved_since(state, name, step.since))
        chosen = set(planned.values() or in_use)
        meant = [home for name in chosen - state.stored.plan.step_of.keys() if (home := state.nodes.get(name))]
        homes = [*_destinations(state, step, ctx), *(n.fact for n in meant if reservations.is_destination(n))]
        moves = _reschedule(state, [node], [*homes, *machines], planned)
    if isinstance(moves, Blocker):
        return moves
    return reservations.by_key(state, drain, moves)


def _not_cheaper(state: State, node: Node, drain: Drain, step: PlannedStep) -> Blocker | None:
    """Checks that the step still saves money. The provider may have sent another type, or nodes left the plan."""
    settings = node.policy.settings
    if not drain.machines.replacements:
        return None
    price = sum(price_of(state.nodes[name].fact, settings) or 0 for name in step.nodes)
    cost = 0
    for replacement in drain.machines.replacements:
        arrived = state.nodes.get(name := state.destination(replacement.key))
        own = price_of(arrived.fact, arrived.policy.settings) if arrived else replacement.offering.price
        cost += own or 0
        if own is None or cost >= price:
            figures = {"price": "unknown" if own is None else format_price(cost), "replaces": format_price(price)}
            return Blocker("not-cheaper", name, figures={**figures})
    return saves_too_little(settings, price - cost, price)


def saves_too_little(settings: Settings, saving: Price, price: Price) -> Blocker | None:
    if saving * WHOLE >= settings.min_savings * price:
        return None
    return Blocker("min-savings", figures={"saving": format_price(saving), "of": format_price(price)})


def _crowded(state: State, node: Node, homes: Sequence[NodeFact], ctx: Context) -> Blocker | None:
    """Holds a node back unless its pods and those of open drains fit in any order, since the scheduler mixes them."""
    snapshot, patience = state.snapshot, progress.AWAITED_FOR
    # What is stuck keeps its reserved room, and holds up nothing else.
    drains = [(n, d) for n, d in progress.consolidations(state) if not ctx.reached(d.started_at + patience)]
    waiting = state.index.unscheduled_replacements()
    waiting = [pod for pod in waiting if not ctx.reached(progress.pending_since(state, pod) + patience)]
    others = [pod for source, _ in drains for pod in reservations.movers(state, source)] + waiting[:MAX_PODS_UNDER_WAY]
    if not others:
        return None
    pods = others + reservations.movers(state, node)
    keys = [r.key for _, drain in drains for r in drain.machines.replacements]
    coming = [snapshot.nodes[name] for name in map(state.destination, keys) if name in snapshot.nodes]
    nodes = {fact.name: fact for fact in (*homes, *coming)}
    with snapshot.trial():
        vacate(snapshot, node.fact, pods)
        roomy = Ranking(snapshot, nodes.values(), labels_asked(snapshot, pods)).place_with_ease(largest_first(pods))
    return None if roomy else Blocker("queued")


def _destinations(state: State, step: PlannedStep, ctx: Context) -> list[NodeFact]:
    """Lists the nodes that may take a step's pods: those that are quiet, and not in the plan."""
    own, planned = set(map(state.destination, step.keys)), state.stored.plan.step_of
    others = (node for name, node in state.nodes.items() if name in own or name not in planned)
    homes = filter(reservations.is_destination, others)
    return [node.fact for node in homes if node.name in own or ctx.now >= state.visible_at(node)]


def planned_homes(state: State, step: PlannedStep) -> dict[str, str]:
    """The node that each of its pods is to be steered to, by UID. With no steering, the scheduler chooses."""
    return {uid: state.destination(to) for uid, to in step.to.items()} if state.steers else {}


def _home_awaited(state: State, node: Node, planned: Mapping[str, str], ctx: Context) -> Blocker | None:
    """Holds a node back while one of its pods' homes is not there or quiet yet. They would take others' instead."""
    unasked = (step for step in state.stored.plan.steps.values() if not step.key)
    coming = {machine_name(step.nodes[0], index) for step in unasked for index in range(len(step.offerings))}
    coming.update(state.destination(each.key) for each in launches.in_flight(state))
    for pod in reservations.movers(state, node):
        home = state.nodes.get(to := planned.get(pod.uid, ""))
        if to in coming:
            return Blocker("shared-replacement")
        if home and reservations.is_destination(home) and not ctx.reached(state.visible_at(home)):
            return Blocker("unquiet", to)
    return None


def _reschedule(
    state: State, sources: list[Node], homes: Sequence[NodeFact], planned: Mapping[str, str]
) -> tuple[Move, ...] | Blocker:
    """Places the pods of all these nodes, and gives the moves of the first."""
    snapshot, found = state.snapshot, []
    snapshot.keep_preferences(state.steers)
    movers = [reservations.movers(state, source) for source in sources]
    seating = Seating(snapshot, homes, labels_asked(snapshot, (pod for pods in movers for pod in pods)))
    for source, pods in zip(sources, movers, strict=True):
        vacate(snapshot, source.fact, [])
        reservations.keep_surged(state, source, pods)
        if isinstance(moves := seating.seat(in_order(pods, planned), planned, explain=True), Blocker):
            return moves
        found.append(moves)
    return found[0]
