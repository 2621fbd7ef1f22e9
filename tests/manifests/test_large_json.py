"""A large JSON file is read as a stream, and gives what a small one would. The thresholds are lowered to show it."""

import io
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.dump import write
from drainlog.errors import BadInput
from drainlog.manifests import files
from drainlog.manifests.files import iter_documents
from drainlog.manifests.json_stream import json_values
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
        monkeypatch.setattr(files, "MAX_SMALL_CHARS", 100)
        monkeypatch.setattr(files, "_CHUNK_BYTES", 1000)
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


def test_the_first_item_comes_before_the_file_is_read(stream, items):
    data = LAYOUTS["kubectl"](items * 20).encode()
    next(documents := stream(data))
    assert sys.stdin.buffer.tell() < len(data) / 4
    assert sum(1 for _ in documents) == len(items) * 20 - 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_the_encoding_may_show_only_late(stream, encoding):
    note = "Größe: 5 €" if encoding == "cp1252" else "Größe 🚀"
    notes = [{"note": "plain"}] * 500 + [{"note": note}] * 500
    assert [each.body for each in stream(json.dumps(notes, ensure_ascii=False).encode(encoding))] == notes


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
def test_where_the_text_is_cut_into_pieces_changes_nothing(text):
    def outcome(pieces):
        try:
            return list(json_values(pieces, skim_pods=True))
        except BadSyntax as error:
            return error.line, str(error)

    assert outcome(list(text)) == outcome([text])
