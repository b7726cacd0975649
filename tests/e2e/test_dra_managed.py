"""The managing agent pins beside the devices that the stock scheduler chose."""

import os

from numawise.model.idset import IdSet
from tests import dra_files
from tests.agent.proxied_node import write_machine
from tests.dra_files import GPUS, claiming, template
from tests.e2e import dra
from tests.e2e.managed import Workload, qos_pod
from tests.e2e.managed_kubelet import given_numa, managed_kubelet
from tests.e2e.objects import pod
from tests.e2e.scheduling import wait_running


def test_a_burst_under_the_stock_scheduler_is_all_aligned(cluster, kubelets, services):
    services.controllers(*dra.CONTROLLERS)
    services.default_scheduler()
    node = managed_kubelet(kubelets, services)
    dra.start_drivers(kubelets.cleanup, cluster, node.state_dir, dra_files.slices(node.name))
    cluster.create_all([*dra_files.classes(), template()])
    names = [f"p{n}" for n in range(8)]
    cluster.create_all(
        claiming(pod(n, cpu=2, schedulerName="default-scheduler"), "gpu") for n in names
    )
    pods = [wait_running(cluster, name) for name in names]
    devices = [dra.numa_of_devices(cluster, one) for one in pods]
    assert sorted(map(list, devices)) == 4 * [[0]] + 4 * [[1]]
    assert [given_numa(node, one) for one in pods] == [(numa, numa) for numa in devices]
    assert not [line for line in node.agent.output().splitlines() if "denied" in line]


def test_nri_knows_the_devices_by_a_containers_first_command(
    cluster, real_node, services, tmp_path
):
    """The agent is told that half of the real CPUs are a second NUMA node, which has no memory."""
    cpus = range(os.cpu_count())
    halves = cpus[: len(cpus) // 2], cpus[len(cpus) // 2 :]
    machine = write_machine(tmp_path / "machine", halves)
    (machine / "sys/devices/system/node/node1/meminfo").write_text("Node 1 MemTotal: 0 kB\n")
    services.controllers(*dra.CONTROLLERS)
    services.default_scheduler()
    node = real_node(reservedSystemCPUs="")
    real = "--kubelet-dir=/var/lib/kubelet", "--cgroup-root=/sys/fs/cgroup"
    agent = node.agent("--manage", "--host-root", machine, *real)
    slices = dra_files.slices(node.name, gpus=(1, 1), nics=())
    dra.start_drivers(node.host, cluster, node.host.path("/var/lib/kubelet"), slices)
    cluster.create_all([dra_files.device_class(GPUS), template()])
    pods = Workload(cluster, node, tmp_path)
    for name in "ab":
        cluster.create(claiming(qos_pod(name), "gpu"))
    seen = {}
    for name in "ab":
        node.running(name)
        (numa,) = dra.numa_of_devices(cluster, cluster.pod(name))
        seen[numa] = pods.at_start(name)[0]
    assert seen == dict(enumerate(map(IdSet.of, halves)))
    assert "denied" not in agent.output()
