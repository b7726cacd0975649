"""The events that say why an agent cannot work. tests/e2e/test_distributions.py has more."""

import asyncio
import json
import re

import pytest
import typer
import yaml
from typer.testing import CliRunner

from deploy.generate import CHART
from numawise.agent import node_events
from numawise.agent.obstacles import REMEDIES, Obstacle
from numawise.cli.commands.agent import agent
from numawise.formats.kubelet.folders import SOCKET
from numawise.host.kubelet import Kubelet
from tests.agent.managed_node import managed_node
from tests.kube.fake_api import in_loop, status, until
from tests.machine_files import write_folder
from tests.paths import ROOT

AGENT = typer.Typer()
AGENT.command()(agent)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(node_events, "GRACE_SECONDS", 0.15)
    monkeypatch.setattr(node_events, "_CHECK_SECONDS", 0.01)
    monkeypatch.setattr("numawise.agent.manage.service._CONNECT_SECONDS", 0)
    monkeypatch.setattr("numawise.agent.service.RETRY_SECONDS", 0.01)


def no_socket(node, monkeypatch):
    (node.kubelet_dir / SOCKET).unlink()
    write_folder(node.folder, {"proc/net/unix": "0: 2 0 1 1 1 7 /data/k/pod-resources/12345\n"})


def dead_socket(node, monkeypatch):
    (node.kubelet_dir / SOCKET).unlink()
    (node.kubelet_dir / SOCKET).touch()


def denied_socket(node, monkeypatch):
    async def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("numawise.host.grpc.connect", refuse)


def no_settings(node, monkeypatch):
    (node.folder / "config.json").unlink()


def no_nri(node, monkeypatch):
    node.runtime.socket.unlink()


def no_right_to_nodes(node, monkeypatch):
    node.cluster.nodes.intercept = lambda request: status(403, "Forbidden")


@pytest.mark.parametrize(
    ("fault", "reason", "advice"),
    [
        (no_socket, "KubeletNotFound", "--root-dir. This node's is /data/k."),
        (dead_socket, "PodResourcesUnavailable", "agent.kubeletDir"),
        (denied_socket, "KubeletFilesDenied", "agent.seLinuxOptions.type=spc_t"),
        (no_settings, "KubeletConfigUnreadable", "agent.kubeletConfig"),
        (no_nri, "RuntimeUnavailable", "manage.nriDir"),
        (no_right_to_nodes, "AgentRequestFailed", "cannot list nodes"),
    ],
)
@in_loop
async def test_a_lasting_fault_gets_one_event(
    tmp_path, monkeypatch, impatient, fault, reason, advice
):
    async with managed_node(tmp_path) as node:

        def events():
            return [one for one in node.cluster.written["events"] if one["reason"] == reason]

        fault(node, monkeypatch)
        node.launch()
        await until(events)
        await asyncio.sleep(0.2)
        [event] = events()
    assert advice in event["message"]
    assert (event["type"], event["involvedObject"]["name"]) == ("Warning", "n")


def deny_files(monkeypatch):
    def stamps(_):
        raise PermissionError(13, "Permission denied", "/k/cpu_manager_state")

    monkeypatch.setattr(Kubelet, "stamps", stamps)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--kubelet-dir absent", "KubeletNotFound"),
        ("--host-root kubelet", "MachineUnreadable"),
        ("--manage --cgroup-root kubelet", "CgroupsUnusable"),
        ("--release --cgroup-root cgroups --state-dir config.json", "AgentStateUnusable"),
        ("--release --cgroup-root cgroups", "RuntimeUnavailable"),
        ("--kubelet-address name:1", "ConfigzUnavailable"),
        ("--reclaim", "AgentMisconfigured"),
        ("", "KubeletFilesDenied"),
    ],
)
@in_loop
async def test_an_exit_gets_an_event(tmp_path, monkeypatch, flags, reason):
    monkeypatch.chdir(tmp_path)
    for module in ("service", "manage.release"):  # only the main thread can handle signals
        monkeypatch.setattr(f"numawise.agent.{module}.run_service", lambda _, f: asyncio.run(f()))
    if not flags:
        deny_files(monkeypatch)
    async with managed_node(tmp_path) as node:
        config = {
            "clusters": [{"name": "c", "cluster": {"server": node.cluster.url}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "current-context": "c",
        }
        write_folder(tmp_path, {"kubeconfig": json.dumps(config), "cgroups/cgroup.controllers": ""})
        line = "--node-name n --host-root . --kubelet-dir kubelet --kubeconfig kubeconfig"
        done = await asyncio.to_thread(CliRunner().invoke, AGENT, f"{line} {flags}".split())
    assert node.cluster.written["events"], done.exception
    [event] = node.cluster.written["events"]
    assert event["reason"] == reason
    assert f"has exited: {str(done.exception).rstrip('.')}. " in event["message"]


def test_each_remedy_names_only_values_that_the_chart_has():
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    pattern = rf"\b({'|'.join(values)})\.([a-z]\w+)"
    named = {one for obstacle in Obstacle for one in re.findall(pattern, REMEDIES[obstacle])}
    assert len(named) > 10
    assert {(group, key) for group, key in named if key not in values[group]} == set()


def test_each_reason_is_in_the_guide():
    page = (ROOT / "docs/guide/troubleshooting.md").read_text()
    assert [obstacle for obstacle in Obstacle if f"| `{obstacle}` |" not in page] == []
