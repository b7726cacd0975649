"""The fuzzer's seeds, and regression inputs from fuzzing or review. None needs atheris."""

import json

import pytest

from oracle.wire import encode
from tests.cluster_files import pod
from tests.fuzz.targets import TARGETS

FINDINGS = {
    "a line that is only a continuation": ("kubelet-flags", b"ExecStart=kubelet\n \\"),
    "a line break in a pax path": ("tar-round-trip", "\u00e9\n9 path=x".encode()),
    "null in quotes": ("rules", b'{"kind": "Node", "metadata": {"name": "a", "labels": "Null"}}'),
    "null in quotes, in a pod": ("rules", json.dumps(pod(affinity="null")).encode()),
    "a message in two parts": ("protobuf", encode({2: [{1: {1: "app"}}, {15: {1: {3: 2}}}]})),
}


@pytest.mark.parametrize("name", FINDINGS)
def test_an_input_that_once_failed_passes(name):
    target, data = FINDINGS[name]
    TARGETS[target].check(data)


@pytest.mark.parametrize("name", TARGETS)
def test_the_fuzzer_starts_from_input_that_is_accepted(name):
    target = TARGETS[name]
    for seed in target.seeds:
        target.check(seed)
