"""Seeded nodes with unlike devices, each with a pod whose claims may or may not be met there."""

import random

from tests import dra_files
from tests.dra_files import GPUS, NICS, NUMA, ROOT, allocated, claim, device, device_class, request

_GPU, _MEMORY = f"device.attributes['{GPUS}']", f"device.capacity['{GPUS}'].memory"
_OF_GPUS = (
    f"{_GPU}.model == 'h100'",
    f"{_GPU}.model in ['a100', 'l4']",
    f"{_MEMORY}.compareTo(quantity('40Gi')) >= 0",
    f"{_GPU}.firmware.isGreaterThan(semver('1.0.0'))",
    f"has({_GPU}.link)",
)
_OF_ANY = (
    "device.attributes['resource.kubernetes.io'].?numaNode.orValue(0) == 0",
    "'link' in device.attributes[device.driver]",
)
_SHARED = NUMA, ROOT, ROOT, f"{GPUS}/link", f"{GPUS}/firmware", f"{GPUS}/model"


def classes():
    large = device_class("large", f"device.driver == '{GPUS}'", _OF_GPUS[2])
    return [*dra_files.classes(), large, device_class("any") | {"spec": {}}]


def case(seed, fault=""):
    """Return the node's name, its slices, the claims that hold devices, and the pod's claims.

    With a `fault`, one pool is "incomplete", or has "repeated" devices.
    """
    rng, node = random.Random(seed), f"{fault or 'n'}{seed}"
    faulty = rng.choice((GPUS, NICS))
    slices, held = [], []
    for driver, most in (GPUS, 8), (NICS, 4):
        devices = [_device(rng, driver, n) for n in range(rng.randint(most // 2, most))]
        shape = rng.choice(("whole", "whole", "whole", "split", "split", "replaced"))
        slices += _pool(node, driver, devices, fault if fault and driver == faulty else shape)
        if taken := [one["name"] for one in devices if rng.random() < 0.2]:
            holder = claim(f"{node}-{driver}", request("r", len(taken), of=driver))
            held.append(allocated(holder, node, *taken, driver=driver))
    claims = [_claim(rng, f"{node}-c{n}") for n in range(rng.choice((1, 1, 2)))]
    return node, slices, held, claims


def _device(rng, driver, number):
    numa = rng.randrange(2)
    root = f"pci0000:{numa}{rng.randrange(2)}" if rng.random() < 0.9 else None
    link = {rng.choice(("link", f"{driver}/link")): rng.choice((1, 1, 1, True, "1", None))}
    made = device(f"d{number}", numa if rng.random() < 0.9 else None, root, **link)
    if driver == GPUS:
        made["attributes"] |= {
            "model": {"string": rng.choice(("h100", "h100", "a100", "l4"))},
            "firmware": {"version": rng.choice(("1.0.0", "1.1.0", "1.1.0", "1.1.0+b2"))},
        }
        made["capacity"] = {"memory": {"value": rng.choice(("24Gi", "40Gi", "81559Mi"))}}
    return made


def _pool(node, driver, devices, shape):
    def part(name, own, generation, count):
        made = dra_files.resource_slice(node, driver, own, generation)
        made["metadata"]["name"] += name
        made["spec"]["pool"]["resourceSliceCount"] = count
        return made

    first, second = devices[::2], devices[1::2]
    shapes = {
        "whole": [part("", devices, 2, 1)],
        "split": [part("-a", first, 2, 2), part("-b", second, 2, 2)],
        "replaced": [part("-old", devices, 1, 1), part("", first, 2, 1)],
        "incomplete": [part("-old", devices, 1, 1), part("-a", devices, 2, 2)],
        "repeated": [part("-a", devices, 2, 2), part("-b", second, 2, 2)],
    }
    return shapes[shape]


def _claim(rng, name):
    requests = []
    for number in range(rng.choice((1, 1, 2, 2, 3))):
        of = rng.choice((GPUS, GPUS, NICS, "large", "any"))
        choices = _OF_ANY + _OF_GPUS * (of in (GPUS, "large"))
        selectors = rng.sample(choices, rng.choice((0, 0, 1)))
        requests.append(request(f"r{number}", rng.choice((1, 1, 1, 2, 3)), *selectors, of=of))
    made, names = claim(name, *requests), [one["name"] for one in requests]
    made["spec"]["devices"]["constraints"] = [
        {"matchAttribute": attribute, "requests": rng.sample(names, rng.randint(0, len(names)))}
        for attribute in rng.sample(_SHARED, rng.choice((0, 1, 1, 2)))
    ]
    return made
