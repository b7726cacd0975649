"""Which devices a pod's claims get."""

import random
from collections import Counter
from itertools import combinations

import pytest

from numawise.cluster.view import node_views
from numawise.model.dra import (
    PCIE_ROOT,
    DeviceId,
    Match,
    Need,
    NodeDevice,
    Offer,
    PublishedDevice,
    Request,
    Version,
)
from numawise.placement.allocator import Ask, NotModelledError, allocate, asks_of
from numawise.placement.fit import fit
from tests import cluster_files, dra_files

LINK = "example.com/link"


def device(name, numa=0, root=None, link=None):
    """The driver is the first three letters of the name."""
    attributes = tuple((k, v) for k, v in ((PCIE_ROOT, root), (LINK, link)) if v is not None)
    return NodeDevice(PublishedDevice(DeviceId(name[:3], "a", name), attributes), numa)


GPUS = tuple(device(f"gpu{n}", n // 4, f"r{n // 2}") for n in range(8))
NICS = tuple(device(f"nic{n}", n // 2, f"r{n}") for n in range(4))


def asks(*wanted, matches=(), name="claim"):
    """Each of `wanted` is a count with the devices that match."""
    requests = tuple(Request(f"r{n}", "class", count) for n, (count, _) in enumerate(wanted))
    need = Need(name=name, requests=requests, matches=tuple(matches))
    return [Ask(need, one, tuple(own)) for one, (_, own) in zip(requests, wanted, strict=True)]


def chosen(*wanted, taken="", quota=None):
    ids = {one.id for one in GPUS + NICS if one.id.name in taken.split()}
    (claimed,) = allocate(asks(*wanted), ids, quota=quota)
    return " ".join(one.id.name for _, one in claimed.devices)


def every_allocation(all_asks, free):
    """Yield the devices of each request, for each way to give no device twice."""
    if not all_asks:
        yield ()
        return
    first, *rest = all_asks
    for own in combinations([one for one in first.devices if one in free], first.request.count):
        yield from ((own, *more) for more in every_allocation(rest, free - set(own)))


def is_valid(all_asks, allocation):
    for need in {ask.need for ask in all_asks}:
        for match in need.matches:
            values = {
                repr(one.published.values.get(match.attribute))
                for ask, own in zip(all_asks, allocation, strict=True)
                if ask.need == need and (not match.requests or ask.request.name in match.requests)
                for one in own
            }
            if len(values) > 1 or "None" in values:
                return False
    return True


def generated(rng):
    links = 1, 1, 1, 1, True, "1", Version("1.0.0"), Version("1.0.0+b"), None
    roots = [rng.randrange(4) for _ in range(7)]
    devices = [device(f"gpu{n}", r // 2, f"r{r}", rng.choice(links)) for n, r in enumerate(roots)]
    all_asks = []
    for name in ("a", "b")[: rng.randint(1, 2)]:
        names = ["r0", "r1"][: rng.randint(1, 2)]
        wanted = [(rng.choice((1, 1, 2)), rng.sample(devices, rng.randint(2, 7))) for _ in names]
        matches = [
            Match(attribute, tuple(rng.sample(names, rng.randint(0, len(names)))))
            for attribute in rng.sample((LINK, PCIE_ROOT), rng.choice((0, 0, 1, 2)))
        ]
        all_asks += asks(*wanted, matches=matches, name=name)
    return all_asks, {one for one in devices if rng.random() < 0.85}, devices


def test_it_agrees_with_brute_force():
    def cost(allocation, quota):
        own = [one for devices in allocation for one in devices]
        is_over = bool(quota and Counter(one.numa for one in own) - quota)
        return is_over, len({one.published.values[PCIE_ROOT] for one in own})

    outcomes = Counter()
    for seed in range(1200):
        all_asks, free, devices = generated(rng := random.Random(seed))
        total = sum(ask.request.count for ask in all_asks)
        quota = Counter(rng.choices((0, 1), k=total)) if seed % 2 else None
        valid = [one for one in every_allocation(all_asks, free) if is_valid(all_asks, one)]
        found = allocate(all_asks, {one.id for one in devices if one not in free}, quota=quota)
        outcomes[bool(valid)] += 1
        assert (found is not None) == bool(valid), seed
        if found:
            given = [(own.name, *pair) for own in found for pair in own.devices]
            ours = [
                {one for *names, one in given if names == [ask.need.name, ask.request.name]}
                for ask in all_asks
            ]
            assert any(list(map(set, one)) == ours for one in valid), seed
            assert cost(ours, quota) == min(cost(one, quota) for one in valid), seed
    assert min(outcomes.values()) > 300


def test_a_gpu_and_a_nic_share_a_root():
    assert chosen((1, GPUS), (1, NICS), taken="gpu0 gpu1 nic1 nic2") == "gpu6 nic3"


def test_two_gpus_share_a_root():
    assert chosen((2, GPUS), taken="gpu0 gpu2") == "gpu4 gpu5"


def test_four_gpus_take_two_roots_of_one_numa_node():
    assert chosen((4, GPUS), taken="gpu0") == "gpu4 gpu5 gpu6 gpu7"


def test_whole_roots_are_left_for_later_pods():
    assert chosen((1, GPUS), taken="gpu4") == "gpu5"
    assert chosen((3, GPUS), taken="gpu4") == "gpu5 gpu6 gpu7"


def test_requests_share_the_quota():
    assert chosen((1, GPUS), (1, GPUS), quota={0: 1, 1: 1}) == "gpu0 gpu4"


def test_the_gpus_keep_to_the_quota_when_the_nics_cannot():
    found = chosen((2, NICS), (2, GPUS), taken="nic2 nic3", quota={0: 1, 1: 1})
    assert found == "nic0 nic1 gpu0 gpu4"


def test_a_quota_that_cannot_be_had_refuses_nothing():
    assert chosen((1, GPUS[:4]), quota={1: 1}) == "gpu0"


def test_a_search_that_is_too_long_is_left_to_kube_scheduler():
    """Thirteen pairs do not fit on twelve roots of three, and no count shows it."""
    devices = [device(f"gpu{n}", 0, f"r{n // 3}") for n in range(36)]
    matches = [Match(PCIE_ROOT, (f"r{n}",)) for n in range(13)]
    with pytest.raises(NotModelledError, match="too long to search"):
        allocate(asks(*[(2, devices)] * 13, matches=matches), ())


def test_a_constraint_with_no_domain_is_not_guessed():
    (ask,) = asks((1, GPUS), matches=[Match("link")])
    with pytest.raises(NotModelledError, match="'link' of claim claim has no domain"):
        asks_of([ask.need], Offer(GPUS))


def fit_of(slices, count):
    pod = dra_files.claiming(cluster_files.pod(cpu=0.5), "gpu")
    template = dra_files.template("gpu", dra_files.request("gpu", count))
    read = cluster_files.cluster(cluster_files.node(), *slices, *dra_files.classes(), template, pod)
    return fit(node_views(read)[0], read.pods[0])


def test_a_claim_has_at_most_32_devices():
    slices = dra_files.slices(gpus=(20, 20))
    assert fit_of(slices, 32).fits
    found = fit_of(slices, 33)
    assert not found.fits and found.permanent
    assert "asks for 33 devices, and Kubernetes gives one claim at most 32" in found.message


@pytest.mark.parametrize(("second", "fits"), [("gpu-1", True), ("gpu-0", False)])
def test_a_pool_that_lists_a_device_twice_gives_none(second, fits):
    slices = [
        dra_files.resource_slice("a", dra_files.GPUS, [dra_files.device(name, 0)])
        for name in ("gpu-0", second)
    ]
    for number, one in enumerate(slices):
        one["metadata"]["name"] += str(number)
        one["spec"]["pool"]["resourceSliceCount"] = 2
    assert fit_of(slices, 1).fits == fits
