"""Claimed devices on real kubelets, with mock drivers."""

from tests import dra_files
from tests.dra_files import claiming, template
from tests.e2e import dra
from tests.e2e.objects import pod
from tests.e2e.scheduling import real_numa_nodes, wait_running


def test_the_stock_scheduler_aligns_half(cluster, kubelets, services):
    node = kubelets.start("plain-2s")
    dra.start_drivers(kubelets.cleanup, cluster, node.state_dir, dra_files.slices(node.name))
    cluster.create_all([*dra_files.classes(), template()])
    services.controllers(*dra.CONTROLLERS)
    services.default_scheduler()
    names = [f"p{n}" for n in range(8)]
    cluster.create_all(
        claiming(pod(n, cpu=2, schedulerName="default-scheduler"), "gpu") for n in names
    )
    pods = [wait_running(cluster, name) for name in names]
    aligned = [{int(real_numa_nodes(node, p))} == dra.numa_of_devices(cluster, p) for p in pods]
    assert sum(aligned) == 4
