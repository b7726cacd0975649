"""The fields of a Pod that we read."""

from typing import Any

import msgspec

from numawise.formats.files.wire import (
    Scalar,
    Scalars,
    Sparse,
    Wire,
)
from numawise.formats.objects.markers import GangAnnotations
from numawise.formats.objects.owners import OwnedMetadata
from numawise.formats.objects.pod_attachments import MULTUS_NETWORKS
from numawise.formats.objects.pod_claims import (
    ClaimStatuses,
)
from numawise.formats.objects.pod_constraints import (
    WireToleration,
)
from numawise.formats.objects.pod_peers import PeerSpec
from numawise.formats.objects.prediction import (
    CONTAINER_NUMA_NODES,
    NUMA_NODES,
    POD_UID,
    REPORT_VERSION,
)
from numawise.formats.objects.qos import (
    CPU_ENHANCEMENT,
    MEMORY_ENHANCEMENT,
    QOS_LEVEL,
    TOPOLOGY_POLICY,
    VOLCANO_POLICY,
)
from numawise.model.dra import GPU_SLOTS
from numawise.model.pod import ALIGNMENT

DO_NOT_MOVE = "numawise.io/do-not-move"
MIRROR = "kubernetes.io/config.mirror"


class WireAnnotations(GangAnnotations):
    volcano_policy: str | None = msgspec.field(default=None, name=VOLCANO_POLICY)
    topology_policy: Scalar = msgspec.field(default=None, name=TOPOLOGY_POLICY)
    alignment: Scalar = msgspec.field(default=None, name=ALIGNMENT)
    qos_level: Scalar = msgspec.field(default=None, name=QOS_LEVEL)
    # People leave these JSON objects unquoted in YAML.
    memory_enhancement: Any = msgspec.field(default=None, name=MEMORY_ENHANCEMENT)
    cpu_enhancement: Any = msgspec.field(default=None, name=CPU_ENHANCEMENT)
    mirror: Scalar = msgspec.field(default=None, name=MIRROR)
    numa_nodes: Scalar = msgspec.field(default=None, name=NUMA_NODES)
    container_numa_nodes: Scalar = msgspec.field(default=None, name=CONTAINER_NUMA_NODES)
    report_version: Scalar = msgspec.field(default=None, name=REPORT_VERSION)
    pod_uid: Scalar = msgspec.field(default=None, name=POD_UID)
    do_not_move: Scalar = msgspec.field(default=None, name=DO_NOT_MOVE)
    gpu_slots: Scalar = msgspec.field(default=None, name=GPU_SLOTS)
    networks: Any = msgspec.field(default=None, name=MULTUS_NETWORKS)


class WireMetadata(OwnedMetadata):
    annotations: WireAnnotations | None = None
    resource_version: Scalar = None


class _ClaimSource(Wire):
    claim_name: Scalar = None


class WireVolume(Sparse):
    persistent_volume_claim: _ClaimSource | None = None
    ephemeral: Wire | None = None

    @property
    def is_claim(self) -> bool:
        return self.persistent_volume_claim is not None or self.ephemeral is not None


class WireSpec(PeerSpec):
    node_name: str | None = None
    priority: int | None = None
    priority_class_name: str | None = None
    preemption_policy: str | None = None
    scheduler_name: str | None = None
    runtime_class_name: str | None = None
    node_selector: Scalars = None
    tolerations: list[WireToleration] | None = None
    scheduling_gates: list[Wire] | None = None
    volumes: list[WireVolume] | None = None
    host_network: Scalar = False
    workload_ref: Any = None
    scheduling_group: Any = None


class Condition(Wire):
    type: str = ""
    status: Scalar = None
    reason: str | None = None
    message: Any = None


class _Exit(Wire):
    finished_at: Scalar = None


class _ContainerState(Wire):
    terminated: _Exit | None = None


class _ContainerStatus(Wire):
    name: str = ""
    state: _ContainerState | None = None
    resources: dict[str, Any] | None = None
    allocated_resources: Scalars = None
    container_id: Scalar = msgspec.field(default=None, name="containerID")


class WireStatus(ClaimStatuses):
    conditions: list[Condition] | None = None
    container_statuses: list[_ContainerStatus] | None = None
    init_container_statuses: list[_ContainerStatus] | None = None
    phase: str | None = None
    qos_class: str | None = None
    reason: str | None = None
    message: Scalar = None
    nominated_node_name: str | None = None
    start_time: Scalar = None

    @property
    def containers(self) -> list[_ContainerStatus]:
        return (self.container_statuses or []) + (self.init_container_statuses or [])


class WirePod(Wire):
    metadata: WireMetadata
    spec: WireSpec
    status: WireStatus | None = None
