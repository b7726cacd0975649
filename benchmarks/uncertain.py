"""Verdicts under doubt: how they compare with listing every outcome, and what they cost.

python -m benchmarks.uncertain [NODES [FIRST_SEED]]
"""

import sys
from functools import partial
from statistics import median
from time import process_time

from msgspec.structs import replace

from numawise.admission.uncertain.states import States
from numawise.admission.uncertain.verdict import verdict
from numawise.model.pod import Pod
from tests.admission.uncertain.exhaustive import check_orders, check_verdicts, tally
from tests.builders import make_container, make_pod, running
from tests.scheduler.test_doubt import askers, large_node, reported, unlike_pod


def compare(nodes: int = 5000, first: int = 0) -> bool:
    sound = True
    for name, check, seeds in (
        ("verdicts", check_verdicts, range(first, first + nodes)),
        (
            "9 leaving",
            partial(check_verdicts, most_leaving=9, limit=1100),
            range(first // 10, (first + nodes) // 10),
        ),
        ("orders", check_orders, range(first // 2, (first + nodes) // 2)),
    ):
        counts, noted = tally(check, seeds)
        faults = {fact: found for fact, found in noted.items() if fact.startswith("wrong")}
        print(name, dict(sorted(counts.items())), faults or "no faults")
        sound &= not faults
    return sound


def milliseconds(states: States, pod: Pod) -> str:
    """Time a first verdict, which works out the bounds, and one on another pod after it."""
    firsts, nexts = [], []
    for number in range(15):
        fresh = replace(states)
        for times in (firsts, nexts):
            *others, last = pod.shape.containers
            unlike = last.requests | {"memory": (1 << 30) + 2 * number + (times is nexts)}
            last = replace(last, requests=unlike, limits=unlike)
            asked = replace(pod, shape=replace(pod.shape, containers=(*others, last)))
            began = process_time()
            found = verdict(fresh, asked)
            times.append((process_time() - began) * 1000)
    return f"{median(firsts):5.1f} ms, then {median(nexts):5.1f} ms, bound: {not found.refusal}"


def cost() -> None:
    # Releases come in pairs of CPUs, so its init container never finds just 3. Bounds miss that.
    tied = make_pod("tied", make_container(3, name="init", kind="init"), make_container(4))
    even = [make_pod(f"p{number}", cpu=2, memory=f"{200 + number}Mi") for number in range(100)]
    for managed in (False, True):
        node, name = large_node("single-numa-node", "container", 4, managed), f"{managed=}"
        pods = [unlike_pod(number) for number in range(100)]
        states = reported(node, pods, terminating=True).entry("n").view().states
        for pod in (*askers(managed), make_pod("large", cpu=129)):
            print(f"{name:14}{pod.name:10}", milliseconds(states, pod))
        node = running(node, make_pod("odd", cpu=1))
        for count in (10, 100):
            fill = make_pod("fill", cpu=max(126 - 2 * count, 2))
            keys = frozenset(pod.key for pod in even[:count])
            states = States(running(node, fill, *even[:count]), keys)
            print(f"{name:14}{f'tied, {count}':10}", milliseconds(states, tied))


if __name__ == "__main__":
    cost()
    sys.exit(not compare(*map(int, sys.argv[1:])))
