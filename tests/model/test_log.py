import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import inspect

from drainlog.model import log
from drainlog.model.facts import NodeFact
from drainlog.model.log import EVENT_TYPES, GENESIS, Entry, UnreadableEvent, link, seal, unseal

ENTRIES = [Entry(position, 1, 1000, NodeFact(f"u{position}", "a", created=0)) for position in (1, 2, 3)]


def values(shape):
    match shape:
        case inspect.StructType():
            return st.builds(shape.cls, **{field.name: values(field.type) for field in shape.fields})
        case inspect.UnionType():
            return st.one_of([values(member) for member in shape.types])
        case inspect.VarTupleType():
            return st.lists(values(shape.item_type), max_size=2).map(tuple)
        case inspect.TupleType():
            return st.tuples(*map(values, shape.item_types))
        case inspect.DictType():
            return st.dictionaries(values(shape.key_type), values(shape.value_type), max_size=2)
        case inspect.EnumType():
            return st.sampled_from(shape.cls)
    return {
        inspect.StrType: st.text('a"é\\', max_size=3),
        inspect.IntType: st.integers(-(2**63), 2**63 - 1),
        inspect.BoolType: st.booleans(),
        inspect.NoneType: st.none(),
    }[type(shape)]


@pytest.mark.parametrize("name", sorted(EVENT_TYPES))
@settings(max_examples=4)
@given(data=st.data())
def test_every_event_is_read_back_as_it_was_sealed(name, data):
    event = data.draw(values(inspect.type_info(EVENT_TYPES[name])).filter(lambda e: e.type_name() in EVENT_TYPES))
    entry = Entry(1, 1, 1000, event)
    assert unseal(seal([entry], GENESIS)[0]) == entry


def test_the_chain_does_not_depend_on_how_entries_were_grouped():
    [first] = seal(ENTRIES[:1], GENESIS)
    assert [first, *seal(ENTRIES[1:], first.hash)] == seal(ENTRIES, GENESIS)


@pytest.mark.parametrize("column", log.Record._fields[:-1])
def test_the_hash_covers_every_column_and_the_event_before(column):
    first, second, _ = seal(ENTRIES, GENESIS)
    assert link(first.hash, second) == second.hash != link(GENESIS, second)
    assert link(first.hash, second._replace(**{column: getattr(second, column) * 2})) != second.hash


@pytest.mark.parametrize(("change", "message"), [({"payload": b"{}"}, "is damaged"), ({"version": 99}, "Upgrade")])
def test_an_unreadable_event_is_named(change, message):
    with pytest.raises(UnreadableEvent, match=f"event 1 .*{message}"):
        unseal(seal(ENTRIES, GENESIS)[0]._replace(**change))


def test_an_old_version_is_upcast(monkeypatch):
    monkeypatch.setitem(log.UPCASTS, ("node.observed", 0), lambda payload: {**payload, "created": 0})
    old = seal(ENTRIES, GENESIS)[0]._replace(version=0, payload=b'{"uid":"u1","name":"a"}')
    assert unseal(old) == ENTRIES[0]
