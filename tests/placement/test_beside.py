"""On a managed node, `fit` and the ledger say what the agent does with a pod's claimed devices."""

import random
from collections import Counter
from itertools import combinations

from msgspec.structs import replace

from numawise.admission.engine import admit
from numawise.agent.manage.claims import locate
from numawise.agent.manage.holdings import Holdings, PodRequest, with_requests, without
from numawise.cluster.dra.inventory import Inventory
from numawise.cluster.view import node_view
from numawise.formats.kubelet.prepared import PreparedClaim
from numawise.model.cluster import Node
from numawise.model.dra import (
    SLOT,
    Allocation,
    Claim,
    ClaimSpec,
    DeviceClass,
    DeviceId,
    PodClaim,
    PublishedDevice,
    Request,
    Slice,
)
from numawise.model.idset import IdSet
from numawise.model.prediction import Prediction
from numawise.placement.fit import bind, fit
from numawise.placement.prediction import came_true, predict
from tests import cluster_files, dra_files
from tests.admission.test_managed import BOUND, managed, of
from tests.builders import make_container, make_devices, make_machine, make_pod
from tests.dra_files import GPUS, NUMA


class Rig:
    """One managed node, with the scheduler's side and the agent's."""

    def __init__(self, state, gpus):
        self.machine, self.agent, self.bound = state.setup.machine, Holdings(state), []
        self.node, self.report = Node(name="n", allocatable=state.setup.allocatable), None
        self.publish()
        devices = tuple(
            PublishedDevice(DeviceId(GPUS, "n", f"gpu-{n}"), ((NUMA, numa),))
            for n, numa in enumerate(gpus)
        )
        self.inventory = Inventory([Slice("s", GPUS, "n", 1, 1, "n", devices), DeviceClass(GPUS)])

    def publish(self):
        self.report = self.agent.report("n")

    def view(self):
        return node_view(self.node, [self.report], self.bound, inventory=self.inventory)

    def claiming(self, pod, *claims, choosing=True):
        """Each claim is a number of devices, and then the containers that use it."""
        own = []
        for n, (count, *users) in enumerate(claims):
            own.append(PodClaim(f"c{n}", f"{pod.name}-{n}", containers=tuple(users)))
            spec = ClaimSpec((Request("gpu", GPUS, count),))
            self.inventory.change(None, Claim(namespace="default", name=own[-1].claim, spec=spec))
        pod = replace(pod, claims=tuple(own), shape=replace(pod.shape, has_claims=bool(own)))
        return self.inventory.resolved(pod, choosing=choosing)

    def allocate(self, pod, devices):
        for own in pod.claims:
            old = self.inventory.claims["default", own.claim]
            allocation = Allocation(tuple(("gpu", d) for d in devices[own.name]), "n")
            self.inventory.change(old, replace(old, allocation=allocation))
        return self.inventory.resolved(pod)

    def request(self, pod):
        stored = (self.inventory.claims["default", own.claim] for own in pod.claims)
        prepared = [PreparedClaim(one.name, one.allocation.devices, ()) for one in stored]
        offer = self.inventory.devices("n", self.machine, ()).offer
        found = locate(pod, prepared, offer.by_id, self.machine)
        assert not found.doubt
        return PodRequest(found.pod, admitted=True)

    def run(self, pod, prediction=None):
        self.bound.append(pod := replace(pod, node_name="n", prediction=prediction))
        self.agent = with_requests(self.agent, [self.request(pod)])
        return self.agent.state.allocation(pod.key)

    def given(self, pod, *claims):
        """The pod with claims that have these GPUs: a number, then the containers that use it."""
        pod = self.claiming(pod, *((1, *users) for _, *users in claims))
        ids = {f"c{n}": [DeviceId(GPUS, "n", f"gpu-{c[0]}")] for n, c in enumerate(claims)}
        return self.allocate(pod, ids)

    def places(self, held):
        return {c.name: f"{self.machine.numa_of(c.cpus)}/{c.mems}" for c in held.containers}


def chosen(found):
    return {one.name: [device.id for _, device in one.devices] for one in found.claims}


def any_rig(rng):
    cores = rng.choice([(6, 6), (8, 8), (4, 4, 4, 4)])
    state = managed(
        make_machine(cores, gib=12),
        policy=rng.choice(["none", "best-effort", "single-numa-node"]),
        scope=rng.choice(["container", "pod"]),
    )
    return Rig(state, [numa for numa in range(len(cores)) for _ in range(rng.randint(1, 4))])


def any_pod(rng, rig, name):
    containers = [
        make_container(rng.choice([1, 1, 2, 3, "500m"]), rng.choice(["1Gi", "4Gi"]), name=n, kind=k)
        for n, k in [("i", "init"), ("s", "sidecar"), ("a", "app"), ("b", "app")]
        if n == "a" or rng.random() < 0.25
    ]
    level, memory, policy = rng.choice(
        [(None, None, None)] * 4
        + [(None, None, "single-numa-node"), (None, None, "restricted"), ("shared", None, None)]
        + [("dedicated", None, None), ("dedicated", BOUND, None), ("shared", BOUND, None)]
    )
    names = [one.name for one in containers]
    claims = [
        (rng.choice([1, 1, 2]), *rng.sample(names, rng.choice([0, 1, 1, len(names)])))
        for _ in range(rng.choice([0, 1, 1, 1, 2]))
    ]
    return rig.claiming(of(level, make_pod(name, *containers), memory, policy=policy), *claims)


def with_any_devices(rng, rig, pod):
    """Allocate as another scheduler might, or return None if too few devices are free."""
    dra = rig.view().dra
    free = [one.id for one in dra.offer.devices if one.id not in dra.taken]
    counts = {need.name: need.requests[0].count for need in pod.constraints.claims}
    if sum(counts.values()) > len(free):
        return None
    rng.shuffle(free)
    return rig.allocate(pod, {name: [free.pop() for _ in range(n)] for name, n in counts.items()})


def held_by(state):
    return {one.key: one.containers for one in state.pods if one.numa(state.setup.machine)}


def test_fit_and_the_replay_equal_the_agent(seeds=range(40)):
    seen = Counter()
    for seed in seeds:
        rig = any_rig(rng := random.Random(seed))
        for n in range(7):
            pod, is_ours = any_pod(rng, rig, f"p{n}"), rng.random() < 0.6
            if not (pod := pod if is_ours else with_any_devices(rng, rig, pod)):
                continue
            found = fit(rig.view(), pod)
            seen[found.fits, found.pins_aligned] += bool(pod.claims)
            if found.fits:
                pod = rig.allocate(pod, chosen(found))
                held = rig.run(pod, predict(found) if is_ours else None)
                assert held.containers == found.decision.placement.containers, seed
                assert not (found.aligned and pod.key in rig.agent.warnings), seed
                assert held_by(rig.view().state) == held_by(rig.agent.state), seed
            elif not is_ours and found.reason == "TopologyAffinityError":
                assert pod.key in with_requests(rig.agent, [rig.request(pod)]).refusals, seed
            if rng.random() < 0.3:
                rig.publish()
    assert min(seen[True, True], seen[True, False], seen[False, None]) >= 10, seen


def test_a_verdict_holds_whichever_terminating_pods_have_left(seeds=range(25)):
    checked = 0
    for seed in seeds:
        rig = any_rig(rng := random.Random(seed))
        for n in range(3):
            if (found := fit(rig.view(), pod := any_pod(rng, rig, f"old{n}"))).fits:
                rig.run(rig.allocate(pod, chosen(found)), predict(found))
        rig.publish()
        rig.bound = [replace(pod, terminating=rng.random() < 0.6) for pod in rig.bound]
        leaving, view, new = [p.key for p in rig.bound if p.terminating], rig.view(), []
        for n in range(3):
            if (found := fit(view, pod := any_pod(rng, rig, f"new{n}"))).fits:
                view = bind(view, pod, found)
                pod = replace(rig.allocate(pod, chosen(found)), prediction=predict(found))
                new.append((pod, found.aligned))
        for gone in (keys for n in range(len(leaving) + 1) for keys in combinations(leaving, n)):
            after = with_requests(without(rig.agent, gone), [rig.request(pod) for pod, _ in new])
            assert not after.refusals, seed
            for pod, _ in new:
                if pod.claims and pod.prediction:
                    held, checked = after.state.allocation(pod.key), checked + bool(gone)
                    assert came_true(pod.prediction, after.state.setup, held), seed
    assert checked >= 20


def test_devices_are_chosen_where_the_cpus_can_follow_the_fullest_first():
    rig = Rig(managed(), [0, 0, 0, 1, 1])
    assert str(fit(rig.view(), rig.claiming(make_pod("a", cpu=2), (1, "app"))).numa) == "1"
    rig.run(make_pod("full", cpu=8))
    found = fit(rig.view(), rig.claiming(make_pod("b", cpu=2), (1, "app")))
    assert (str(found.numa), found.aligned) == ("0", True)


def test_containers_with_claims_of_their_own_may_take_a_numa_node_each():
    rig = Rig(managed(), [0, 0, 1, 1])
    pod = make_pod("two", make_container(6, name="a"), make_container(6, name="b"))
    found = fit(rig.view(), rig.claiming(pod, (1, "a"), (1, "b")))
    assert found.aligned
    assert rig.places(found.decision.placement) == {"a": "0/0", "b": "1/1"}


def test_devices_that_could_share_a_numa_node_but_do_not_are_not_aligned():
    rig = Rig(managed(), [0, 0, 1, 1])
    found = fit(rig.view(), rig.given(make_pod("split"), (0, "app"), (2, "app")))
    assert found.aligned is False and "devices spread over NUMA 0-1" in found.message
    rig = Rig(managed(), [0, 0, 1, 1])
    assert fit(rig.view(), rig.claiming(make_pod("all"), (4, "app"))).aligned


def test_a_strict_pod_waits_while_a_pick_of_kube_schedulers_would_get_it_refused():
    rig = Rig(managed(), [0, 1])
    strict = of(None, make_pod("a", cpu=4), policy="single-numa-node")
    pod = rig.claiming(strict, (1, "app"), choosing=False)
    found = fit(rig.view(), pod)
    assert (found.aligned, list(map(str, found.landings))) == (None, ["0", "1"])
    rig.run(make_pod("full", cpu=8))
    found = fit(rig.view(), pod)
    assert not (found.fits or found.certain or found.permanent)
    assert "which devices kube-scheduler picks" in found.message


def test_devices_outrank_a_prediction_which_still_steers_the_other_containers():
    pod = make_pod("p", make_container(name="a"), make_container(name="b"))
    for recorded, wanted in ("0", {"a": "1/1", "b": "0/"}), ("1", {"a": "1/1", "b": "1/"}):
        rig = Rig(managed(), [0, 1])
        held = rig.run(rig.given(pod, (1, "a")), Prediction((IdSet.parse(recorded),)))
        assert rig.places(held) == wanted


def test_the_replay_goes_by_the_binding_until_the_claims_allocation_is_seen():
    rig = Rig(managed(), [0, 1])
    pod = rig.claiming(make_pod("web", cpu="500m"), (1, "app"))
    rig.bound.append(replace(pod, node_name="n", prediction=Prediction((IdSet.parse("1"),))))
    assert rig.places(rig.view().state.allocation(pod.key)) == {"app": "/1"}


def test_a_plugins_devices_count_beside_claimed_ones_but_slots_do_not():
    rig = Rig(managed(devices=[*make_devices(0), *make_devices(0, resource=SLOT)]), [0, 1])

    def landed(pod):
        found = admit(rig.agent.state, rig.request(rig.given(pod, (1, "app"))).pod).placement
        return rig.places(found)["app"], str(found.numa(rig.machine))

    assert landed(make_pod("both", gpu=1))[0].endswith("/0-1")
    assert landed(make_pod("slot", **{SLOT: "1"})) == ("1/1", "1")


def test_containers_that_use_one_request_each_are_pinned_beside_that():
    containers = [cluster_files.container(1, name=name) for name in "abc"]
    for container, use in zip(containers, [{"request": "x"}, {"request": "y"}, {}], strict=True):
        container["resources"]["claims"] = [{"name": "devices"} | use]
    named = dra_files.claiming(cluster_files.pod(), claim="c")
    named["spec"]["containers"] = containers
    mappings = [{"containerName": c, "requestName": r} for c, r in ("ax", "by", "cx", "cy")]
    extended = cluster_files.pod(containers=containers)
    status = {"resourceClaimName": "c", "requestMappings": mappings}
    extended["status"] = {"extendedResourceClaimStatus": status}
    rig = Rig(managed(), [0, 1])
    offer = rig.view().dra.offer
    prepared = PreparedClaim("c", tuple(zip(["x/first", "y"], offer.by_id, strict=True)), ())
    for document in named, extended:
        (pod,) = cluster_files.cluster(document).pods
        near = locate(pod, [prepared], offer.by_id, rig.machine).pod.shape.claimed_numa
        assert {name: str(numa) for name, numa in near} == {"a": "0", "b": "1", "c": "0-1"}
