import errno
import socket

import pytest

from numawise.kube.configz import own_kubelet_url
from numawise.model.errors import InputError
from tests.command import invoke


def test_only_an_address_of_this_machine_gets_the_token(monkeypatch):
    def not_ours(*_):
        raise OSError(errno.EADDRNOTAVAIL, "Cannot assign requested address")

    assert own_kubelet_url("127.0.0.1", 10250) == "https://127.0.0.1:10250"
    monkeypatch.setattr(socket.socket, "bind", not_ours)
    with pytest.raises(InputError, match="not an address of this machine"):
        own_kubelet_url("127.0.0.1", 10250)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--kubelet-address 10250", "--kubelet-address: '10250' is not an address"),
        ("--kubelet-address localhost:1", "'localhost' is not an IP address"),
        ("--kubelet-address 127.0.0.1:1 --kubelet-config c", "give either"),
    ],
)
def test_a_bad_kubelet_address_is_refused(flags, cause, tmp_path):
    command = ["agent", "--node-name=a", f"--host-root={tmp_path}", *flags.split()]
    with pytest.raises(InputError, match=cause):
        invoke(*command)
