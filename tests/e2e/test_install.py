"""The chart on the real API server, and its pods on a real kubelet and containerd."""

import asyncio
import json
from types import SimpleNamespace

from deploy.generate import PLAIN, STEPS
from numawise.formats.objects.kinds import LEASES, NODE_TOPOLOGIES
from numawise.kube.client import ApiError, connect_with
from numawise.kube.credentials import Credentials, Trust
from numawise.kube.eviction import evict
from numawise.model.cluster import MANAGED_BY
from oracle.cluster import wait_for
from tests.e2e import objects
from tests.e2e.managed import guaranteed, qos_pod
from tests.e2e.real_node import STATE_DIR
from tests.e2e.release import GUARDED_KUBELET, NAMESPACE, PODS
from tests.paths import ROOT

AGENT, MONITOR = "numawise-agent", "numawise-monitor"
SHADOW, SCHEDULER = "numawise-shadow", "numawise-scheduler"
KINDS = (
    "serviceaccounts,configmaps,secrets,daemonsets,deployments,poddisruptionbudgets,leases,roles,"
    "rolebindings,clusterroles,clusterrolebindings,customresourcedefinitions,"
    "validatingadmissionpolicies,validatingadmissionpolicybindings,resourcequotas,flowschemas,"
    "services,mutatingwebhookconfigurations"
)


def inventory(cluster):
    found = json.loads(cluster.kubectl("get", KINDS, "--all-namespaces", "-o", "json"))["items"]
    names = {(o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]) for o in found}
    return {name for name in names if not name[2].startswith("apiserver-")}  # its own Lease


def test_from_observing_to_colocating_and_out_again(cluster, release, real_node):
    node = real_node(**GUARDED_KUBELET)
    wait_for("the kubelet's Lease", lambda: cluster.items(LEASES.path("kube-node-lease")))
    before = inventory(cluster)

    def report():
        return cluster.request("GET", NODE_TOPOLOGIES.path(name=node.name))

    release.install(f"agent.kubeletPort={node.config['port']}")
    assert set(release.templates()) == {AGENT, MONITOR}
    release.run(node, AGENT, MONITOR)
    assert "managed" not in report()["spec"]
    inside = "cd /host/kubelet; find pods plugins -mindepth 1; ls cpu_manager_state"
    agent = node.running(AGENT, "agent")
    assert node.containerd.exec(agent, inside) == "cpu_manager_state\n"

    release.upgrade(
        "shadow.enabled=true,scheduler.enabled=true,colocation.enabled=true",
        "reports.nodeResourceTopology=true,reports.customNodeResource=true",
        "scheduler.optIn.enabled=true,scheduler.optIn.method=webhook",
    )
    release.run(node, AGENT, SHADOW, SCHEDULER)
    assert node.containerd.exec(node.running(AGENT, "agent"), inside) == "cpu_manager_state\n"
    assert release.pod(AGENT)["status"]["qosClass"] == "Burstable"
    cluster.create(qos_pod("db", "dedicated", guaranteed(1), schedulerName="numawise"))
    db = node.running("db")
    assert node.containerd.cgroup(db).cpus.isdecimal()
    wait_for("an offer", lambda: report()["status"].get("headroom"))
    release.upgrade(
        "manage.release=true,shadow.enabled=false,scheduler.enabled=false",
        "scheduler.optIn.enabled=false",
    )
    release.run(node, AGENT)
    assert not node.containerd.cgroup(db).cpus.isdecimal()
    assert not list(node.host.path(STATE_DIR).iterdir())
    assert "managed" not in report()["spec"]

    release.helm("uninstall", "numawise")
    release.stop(AGENT, MONITOR, SHADOW, SCHEDULER)
    written = "leases,noderesourcetopologies,customnoderesources"
    ours = "--selector=app.kubernetes.io/managed-by=numawise"
    assert len(cluster.kubectl("delete", written, "-A", ours).splitlines()) == 3
    assert inventory(cluster) == before


def test_an_agent_is_kept_to_its_own_node(cluster, release):
    release.install("colocation.enabled=true,reports.nodeResourceTopology=true")
    for name in ("a", "b"):
        cluster.add_node(name)
    pods = {n: cluster.create(objects.pod(n, nodeName=n[0])) for n in ("a-1", "a-2", "b-1")}
    spec = release.templates()[AGENT]["spec"] | {"nodeName": "a"}
    cluster.request("POST", PODS, {"metadata": {"name": AGENT}, "spec": spec})
    bound = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": AGENT}}}
    path = f"namespaces/{NAMESPACE}/serviceaccounts/{AGENT}/token"
    on_a = cluster.request("POST", path, bound)["status"]["token"]
    on_none = cluster.token_for(AGENT, NAMESPACE)
    sample = json.loads((ROOT / "tests/formats/samples/node-topology-1.json").read_text())

    def refusal(token, act):
        async def credentials():
            return Credentials(cluster.url, f"Bearer {token}", Trust(cluster.cert.read_text()))

        async def attempt():
            async with connect_with(credentials) as api:
                try:
                    await act(api)
                except ApiError as error:
                    return str(error)
            return ""

        return asyncio.run(attempt())

    def write(document, name, method="POST", **metadata):
        document = document | {"metadata": {"name": name, **metadata}}
        path = cluster.collection(document) + (f"/{name}" if method == "PUT" else "")
        return lambda api: api.request(method, path, document, params={"dryRun": "All"})

    def evicting(name, labels=MANAGED_BY, dry_run=True):
        pod = SimpleNamespace(**pods[name]["metadata"])
        return lambda api: evict(api, pod, dry_run=dry_run, labels=labels)

    # The policies take effect together, a moment after they are stored.
    wait_for("the policies", lambda: "only the pods of its own" in refusal(on_a, evicting("b-1")))
    assert "needs the label" in refusal(on_a, evicting("b-1", labels=None))
    assert "only the pods of its own" in refusal(on_none, evicting("a-1"))
    assert refusal(on_a, evicting("a-1", dry_run=False)) == ""
    assert refusal(cluster.token, evicting("b-1", labels=None)) == ""
    leaving = {n for n, pod in cluster.pods().items() if "deletionTimestamp" in pod["metadata"]}
    assert leaving == {"a-1"}

    lease = {"apiVersion": LEASES.api_version, "kind": LEASES.kind}
    for document, where in (
        (sample, {}),
        (objects.nrt("a"), {}),
        (lease, {"namespace": NAMESPACE}),
    ):
        assert refusal(on_a, write(document, "a", **where)) == ""
        assert "agent of a may write only" in refusal(on_a, write(document, "b", **where))
    for name, allowed in (("a", True), ("b", False)):
        about = {"apiVersion": "v1", "kind": "Node", "name": name}
        event = {"apiVersion": "v1", "kind": "Event", "involvedObject": about}
        answer = refusal(on_a, write(event, "e", namespace="default"))
        assert answer == "" if allowed else "no event on another Node" in answer
    assert "must be that of a pod" in refusal(on_none, write(sample, "a"))
    version = cluster.create(sample | {"metadata": {"name": "b"}})["metadata"]["resourceVersion"]
    replacing = write(sample, "b", "PUT", resourceVersion=version)
    assert "agent of a may write only" in refusal(on_a, replacing)


def test_the_api_server_takes_the_plain_manifests(cluster):
    if not cluster.request("GET", "namespaces/numawise"):
        cluster.request("POST", "namespaces", {"metadata": {"name": "numawise"}})
    files = [f"--filename={PLAIN / step}.yaml" for step in ("observe", *STEPS)]
    accepted = cluster.kubectl("apply", "--dry-run=server", "-o", "name", *files).split()
    assert {f"daemonset.apps/{AGENT}", f"deployment.apps/{SCHEDULER}"} <= set(accepted)
