import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from numawise.formats.files.documents import parse_documents
from numawise.formats.objects.items import read_objects
from numawise.model.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        '{"a": 1}\n{"a": 2}\n',
        '{\n "a": 1\n}{\n "a": 2\n}',
        '{"a": 1}\n---\n{"a": 2}',
        "{a: 1}\n---\n{a: 2}",
        "---\n# nothing\n---\na: 1\n---\n---\na: 2\n...\n",
    ],
)
def test_every_form_of_a_stream_gives_the_same_documents(text):
    assert parse_documents(text) == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize(
    "word", ["010", "1:30", "1e3", "1.10", "0x10", "1_000", "no", "on", "2025-01-31T12:00:00Z"]
)
def test_yaml_keeps_the_spelling_of_a_bare_word(word):
    assert parse_documents(f"{word}: {word}") == [{word: word}]


def test_yaml_scalars_anchors_and_merges():
    text = "a: &base {n: 0, f: 0.5, s: '1', t: true, z: ~}\nb: {n: 2, <<: *base}\nc: !!str 3"
    base = {"n": 0, "f": 0.5, "s": "1", "t": True, "z": None}
    assert parse_documents(text) == [{"a": base, "b": base | {"n": 2}, "c": "3"}]


_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**18), 10**18)
    | st.text("a1 :-#'\"\né", max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab1", max_size=2), inner),
    max_leaves=8,
)


@settings(max_examples=50)
@given(_VALUES)
def test_what_other_libraries_write_reads_back(value):
    document = {"value": value}
    assert parse_documents(yaml.safe_dump(document)) == [document]
    assert parse_documents(json.dumps(document)) == [document]


_ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(12)
)
_ALIAS_CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kind: Pod\nspec: {}\nkind: Pod", "line 3: the key 'kind' is repeated"),
        ('{"a": {"cpu": 1, "cpu": 2}}', "the key 'cpu' is repeated"),
        ('{"a": [1, 2', "cut short"),
        ('{"a": 1\n "b": 2}', "line 2: not valid JSON"),
        ("a:\n\tb: 1", r"line 2: not valid YAML: .* in '\\tb: 1'"),
        ("a: \x00", "not valid YAML"),
        ("name: {{ .Values.name }}", "template"),
        ("a: &a [*a]", "no finished anchor"),
        pytest.param("[" * 100_000, "nested deeper", id="deep JSON"),
        pytest.param("a: " + "[" * 200 + "]" * 200, "nested deeper", id="deep YAML"),
        pytest.param(_ALIAS_BOMB, "aliases expand past", id="alias bomb"),
        pytest.param(_ALIAS_CHAIN, "aliases nest deeper", id="alias chain"),
    ],
)
def test_bad_documents_are_refused_with_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_documents(text)


def test_folders_are_walked_in_order_and_lists_flattened(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git" / "x.json").write_text("{")
    (tmp_path / "README.md").write_text("{")
    (tmp_path / "b.yml").write_text("kind: List\nitems: [{kind: Node, metadata: {name: n}}, {}]")
    pods = {"kind": "PodList", "items": [{"metadata": {"name": "p", "namespace": "web"}}]}
    (tmp_path / "a" / "z.json").write_text(json.dumps(pods))
    (tmp_path / "c.json").write_text('{"kind": "NodeList", "items": null}')
    assert [(item.place, item.document.get("kind")) for item in read_objects([tmp_path])] == [
        (f"{tmp_path}/a/z.json: Pod web/p", "Pod"),
        (f"{tmp_path}/b.yml: Node n", "Node"),
        (f"{tmp_path}/b.yml: object 2", None),
    ]


def test_prose_and_empty_folders_are_refused(tmp_path):
    with pytest.raises(InputError, match="holds no file"):
        list(read_objects([tmp_path]))
    (tmp_path / "a.yaml").write_text("No resources found")
    with pytest.raises(InputError, match=r"a\.yaml: expected a Kubernetes object"):
        list(read_objects([tmp_path]))
