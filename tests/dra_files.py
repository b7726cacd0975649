"""DRA objects that a real API server accepts, shaped as real drivers write them."""

API = "resource.k8s.io/v1"
GPUS, NICS = "gpu.nvidia.com", "dra.net"
NUMA, ROOT = "resource.kubernetes.io/numaNode", "resource.kubernetes.io/pcieRoot"


def device(name, numa=None, root=None, **more):
    """Attributes are given as plain values."""
    values = {NUMA: numa, ROOT: root} | more
    kinds = {int: "int", bool: "bool", str: "string"}
    attributes = {k: {kinds[type(v)]: v} for k, v in values.items() if v is not None}
    return {"name": name, "attributes": attributes}


def resource_slice(node, driver, devices, generation=1):
    pool = {"name": node, "generation": generation, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": list(devices)}
    metadata = {"name": f"{node}-{driver}"}
    return {"apiVersion": API, "kind": "ResourceSlice", "metadata": metadata, "spec": spec}


def slices(node="a", gpus=(4, 4), nics=(2, 2)):
    """So many of each on NUMA node 0, 1... A NIC shares a PCIe root with two GPUs."""

    def devices(kind, counts, per_root):
        places = [(numa, n // per_root) for numa, count in enumerate(counts) for n in range(count)]
        for number, (numa, root) in enumerate(places):
            yield device(f"{kind}-{number}", numa, f"pci0000:{numa}{root}")

    both = (GPUS, devices("gpu", gpus, 2), gpus), (NICS, devices("nic", nics, 1), nics)
    return [resource_slice(node, driver, own) for driver, own, counts in both if any(counts)]


def device_class(name=GPUS, *selectors, **spec):
    """By default, the class of all devices of the driver of that name."""
    listed = [{"cel": {"expression": one}} for one in selectors or [f"device.driver == '{name}'"]]
    spec = {"selectors": listed} | spec
    return {"apiVersion": API, "kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}


def classes():
    return [device_class(GPUS), device_class(NICS)]


def request(name="gpu", count=1, *selectors, of=GPUS, **more):
    exactly = {"deviceClassName": of, "allocationMode": "ExactCount", "count": count} | more
    exactly |= {"selectors": [{"cel": {"expression": s}} for s in selectors]} if selectors else {}
    return {"name": name, "exactly": exactly}


def _spec(requests, match):
    constraints = {"constraints": [{"matchAttribute": match}]} if match else {}
    return {"devices": {"requests": list(requests) or [request()], **constraints}}


def template(name="gpu", *requests, match=None):
    spec = {"spec": _spec(requests, match)}
    metadata = {"name": name, "namespace": "default"}
    return {"apiVersion": API, "kind": "ResourceClaimTemplate", "metadata": metadata, "spec": spec}


def claim(name, *requests, match=None):
    metadata, spec = {"name": name, "namespace": "default"}, _spec(requests, match)
    return {"apiVersion": API, "kind": "ResourceClaim", "metadata": metadata, "spec": spec}


def allocated(claim, node, *devices, driver=GPUS, pods=()):
    """The claim with these devices for its first request, reserved for these pods."""
    first = claim["spec"]["devices"]["requests"][0]["name"]
    results = [{"request": first, "driver": driver, "pool": node, "device": d} for d in devices]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}
    users = [
        {"resource": "pods", "name": one["name"], "uid": one.get("uid", "")}
        for one in (pod["metadata"] for pod in pods)
    ]
    return claim | {"status": {"allocation": allocation, "reservedFor": users}}


def claiming(pod, template=None, *, claim=None, name="devices"):
    """The pod with one more claim, which its first container uses."""
    source = {"resourceClaimName": claim} if claim else {"resourceClaimTemplateName": template}
    spec, (first, *rest) = pod["spec"], pod["spec"]["containers"]
    resources = first.get("resources", {})
    first = first | {
        "resources": resources | {"claims": [*resources.get("claims", []), {"name": name}]}
    }
    claims = [*spec.get("resourceClaims", []), {"name": name} | source]
    return pod | {"spec": spec | {"containers": [first, *rest], "resourceClaims": claims}}


def taint_rule(effect="NoSchedule", **selector):
    spec = {"deviceSelector": selector, "taint": {"key": "example.com/ill", "effect": effect}}
    head = {"apiVersion": "resource.k8s.io/v1beta2", "kind": "DeviceTaintRule"}
    return head | {"metadata": {"name": "ill"}, "spec": spec}
