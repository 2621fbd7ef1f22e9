"""Replay decides again whatever was decided under its own version of the rules, so one version must decide one way.

`decisions/digests.json` pins what each version decides in the examples and some fault seeds. Until a version is
released, `python -m tests.formats.test_rules_version` pins it anew.
"""

import json
from pathlib import Path

import pytest

from drainlog import engine
from drainlog.audit.replay import RELEASED_RULES
from drainlog.model.versions import RULES_VERSION
from drainlog.rules.pods import force
from tests.formats.hashes import decisions_digest, logs
from tests.scenario import simulate

PINS = Path(__file__).parent / "decisions/digests.json"
SEEDS = 25


def digests():
    return {name: decisions_digest(batches) for name, batches in logs(SEEDS)}


def changed(found, rules):
    pinned = json.loads(PINS.read_text()).get(str(rules), {})
    return sorted(name for name in found.keys() | pinned.keys() if found.get(name) != pinned.get(name))


def pin(rules, path=PINS):
    if rules in RELEASED_RULES:
        raise SystemExit(
            f"Version {rules} of the rules was released in {RELEASED_RULES[rules]}, so its pin stays. "
            "Raise RULES_VERSION in model/versions.py."
        )
    path.write_text(json.dumps(json.loads(path.read_text()) | {str(rules): digests()}, indent=1) + "\n")


def test_the_rules_decide_what_their_version_is_pinned_to():
    raise_first = "raise RULES_VERSION and " if RULES_VERSION in RELEASED_RULES else ""
    assert changed(digests(), RULES_VERSION) == [], (
        f"These runs decide otherwise. If that is meant, {raise_first}run `python -m tests.formats.test_rules_version`."
    )


def incident_changed():
    digest = decisions_digest(simulate("incident.yaml").simulation.controller.log)
    return "incident.yaml" in changed({"incident.yaml": digest}, RULES_VERSION)


def test_a_second_more_of_grace_is_noticed(monkeypatch):
    grace = force._grace
    monkeypatch.setattr(force, "_grace", lambda *arguments: grace(*arguments) + 1)
    assert incident_changed()


def test_a_new_release_with_the_same_rules_is_not(monkeypatch):
    monkeypatch.setattr(engine, "__version__", "7.1.2")
    assert not incident_changed()


@pytest.mark.parametrize("rules", RELEASED_RULES)
def test_a_released_version_keeps_its_pin(rules, tmp_path):
    (copy := tmp_path / "digests.json").write_text(PINS.read_text())
    with pytest.raises(SystemExit, match="Raise RULES_VERSION"):
        pin(rules, copy)
    assert json.loads(copy.read_text())[str(rules)] == json.loads(PINS.read_text())[str(rules)]


if __name__ == "__main__":
    pin(RULES_VERSION)
