"""A large JSON file is read an item at a time, and gives what a small one would. The threshold is lowered here."""

import io
import json
import os
import sys
import threading
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.dump import write
from drainlog.errors import BadInput
from drainlog.manifests import files
from drainlog.manifests.files import iter_documents
from drainlog.manifests.json_values import dump_values, json_values
from drainlog.manifests.syntax import BadSyntax
from drainlog.sim.dump import read_dump
from tests.scenario import START

ODD = {"metadata": {"name": "odd", "resourceVersion": "1", "labels": {"v": 1}}, "spec": {"tolerations": None}}
LAYOUTS = {
    "kubectl": lambda items: json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}, indent=4),
    "one line": lambda items: json.dumps({"kind": "List", "items": items}, separators=(",", ":")),
    "sorted keys": lambda items: json.dumps({"kind": "List", "items": items}, separators=(",", ":"), sort_keys=True),
    "crlf": lambda items: json.dumps({"kind": "List", "items": items}, indent="\t").replace("\n", "\r\n"),
    "array": lambda items: json.dumps(items, indent=2),
    "one a line": lambda items: "\n".join(map(json.dumps, items)),
}


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    write(path := tmp_path_factory.mktemp("dump") / "dump.json", 1)
    node, *pods = json.loads(path.read_text())["items"][:6]
    return [node, *pods[:2], {"apiVersion": "v1", "kind": "Pod", **ODD}, *pods[2:]]


@pytest.fixture
def stream(monkeypatch):
    def stream(data):
        monkeypatch.setattr(files, "MAX_SMALL_BYTES", 100)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return iter_documents("-")

    return stream


def facts(documents):
    return read_dump(documents, START, print)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_facts_are_those_of_the_whole_objects(stream, items, layout):
    whole = facts(files.Document("f", None, item) for item in items)
    assert facts(stream(LAYOUTS[layout](items).encode())) == whole


def test_a_dumped_pod_is_skimmed(stream, items):
    [container, *_] = list(stream(LAYOUTS["kubectl"](items).encode()))[1].body["spec"]["containers"]
    assert "resources" in container and "image" not in container


@pytest.mark.parametrize("sort_keys", [False, True])
def test_items_get_their_kind_from_the_list_wherever_it_is_written(stream, items, sort_keys):
    bare = [{key: value for key, value in pod.items() if key not in ("kind", "apiVersion")} for pod in items[1:]]
    text = json.dumps({"kind": "PodList", "apiVersion": "v1", "items": bare}, sort_keys=sort_keys)
    assert [(each.kind, each.body["apiVersion"]) for each in stream(text.encode())] == [("Pod", "v1")] * len(bare)


def test_a_dump_is_never_in_memory_whole(tmp_path, items):
    size = (path := tmp_path / "dump.json").write_text(LAYOUTS["kubectl"](items * 300))
    tracemalloc.start()
    try:
        assert sum(1 for _ in iter_documents(path)) == len(items) * 300
        assert tracemalloc.get_traced_memory()[1] < size / 4
    finally:
        tracemalloc.stop()


def test_a_dump_may_come_from_a_named_pipe(tmp_path, items):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_text, args=[LAYOUTS["kubectl"](items * 50)], daemon=True).start()
    assert sum(1 for _ in iter_documents(path)) == len(items) * 50


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_the_encoding_may_show_only_late(stream, items, encoding):
    notes = [items[0]] * 50 + [{"note": "Größe 🚀"}] * 500
    assert [each.body for each in stream(json.dumps(notes, ensure_ascii=False).encode(encoding))][50:] == notes[50:]


def test_a_dump_may_be_in_windows_1252(stream, items):
    noted = [item | {"metadata": item["metadata"] | {"annotations": {"note": "Größe: 5 €"}}} for item in items]
    read = stream(json.dumps(noted, ensure_ascii=False).encode("cp1252"))
    assert [each.body["metadata"]["annotations"] for each in read] == [{"note": "Größe: 5 €"}] * len(items)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"kind": "List"', '"kind": "Cart"', "has items, and its kind is 'Cart'"),
        ('"kind": "List"', '"kind": "List", "kind": "List"', "appears twice"),
        ('"kind": "Node"', '"kind": "Node", "kind": "Node"', "appears twice"),
        ('"kind": "Node"', f'"kind": "Node", "a": {"[" * 98}{"]" * 98}', "nested more than 100"),
        ('"kind": "Pod"', f'"kind": "Pod", "a": {"[" * 50_000}{"]" * 50_000}', "nested more than 100"),
    ],
    ids=range(5),
)
def test_a_bad_dump_gets_its_cause(stream, items, old, new, message):
    with pytest.raises(BadInput, match=message):
        list(stream(LAYOUTS["kubectl"](items).replace(old, new).encode()))


@pytest.mark.parametrize("layout", ["kubectl", "one line"])
def test_damage_is_found_at_its_line_and_column(stream, items, layout):
    before, _, after = LAYOUTS[layout](items * 5).rpartition('"image":')
    with pytest.raises(json.JSONDecodeError) as truth:
        json.loads(text := f'{before}"image"{after}')
    with pytest.raises(BadInput, match=rf"stdin:{truth.value.lineno}: .*\(column {truth.value.colno}\)"):
        list(stream(text.encode()))


def test_the_size_limit_holds_on_standard_input(stream, items, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 50_000)
    with pytest.raises(BadInput, match="which is the limit"):
        list(stream(LAYOUTS["kubectl"](items).encode()))


TOKENS = [*'{}[],:" \n', '"a":', '"items":[', '{"kind":"List",', "12.5", "true", '"\\u00e9"', '"' + "x" * 40]


@given(st.lists(st.sampled_from(TOKENS)).map("".join))
def test_a_dump_is_refused_if_a_small_file_would_be(text):
    def refused(values):
        try:
            list(values)
        except BadSyntax:
            return True
        return False

    assert refused(dump_values(text.encode())) == refused(json_values(text))
