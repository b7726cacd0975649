"""The public API. Import these names from `numawise` itself."""

from numawise.admission.accounting import release
from numawise.admission.budget import NoAnswer
from numawise.admission.engine import KUBELET_PROVIDERS, admit, list_hints
from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.admission.providers.cpus import CpuProvider
from numawise.admission.providers.devices import DeviceProvider
from numawise.admission.providers.memory import MemoryProvider
from numawise.admission.topology.hints import Hint, Hints
from numawise.admission.topology.policy import Affinity, merge_hints
from numawise.admission.topology.provider import Attempt, HintProvider
from numawise.formats.kubelet.config import parse_kubelet_config
from numawise.formats.kubelet.devices import parse_devices
from numawise.formats.machines.machine import read_machine
from numawise.formats.objects.pods import parse_pod
from numawise.model.decision import Admitted, Decision, Refused, Rejection, Shortfall, Unknown
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.kubelet import KubeletConfig, TopologyPolicy
from numawise.model.machine import Device, Machine
from numawise.model.pod import Pod
from numawise.model.shape import Container
from numawise.model.state import NodeSetup, NodeState

__all__ = [
    "KUBELET_PROVIDERS",
    "Admitted",
    "Affinity",
    "Attempt",
    "Container",
    "CpuProvider",
    "Decision",
    "Device",
    "DeviceProvider",
    "Hint",
    "HintProvider",
    "Hints",
    "IdSet",
    "InputError",
    "KubeletConfig",
    "Machine",
    "MemoryProvider",
    "NoAnswer",
    "NodeSetup",
    "NodeState",
    "Pod",
    "Refused",
    "Rejection",
    "Shortfall",
    "TopologyPolicy",
    "Unknown",
    "admit",
    "empty_node",
    "list_hints",
    "merge_hints",
    "node_setup",
    "parse_devices",
    "parse_kubelet_config",
    "parse_pod",
    "read_machine",
    "release",
]
