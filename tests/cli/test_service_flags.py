"""The services refuse a bad flag by name, before they connect or listen."""

import pytest

from tests.command import invoke, refusal
from tests.paths import ROOT


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("scheduler", "--listen"),
        ("scheduler", "--status-listen"),
        ("scheduler", "--volcano-listen"),
        ("scheduler", "--webhook-listen"),
        ("monitor", "--listen"),
        ("agent --node-name a --host-root . --kubelet-dir .", "--listen"),
        ("cri-proxy --node-name a --socket a --runtime-endpoint b --state-dir .", "--listen"),
    ],
)
def test_a_bare_port_is_refused_with_its_flag(command, flag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", "absent")
    assert refusal(*command.split(), flag, 9446).startswith(f"{flag}: '9446' is not an address")


def test_qrm_takes_a_socket_as_the_proxy_does(tmp_path, monkeypatch):
    served = []
    monkeypatch.setattr("numawise.service.run_service", lambda name, main: main())
    monkeypatch.setattr("numawise.qrm.service.run_plugin", lambda _, at, state: served.append(at))
    machine = ROOT / "tests/kubelet-cases/machines/small-2s.tar.gz"
    command = "qrm", "--machine", machine, "--reserved-cpus", 0, "--state-dir", tmp_path, "--socket"
    invoke(*command, f"unix://{tmp_path}/a.sock")
    invoke(*command, tmp_path / "a.sock")
    assert served == [tmp_path / "a.sock"] * 2
    assert refusal(*command, "tcp://127.0.0.1:1").startswith("--socket: ")


@pytest.mark.parametrize(
    "command", ["scheduler --agent-namespace", "monitor --agent-namespace", "agent --namespace"]
)
def test_a_name_that_no_namespace_can_have_is_refused(command, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "absent")
    assert refusal(*command.split(), "a/b").startswith(f"{command.split()[1]}: 'a/b' is not")
