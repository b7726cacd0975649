"""On the same usage, the estimate is what the agent's allocator and rounds come to offer."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.agent.manage.allocator import Allocator
from numawise.agent.manage.holdings import PodRequest
from numawise.cluster.described import Given
from numawise.colocation.cores import bound_numa
from numawise.colocation.forecast import forecasts
from numawise.colocation.thresholds import Thresholds
from numawise.model.cluster import Cluster, Node, Report, ReportKind
from numawise.model.kubelet import CpuPolicy
from numawise.model.resources import RECLAIMED_MILLICPU, Resources
from numawise.model.shape import Container
from numawise.model.usage import Moment, NumaUsage, PodUsage, Reading, Sample, Usage
from tests.admission.test_managed import batch, of
from tests.builders import make_config, make_container, make_machine, make_pod
from tests.colocation.node import MIB, Clock, service

BOUND = {"numa_binding": "true"}


def some_pod(pick, name):
    sidecar = make_container("200m", name="proxy", kind="sidecar")
    return pick.choice(
        [
            service(name, pick.choice(["100m", "1500m", None]), pick.choice([None, "2"])),
            service(name, "700m"),
            make_pod(name, Container("app")),
            make_pod(name, cpu=pick.choice([1, 2, 3, "1500m"])),
            make_pod(name, make_container(3, name="setup", kind="init"), sidecar, make_container()),
            of("dedicated", make_pod(name, cpu="2500m"), pick.choice([None, BOUND])),
            service(name, memory=BOUND),
            service(name, cpu={"cpuset_pool": "own"}),
            of("system", make_pod(name, cpu="300m")),
            batch(name),
        ]
    )


def measure(pick, state, pods):
    """Make up one load, as the metrics API gives it and as the agent reads it from cgroups."""
    machine, samples, read = state.setup.machine, {}, {}
    taken, nanocores = Counter(), 0
    for pod in pods:
        held = state.allocation(pod.key)
        if held and pick.random() < 0.2:
            continue
        running = [one.name for one in pod.shape.containers if one.name != "setup"]
        loads = [(name, pick.randrange(1500), 12 * MIB * pick.randrange(200)) for name in running]
        readings = (Reading(name, cpu * 10**6, size) for name, cpu, size in loads)
        samples[pod.full_name] = Sample("", tuple(readings))
        numa = (held and bound_numa(held)) or machine.numa_ids
        memory = dict.fromkeys(numa, sum(size for *_, size in loads) // len(numa))
        read[pod.key] = PodUsage(sum(cpu for _, cpu, _ in loads), None, memory)
        taken.update(memory)
        nanocores += read[pod.key].millicpu * 10**6
    system, outside = pick.randrange(4000), 12 * MIB * pick.randrange(400)
    whole = Reading("a", nanocores + system * 10**6, taken.total() + outside)
    each = outside // len(machine.numa_nodes)
    numa = {
        n.id: NumaUsage(n.memory, n.memory - taken[n.id] - each - sum(n.hugepages.values()))
        for n in machine.numa_nodes
    }
    return Moment("", samples, {"a": whole}), Usage(read, system, numa)


@pytest.mark.parametrize("batch_of_seeds", range(3))
def test_the_estimate_equals_the_agents_offer(batch_of_seeds):
    offers = set()
    for seed in range(40 * batch_of_seeds, 40 * batch_of_seeds + 40):
        pick = random.Random(seed)
        cores = [pick.choice([6, 8, 16])] * pick.choice([1, 2, 4])
        machine = make_machine(cores, pick.choice([1, 2]), 64, hugepage_gib=pick.choice([0, 4]))
        config = make_config("none", reserved=pick.choice(["0", "0-1"]), cpu_policy=CpuPolicy.NONE)
        if pick.random() < 0.3:
            reserved = Resources({"cpu": 1500})
            config = make_config("none", reserved="", kube_reserved=reserved)
            config = replace(config, cpu_policy=CpuPolicy.NONE)
        pods = [replace(some_pod(pick, f"p{n}"), node_name="a") for n in range(pick.randrange(9))]
        thresholds = Thresholds(
            cpu_margin=pick.choice([10, 25, 60]), memory_reserve=pick.randrange(30), rise_seconds=2
        )
        agent = Allocator(None)
        agent.set_up(node_setup(machine, config, managed=True))
        holdings = agent.update([PodRequest(pod, admitted=True) for pod in pods], [], {})
        moment, usage = measure(pick, holdings.state, pods)
        offered = Clock(thresholds).run(holdings.state, usage, 4).headroom

        today = node_setup(machine, replace(config, cpu_policy=pick.choice(list(CpuPolicy))))
        observed = Report(ReportKind.NODE_TOPOLOGY, "a", empty_node(today))
        report = holdings.report("a") if seed % 4 == 0 else observed
        cluster = Cluster((Node(name="a", allocatable=today.allocatable),), (*pods,), (report,))
        [estimate] = forecasts(cluster, [moment], thresholds, Given())
        assert estimate.typical.by_numa == offered.by_numa, seed
        assert estimate.lowest == offered.total, seed
        assert estimate.typical.terms == offered.terms, seed
        offers.add(offered.total[RECLAIMED_MILLICPU])
    assert len(offers) > 15
