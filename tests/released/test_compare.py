"""The comparison passes what is only added, and names what is lost or changed."""

import pytest

from tests.released import answers, declared
from tests.released.compare import breaks


def found(released, now):
    return list(breaks(released, now, answers.RULES | declared.RULES))


@pytest.mark.parametrize(
    ("released", "now"),
    [
        ({"pods": [{"cpu": 1}]}, {"pods": [{"cpu": 1, "gpu": 2}], "more": 3}),
        ({"findings": [{"rule": "A"}]}, {"findings": [{"rule": "B"}, {"rule": "A", "zone": 0}]}),
        ({"required": ["a", "b"]}, {"required": ["a"]}),
    ],
)
def test_additions_pass(released, now):
    assert found(released, now) == []


@pytest.mark.parametrize(
    ("released", "now", "said"),
    [
        ({"pods": [{"cpu": 1}]}, {"pods": [{"cpus": 1}]}, "/pods/0/cpu is gone"),
        ({"cpu": 2000}, {"cpu": 2}, "/cpu was 2000, and is 2"),
        ({"fits": True}, {"fits": 1}, "/fits was true, and is 1"),
        ({"offer": {}}, {"offer": None}, "/offer was {}, and is null"),
        ({"pods": [1]}, {"pods": [1, 2]}, "/pods had 1 items, and has 2"),
        ({"findings": ["A"]}, {"findings": ["B"]}, '/findings/0 was "A", and is "B"'),
        ({"findings": ["A"]}, {"findings": []}, "/findings had 1 items, and has 0"),
        ({"required": []}, {"required": ["--new"]}, "/required has gained --new"),
        ({"default": {}}, {"default": {"a": 1}}, '/default was {}, and is {"a": 1}'),
    ],
)
def test_removals_and_changes_are_named(released, now, said):
    assert found(released, now) == [said]


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ({"enum": ["a"]}, {"enum": ["a", "b"]}),
        ({"type": "string"}, {"type": ["string", "null"]}),
        ({"type": "integer"}, {"type": "number"}),
        ({"minimum": 1}, {"minimum": 0}),
        ({"maximum": 1}, {"maximum": 2}),
        ({"pattern": "^/"}, {}),
        ({"required": ["a"]}, {}),
        ({"items": {"type": "string"}}, {}),
        ({"additionalProperties": False}, {"additionalProperties": {"type": "string"}}),
    ],
)
def test_a_schema_may_widen_and_not_narrow(narrow, wide):
    assert found({"accepts": narrow}, {"accepts": wide}) == []
    assert len(found({"accepts": wide}, {"accepts": narrow})) == 1
