"""The services refuse a bad flag by name, before they connect or listen."""

import pytest

from tests.command import refusal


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
