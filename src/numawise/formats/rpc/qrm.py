"""The messages of the kubelet's plugin registration and of Katalyst's resource plugin API."""

from typing import Annotated

from msgspec import Struct

from numawise.formats.rpc.protobuf import Unsigned

REGISTRATION = "pluginregistration.Registration"
RESOURCE_PLUGIN = "resourceplugin.v1alpha1.ResourcePlugin"
INIT_CONTAINER = 0


class Message(Struct, frozen=True):
    """On its own, any of the messages that have no fields."""


class PluginInfo(Message, frozen=True):
    type: Annotated[str, 1] = ""
    name: Annotated[str, 2] = ""
    supported_versions: Annotated[tuple[str, ...], 4] = ()


class RegistrationStatus(Message, frozen=True):
    plugin_registered: Annotated[bool, 1] = False
    error: Annotated[str, 2] = ""


class Options(Message, frozen=True):
    with_topology_alignment: Annotated[bool, 2] = False
    need_reconcile: Annotated[bool, 3] = False


class TextEntry(Message, frozen=True):
    key: Annotated[str, 1] = ""
    value: Annotated[str, 2] = ""


class RequestEntry(Message, frozen=True):
    resource: Annotated[str, 1] = ""
    quantity: Annotated[float, 2] = 0.0


class TopologyHint(Message, frozen=True):
    nodes: Annotated[tuple[Unsigned, ...], 1] = ()
    preferred: Annotated[bool, 2] = False


class HintList(Message, frozen=True):
    hints: Annotated[tuple[TopologyHint, ...], 1] = ()


class HintsEntry(Message, frozen=True):
    resource: Annotated[str, 1] = ""
    hints: Annotated[HintList | None, 2] = None


class AssignmentEntry(Message, frozen=True):
    node: Annotated[int, 1] = 0
    count: Annotated[int, 2] = 0


class AllocationInfo(Message, frozen=True):
    oci_property_name: Annotated[str, 1] = ""
    is_scalar_resource: Annotated[bool, 3] = False
    allocated_quantity: Annotated[float, 4] = 0.0
    allocation_result: Annotated[str, 5] = ""
    resource_hints: Annotated[HintList | None, 8] = None
    topology_assignments: Annotated[tuple[AssignmentEntry, ...], 9] = ()


class AllocationEntry(Message, frozen=True):
    resource: Annotated[str, 1] = ""
    info: Annotated[AllocationInfo | None, 2] = None


class Allocation(Message, frozen=True):
    resources: Annotated[tuple[AllocationEntry, ...], 1] = ()


class AboutPod(Message, frozen=True):
    pod_uid: Annotated[str, 1] = ""
    pod_namespace: Annotated[str, 2] = ""
    pod_name: Annotated[str, 3] = ""


class _ContainerScope(AboutPod, frozen=True):
    container_name: Annotated[str, 4] = ""
    container_type: Annotated[int, 5] = INIT_CONTAINER
    container_index: Annotated[Unsigned, 6] = Unsigned(0)
    pod_role: Annotated[str, 7] = ""
    pod_type: Annotated[str, 8] = ""
    resource_name: Annotated[str, 9] = ""


class ContainerRequest(_ContainerScope, frozen=True):
    hint: Annotated[TopologyHint | None, 10] = None
    resource_requests: Annotated[tuple[RequestEntry, ...], 11] = ()
    labels: Annotated[tuple[TextEntry, ...], 12] = ()
    annotations: Annotated[tuple[TextEntry, ...], 13] = ()
    native_qos_class: Annotated[str, 14] = ""


class _ContainerReply(_ContainerScope, frozen=True):
    labels: Annotated[tuple[TextEntry, ...], 11] = ()
    annotations: Annotated[tuple[TextEntry, ...], 12] = ()
    native_qos_class: Annotated[str, 13] = ""


class ContainerHints(_ContainerReply, frozen=True):
    resource_hints: Annotated[tuple[HintsEntry, ...], 10] = ()


class ContainerAllocated(_ContainerReply, frozen=True):
    allocation_result: Annotated[Allocation | None, 10] = None


class _PodScope(AboutPod, frozen=True):
    pod_role: Annotated[str, 4] = ""
    pod_type: Annotated[str, 5] = ""
    resource_name: Annotated[str, 6] = ""


class PodRequest(_PodScope, frozen=True):
    hint: Annotated[TopologyHint | None, 7] = None
    resource_requests: Annotated[tuple[RequestEntry, ...], 8] = ()
    labels: Annotated[tuple[TextEntry, ...], 9] = ()
    annotations: Annotated[tuple[TextEntry, ...], 10] = ()


class _PodReply(_PodScope, frozen=True):
    labels: Annotated[tuple[TextEntry, ...], 8] = ()
    annotations: Annotated[tuple[TextEntry, ...], 9] = ()


class PodHints(_PodReply, frozen=True):
    resource_hints: Annotated[tuple[HintsEntry, ...], 7] = ()


class PodAllocated(_PodReply, frozen=True):
    allocation_result: Annotated[Allocation | None, 7] = None


class ContainerEntry(Message, frozen=True):
    name: Annotated[str, 1] = ""
    allocation: Annotated[Allocation | None, 2] = None


class Containers(Message, frozen=True):
    containers: Annotated[tuple[ContainerEntry, ...], 1] = ()


class PodEntry(Message, frozen=True):
    uid: Annotated[str, 1] = ""
    containers: Annotated[Containers | None, 2] = None


class AllAllocations(Message, frozen=True):
    pods: Annotated[tuple[PodEntry, ...], 1] = ()


class NumaQuantity(Message, frozen=True):
    value: Annotated[float, 1] = 0.0
    node: Annotated[int, 2] = 0


class UsageRequest(Message, frozen=True):
    pod_uid: Annotated[str, 1] = ""
    container_name: Annotated[str, 2] = ""


class Usage(Message, frozen=True):
    is_scalar_resource: Annotated[bool, 2] = False
    quantity: Annotated[float, 3] = 0.0
    original_quantity: Annotated[float, 4] = 0.0
    by_numa: Annotated[tuple[NumaQuantity, ...], 5] = ()
    original_by_numa: Annotated[tuple[NumaQuantity, ...], 6] = ()


class UsageEntry(Message, frozen=True):
    resource: Annotated[str, 1] = ""
    usage: Annotated[Usage | None, 2] = None


class ContainerUsage(Message, frozen=True):
    name: Annotated[str, 1] = ""
    resources: Annotated[tuple[UsageEntry, ...], 2] = ()


class UsageReply(Message, frozen=True):
    pod_uid: Annotated[str, 1] = ""
    pod_name: Annotated[str, 2] = ""  # before the namespace, unlike in the other messages
    pod_namespace: Annotated[str, 3] = ""
    container: Annotated[ContainerUsage | None, 4] = None


class Allocatable(Message, frozen=True):
    is_scalar_resource: Annotated[bool, 2] = False
    allocatable: Annotated[float, 3] = 0.0
    allocatable_by_numa: Annotated[tuple[NumaQuantity, ...], 4] = ()
    capacity: Annotated[float, 5] = 0.0
    capacity_by_numa: Annotated[tuple[NumaQuantity, ...], 6] = ()


class AllocatableEntry(Message, frozen=True):
    resource: Annotated[str, 1] = ""
    allocatable: Annotated[Allocatable | None, 2] = None


class AllocatableReply(Message, frozen=True):
    resources: Annotated[tuple[AllocatableEntry, ...], 1] = ()
