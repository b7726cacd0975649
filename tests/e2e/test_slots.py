"""GPU slots on a real kubelet and API server. The tests choose nodes and devices themselves."""

from numawise.admission.engine import admit
from numawise.formats.objects.kinds import LEASES
from numawise.formats.objects.pods import parse_pod
from numawise.model.dra import GPU_SLOTS, SLOT
from oracle.cluster import wait_for
from tests import dra_files
from tests.dra_files import NICS, claiming, request, template
from tests.e2e import dra, slots
from tests.e2e.kubelets import allow_restart, rejections
from tests.e2e.objects import pod
from tests.e2e.scheduling import real_numa_nodes, wait_running
from tests.e2e.slots import dry_run, slots_of, wait_free

OPT_IN = "numawise.io/schedule"


def create(cluster, name, **spec):
    cluster.create(dra_files.claim(name))
    return cluster.create(claiming(pod(name, cpu=2, **spec), claim=name))


def give(cluster, node, one, gpu):
    name = one["metadata"]["name"]
    status = dra_files.allocated(dra_files.claim(name), node.name, gpu, pods=[one])["status"]
    path = f"{dra.GROUP}/namespaces/default/resourceclaims/{name}/status"
    cluster.request("PATCH", path, {"status": status})
    binding = {"metadata": {"name": name}, "target": {"name": node.name}}
    cluster.request("POST", f"namespaces/default/pods/{name}/binding", binding)


def label(cluster, value):
    cluster.request("PATCH", "namespaces/default", {"metadata": {"labels": {OPT_IN: value}}})


def check_webhook(cluster, services):
    plain = claiming(pod("p", schedulerName="default-scheduler"), "gpu")
    assert slots_of(dry_run(cluster, plain)) == 0
    label(cluster, "true")
    services.cleanup.callback(label, cluster, None)
    wait_for("an opted-in pod to get its slot", lambda: slots_of(dry_run(cluster, plain)) == 1)
    label(cluster, None)
    cluster.create(template("mixed", request(count=2), request("nic", of=NICS)))
    stored = dry_run(cluster, claiming(pod("p"), "mixed"))
    assert (slots_of(stored), stored["status"]["qosClass"]) == (2, "Guaranteed")
    cluster.create(template("wide", request(count=5)))
    declining = claiming(pod("p"), "gpu")
    declining["metadata"]["annotations"] = {GPU_SLOTS: "false"}
    for one in claiming(pod("p"), "wide"), claiming(pod("p"), "absent"), declining:
        assert slots_of(dry_run(cluster, one)) == 0
    wait_for("the label to go", lambda: not slots_of(dry_run(cluster, plain)))


def test_slots_steer_pods_and_survive_restarts(cluster, kubelets, services):
    node, agent = slots.start_node(cluster, kubelets, services)
    opting_in = "scheduler.optIn.enabled=true", "scheduler.optIn.method=webhook"
    services.scheduler(*slots.webhook_flags(cluster, services, *opting_in))
    slots.wait_adding(cluster)
    check_webhook(cluster, services)

    wait_free(cluster, node, 4, 4)
    state, predicted = slots.reported(cluster, node), []
    for number in range(8):
        one = create(cluster, f"p{number}")
        decision = admit(state, parse_pod(one))
        state, [slot] = decision.state, decision.placement.devices
        predicted.append(str(slot.numa))
        give(cluster, node, one, f"gpu-{number}")
        wait_for("its admission", lambda one=one: node.runtime.has_sandbox(one["metadata"]["uid"]))
    landed = [real_numa_nodes(node, wait_running(cluster, f"p{n}")) for n in range(8)]
    assert landed == predicted == list("00001111")

    for name in "p0", "p7":
        cluster.delete_pod(name)
    wait_for("both to go", lambda: len(cluster.pods()) == 6)
    wait_free(cluster, node, 1, 1)
    give(cluster, node, create(cluster, "slotless", schedulerName="default-scheduler"), "gpu-0")
    wait_free(cluster, node, 0, 1)

    socket = node.state_dir / "device-plugins/numawise-gpu-slots.sock"
    assert agent.stop() == 0
    assert not socket.exists()
    assert not cluster.request("GET", LEASES.path("numawise", node.name))["spec"]["holderIdentity"]
    agent.start()
    wait_free(cluster, node, 0, 1)
    [withdrawn] = slots.reported(cluster, node).setup.unhealthy_devices
    assert (withdrawn.resource, list(withdrawn.numa)) == (SLOT, [0])

    changes = agent.output().count("GPU slots changed")
    allow_restart(node)
    node.stop()
    wait_for("the kubelet to end", lambda: "cannot serve GPU slots" in agent.output())
    node.launch()
    wait_for("its slices to go", lambda: not cluster.items(f"{dra.GROUP}/resourceslices"))
    wait_free(cluster, node, 0, 1)
    assert agent.output().count("GPU slots changed") == changes
    cluster.create_all(dra_files.slices(node.name))
    slots.wait_allocatable(cluster, node, 7)
    slots.wait_adding(cluster)
    give(cluster, node, create(cluster, "last"), "gpu-7")
    assert real_numa_nodes(node, wait_running(cluster, "last")) == "1"
    assert {one["status"]["phase"] for one in cluster.pods().values()} == {"Running"}
    assert rejections(node) == 0
