"""The messages of the kubelet's device plugin API, v1beta1, as far as empty devices need them."""

from collections.abc import Sequence
from typing import Annotated

from google.protobuf.message import Message

from numawise.formats.rpc.protobuf import UNSET, message

VERSION = "v1beta1"
REGISTRATION, DEVICE_PLUGIN = f"{VERSION}.Registration", f"{VERSION}.DevicePlugin"
KUBELET_SOCKET = "kubelet.sock"
HEALTHY, UNHEALTHY = "Healthy", "Unhealthy"


@message
class Nothing(Message):
    """Any message of which no field is read or set."""


@message
class Registration(Message):
    version: Annotated[str, 1] = ""
    socket_name: Annotated[str, 2] = ""
    resource: Annotated[str, 3] = ""


@message
class NumaNode(Message):
    id: Annotated[int, 1] = 0


@message
class Topology(Message):
    nodes: Annotated[Sequence[NumaNode], 1] = ()


@message
class ListedDevice(Message):
    id: Annotated[str, 1] = ""
    health: Annotated[str, 2] = ""
    topology: Annotated[Topology | None, 3] = UNSET


@message
class DeviceList(Message):
    devices: Annotated[Sequence[ListedDevice], 1] = ()


@message
class PerContainer(Message):
    """The request of Allocate, and its reply."""

    containers: Annotated[Sequence[Nothing], 1] = ()
