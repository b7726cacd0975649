"""Pods with rules, and the objects that the rules refer to."""

from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.pod_constraints import REQUIRED
from tests.cluster_files import items, node, nrt

ZONE = "topology.kubernetes.io/zone"
WEB = {"matchLabels": {"app": "web"}}
ZONED = [one for name in "ab" for one in (node(name, labels={ZONE: f"z{name}"}), nrt(name))]


def read(*objects, live=False):
    return parse_cluster(items(*objects, live=live))


def term(**more):
    return {"topologyKey": ZONE, "labelSelector": WEB} | more


def apart(*terms):
    return {"affinity": {"podAntiAffinity": {REQUIRED: list(terms)}}}


def near(*terms):
    return {"affinity": {"podAffinity": {REQUIRED: list(terms)}}}


def spread(**more):
    usual = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [term() | usual | more]}


def claiming(*names):
    return {"volumes": [{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in names]}


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def volume(name="pv", zone="za"):
    needs = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    spec = {"nodeAffinity": {"required": {"nodeSelectorTerms": [needs]}}}
    return {"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}


def volume_claim(name="data", volume="pv", phase="Bound", mode="ReadWriteOnce", **metadata):
    return {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, **metadata},
        "spec": {"volumeName": volume, "accessModes": [mode], "volumeMode": "Filesystem"},
        "status": {"phase": phase},
    }
