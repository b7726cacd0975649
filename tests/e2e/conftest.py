"""Fixtures for tests against real Kubernetes programs.

    PATH=$(tools/install-kubernetes.sh):$PATH pytest tests/e2e/test_x.py

pytest restarts itself in private network, mount and pid namespaces, so runs do not meet each other
or the host, and nothing outlives one. All tests share one etcd and API server. Whatever a test
starts is stopped after it, and the objects that it made are deleted.

    def test_example(cluster, kubelets, services):
        node = kubelets.start("small-2s", topologyManagerScope="pod")  # a real kubelet
        cluster.add_node("made-up")                                    # only a Node object
        agent = services.agent(node)                # under its own ServiceAccount
        scheduler = services.scheduler()
        services.kube_scheduler(scheduler)
        cluster.create(pod("a", cpu=4))             # from tests.e2e.objects
        wait_for("a to run", lambda: cluster.pod("a")["status"]["phase"] == "Running")
        assert scheduler.metric("numawise_predictions_total", result="mismatch") == 0
        agent.kill(); agent.start(); agent.pause(); agent.resume(); agent.stop()
        cluster.restart_apiserver()

A failed test shows the end of each process's log. $NUMAWISE_E2E_LOGS names a folder for whole logs.
"""

import os
import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from oracle import sandbox
from oracle.cluster import wait_for
from tests.e2e.containerd import Containerd
from tests.e2e.control_plane import ControlPlane
from tests.e2e.host import Host
from tests.e2e.isolation import isolate
from tests.e2e.kubelets import Kubelets
from tests.e2e.real_node import RealNode
from tests.e2e.release import CRDS, NAMESPACE, Release
from tests.e2e.services import Services

LOGS = pytest.StashKey[dict[str, Path]]()
LOG_LINES = 40


def pytest_configure(config):
    isolate(config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    for name, path in item.stash.get(LOGS, {}).items():
        if not path.exists():
            continue
        if report.failed:
            lines = path.read_text(errors="replace").splitlines()[-LOG_LINES:]
            report.sections.append((f"log of {name}", "\n".join(line[:400] for line in lines)))
        if folder := os.environ.get("NUMAWISE_E2E_LOGS"):
            Path(folder, item.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, Path(folder, item.name, f"{name}.log"))
    return report


@pytest.fixture(scope="session")
def scratch():
    """A folder in memory, with a path short enough for Unix sockets."""
    with sandbox.scratch_space() as folder:
        yield folder


@pytest.fixture(scope="session")
def control_plane(scratch):
    with ControlPlane(scratch) as plane:
        yield plane


@pytest.fixture
def logs(request):
    """Files to show if the test fails, by name."""
    return request.node.stash.setdefault(LOGS, {})


@pytest.fixture
def cluster(control_plane):
    """The control plane, without nodes or pods."""
    yield control_plane
    control_plane.reset()


@pytest.fixture
def kubelets(cluster, scratch, logs):
    with ExitStack() as cleanup:
        yield Kubelets(cluster, scratch, logs, cleanup)


@pytest.fixture
def services(cluster, kubelets, tmp_path, logs):
    """Starts our services and the stock ones. They end before the kubelets do."""
    with ExitStack() as cleanup:
        yield Services(cluster, tmp_path, logs, cleanup)


@pytest.fixture
def containerd(tmp_path, logs):
    """Real containerd and runc on a throw-away host; see containerd.py."""
    with Host(tmp_path, logs) as host:
        yield Containerd(host)


@pytest.fixture
def real_node(cluster, containerd):
    """Starts a real kubelet on that containerd; see real_node.py."""
    return partial(RealNode, cluster, containerd)


@pytest.fixture
def release(cluster, other_crds, logs):
    """The chart, not yet installed; see release.py."""
    cluster.uninstall()
    if not cluster.request("GET", f"namespaces/{NAMESPACE}"):
        cluster.request("POST", "namespaces", {"metadata": {"name": NAMESPACE}})
        authority = {"metadata": {"name": "ca"}, "data": {"ca.crt": cluster.cert.read_text()}}
        cluster.request("POST", f"namespaces/{NAMESPACE}/configmaps", authority)
    release = Release(cluster, logs)
    yield release
    release.helm("uninstall", "numawise", "--ignore-not-found")
    wait_for("the CRDs to go", lambda: not any(cluster.request("GET", one) for one in CRDS))


@pytest.fixture(scope="session")
def other_crds(control_plane, outside_data):
    """NodeResourceTopology, CustomNodeResource and Numatopology, as their projects define them."""
    control_plane.apply("\n---\n".join(f.read_text() for f in outside_data.glob("crds/*.yaml")))
