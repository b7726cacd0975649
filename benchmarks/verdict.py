"""How long one verdict takes, on empty and on fragmented machines: python -m benchmarks.verdict"""

import statistics
import sys
import time
from random import Random

from numawise.admission.accounting import release
from numawise.admission.engine import admit
from numawise.admission.topology.masks import preferred_width
from numawise.model.decision import Admitted, Unknown
from tests.builders import make_devices, make_machine, make_node, make_pod, running

TARGET_MS = 10
VERDICTS = 400


def gpu_node(cores, gpus, policy):
    machine = make_machine(cores, threads=2, gib=32)
    limit = max(8, len(cores))
    devices = make_devices(*gpus)
    return make_node(
        machine, devices, policy=policy, memory_gib=1, max_numa_nodes=limit, max_pods=999
    )


def random_pod(rng, name, widest):
    """Mostly part of one NUMA node; otherwise several, as wide in CPUs, memory and GPUs alike."""
    width = 1 if rng.random() < 0.6 else rng.randint(2, widest)
    return make_pod(
        name,
        cpu=(width - 1) * 16 + rng.randint(1, 14),
        memory=f"{(width - 1) * 32 + rng.randint(1, 28)}Gi",
        gpu=(width - 1) * 2 + rng.randint(1, 2),
    )


def churn(nodes, policy):
    """Pods come and go at random. Small ones with no GPU break the machine up first."""
    rng = Random(nodes)
    state = gpu_node([8] * nodes, [n for n in range(nodes) for _ in range(2)], policy)
    crumbs = [make_pod(f"crumb-{n}", cpu=3, memory="6Gi") for n in range(nodes * 2)]
    state = running(state, *crumbs)
    for pod in rng.sample(crumbs, nodes * 3 // 2):
        state = release(state, pod.key)
    for number in range(VERDICTS):
        pod = random_pod(rng, f"pod-{number}", max(2, nodes // 4))
        yield state, pod
        decision = admit(state, pod)
        if isinstance(decision, Admitted):
            state = decision.state
        elif state.pods:
            state = release(state, rng.choice(state.pods).key)


def uncached_ms(state, pod):
    preferred_width.cache_clear()
    began = time.process_time()
    decision = admit(state, pod)
    return (time.process_time() - began) * 1000, decision


def repeat(state, pod):
    return [(state, pod)] * 50


def main():
    one_gpu = make_pod("timed", cpu=8, memory="4Gi", gpu=1)
    sparse = [36, 36] + [0] * 32
    rows = {
        "8 nodes, restricted, empty": repeat(gpu_node([8] * 8, range(8), "restricted"), one_gpu),
        "34 nodes (2 with CPUs), restricted": repeat(gpu_node(sparse, [0], "restricted"), one_gpu),
        "34 nodes (2 with CPUs), best-effort": repeat(
            gpu_node(sparse, [0], "best-effort"), one_gpu
        ),
    }
    for policy in ("restricted", "best-effort"):
        for nodes in (8, 16, 34, 64):
            rows[f"{nodes} nodes, {policy}, fragmented"] = churn(nodes, policy)
    print(f"{'One verdict for CPU, memory and GPU':44}median ms  p99 ms  unknown")
    missed = False
    for name, questions in rows.items():
        times, unknown = [], 0
        for state, pod in questions:
            spent, decision = uncached_ms(state, pod)
            unknown += isinstance(decision, Unknown)
            times.append(float("inf") if isinstance(decision, Unknown) else spent)
        p99 = sorted(times)[int(len(times) * 0.99)]
        missed |= p99 >= TARGET_MS
        verdict = "  MISS" if p99 >= TARGET_MS else ""
        print(f"{name:44}{statistics.median(times):9.2f}{p99:8.2f}{unknown:9}{verdict}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
