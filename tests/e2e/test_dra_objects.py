"""The DRA readers beside a real API server."""

import json

from numawise.cluster.dra.inventory import DraObject
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.items import objects_in
from numawise.formats.objects.kinds import Purpose
from numawise.kube.live import live_objects
from numawise.model.dra import Claim, ClaimTemplate, Slice
from tests.dra_files import NUMA, claim, classes, request, slices, template

RECIPE = "deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates"


def test_manifests_read_as_the_api_server_stores_them(cluster):
    pair = request("gpu", 2, "device.driver != ''"), request("other")
    given = [*classes(), *slices("a"), *slices("b"), template(), claim("c", *pair, match=NUMA)]
    cluster.create_all(given)
    cluster.add_node("a")

    def read(text):
        return parse_cluster(objects_in("in.json", text.encode()))

    def essence(found):
        specs = (one.spec for one in found.others if isinstance(one, Claim | ClaimTemplate))
        return {*found.all(Slice), *specs}

    kubeconfig = str(cluster.admin_kubeconfig)
    live = parse_cluster(live_objects(kubeconfig))
    saved = read(cluster.kubectl("get", RECIPE, "-A", "-o", "json"))
    assert {one for one in live.others if isinstance(one, DraObject)} == set(saved.others)
    assert essence(live) == essence(read(json.dumps(given))) and len(essence(live)) == 6

    own = parse_cluster(live_objects(kubeconfig, purpose=Purpose.AUDIT, node="a"))
    assert [one.node for one in own.all(Slice)] == ["a", "a"] and len(own.all(Claim)) == 1
