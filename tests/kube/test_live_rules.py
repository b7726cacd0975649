"""Namespaces, claims and volumes are listed only once a pod refers to them."""

import pytest

from numawise.formats.objects.kinds import RULE_KINDS, Purpose, kinds_for
from tests.cluster_files import pod
from tests.kube import test_live_dra
from tests.kube.fake_api import in_loop
from tests.rule_files import apart, claiming, namespace, term, volume, volume_claim

read = test_live_dra.read
STORAGE = {"persistentvolumeclaims": [volume_claim()], "persistentvolumes": [volume()]}
SERVED = STORAGE | {"namespaces": [namespace("default")]}


@pytest.mark.parametrize(
    ("spec", "listed"),
    [
        (apart(term(namespaceSelector={})), set()),
        (apart(term(namespaceSelector={"matchLabels": {"a": "b"}})), {"namespaces"}),
        (claiming("data"), set(STORAGE)),
    ],
)
@in_loop
async def test_only_what_a_pod_needs_is_listed(read, spec, listed):
    found, asked = await read([pod(**spec)], SERVED)
    assert asked.keys() & SERVED == listed
    assert not found.pods[0].constraints.unevaluated and not found.warnings


@in_loop
async def test_a_forbidden_kind_is_a_warning(read):
    found, _ = await read([pod(**claiming("data"))], SERVED | {"persistentvolumes": 403})
    assert found.pods[0].constraints.unevaluated == ("persistentVolumeClaim",)
    assert found.warnings[0].startswith("PersistentVolume objects are not read")


@in_loop
async def test_the_audit_and_the_services_read_none_of_them(read):
    _, asked = await read([pod(**claiming("data"))], SERVED, purpose=Purpose.AUDIT)
    assert not asked.keys() & SERVED
    assert not set(RULE_KINDS) & set(kinds_for(Purpose.SCHEDULER | Purpose.AUDIT))
