"""QRM requests, read for the engine. An InputError names the field at fault."""

from numawise.admission.managed.per_container import CpuRequest
from numawise.formats.rpc import qrm as wire
from numawise.model.errors import InputError, quoted
from numawise.model.idset import IdSet
from numawise.model.machine import Machine
from numawise.model.resources import CPU, MAX_AMOUNT
from numawise.model.shape import ContainerKind

Request = wire.ContainerRequest | wire.PodRequest


def required(field: str, value: str) -> str:
    if not value:
        raise InputError(f"{field} is empty")
    return value


def is_guaranteed(request: Request) -> bool:
    """Tell whether the pod is Guaranteed. A pod-level request has no class, and counts as such."""
    return isinstance(request, wire.PodRequest) or request.native_qos_class == "Guaranteed"


def cpu_request_of(request: Request) -> CpuRequest:
    key, cpus = required("pod_uid", request.pod_uid), _cpus(request)
    count = int(cpus) if is_guaranteed(request) and cpus == int(cpus) else 0
    if isinstance(request, wire.PodRequest):
        return CpuRequest(key, count)
    is_init = request.container_type == wire.INIT_CONTAINER
    name = required("container_name", request.container_name)
    return CpuRequest(key, count, name, ContainerKind.INIT if is_init else ContainerKind.APP)


def numa_of(request: Request, machine: Machine) -> IdSet:
    """Return the NUMA nodes of the caller's hint. An empty set allows any node."""
    for node in request.hint.nodes:
        if node not in machine.numa_ids:
            raise InputError(f"hint: there is no NUMA node {node}, only {machine.numa_ids}")
    return IdSet.of(request.hint.nodes)


def _cpus(request: Request) -> float:
    if request.resource_name not in (CPU, ""):
        raise InputError(
            f"resource_name: this plugin serves cpu, not {quoted(request.resource_name)}"
        )
    quantities = dict(request.resource_requests)
    if quantities.keys() != {CPU}:
        raise InputError(f"resource_requests: expected only cpu, got {quoted(sorted(quantities))}")
    if not 0 <= (cpus := quantities[CPU]) * 1000 <= MAX_AMOUNT:
        raise InputError(f"resource_requests: {cpus} is not a number of CPUs")
    return cpus
