"""Objects that a real API server accepts."""

from tests import cluster_files

GPU = cluster_files.GPU
nrt = cluster_files.nrt


def node(name, cpu=15, gpus=0, labels=None):
    """Agrees with `nrt`: two NUMA nodes of 8 CPUs, the first CPU reserved."""
    capacity = {"cpu": str(cpu), "memory": "64Gi", "pods": "110"}
    capacity |= {GPU: str(gpus)} if gpus else {}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name} | (labels or {})},
        "status": {"capacity": capacity},
    }


def container(cpu, gpus=0, memory="1Gi", name="app"):
    return cluster_files.container(cpu, gpus, memory, name) | {"image": "example.com/app:1"}


def pod(name, cpu=4, gpus=0, memory="1Gi", labels=None, **spec):
    """A Guaranteed pod for our scheduler. `spec` overrides any field of its spec."""
    usual = {
        "schedulerName": "numawise",
        "terminationGracePeriodSeconds": 1,
        "containers": [container(cpu, gpus, memory)],
    }
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": usual | spec}


def deployment(name, replicas=1, **options):
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": pod(name, **options)["spec"],
    }
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def devices(*per_numa_node, resource=GPU):
    """What the mock device plugin offers: so many devices on NUMA node 0, 1..."""
    return [
        {
            "resourceName": resource,
            "deviceIds": [f"dev-{numa}-{n}" for n in range(count)],
            "topology": {"nodes": [{"ID": numa}]},
        }
        for numa, count in enumerate(per_numa_node)
        if count
    ]
