"""Plays a scenario's files from start to end."""

from collections.abc import Callable, Iterable

from drainlog.errors import BadInput
from drainlog.manifests.files import Document
from drainlog.manifests.reshape import shown
from drainlog.manifests.values import finite
from drainlog.model.facts import NodeFact, PodFact
from drainlog.model.policy import Mode, Provider, ProviderType
from drainlog.model.units import Duration, format_duration, format_instant
from drainlog.model.wording import some
from drainlog.sim.objects import Objects
from drainlog.sim.scenario import Scenario, Step, scenario_of
from drainlog.sim.simulation import Simulation
from drainlog.sim.world import World


def play(
    documents: Iterable[Document], mode: Mode, notify: Callable[[str], None], duration: Duration | None = None
) -> Simulation:
    """Runs a scenario, for `duration` if given. `notify` is told what was passed over, or looks like a mistake."""
    scenario, manifests = _split(documents)
    duration = scenario.duration if duration is None else duration
    world = World(scenario.start, scenario.api_clock_skew, scenario.launch_time, scenario.autoscale)
    world.groups.specs = scenario.groups
    world.machines.sold_out = scenario.sold_out
    world.steering = scenario.steering
    objects = Objects(world)
    objects.load(manifests)
    for notice in _oddities(world):
        notify(notice)
    objects.tell_stranded(notify)
    if late := sum(step.at > duration for step in scenario.steps):
        notify(f"steps after the end at {format_duration(duration)} do not run: {late}.")

    simulation, unprovided = Simulation(world, mode), _unprovided(world)
    for step in scenario.steps[: len(scenario.steps) - late]:
        simulation.advance_to(scenario.start + step.at)
        _take(step, objects, simulation)
    simulation.advance_to(scenario.start + duration)
    simulation.react()
    objects.tell_passed_over(notify)
    asked = ((request.node, request.action) for request in simulation.api.requests)
    if assumed := sorted({unprovided[each] for each in asked if each in unprovided}):
        notify(
            f"this run assumes a provider that launches and terminates machines, which {some(assumed)} lacks. "
            "With none, a real drain stops at Drained."
        )
    return simulation


def _split(documents: Iterable[Document]) -> tuple[Scenario, list[Document]]:
    scenarios: list[Document] = []
    manifests: list[Document] = []
    for document in documents:
        (scenarios if document.kind == "Scenario" else manifests).append(document)
        if len(scenarios) > 1:
            raise BadInput(f"{document.where}: there is already a Scenario at {scenarios[0].where}. Keep one.")
    if not (scenarios or manifests):
        raise BadInput("the files hold no objects. Give manifests or a dump, policies, and at most one Scenario.")
    return scenario_of(scenarios[0]) if scenarios else Scenario(), manifests


def _unprovided(world: World) -> dict[tuple[str, str], str]:
    """The policy, by node and request, where only the simulated provider would grant that request."""
    found = {}
    for name, node in world.cluster.snapshot.nodes.items():
        policy = world.cluster.policies.governing(node.labels)
        default = ProviderType.KARPENTER if world.cluster.claims_of(node) else ProviderType.NONE
        provider = policy.settings.provider or Provider(default)
        for action, able in (("launch", provider.can_launch), ("terminate", provider.capabilities.can_terminate)):
            if not able:
                found[name, action] = policy.title if policy.uid else f"node {name}"
    return found


def _oddities(world: World) -> Iterable[str]:
    nodes = world.cluster.snapshot.nodes
    if (newest := max((node.created for node in nodes.values()), default=0)) > world.start:
        yield (
            f"a node was created at {format_instant(newest)}, after the start at {format_instant(world.start)}. "
            "For a dump, set the Scenario's spec.start to when it was taken."
        )
    for name, node in nodes.items():
        if problem := world.cluster.policies.governing(node.labels).problem:
            yield f"warning: node {name} is only observed, since it is {problem}."
    for spec in world.groups.specs:
        if not any(spec.match_labels.items() <= node.labels.items() for node in nodes.values()):
            yield f"warning: group {shown(spec.name)} selects no node."


def _node(step: Step, world: World, name: str) -> NodeFact:
    if (node := world.cluster.named(NodeFact, name)) is None:
        raise BadInput(f"{step.where}: there is no Node {shown(name)} at that time. Check its name.")
    return node


def _take(step: Step, objects: Objects, simulation: Simulation) -> None:
    (_, where, change), world = step, simulation.world
    if change.apply is not None:
        objects.apply(Document(where, None, change.apply))
    elif change.patch:
        objects.patch(where, change.patch)
    elif change.delete:
        objects.delete(where, change.delete)
    elif evict := change.evict:
        if (pod := world.cluster.named(PodFact, f"{evict.namespace}/{evict.name}")) is None:
            raise BadInput(f"{where}: there is no Pod {shown(evict.name)} at that time. Check its name.")
        world.pdbs.evict(pod)
    elif (name := change.delete_machine) is not None:
        if (machine := world.groups.machine_of(_node(step, world, name).uid)) is None:
            advice = "Give its policy a provider that has groups, or add one to spec.groups."
            raise BadInput(f"{where}: Node {shown(name)} is in no group. {advice}")
        world.groups.delete(machine)
    elif change.stop_kubelet is not None:
        world.kubelets.stop(_node(step, world, change.stop_kubelet))
    elif change.stop_controller is not None:
        simulation.controller.stop(finite(change.stop_controller))
    elif change.stop_webhook is not None:
        simulation.controller.webhook_down_until = world.clock.now + finite(change.stop_webhook)
    elif change.may_patch_pods is not None:
        world.may_patch_pods = change.may_patch_pods
