import gzip
import io
import json
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from drainlog.errors import BadInput
from drainlog.manifests.files import MAX_FILE_BYTES, MAX_WHOLE_BYTES, iter_documents, parse_documents, read_text

NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}
TEXT = "# café\n" + yaml.safe_dump(NODE)
BOMB = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} {'[' * 90}*a{i}{']' * 90}\n" for i in range(20))
SAVED = {
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "no-break spaces": TEXT.replace(" ", "\xa0").encode(),
    "empty documents": f"---\n---\n{TEXT}---\n# end\n".encode(),
    "json": json.dumps(NODE, indent="\t").encode(),
    "trailing comma": json.dumps(NODE)[:-1].encode() + b",}",
    "list": yaml.safe_dump({"kind": "List", "items": [NODE]}).encode(),
    "typed list": json.dumps({"apiVersion": "v1", "kind": "NodeList", "items": [{"metadata": {"name": "a"}}]}).encode(),
    "managed fields": (TEXT + "  managedFields: [{manager: kubectl}]\n").encode(),
}
BAD = {
    "tab": (b"a:\n\tb: 1\n", r"f:2: .*tab"),
    "duplicate": (b"a: 1\nb: 2\na: 3\n", r"f:3: the key 'a' appears twice"),
    "json duplicate": (b'{"a": 1, "a": 2}', "appears twice"),
    "cut json": (b'{"a": [1,', "not valid JSON"),
    "deep yaml": (b"a: " + b"[" * 200_000, "nested more than 100"),
    "deep json": (b'{"a":' * 200_000, "nested more than 100"),
    "just too deep json": (b'{"a":' * 101 + b"1" + b"}" * 101, "nested more than 100"),
    "deep by aliases": (TOWER.encode(), "nested more than 100"),
    "alias bomb": (BOMB.encode(), "aliases add more than"),
    "cycle": (b"a: &a [*a]", "no complete anchor"),
    "template": (b"a: {{ .Values.a }}", "render it first"),
    "binary": (gzip.compress(TEXT.encode(), mtime=0), "text file.*uncompressed"),
    "joined": (b"---\n".join([yaml.safe_dump(NODE).encode("utf-8-sig")] * 2), "f:6: .*BOM"),
    "control": (yaml.safe_dump(NODE).encode() + b"b: \x1b[0m", "f:5: .*control character"),
    "fence": (b"```yaml\na: 1\n```", "Markdown fence"),
    "comment": (b'// exported today\n{"a": 1}', "comment, which neither"),
    "prose": (b"hello", "not a Kubernetes object"),
}


def bodies(text):
    return [document.body for document in parse_documents(text, "f")]


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(tmp_path, form):
    (tmp_path / "f").write_bytes(SAVED[form])
    assert [document.body for document in iter_documents(tmp_path / "f")] == [NODE]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("note", ["plain", "café", "Größe: 5 €", "± 3 µs…"])
def test_each_encoding_keeps_the_text(tmp_path, encoding, note):
    (tmp_path / "f").write_bytes(f"{TEXT}note: '{note}'\n".encode(encoding))
    assert [document.body for document in iter_documents(tmp_path / "f")] == [NODE | {"note": note}]


@pytest.mark.parametrize("note", ["鳖磊鑫", "🚀 ✅", "привет", "é" * 30])
def test_utf_8_is_not_taken_for_another_encoding(tmp_path, note):
    (tmp_path / "f").write_bytes(f"note: {note}\n".encode())
    assert [document.body for document in iter_documents(tmp_path / "f")] == [{"note": note}]


@pytest.mark.parametrize("form", BAD)
def test_a_bad_file_gets_its_cause(tmp_path, form):
    (tmp_path / "f").write_bytes(BAD[form][0])
    with pytest.raises(BadInput, match=BAD[form][1]):
        list(iter_documents(tmp_path / "f"))


def test_a_missing_or_huge_file_is_refused_unread(tmp_path):
    with pytest.raises(BadInput, match="No such file"):
        list(iter_documents(tmp_path / "f"))
    for start, most in ((json.dumps([NODE] * 2000), MAX_FILE_BYTES), (f"{TEXT}---\n" * 2000, MAX_WHOLE_BYTES)):
        with (tmp_path / "f").open("w") as sparse:
            sparse.write(start)
            sparse.truncate(most + 1)
        with pytest.raises(BadInput, match=f"larger than {most // 2**30} GiB"):
            list(iter_documents(tmp_path / "f"))


@pytest.mark.parametrize("device", ["/dev/zero", "/dev/urandom"])
def test_endless_bytes_are_refused_by_their_start(device, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda: pytest.fail("that would fill a disk, or memory"))
    with pytest.raises(BadInput, match="not a text file"):
        list(iter_documents(device))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("shift", range(4))
def test_a_large_text_is_not_refused_for_where_its_start_was_cut(tmp_path, monkeypatch, encoding, shift):
    monkeypatch.setattr("drainlog.manifests.files.MAX_SMALL_BYTES", 70_000)
    text = "x" * shift + "a rocket 🚀 for a café\n" * 4000
    (tmp_path / "f").write_text(text, encoding)
    assert read_text(tmp_path / "f", "CSV") == text


def test_concatenated_json_on_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b'{"a": 1}\n\n{"a": 2}{"a": 3}')))
    assert [(d.line, d.body["a"]) for d in iter_documents("-")] == [(1, 1), (3, 2), (3, 3)]


def test_a_directory_means_its_manifests_in_order(tmp_path):
    for name in ("b.yml", "a.json", "README.md", ".c.yaml"):
        (tmp_path / name).write_text(json.dumps({"kind": name}))
    assert [document.kind for document in iter_documents(tmp_path)] == ["a.json", "b.yml"]


@pytest.mark.parametrize(
    "scalar", ["12:30", "010", "no", "1e3", "1.10", "0x1F", "1_000", "2026-01-05T00:00:00Z", ".inf"]
)
def test_yaml_does_not_reinterpret(scalar):
    assert bodies(f"a: {scalar}") == [{"a": scalar}]


def test_labels_are_text_and_other_values_are_typed():
    [body] = bodies("labels: {a: 1, b: True, 3: 1.5}\nreplicas: 1\nready: True\ncpu: 0.5\nquoted: '1'\nnothing:")
    assert body.pop("labels") == {"a": "1", "b": "True", "3": "1.5"}
    assert body == {"replicas": 1, "ready": True, "cpu": 0.5, "quoted": "1", "nothing": None}


def test_merge_keys_and_anchors():
    [body] = bodies("a: &a {x: 1, y: 1}\nb: &b {x: 2, z: 2}\nc: {y: 3, <<: [*a, *b]}\nd: *a")
    assert body["c"] == {"x": 1, "y": 3, "z": 2}
    assert body["d"] == body["a"]
    assert body["d"] is not body["a"]


WORDS = st.text("ab :#-'\"\né", max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**17), 10**17) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=10,
)


@given(VALUES)
def test_what_was_dumped_is_read_back(value):
    assert bodies(yaml.safe_dump({"spec": value})) == bodies(json.dumps({"spec": value})) == [{"spec": value}]


@given(st.lists(st.sampled_from([*'{}[]:,"\n\t?!|a1', ": ", "- ", "&a ", "*a", "<<", "---\n", "\0"])).map("".join))
def test_any_text_gives_objects_or_a_message(text):
    try:
        assert all(isinstance(body, dict) for body in bodies(text))
    except BadInput as error:
        assert str(error).startswith("f:")


def test_a_large_json_dump_that_was_cut_short_is_not_read_again_as_yaml(monkeypatch):
    monkeypatch.setattr(yaml, "parse", lambda *_: pytest.fail("that takes minutes for a large cluster"))
    with pytest.raises(BadInput, match="not valid JSON"):
        bodies('{"items": [' + f'{{"a": "{"x" * 2**20}"}},' * 5)
