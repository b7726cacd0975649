"""Our scheduler's choice of claimed devices, with real kubelets and mock drivers."""

import math
import os
import random
import time
from collections import Counter

from oracle.cluster import wait_for
from tests import dra_files
from tests.dra_files import GPUS, NICS, ROOT, claiming, request, template
from tests.e2e import dra, slots
from tests.e2e.control_plane import manifests
from tests.e2e.kubelets import rejections
from tests.e2e.managed_kubelet import given_numa, managed_kubelet
from tests.e2e.objects import GPU, nrt, pod
from tests.e2e.scheduling import (
    node_of,
    prediction,
    real_numa_nodes,
    wait_bound,
    wait_refused,
    wait_running,
)
from tests.e2e.test_gangs import forbid_binding, member

CHURN_SECONDS = float(os.environ.get("NUMAWISE_DRA_CHURN_SECONDS", "25"))
STOCK = {"schedulerName": "default-scheduler"}


def start_choosing(cluster, services):
    scheduler = services.scheduler("--choose-devices", *slots.webhook_flags(cluster, services))
    stock = services.kube_scheduler(scheduler)
    slots.wait_adding(cluster)
    return scheduler, stock


def is_aligned(cluster, node, one):
    return {real_numa_nodes(node, one)} == set(map(str, dra.numa_of_devices(cluster, one)))


def run_all(cluster, pods):
    names = [one["metadata"]["name"] for one in cluster.create_all(pods)]
    return [wait_running(cluster, name) for name in names]


def burst(cluster, node, **spec):
    """How many of eight 1-GPU pods have their GPU beside their CPUs."""
    pods = run_all(cluster, [claiming(pod(f"p{n}", cpu=2, **spec), "gpu") for n in range(8)])
    aligned = sum(is_aligned(cluster, node, one) for one in pods)
    empty(cluster)
    return aligned


def allocated(cluster):
    return [one["metadata"]["name"] for one in cluster.items(dra.CLAIMS) if dra.results(one)]


def empty(cluster):
    for name in cluster.pods():
        cluster.delete_pod(name)
    wait_for("the pods to go", lambda: not cluster.pods())
    wait_for("their claims to be freed", lambda: not allocated(cluster))


def required(one):
    one["metadata"].setdefault("annotations", {})["numawise.io/alignment"] = "required"
    return one


def test_devices_are_chosen_beside_the_cpus(cluster, kubelets, services):
    node, _ = slots.start_node(cluster, kubelets, services)
    services.controllers(*dra.CONTROLLERS)
    services.default_scheduler()
    scheduler, _ = start_choosing(cluster, services)
    ours = burst(cluster, node)
    stock = burst(cluster, node, **STOCK)
    print(f"aligned: {ours} of 8, and {stock} of 8 under the stock scheduler")
    assert (ours, stock) == (8, 4)

    # A gang of unlike members. Each has a NIC on the PCIe root of its GPUs, and its settings.
    setting = {"opaque": {"driver": GPUS, "parameters": {"from": "class"}}}
    cluster.patch(dra_files.device_class(GPUS, config=[setting]))
    for count in 1, 2:
        both = template(f"rail-{count}", request(count=count), request("nic", of=NICS))
        both["spec"]["spec"]["devices"]["config"] = [setting | {"requests": ["gpu"]}]
        cluster.create(both)
    slots.wait_free(cluster, node, 4, 4)
    gang = [claiming(required(member("g", n, 4, cpu=2 + n)), "rail-2") for n in range(4)]
    for one in run_all(cluster, gang):
        assert is_aligned(cluster, node, one)
        assert len({own[ROOT]["string"] for own in dra.devices_of(cluster, one).values()}) == 1
    config = cluster.items(dra.CLAIMS)[0]["status"]["allocation"]["devices"]["config"]
    assert config == [
        setting | {"source": s, "requests": ["gpu"]} for s in ("FromClass", "FromClaim")
    ]
    empty(cluster)

    # The kubelet would pin on NUMA 0, which has GPUs left but no NIC.
    slots.wait_free(cluster, node, 4, 4)
    run_all(cluster, [claiming(pod(f"first-{n}", cpu=2), "rail-1") for n in range(2)])
    cluster.create(claiming(required(pod("strict", cpu=2)), "rail-1"))
    wait_refused(cluster, "strict", "NotAligned: not now")
    assert len(allocated(cluster)) == 2
    cluster.delete_pod("first-0")
    assert is_aligned(cluster, node, wait_running(cluster, "strict"))
    assert (
        rejections(node) == 0 == scheduler.metric("numawise_predictions_total", result="mismatch")
    )
    assert scheduler.metric("numawise_claims_total", result="allocated") >= 8 + 4 + 3
    empty(cluster)  # the rig cannot patch the finalizer off a claim with parameters
    wait_for("the claims to go", lambda: not cluster.items(dra.CLAIMS))


def test_a_managed_node_pins_beside_the_devices_that_we_choose(cluster, kubelets, services):
    node = managed_kubelet(kubelets, services)
    cluster.apply(manifests("rbac", "--choose-devices"))
    dra.start_drivers(kubelets.cleanup, cluster, node.state_dir, dra_files.slices(node.name))
    cluster.create_all([*dra_files.classes(), template()])
    services.controllers(*dra.CONTROLLERS)
    services.kube_scheduler(services.scheduler("--choose-devices"))
    pods = [claiming(required(pod(f"p{n}", cpu=2)), "gpu") for n in range(8)]
    for one in run_all(cluster, pods):
        numa = dra.numa_of_devices(cluster, one)
        assert given_numa(node, one) == (numa, numa) and numa == {int(prediction(one))}


def made_up(cluster, count, gpus=lambda _: (4, 4)):
    names = [f"n{number:03}" for number in range(count)]
    for number, name in enumerate(names):
        cluster.add_node(name, labels={"rack": str(number % 7)})
        cluster.create(nrt(name))
    published = (dra_files.slices(name, gpus(number), ()) for number, name in enumerate(names))
    cluster.create_all([one for own in published for one in own])
    return names


def test_a_crash_between_the_claim_and_the_binding_leaks_nothing(cluster, other_crds, services):
    cluster.install()
    cluster.apply(manifests("rbac", "--choose-devices"))
    made_up(cluster, 1, lambda _: (2, 2))
    cluster.create_all([*dra_files.classes(), *map(dra_files.claim, "abcd")])
    services.controllers(*dra.CONTROLLERS)
    allow_binding = forbid_binding(cluster, "refused")
    scheduler = services.scheduler("--choose-devices")
    stock = services.kube_scheduler(scheduler)
    # kube-scheduler gives up its hold on the claim after a failed binding, so only we can free it.
    cluster.create(claiming(pod("refused"), claim="a"))
    wait_for(
        "a failed binding", lambda: scheduler.metric("numawise_bindings_total", result="failed")
    )
    # This one is never brought back by kube-scheduler, which does not know it.
    gated = cluster.create(
        claiming(pod("cut-off", schedulingGates=[{"name": "a.io/b"}]), claim="b")
    )
    scheduler.http("/filter", dra.filter_request(gated, "n000"))
    scheduler.kill()
    assert allocated(cluster) == ["a", "b"]
    for name in "refused", "cut-off":
        cluster.delete_pod(name)
    wait_for("Kubernetes to free one", lambda: allocated(cluster) == ["a"])
    scheduler.start()
    allow_binding()

    # Both get devices. Only kube-scheduler then sees that they want one port, and does not ask us.
    stock.pause()
    for name in "cd":
        one = claiming(pod(name, cpu=1), claim=name)
        one["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
        cluster.create(one)
    stock.resume()
    wait_refused(cluster, "d", "free ports")
    assert scheduler.metric("numawise_claims_total", result="allocated") == 2
    wait_for("us to free the others", lambda: allocated(cluster) == ["c"], 60)


def test_unequal_nodes_are_filled_whoever_allocates(cluster, other_crds, services):
    """Some claims are ours, some are left to kube-scheduler, and some are extended resources."""
    cluster.install()
    cluster.apply(manifests("rbac", "--choose-devices"))
    sizes = [(1 + n % 2, n % 3 // 2) if n % 10 else (0, 0) for n in range(125)]
    made_up(cluster, len(sizes), sizes.__getitem__)
    either = {"name": "gpu", "firstAvailable": [{"name": "any", "deviceClassName": GPUS}]}
    served = dra_files.device_class(GPUS, extendedResourceName=GPU)
    cluster.create_all([served, template(), template("either", either)])
    services.controllers(*dra.CONTROLLERS)
    scheduler = services.scheduler("--choose-devices")
    services.kube_scheduler(scheduler, flags=["--feature-gates=DRAExtendedResource=true"])
    total = sum(map(sum, sizes))

    def one_gpu(number):
        options = {"cpu": 1 + number % 2, "memory": f"{100 + number}Mi"}
        if number % 12 == 5:
            return pod(f"p{number}", gpus=1, **options)
        return claiming(pod(f"p{number}", **options), "either" if number % 12 == 9 else "gpu")

    with dra.Witness(cluster) as witness:
        cluster.create_all(map(one_gpu, range(total + 5)))

        def bound():
            return [one for one in cluster.pods().values() if node_of(one)]

        wait_for("every GPU to be used", lambda: len(bound()) >= total, 180)
        leaving = [one["metadata"]["name"] for one in bound()[:5]]
        for name in leaving:
            cluster.delete_pod(name, at_once=True)
        wait_for("the rest to be bound", lambda: len(bound()) == len(cluster.pods()) == total)
    assert not witness.held_twice and len(allocated(cluster)) == total
    assert scheduler.metric("numawise_claims_total", result="allocated") > 0.75 * total


def test_soft_affinity_picks_the_node_and_we_the_devices(cluster, other_crds, services):
    cluster.install()
    cluster.apply(manifests("rbac", "--choose-devices"))
    made_up(cluster, 4)
    cluster.create_all([*dra_files.classes(), *map(dra_files.claim, "23")])
    services.kube_scheduler(services.scheduler("--choose-devices"))
    for rack, cpu in ("2", 8), ("3", 1):  # only NUMA 1 has 8 CPUs
        wish = {"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]}
        soft = {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": wish}]
        }
        cluster.create(claiming(pod(rack, cpu=cpu, affinity={"nodeAffinity": soft}), claim=rack))
        one = wait_bound(cluster, rack)
        assert node_of(one) == f"n00{rack}"
        assert dra.numa_of_devices(cluster, one) == {int(prediction(one))}


def test_a_device_that_another_scheduler_gave_out_is_not_used(cluster, other_crds, services):
    """Without --choose-devices. The other scheduler is played by writes of our own."""
    made_up(cluster, 2, lambda _: (2, 0))
    cluster.create_all(dra_files.classes())
    services.controllers(*dra.CONTROLLERS)
    scheduler = services.scheduler()

    def given(name, gpu, **spec):
        claim = cluster.create(dra_files.claim(name))
        status = dra_files.allocated(claim, "n000", gpu)["status"]
        cluster.request("PATCH", f"{cluster.collection(claim)}/{name}/status", {"status": status})
        cluster.create(claiming(pod(name, cpu=1, **spec), claim=name))

    given("theirs", "gpu-0", nodeName="n000", **STOCK)
    given("ours", "gpu-0")
    services.kube_scheduler(scheduler)
    one = wait_bound(cluster, "ours")
    assert node_of(one) == "n001" and not dra.held_twice(cluster.items(dra.CLAIMS))
    given("beside", "gpu-1")
    assert node_of(wait_bound(cluster, "beside")) == "n000"

    def warnings():
        return [e["message"] for e in cluster.items("events") if e["reason"] == "RivalSchedulers"]

    assert "default-scheduler and numawise" in wait_for("a warning", warnings)[0]


class Churn:
    """Pods of 1, 2 and 4 GPUs that come, run for a moment and go. A few are always waiting."""

    def __init__(self, cluster, nodes, shapes):
        self.cluster, self.nodes, self.shapes = cluster, {one.name: one for one in nodes}, shapes
        self.chance, self.counts, self.ends, self.aligned = random.Random(17), {}, {}, Counter()

    def feed(self):
        chance, waiting, name = self.chance, self.step(), f"p{len(self.counts)}"
        if len(waiting) >= 4:
            return chance.random() < 0.03 and self.cluster.delete_pod(chance.choice(waiting))
        self.counts[name] = count = chance.choice((1, 1, 2, 2, 4))
        one = pod(name, cpu=chance.randint(1, 3) * count)
        if chance.random() < 0.3:  # such a claim outlives its pod
            self.cluster.create(dra_files.claim(name, request(count=count)))
            return self.cluster.create(claiming(one, claim=name))
        return self.cluster.create(claiming(one, f"gpus-{count}"))

    def step(self, ending=True):
        """Returns the names of the waiting pods."""
        pods = self.cluster.pods()
        for name, one in pods.items():
            assert one["status"]["phase"] != "Failed", one["status"]
            if name not in self.ends and one["status"]["phase"] == "Running":
                self.ends[name] = time.monotonic() + self.chance.uniform(0, 3)
                if slots.slots_of(one):  # it has none if it came while the webhook was down
                    self.aligned[is_aligned(self.cluster, self.nodes[node_of(one)], one)] += 1
            elif ending and self.ends.get(name, math.inf) < time.monotonic():
                self.ends[name] = math.inf
                self.cluster.delete_pod(name)
        return [name for name, one in pods.items() if not node_of(one)]

    def fitting(self):
        """The waiting pods for which a NUMA node has the GPUs. Those leave it enough CPUs."""
        free = {name: list(shape) for name, shape in zip(self.nodes, self.shapes, strict=True)}
        for one in filter(node_of, self.cluster.pods().values()):
            for own in dra.devices_of(self.cluster, one).values():
                free[node_of(one)][own[dra_files.NUMA]["int"]] -= 1
        most = max(map(max, free.values()))
        return [name for name in self.step(ending=False) if self.counts[name] <= most]


def test_churn_with_the_scheduler_killed_at_random(cluster, kubelets, services):
    shapes = (4, 4), (4, 2)
    nodes = [slots.start_node(cluster, kubelets, services, gpus=one)[0] for one in shapes]
    cluster.create_all(template(f"gpus-{count}", request(count=count)) for count in (1, 2, 4))
    services.controllers(*dra.CONTROLLERS)
    scheduler, stock = start_choosing(cluster, services)
    churn, start, kills = Churn(cluster, nodes, shapes), time.monotonic(), 0
    next_kill = start + churn.chance.uniform(2, 8)
    with dra.Witness(cluster) as witness:
        while time.monotonic() < start + CHURN_SECONDS:
            churn.feed()
            if time.monotonic() > next_kill and dra.is_choosing(cluster):
                scheduler.restart(wait=False)
                next_kill, kills = time.monotonic() + churn.chance.uniform(5, 12), kills + 1
                if kills % 5 == 0:  # its successor waits for the Lease to run out
                    stock.restart(wait=False)
                    next_kill += 20
            time.sleep(0.02)
        wait_for("no pod that fits to wait", lambda: not churn.fitting())
        wait_for("every pod to have run", lambda: not (churn.step() or cluster.pods()), 120)
        wait_for("every claim to be freed", lambda: not allocated(cluster))
    aligned, slotted = churn.aligned[True], churn.aligned.total()
    print(f"{len(churn.ends)} pods ran, {kills} kills; with slots, {aligned} of {slotted} aligned")
    assert kills and not witness.held_twice and not any(map(rejections, nodes))
    assert aligned > 0.8 * slotted
