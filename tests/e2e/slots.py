"""GPU slots on the rig: a node that serves them, and the chart's webhook that adds them.

node, agent = slots.start_node(cluster, kubelets, services)
scheduler = services.scheduler(*slots.webhook_flags(cluster, services))
slots.wait_adding(cluster)
"""

import base64
import subprocess

from deploy.generate import STEPS, render
from numawise.formats.objects.kinds import NODE_TOPOLOGIES
from numawise.formats.reports.node_topology import decode_node_topology
from numawise.model.dra import SLOT
from oracle.cluster import wait_for
from tests import dra_files
from tests.e2e import dra
from tests.e2e.control_plane import manifests
from tests.e2e.objects import pod

NAME = "numawise-opt-in"


def start_node(cluster, kubelets, services, *flags, gpus=(4, 4), nics=(2, 2), **config):
    """A real kubelet with mock drivers and our agent, once it has its slots. Also returns that.

    The classes and the template `gpu` are made with the first node.
    """
    if not cluster.items(f"{dra.GROUP}/deviceclasses"):
        cluster.install()
        cluster.apply(manifests("rbac", "--choose-devices"))
        cluster.create_all([*dra_files.classes(), dra_files.template()])
    node = kubelets.start("plain-2s", **config)
    published = dra_files.slices(node.name, gpus, nics)
    dra.start_drivers(kubelets.cleanup, cluster, node.state_dir, published)
    agent = services.agent(node, "--gpu-slots", *flags)
    wait_allocatable(cluster, node, sum(gpus))
    return node, agent


def wait_allocatable(cluster, node, count):
    def allocatable():
        return cluster.request("GET", f"nodes/{node.name}")["status"]["allocatable"].get(SLOT)

    wait_for(f"{count} slots", lambda: allocatable() == str(count))


def reported(cluster, node):
    """The node's state, as its agent has published it."""
    return decode_node_topology(cluster.request("GET", NODE_TOPOLOGIES.path(name=node.name))).state


def wait_free(cluster, node, *counts):
    """Wait until the report has so many free slots on NUMA node 0, 1..."""

    def free():
        slots = reported(cluster, node).free_devices(SLOT)
        return tuple(sum(numa in one.numa for one in slots) for numa in range(len(counts)))

    wait_for(f"{counts} free slots", lambda: free() == counts)


def webhook_flags(cluster, services, *values):
    """Make the chart's objects for the webhook, and return the scheduler's flags for it."""
    made = render(STEPS["schedule"], "dra.chooseDevices=true", *values)
    stored, cleanup = {}, services.cleanup
    for one in made:
        if one["metadata"]["name"] == NAME:
            stored[one["kind"]] = cluster.create(one)
            cleanup.callback(cluster.request, "DELETE", f"{cluster.collection(one)}/{NAME}")
    for name, content in stored["Secret"]["data"].items():
        (services.folder / name).write_bytes(base64.b64decode(content))
    # No kube-proxy runs, so this network namespace takes the Service's address itself.
    address, [port] = (stored["Service"]["spec"][key] for key in ("clusterIP", "ports"))
    subprocess.run(["ip", "address", "add", address, "dev", "lo"], check=True)
    cleanup.callback(subprocess.run, ["ip", "address", "del", f"{address}/32", "dev", "lo"])
    pods = (one["spec"]["template"]["spec"] for one in made if one["kind"] == "Deployment")
    return [
        flag.replace("/etc/webhook", str(services.folder)).replace(
            f"=:{port['targetPort']}", f"={address}:{port['port']}"
        )
        for one in pods
        for flag in one["containers"][0]["args"]
        if flag.startswith(("--webhook", "--gpu-slots"))
    ]


def slots_of(one):
    limits = (own["resources"].get("limits", {}) for own in one["spec"]["containers"])
    return sum(int(own.get(SLOT, 0)) for own in limits)


def dry_run(cluster, one, namespace="default"):
    return cluster.request("POST", f"namespaces/{namespace}/pods?dryRun=All", one)


def wait_adding(cluster):
    probe = dra_files.claiming(pod("probe"), "gpu")
    wait_for("the webhook to add slots", lambda: slots_of(dry_run(cluster, probe)))
