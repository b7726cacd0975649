"""The messages of kubelet plugin registration and Katalyst's resource plugin API."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from google.protobuf.message import Message

from numawise.formats.rpc.protobuf import UNSET, message

REGISTRATION = "pluginregistration.Registration"
RESOURCE_PLUGIN = "resourceplugin.v1alpha1.ResourcePlugin"
INIT_CONTAINER = 0


@message
class PluginInfo(Message):
    type: Annotated[str, 1] = ""
    name: Annotated[str, 2] = ""
    supported_versions: Annotated[Sequence[str], 4] = ()


@message
class RegistrationStatus(Message):
    plugin_registered: Annotated[bool, 1] = False
    error: Annotated[str, 2] = ""


@message
class Options(Message):
    with_topology_alignment: Annotated[bool, 2] = False
    need_reconcile: Annotated[bool, 3] = False


@message
class TopologyHint(Message):
    nodes: Annotated[Sequence[int], 1, "uint64"] = ()
    preferred: Annotated[bool, 2] = False


@message
class HintList(Message):
    hints: Annotated[Sequence[TopologyHint], 1] = ()


@message
class AllocationInfo(Message):
    oci_property_name: Annotated[str, 1] = ""
    is_scalar_resource: Annotated[bool, 3] = False
    allocated_quantity: Annotated[float, 4] = 0.0
    allocation_result: Annotated[str, 5] = ""
    resource_hints: Annotated[HintList, 8] = UNSET
    topology_assignments: Annotated[Mapping[int, int], 9] = UNSET


@message
class Allocation(Message):
    resources: Annotated[Mapping[str, AllocationInfo], 1] = UNSET


@message
class RemovePodRequest(Message):
    pod_uid: Annotated[str, 1] = ""


class _PodIdentity(Message):
    pod_uid: Annotated[str, 1] = ""
    pod_namespace: Annotated[str, 2] = ""
    pod_name: Annotated[str, 3] = ""


class _ContainerScope(_PodIdentity):
    container_name: Annotated[str, 4] = ""
    container_type: Annotated[int, 5] = INIT_CONTAINER
    container_index: Annotated[int, 6, "uint64"] = 0
    pod_role: Annotated[str, 7] = ""
    pod_type: Annotated[str, 8] = ""
    resource_name: Annotated[str, 9] = ""


@message
class ContainerRequest(_ContainerScope):
    hint: Annotated[TopologyHint, 10] = UNSET
    resource_requests: Annotated[Mapping[str, float], 11] = UNSET
    labels: Annotated[Mapping[str, str], 12] = UNSET
    annotations: Annotated[Mapping[str, str], 13] = UNSET
    native_qos_class: Annotated[str, 14] = ""


class _ContainerReply(_ContainerScope):
    labels: Annotated[Mapping[str, str], 11] = UNSET
    annotations: Annotated[Mapping[str, str], 12] = UNSET
    native_qos_class: Annotated[str, 13] = ""


@message
class ContainerHints(_ContainerReply):
    resource_hints: Annotated[Mapping[str, HintList], 10] = UNSET


@message
class ContainerAllocated(_ContainerReply):
    allocation_result: Annotated[Allocation, 10] = UNSET


class _PodScope(_PodIdentity):
    pod_role: Annotated[str, 4] = ""
    pod_type: Annotated[str, 5] = ""
    resource_name: Annotated[str, 6] = ""


@message
class PodRequest(_PodScope):
    hint: Annotated[TopologyHint, 7] = UNSET
    resource_requests: Annotated[Mapping[str, float], 8] = UNSET
    labels: Annotated[Mapping[str, str], 9] = UNSET
    annotations: Annotated[Mapping[str, str], 10] = UNSET


class _PodReply(_PodScope):
    labels: Annotated[Mapping[str, str], 8] = UNSET
    annotations: Annotated[Mapping[str, str], 9] = UNSET


@message
class PodHints(_PodReply):
    resource_hints: Annotated[Mapping[str, HintList], 7] = UNSET


@message
class PodAllocated(_PodReply):
    allocation_result: Annotated[Allocation, 7] = UNSET


@message
class Containers(Message):
    containers: Annotated[Mapping[str, Allocation], 1] = UNSET


@message
class AllAllocations(Message):
    pods: Annotated[Mapping[str, Containers], 1] = UNSET


@message
class NumaQuantity(Message):
    value: Annotated[float, 1] = 0.0
    node: Annotated[int, 2] = 0


@message
class UsageRequest(Message):
    pod_uid: Annotated[str, 1] = ""
    container_name: Annotated[str, 2] = ""


@message
class Usage(Message):
    is_scalar_resource: Annotated[bool, 2] = False
    quantity: Annotated[float, 3] = 0.0
    original_quantity: Annotated[float, 4] = 0.0
    by_numa: Annotated[Sequence[NumaQuantity], 5] = ()
    original_by_numa: Annotated[Sequence[NumaQuantity], 6] = ()


@message
class ContainerUsage(Message):
    name: Annotated[str, 1] = ""
    resources: Annotated[Mapping[str, Usage], 2] = UNSET


@message
class UsageReply(Message):
    pod_uid: Annotated[str, 1] = ""
    pod_name: Annotated[str, 2] = ""  # before the namespace, unlike in the other messages
    pod_namespace: Annotated[str, 3] = ""
    container: Annotated[ContainerUsage, 4] = UNSET


@message
class Allocatable(Message):
    is_scalar_resource: Annotated[bool, 2] = False
    allocatable: Annotated[float, 3] = 0.0
    allocatable_by_numa: Annotated[Sequence[NumaQuantity], 4] = ()
    capacity: Annotated[float, 5] = 0.0
    capacity_by_numa: Annotated[Sequence[NumaQuantity], 6] = ()


@message
class AllocatableReply(Message):
    resources: Annotated[Mapping[str, Allocatable], 1] = UNSET
