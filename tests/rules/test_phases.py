"""The phase table and the diagram that is drawn from it. `python -m tests.rules.test_phases` redraws that."""

import re

from drainlog.model.decisions import DrainEnded, DrainStarted, Phase, PhaseChanged
from drainlog.rules.drain.phases import OPEN, STEPS, Transition
from drainlog.rules.table import CASES
from tests.faults.run import run_seed
from tests.scenario import EXAMPLES

PAGE = EXAMPLES.parent / "docs" / "architecture.md"
DRAWN = re.compile(r"(?<=```mermaid\n).*?(?=```)", re.DOTALL)
TRANSITIONS = [step for step in STEPS if isinstance(step, Transition)]


def diagram():
    """A transition that leaves most phases is drawn once, from the box around them."""
    inner, outer = {}, {}
    for case in CASES:
        inner.setdefault(("[*]", case.first_phase), {})[case.reason] = None
    for step in TRANSITIONS:
        if step.to in OPEN:
            for phase in step.during:
                inner.setdefault((phase, step.to), {})[step.label] = None
        else:
            for phase in ["Open"] if len(step.during) > 2 else step.during:
                outer.setdefault((phase, step.to), {})[step.label] = None

    def arrows(edges, indent):
        return [f"{indent}{source} --> {target}: {', '.join(labels)}" for (source, target), labels in edges.items()]

    return "\n".join(["stateDiagram-v2", "  state Open {", *arrows(inner, "    "), "  }", *arrows(outer, "  "), ""])


def test_the_manual_shows_the_table():
    assert DRAWN.search(PAGE.read_text())[0] == diagram()


def test_drains_change_phase_only_as_the_table_says():
    taken = set()
    for seed in range(25):
        phases = {}
        for event in (entry.event for batch in run_seed(seed).log for entry in batch.entries):
            if isinstance(event, DrainStarted):
                phases[event.node_uid] = event.phase if event.actor == "drainlog" else None
            elif isinstance(event, PhaseChanged | DrainEnded) and phases[event.node_uid]:
                taken.add((phases[event.node_uid], event.phase))
                phases[event.node_uid] = event.phase
    assert taken <= {(phase, step.to) for step in TRANSITIONS for phase in step.during}
    assert {target for _, target in taken} == set(Phase) - {Phase.PROPOSED}


if __name__ == "__main__":
    PAGE.write_text(DRAWN.sub(lambda _: diagram(), PAGE.read_text()))
