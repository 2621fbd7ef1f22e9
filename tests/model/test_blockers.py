import ast
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

import drainlog
from drainlog.model.blocker_catalogue import Wait
from drainlog.model.blockers import KINDS, blocker_of, blocker_text, describe, importance
from drainlog.model.decisions import Blocker, CircuitBreaker
from drainlog.model.units import HOUR

SOURCE = Path(drainlog.__file__).parent
# What these make only becomes figures of `no-room`.
REFUSALS = {"scheduling/filters.py", "scheduling/shapes.py"}
# Kinds that are handed on, and collected elsewhere: a stored row's, a refusal's cause, and a circuit breaker.
HANDED_ON = {"ended.rule", "row.kind", "self.kind", "outcome.cause", "breaker"}
MAKERS = (
    ("Blocker", 0, "kind"),
    ("replace", None, "kind"),
    ("Outcome", 2, "cause"),
    ("Stop", 1, "cause"),
    ("Refused", 0, "cause"),
)  # with the argument's place and name


def arguments(tree, function, index, keyword):
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] == function:
            yield from (given for place, given in enumerate(call.args) if place == index)
            yield from (given.value for given in call.keywords if given.arg == keyword)


def values(expression, tree, scope):
    """The strings that an expression can be, following variables and parameters within its module."""
    if ast.unparse(expression) in HANDED_ON:
        return set()
    if isinstance(expression, ast.IfExp):
        sources = [expression.body, expression.orelse]
    elif isinstance(expression, ast.BoolOp):
        sources = expression.values
    elif isinstance(expression, ast.Name) and expression.id not in scope:
        name = expression.id
        inside = next(f for f in ast.walk(tree) if isinstance(f, ast.FunctionDef) and expression in ast.walk(f))
        if inside.name == "__init__":  # of an exception that carries an outcome, and is among the makers
            [owner] = [c.name for c in ast.walk(tree) if isinstance(c, ast.ClassDef) and inside in c.body]
            assert owner in {maker for maker, _, _ in MAKERS}
            return set()
        sources = [a.value for a in ast.walk(inside) if isinstance(a, ast.Assign) and ast.unparse(a.targets) == name]
        if name in (parameters := [each.arg for each in inside.args.args if each.arg != "self"]):
            sources += arguments(tree, inside.name, parameters.index(name), name)
        assert sources, f"cannot tell which kind {name} is in {scope['__name__']}.{inside.name}"
    else:
        return {str(eval(ast.unparse(expression), scope))}
    return {value for source in sources for value in values(source, tree, scope)}


def test_the_catalogue_has_exactly_the_kinds_that_the_source_makes():
    made = set(map(str, CircuitBreaker))
    for path in SOURCE.rglob("*.py"):
        name, text = path.relative_to(SOURCE), path.read_text()
        makes = any(f"{maker}(" in text for maker in ("Blocker", "Outcome", "Stop", "Refused"))
        if makes and name.as_posix() not in REFUSALS:
            module = ".".join(("drainlog", *name.with_suffix("").parts)).removesuffix(".__init__")
            tree, scope = ast.parse(text), vars(import_module(module))
            for maker in MAKERS:
                for kind in arguments(tree, *maker):
                    made |= values(kind, tree, scope)
    assert made - {""} == set(KINDS) - {"tight"}  # which only stored plans of 0.1.0 have


@pytest.mark.parametrize("kind", KINDS)
def test_a_blocker_prints_without_its_figures_and_with_its_name_as_written(kind):
    entry = describe(Blocker(kind, "{0}", "default", "p"), "a")
    assert entry.sentence
    assert "{" not in (entry.sentence + entry.remedy).replace("{0}", "")


def test_a_kind_from_another_release_is_spelled_out():
    blocker = Blocker("moon-phase", "{full}", "default", "p", {"days": 3})
    assert blocker_text(blocker) == "default/p: moon-phase {full} (days 3)"
    assert describe(blocker)[1:3] == ("", Wait.MAY_HELP)


def pdb(**figures):
    return Blocker("pdb", "api", "default", "p", {"needs": 2, "healthy": 1, "expected": 3} | figures)


def test_what_holds_every_pod_comes_first_and_then_what_will_never_pass():
    assert importance(Blocker("admission", "evict")) < importance(pdb(expected=2)) < importance(pdb())


@pytest.mark.parametrize("ready", [{}, {"podReady": False}])
@pytest.mark.parametrize("expected", [2, 3])
def test_a_pdb_is_said_to_never_allow_it_exactly_when_waiting_is_futile(expected, ready):
    entry = describe(pdb(expected=expected, **ready))
    assert ("can never allow this" in entry.sentence) == (entry.wait is Wait.FUTILE) == (expected == 2)
    assert ("AlwaysAllow" in entry.remedy) == bool(ready)


def test_max_disrupted_says_apart_that_no_drain_is_open():
    figures = {"limit": 1, "poolSize": 4, "used": 2, "usedBy": ("a", "b")}
    assert describe(Blocker("max-disrupted", "25% (no drain is open)", figures=figures)).sentence == (
        "maxDisrupted 25% (no drain is open) allows 1 of 4 nodes out, with 2 out when the wait began (a, b)"
    )


@pytest.mark.parametrize(
    ("figures", "now", "remedy"),
    [
        ({}, 0, "raise the budget"),
        ({"until": "1970-01-01T01:00:00Z"}, 0, "wait until 1970-01-01T01:00:00Z, or raise the budget"),
        ({"until": "1970-01-01T01:00:00Z"}, 2 * HOUR, "raise the budget"),
    ],
)
def test_a_closed_budget_is_worth_waiting_for_if_its_window_has_an_end(figures, now, remedy):
    row = SimpleNamespace(kind="budget", name="0", namespace=None, pod=None, figures={"limit": 0} | figures)
    assert describe(blocker_of(row, now)).remedy == remedy


def test_no_room_spells_out_a_pinned_pod_and_nominated_room():
    pinned = describe(Blocker("no-room", "pinned", figures={"pinned": 1}), "a")
    assert pinned.sentence.endswith("ruled out: 1 node because the pod's owner sets its nodeName")
    assert pinned.remedy.startswith("take nodeName out")
    nominated = describe(Blocker("no-room", "nominated", figures={"nominated": 2, "taint": 1, "detail": "x/big"}))
    assert nominated.sentence.endswith(
        "2 nodes where the scheduler keeps room for a Pending pod (x/big), 1 node by taint"
    )
