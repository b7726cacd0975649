"""The fields of CRI's `runtime.v1` that numawise uses."""

from typing import Annotated

from msgspec import Struct

from numawise.formats.rpc.protobuf import Unsigned

SERVICE = "runtime.v1.RuntimeService"
CREATED, RUNNING, EXITED, UNKNOWN = range(4)  # a container's states
READY = 0  # a sandbox's


class Nothing(Struct, frozen=True):
    pass


class Id(Struct, frozen=True):
    """Any request or reply that begins with a container's id."""

    id: Annotated[str, 1] = ""


class Pair(Struct, frozen=True):
    key: Annotated[str, 1] = ""
    value: Annotated[str, 2] = ""


class LinuxResources(Struct, frozen=True):
    cpu_shares: Annotated[int, 3] = 0
    memory_limit: Annotated[int, 4] = 0
    cpus: Annotated[str, 6] = ""
    mems: Annotated[str, 7] = ""


class GroupAffinity(Struct, frozen=True):
    mask: Annotated[Unsigned, 1] = Unsigned(0)
    group: Annotated[Unsigned, 2] = Unsigned(0)


class WindowsResources(Struct, frozen=True):
    cpu_maximum: Annotated[int, 3] = 0
    """Of all the machine's CPUs, in ten thousandths."""
    memory_limit: Annotated[int, 4] = 0
    affinity_cpus: Annotated[tuple[GroupAffinity, ...], 6] = ()


class Resources(Struct, frozen=True):
    linux: Annotated[LinuxResources, 1] = LinuxResources()
    windows: Annotated[WindowsResources, 2] = WindowsResources()


class PodMetadata(Struct, frozen=True):
    name: Annotated[str, 1] = ""
    uid: Annotated[str, 2] = ""
    namespace: Annotated[str, 3] = ""


class LinuxPod(Struct, frozen=True):
    cgroup_parent: Annotated[str, 1] = ""


class SandboxConfig(Struct, frozen=True):
    metadata: Annotated[PodMetadata, 1] = PodMetadata()
    annotations: Annotated[tuple[Pair, ...], 7] = ()
    linux: Annotated[LinuxPod, 8] = LinuxPod()


class ContainerMetadata(Struct, frozen=True):
    name: Annotated[str, 1] = ""


class LinuxConfig(Struct, frozen=True):
    resources: Annotated[LinuxResources, 1] = LinuxResources()


class WindowsConfig(Struct, frozen=True):
    resources: Annotated[WindowsResources, 1] = WindowsResources()


class ContainerConfig(Struct, frozen=True):
    metadata: Annotated[ContainerMetadata, 1] = ContainerMetadata()
    linux: Annotated[LinuxConfig, 15] = LinuxConfig()
    windows: Annotated[WindowsConfig, 16] = WindowsConfig()


class CreateRequest(Struct, frozen=True):
    config: Annotated[ContainerConfig | None, 2] = None
    sandbox: Annotated[SandboxConfig | None, 3] = None


class UpdateRequest(Struct, frozen=True):
    id: Annotated[str, 1] = ""
    linux: Annotated[LinuxResources | None, 2] = None
    windows: Annotated[WindowsResources | None, 3] = None


def update_request(container_id: str, fields: LinuxResources | WindowsResources) -> UpdateRequest:
    if isinstance(fields, LinuxResources):
        return UpdateRequest(container_id, linux=fields)
    return UpdateRequest(container_id, windows=fields)


CREATE_PATHS = {LinuxResources: (2, 15, 1), WindowsResources: (2, 16, 1)}
UPDATE_PATHS = {LinuxResources: (2,), WindowsResources: (3,)}
"""The field numbers that lead to the resources in each request."""


class State(Struct, frozen=True):
    state: Annotated[int, 1] = 0


class Filter(Struct, frozen=True):
    state: Annotated[State | None, 2] = None


class ListRequest(Struct, frozen=True):
    """For containers or sandboxes."""

    filter: Annotated[Filter | None, 1] = None


class Sandbox(Struct, frozen=True):
    id: Annotated[str, 1] = ""
    metadata: Annotated[PodMetadata, 2] = PodMetadata()
    annotations: Annotated[tuple[Pair, ...], 6] = ()


class Sandboxes(Struct, frozen=True):
    items: Annotated[tuple[Sandbox, ...], 1] = ()


class Container(Struct, frozen=True):
    id: Annotated[str, 1] = ""
    sandbox_id: Annotated[str, 2] = ""
    metadata: Annotated[ContainerMetadata, 3] = ContainerMetadata()
    state: Annotated[int, 6] = 0


class Containers(Struct, frozen=True):
    items: Annotated[tuple[Container, ...], 1] = ()


class ContainerStatus(Struct, frozen=True):
    resources: Annotated[Resources, 16] = Resources()


class StatusReply(Struct, frozen=True):
    status: Annotated[ContainerStatus, 1] = ContainerStatus()
