"""A large file, read a few items at a time, gives what the same file gives when read whole."""

import io
import json
from copy import deepcopy
from functools import reduce
from operator import getitem
from random import Random

import pytest
import yaml

from benchmarks.dump_files import write_dumps
from numawise.formats.files import outline, text
from numawise.formats.files.wire import check_spelling, keys_of
from numawise.formats.objects import items
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.items import objects_in, read_objects
from numawise.formats.objects.pod_constraints import REQUIRED
from numawise.formats.objects.pod_lists import UNREAD_KEYS
from numawise.model.errors import InputError

WORDS = [
    *("a", "b", "1", "1.10", "0.5", "010", "-3", "1e3", "true", "null", "~", "", "no", "é", "😀"),
    *("a: b", "a #b", "a:", "- a", "---", "...", "'", '"', "\\", "{}", "[a", "<<", "f:spec", "."),
    *('k:{"name":"a"}', "x " * 50, "one\ntwo: 2\n- three\n", "a\n\n", " a", "\t", "a\u2028b", "&a"),
]
LINES = [
    *("", "# note", "---", "...", "- ", "-", "- a", "- - a", "a: 1", "a:", "a", "? a", ": a", "\t"),
    *("a: &x 1", "b: *x", "<<: {c: 1}", '"<<": {c: 1}', 'a: "open', 'shut"', "a: [1,", "2]"),
    *("a: |+", "a: >-", "a: !!str 1", "a: 1 # note", "a: 1 ", "'a': 1", "a: b: c", "%YAML 1.1"),
    *("a: 1\u2028---", "a: 1\x85b: 2", "\ufeffa: 1", "a: \x01", "$ kubectl get pods", "items:"),
    *("- kind: Pod", "- {kind: List, items: [{kind: Pod}]}", "- b: 1", "{", "},", "]", '"a": 1,'),
]
LAST_ITEMS = "items:\n" + "- kind: Pod\n  a: 1\n" * 20


def value(rng, depth):
    shape = rng.randrange(5 if depth else 2)
    if shape < 2:
        return rng.choice([rng.choice(WORDS), "a", 1, 0.5, True, None])
    if shape == 2:
        return [value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return {rng.choice([*WORDS, *"abcdef" * 20]): value(rng, depth - 1) for _ in range(shape)}


def dump(rng, is_json):
    shared = value(rng, 3)
    listed = [
        {"kind": "Pod", "metadata": value(rng, 2), "spec": json.loads(json.dumps(shared))}
        for _ in range(4)
    ]
    if rng.random() < 0.2:
        del rng.choice(listed)["kind"]
    kind = rng.choice(["List", "List", "PodList", "NumawiseSnapshot"])
    parts = [("apiVersion", "v1"), ("items", listed), ("kind", kind), ("version", 1)]
    whole = dict(rng.choice([parts, rng.sample(parts, 4)]))
    if is_json:
        # Broken JSON is tried as YAML, in which these two mean more. Items already read stay JSON.
        made = json.dumps(whole, indent=rng.choice([None, 4]), ensure_ascii=False)
        return made.replace("<<", "<").replace("\u2028", "") + "\n"
    made = yaml.dump(whole, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)
    return "---\n" + (made if rng.random() < 0.8 else made.replace("\n-", "\n  -", 1))


def damaged(rng):
    is_json = rng.random() < 0.3
    lines = "".join(dump(rng, is_json) for _ in range(rng.choice([1, 1, 2]))).split("\n")
    for _ in range(rng.choice([0, 1, 1, 2])):
        at = rng.randrange(len(lines))
        indent = " " * max(len(lines[at]) - len(lines[at].lstrip()) + rng.choice([0, 0, 2, -2]), 0)
        added = indent + rng.choice(LINES)
        choices = [], [lines[at]] * 2, [f" {lines[at]}"], *[[added, lines[at]], [added]] * 2
        lines[at : at + 1] = rng.choice(choices)
    data = rng.choice(["\n", "\n", "\r\n"]).join(lines).encode(rng.choice(["utf-8", "utf-16"]))
    return data[: rng.randint(0, len(data))] if rng.random() < 0.05 else data


def read(data):
    try:
        return repr(list(objects_in("in", data)))
    except InputError as error:
        return error


@pytest.fixture
def in_pieces(monkeypatch):
    monkeypatch.setattr(outline, "_LARGE", 8)
    monkeypatch.setattr(outline, "_PIECE", 64)


def agree(monkeypatch, seed):
    """Return whether the file is valid."""
    data = damaged(Random(seed))
    whole = read(data)
    with monkeypatch.context() as patch:
        patch.setattr(outline, "_LARGE", 8)
        patch.setattr(outline, "_PIECE", 64 << seed % 6)
        streamed = read(data)
    if "expected List" in str(streamed):  # read whole, it is one object of another kind
        assert isinstance(whole, InputError) or "'items'" in whole or "version" in whole, seed
    elif "expected a Kubernetes object" in str(streamed):  # found before a later fault of syntax
        assert isinstance(whole, InputError), seed
    elif "is repeated" in str(whole) and "line" not in str(whole):
        pass  # large JSON is not searched for repeated keys
    else:
        assert str(streamed) == str(whole), seed
    return not isinstance(whole, InputError)


def test_any_file_reads_the_same_in_pieces(monkeypatch):
    assert 50 < sum(agree(monkeypatch, seed) for seed in range(250)) < 200


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "write",
    [
        yaml.safe_dump,
        json.dumps,
        lambda whole: json.dumps(whole, indent=4).replace("\n", "\r\n"),
        lambda whole: f"$ kubectl get pods -o yaml\n{yaml.safe_dump(whole)}$ ",
        lambda whole: "---\n".join([yaml.safe_dump(whole)] * 2),
        lambda whole: json.dumps(whole) * 2,
    ],
)
def test_a_long_list_is_never_held_whole(in_pieces, monkeypatch, write, encoding):
    pods = [{"kind": "Pod", "metadata": {"name": f"é-{n}"}} for n in range(30)]
    written = write({"items": pods, "kind": "List"})
    parse, sizes = outline.parse_documents, []
    monkeypatch.setattr(outline, "parse_documents", lambda t: sizes.append(len(t)) or parse(t))
    found = [item.document for item in objects_in("in", written.encode(encoding))]
    assert found == pods * written.count("List")
    assert max(sizes) < len(written) / 4


def test_a_pipe_is_read_only_as_far_as_is_needed(in_pieces, monkeypatch):
    monkeypatch.setattr(outline, "_MAX_HEAD", 32)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(pipe := io.BytesIO(LAST_ITEMS.encode())))
    assert next(read_objects([text.STDIN])).kind == "Pod"
    assert pipe.tell() < len(LAST_ITEMS) / 2


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (b"kind: Basket\n", "in: kind: expected List"),
        (b"- a: \xff\n", "in: line 42 is not valid UTF-8"),
        (b"  a: 2\n- kind: Pod\n", "in: line 42: the key 'a' is repeated"),
        (b"- kind: Pod\n" * 20, "in: past the limit of 1,000,000 objects"),
        (b"- kind: Pod\n  a: " + b"[" * 98 + b"]" * 98 + b"\n- {}", "line 43: nested deeper"),
    ],
)
def test_a_fault_after_the_items_that_were_read(in_pieces, monkeypatch, ending, message):
    monkeypatch.setattr(outline, "_MAX_HEAD", 32)
    monkeypatch.setattr(items, "MAX_OBJECTS", 30)
    assert message in str(read(LAST_ITEMS.encode() + ending))


def test_stored_pods_lose_only_their_managed_fields(in_pieces, monkeypatch, tmp_path):
    write_dumps(1, *(files := [tmp_path / "a.yaml", tmp_path / "a.json"]))
    monkeypatch.setattr(outline, "_PIECE", 1 << 15)
    whole = json.loads(files[1].read_text())["items"]
    of_yaml, of_json = ([item.document for item in read_objects([file])] for file in files)
    assert of_yaml == whole != of_json
    for one in (*whole, *of_json):
        one["metadata"].pop("managedFields", None)
    assert of_json == whole


def _pods_of(data):
    try:
        return parse_cluster(objects_in("in", data)).pods
    except InputError as error:
        return str(error)


RULE = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "a"}}}


@pytest.mark.parametrize(
    ("path", "value", "said"),
    [
        (("status", "phase"), "Failed", ""),
        (("live",), True, ""),
        (("spec", "aKeyOfTomorrow"), 1, ""),
        (("spec", "priority"), "7", ""),
        (("spec", "hostname"), [{"a": [1]}], ""),
        (("spec", "affinity"), {"podAntiAffinity": {REQUIRED: [RULE]}}, ""),
        (("metadata", "labels"), {"a": True}, ""),
        (("metadata", "uid"), "", ""),
        (("spec", "priority"), "high", "spec.priority: expected int"),
        (("spec", "nodeSelecter"), {}, "did you mean nodeSelector"),
        (("spec", "containers", 0, "limits"), {}, "belong under resources"),
        (("spec", "containers", 0, "ports", 0, "hostport"), 1, "did you mean hostPort"),
        (("spec", "containers", 0, "resources"), {"limits": {"cpu": "x"}}, "not a quantity"),
        (("spec", "topologySpreadConstraints"), [{"maxskew": 1}], "did you mean maxSkew"),
        (
            ("spec", "affinity"),
            {"podAffinity": {REQUIRED: [RULE | {"labelSelector": {"app": "a"}}]}},
            "labelSelector: unknown key",
        ),
    ],
)
def test_a_stored_pod_in_long_json_is_judged_as_in_short(monkeypatch, path, value, said):
    container = {"name": "a", "image": "a", "env": [{"name": "A"}], "ports": [{"name": "web"}]}
    listed = [
        {
            "kind": "Pod",
            "metadata": {"name": f"p{n}", "uid": f"u{n}", "labels": {"a": 1}},
            "spec": {"containers": [deepcopy(container)], "dnsPolicy": "Default"},
            "status": {"phase": "Pending"},
        }
        for n in range(12)
    ]
    reduce(getitem, path[:-1], listed[6])[path[-1]] = value
    data = json.dumps({"items": listed, "kind": "List"}, indent=4).encode()
    whole = _pods_of(data)
    assert whole.startswith("in: Pod p6: ") and said in whole if said else len(whole) == 12
    monkeypatch.setattr(outline, "_LARGE", 8)
    monkeypatch.setattr(outline, "_PIECE", 1 << 10)
    assert _pods_of(data) == whole
    assert isinstance(next(objects_in("in", data)).content, items.ListedPod)


def test_no_key_that_a_listed_pod_passes_over_would_be_refused():
    for wire_type, unread in UNREAD_KEYS.items():
        check_spelling(dict.fromkeys(unread.split()), keys_of(wire_type))
        assert set(unread.split()).isdisjoint([*keys_of(wire_type), "requests", "limits"])
