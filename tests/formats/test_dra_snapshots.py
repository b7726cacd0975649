"""A snapshot of a cluster with DRA answers as the cluster does, with or without its names."""

import json

import pytest

from numawise.cluster.view import node_views
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.items import objects_in
from numawise.formats.snapshot.anonymous import anonymised
from numawise.formats.snapshot.contents import take_snapshot
from numawise.formats.snapshot.envelope import encode_snapshot
from numawise.placement.fit import fit
from tests.cluster_files import node, nrt, pod
from tests.command import invoke
from tests.dra_files import (
    GPUS,
    allocated,
    claim,
    claiming,
    classes,
    device,
    device_class,
    request,
    resource_slice,
    slices,
    taint_rule,
    template,
)

OWN = f'device.attributes["{GPUS}"]'


def named_cluster():
    """Every name has `acme` in it, and what no snapshot may keep has `hunter2`."""
    devices = [
        device(
            f"acme-{n}", None, f"pci0000:{n // 2}0", uuid=f"acme-{n}", acme=n % 3, serial=777000 + n
        )
        for n in range(6)
    ]
    for one, numa in zip(devices[::2], (0, 0, 1), strict=True):  # the rest go by their PCIe root
        one["attributes"]["numa"] = {"int": numa}
    config = [{"opaque": {"driver": GPUS, "parameters": {"token": "hunter2"}}}]
    of = {"of": "acme-class"}
    templates = [
        template("acme-0", request("acme", 1, f'{OWN}.uuid == "acme-5"', **of)),
        template("acme-1", request("acme", 2, **of), match=f"{GPUS}/acme"),
        template("acme-2", request("acme", 3, **of), match=f"{GPUS}/acme"),
        template("acme-3", request("acme", 1, f"{OWN}.numa == 0", **of)),
        template("acme-4", request("acme", 1, f"{OWN}.serial < 777001", **of)),
        template("acme-5", request("acme", 1, adminAccess=True, **of)),
    ]
    holder = pod("acme-holder", cpu=1, on="acme", metadata={"uid": "acme-uid"})
    return [
        *(node("acme"), nrt("acme"), resource_slice("acme", GPUS, devices)),
        device_class("acme-class", f'device.driver == "{GPUS}"', config=config),
        taint_rule(pool="acme-other", device="acme-1"),
        allocated(claim("acme", request("acme", **of)), "acme", "acme-0", pods=[holder]),
        claiming(holder, claim="acme", name="acme"),
        *templates,
        *(claiming(pod(f"acme-{n}"), f"acme-{n}", name="acme") for n in range(6)),
    ]


def items(data):
    return objects_in("in.json", data if isinstance(data, bytes) else json.dumps(data).encode())


def answers(cluster):
    [view] = node_views(cluster)
    places = {one.id: (at, one.numa) for at, one in enumerate(view.dra.offer.devices)}
    found = [fit(view, one) for one in cluster.pods if not one.node_name]
    return [
        (one.fits, one.aligned, [places[d.id] for own in one.claims for _, d in own.devices])
        for one in found
    ]


@pytest.mark.parametrize("anonymise", [False, True])
def test_a_snapshot_answers_as_its_cluster(anonymise):
    taken = take_snapshot(items(named_cluster()))
    data = encode_snapshot(anonymised(taken) if anonymise else taken.objects)
    saved = parse_cluster(items(data))
    assert answers(saved) == answers(taken.cluster) and not saved.warnings
    assert [fits for fits, *_ in answers(saved)] == [True, True, False, True, False, True]
    assert b"hunter2" not in data
    assert (b"acme" in data, b"777" in data) == (not anonymise, not anonymise)
    assert encode_snapshot(take_snapshot(items(data)).objects) == data or anonymise


def test_the_first_releases_snapshots_have_only_the_presence_of_claims():
    old = encode_snapshot([node(), pod(resourceClaims=[{}, {}])])
    assert parse_cluster(items(old)).pods[0].constraints.unevaluated == ("resourceClaims",)


def test_a_saved_placement_holds_its_devices(tmp_path):
    pods = [claiming(pod("x", cpu=1), "gpu"), claiming(pod("y", cpu=1), claim="c")]
    objects = [node(), nrt(), *classes(), *slices(), template(), claim("c"), *pods]
    (source := tmp_path / "in.json").write_text(json.dumps(objects))
    saved = tmp_path / "out.json"
    assert invoke("place", source, "--save", saved).exit_code == 0
    after = parse_cluster(items(saved.read_bytes()))
    assert {key for _, key in node_views(after)[0].dra.held} == {"default/x", "default/y"}
    assert not after.warnings
