"""Each remedy that lint prints is applied to the cluster that it was printed for, and the drain then proceeds."""

import json
import re

import pytest
from msgspec.structs import replace

from drainlog import engine
from drainlog.audit.lint import lint_cluster
from drainlog.audit.lint.findings import Code
from drainlog.model.facts import PolicyFact
from drainlog.model.policy import Provider, ProviderType
from drainlog.sim.patching import merged
from drainlog.state.cluster import State
from tests.audit.remedies import ACCEPTS, CASES, FORCES, REMAINS, STAYS, batch, by_hand, forced, stuck
from tests.audit.test_lint import all_findings
from tests.scenario import START, drain, hours, may_patch_pods, patch, simulate

STARTED = engine.started


class Cluster:
    def __init__(self, parts):
        objects, self.steps = {}, [part for part in parts if "at" in part]
        for part in (part for part in parts if "kind" in part):
            key = part["kind"], part["metadata"]["name"]
            objects[key] = merged(objects.get(key), part)
        self.flags = objects.pop(("serve", ""), {})
        self.objects = [body for body in objects.values() if not body.get("removed")]

    def fixes(self, code):
        flags, more = self.flags, []
        objects = json.loads(json.dumps(self.objects).replace('start-after": "30s', 'start-after": "0s'))  # they run
        if "broken" in flags:
            objects = [body for body in objects if body["kind"] != "DisruptionPolicy"]
            more = [PolicyFact("uid", "web", selector=(), error=flags["broken"])]
        state = State()
        state.stored.leader.keep_namespaces = tuple(flags.get("keep", ()))
        state.stored.leader.surge_lacks = tuple(flags.get("lacks", ()))
        idle = f"drainlog runs with --mode {flags['mode']}" if "mode" in flags else ""
        return {each.fix for each in all_findings(*objects, state=state, more=more, idle=idle) if each.code == code}

    def run(self, duration):
        def own_provider(_, node):
            return node.policy.settings.provider or Provider(
                ProviderType.KARPENTER if node.claim else ProviderType.NONE
            )

        def started(*arguments, **options):
            return replace(STARTED(*arguments, **options), keep_namespaces=tuple(self.flags.get("keep", ())))

        steps = [may_patch_pods("0s", "lacks" not in self.flags), *self.steps]
        with pytest.MonkeyPatch.context() as patched:
            patched.setattr(State, "provider", own_provider)
            patched.setattr(engine, "started", started)
            return simulate(self.objects, steps, mode=self.flags.get("mode", "manage"), duration=duration)


def test_every_code_has_a_case():
    assert {case.code for case in CASES} == set(Code)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.code)
def test_the_case_does_its_harm_and_tries_every_remedy_that_is_printed(case):
    cluster = Cluster(case.cluster)
    [fix] = cluster.fixes(case.code)
    assert [words for words in case.remedies if words not in fix] == []
    tried = [span for words in case.remedies for span in re.finditer(re.escape(words), fix)]
    for choice in re.finditer(r".+?(?:, or |\. |$)", fix):
        assert any(choice.start() < span.end() and span.start() < choice.end() for span in tried), choice[0]
    if case.harm:
        assert case.harm(cluster.run(case.duration))


@pytest.mark.parametrize(
    ("case", "changes"),
    [
        pytest.param(case, changes, id=f"{case.code}: {words}")
        for case in CASES
        for words, changes in case.remedies.items()
    ],
)
def test_the_remedy_ends_the_finding_and_its_harm_and_the_drain_proceeds(case, changes):
    cluster = Cluster([*case.cluster, *(change for change in changes if isinstance(change, dict))])
    assert bool(cluster.fixes(case.code)) == (REMAINS in changes)
    if STAYS in changes:
        cluster.steps = [step for step in cluster.steps if step["at"] != "5m"]  # nobody asks for its drain
    run = cluster.run(case.duration)
    assert (stuck(run), forced(run)) == (STAYS in changes, FORCES in changes)
    if case.harm not in (None, stuck):
        assert case.harm(run) == (ACCEPTS in changes)


def test_a_request_whose_drain_was_cancelled_by_hand_can_be_made_again_or_withdrawn():
    cancelled = [*by_hand(batch()), patch("10m", "Node", "a", spec={"unschedulable": False})]

    def outcome(*steps):
        run = Cluster([*cancelled, *steps]).run("1h")
        findings = lint_cluster(run.state, START + hours(1)).findings
        return [each.fix for each in findings if each.code is Code.DRAIN_REQUEST_IGNORED], stuck(run)

    fix = "Remove the annotation and set it again, or withdraw it with `drainlog drain a --cancel`."
    assert outcome() == ([fix], True)
    assert outcome(drain("15m", "a", None), drain("16m", "a")) == ([], False)
    assert outcome(drain("15m", "a", None)) == ([], True)
