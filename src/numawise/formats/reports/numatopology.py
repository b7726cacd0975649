"""Volcano's Numatopology: real CPU ids, sometimes GPUs, and nothing about memory."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.accounting import assign
from numawise.formats.files.wire import (
    Scalar,
    Scalars,
    Wire,
    convert,
    parse_choice,
    parse_resources,
    text_of,
)
from numawise.formats.reports.cpu_detail import (
    CpuPlace,
    Listed,
    cpu_amount,
    cpus_on,
    listed_name,
    machine_of,
    with_listed,
)
from numawise.formats.reports.fields import Named
from numawise.formats.reports.raw import pinning_of
from numawise.formats.reports.zones import MAX_DEVICES, MAX_ZONE_ID, UNREPORTED_MEMORY
from numawise.model.cluster import Report, ReportKind
from numawise.model.errors import InputError, located
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import DEFAULT_MAX_NUMA_NODES, CpuPolicy, KubeletConfig, TopologyPolicy
from numawise.model.machine import Device, Machine
from numawise.model.raw_report import CPU_POLICY, TOPOLOGY_POLICY, RawReport, RawZone
from numawise.model.resources import CPU, MEMORY, NVIDIA_GPU, Resources, is_extended
from numawise.model.state import NOBODY, ContainerAllocation, NodeSetup, NodeState, PodAllocation

_CPU_DETAIL = "spec.cpuDetail"
_SHORT_GPU_KEY = "gpu"
_UNSTATED = (
    "container scope, no CPU policy option and no pinned memory, as a Numatopology states none"
)
_SET_ELSEWHERE = (
    "the static CPU policy and, if none is stated, single-numa-node: the Numatopology shows pinned"
    " CPUs, so its exporter does not read the settings that the kubelet runs with"
)


class _Gpu(Struct, frozen=True):
    numa: int = 0


class _Free(Wire):
    allocatable: Scalar = None


class _Container(Wire):
    name: str = ""
    allocations: Scalars = None


class _Pod(Wire):
    uid: Scalar = None
    name: str = ""
    namespace: str = "default"
    container_allocations: list[_Container] | None = None


class _Spec(Wire):
    cpu_detail: dict[int, CpuPlace]
    numares: dict[str, _Free]
    gpu_detail: dict[int, _Gpu] | None = None
    policies: Scalars = None
    res_reserved: Scalars = None
    pod_allocations: list[_Pod] | None = None


class _Numatopology(Wire):
    metadata: Named
    spec: _Spec


class _Content(Struct, frozen=True):
    setup: NodeSetup
    free_cpus: IdSet
    taken_gpus: tuple[Device, ...]
    pods: tuple[Listed, ...]
    settings: dict[str, str]
    """The policies that the report states, less any that its own figures contradict."""

    @property
    def is_static(self) -> bool:
        return self.setup.config.cpu_policy is CpuPolicy.STATIC


def parse_numatopology(document: Mapping[str, Any]) -> Report:
    wire = convert(document, _Numatopology)
    content = _content(wire.spec)
    setup = content.setup
    with located("spec.podAllocations"):
        state = with_listed(NodeState(setup), content.pods)
    cpus = state.free_cpus - content.free_cpus if content.is_static else EMPTY
    if cpus or content.taken_gpus:
        taken = ContainerAllocation("", cpus=cpus, devices=content.taken_gpus)
        state = assign(state, PodAllocation(NOBODY, containers=(taken,)))
    assumed = [_UNSTATED] if content.is_static or setup.devices else []
    assumed += [_SET_ELSEWHERE] if content.is_static and CPU_POLICY not in content.settings else []
    return Report(
        ReportKind.NUMATOPOLOGY,
        wire.metadata.name,
        state,
        holders=tuple((pod.key, pod.name) for pod in content.pods),
        has_cpu_ids=True,
        # An exporter that cannot read the kubelet's device checkpoint lists every GPU as free.
        omits=frozenset(setup.devices_by_resource),
        assumed=tuple(assumed),
    )


def raw_numatopology(document: Mapping[str, Any]) -> RawReport:
    wire = convert(document, _Numatopology)
    content = _content(wire.spec)
    setup, machine = content.setup, content.setup.machine
    bare = RawReport(
        kind=ReportKind.NUMATOPOLOGY,
        node_name=wire.metadata.name,
        settings=tuple(content.settings.items()),
    )
    if not (content.is_static or setup.devices):
        return bare

    def amounts(cpus: IdSet, devices: tuple[Device, ...], zone: int | None = None) -> Resources:
        gpus = Resources(Counter(d.resource for d in devices if zone is None or zone in d.numa))
        return gpus | cpu_amount(cpus) if content.is_static else gpus

    reserved = -(-setup.config.kube_reserved.amount(CPU) // 1000) if content.is_static else 0
    totals = amounts(machine.cpus, setup.devices) - Resources({CPU: reserved * 1000})
    return replace(
        bare,
        zones=tuple(
            RawZone(
                node.id,
                amounts(node.cpus, setup.devices, node.id),
                amounts(node.cpus - content.free_cpus, content.taken_gpus, node.id),
                node.cpus,
            )
            for node in machine.numa_nodes
        ),
        totals=totals,
        holders=tuple(pod.holder(machine) for pod in content.pods) or None,
        # The pods that it lists are those with CPUs, whatever GPUs others have.
        pinning=pinning_of(frozenset([CPU] if content.pods else totals)),
        shared_cpus=content.free_cpus if content.is_static else None,
        reserved_count=reserved,
    )


def _content(spec: _Spec) -> _Content:
    gpus, taken_gpus = _gpus(spec)
    with located(_CPU_DETAIL):
        machine = machine_of(tuple(spec.cpu_detail.items()), IdSet.union(d.numa for d in gpus))
    with located("spec.numares.cpu"):
        listed = spec.numares.get(CPU)
        free = cpus_on(machine, listed.allocatable if listed else None, _CPU_DETAIL)
    with located("spec.podAllocations"):
        pods = [_listed(pod, machine) for pod in spec.pod_allocations or ()]
    pods = [pod for pod in pods if any(one.cpus for one in pod.containers)]
    # Under the policy none, the checkpoint lists no CPU as free, and podresources all of them.
    settings, config = _config(
        spec, machine, pins_cpus=bool(pods or (free and machine.cpus - free))
    )
    if config.cpu_policy is CpuPolicy.STATIC and listed is None:
        raise InputError("spec.numares.cpu: it is missing")
    return _Content(_setup(machine, config, gpus), free, taken_gpus, tuple(pods), settings)


def _listed(pod: _Pod, machine: Machine) -> Listed:
    name = listed_name(pod.uid, pod.namespace, pod.name)
    with located(name):
        containers = tuple(
            ContainerAllocation(
                one.name, cpus=cpus_on(machine, (one.allocations or {}).get(CPU), _CPU_DETAIL)
            )
            for one in pod.container_allocations or ()
        )
    return Listed(text_of(pod.uid), name, containers)


def _gpus(spec: _Spec) -> tuple[tuple[Device, ...], tuple[Device, ...]]:
    """Return all GPUs, and those that are not listed as free."""
    if not spec.gpu_detail:
        return (), ()
    keys = [key for key in spec.numares if key == _SHORT_GPU_KEY or is_extended(key)]
    if not (keys := [key for key in keys if key == NVIDIA_GPU] or keys) or len(keys) > 1:
        raise InputError(
            f"spec.numares: it needs one entry, such as {NVIDIA_GPU}, for spec.gpuDetail"
        )
    resource, gpus = keys[0] if is_extended(keys[0]) else NVIDIA_GPU, {}
    with located("spec.gpuDetail"):
        if len(spec.gpu_detail) > MAX_DEVICES:
            raise InputError(f"its GPUs are past the limit of {MAX_DEVICES}")
        known = IdSet.of(spec.gpu_detail)
        for index in known:
            if not -1 <= (numa := spec.gpu_detail[index].numa) <= MAX_ZONE_ID:
                raise InputError(f"{index}: NUMA node {numa} is outside 0-{MAX_ZONE_ID}")
            gpus[index] = Device(resource, str(index), IdSet.of([numa] if numa >= 0 else []))
    with located(f"spec.numares.{keys[0]}"):
        free = IdSet.parse(text_of(spec.numares[keys[0]].allocatable))
        if absent := free - known:
            raise InputError(f"GPUs {absent} are not in spec.gpuDetail")
    return tuple(gpus.values()), tuple(gpus[index] for index in known - free)


def _config(
    spec: _Spec, machine: Machine, *, pins_cpus: bool
) -> tuple[dict[str, str], KubeletConfig]:
    """Read the policies, which the exporter copies from a file without defaults or flags."""
    stated = spec.policies or {}
    topology = text_of(stated.get("TopologyManagerPolicy"))
    cpu = text_of(stated.get("CPUManagerPolicy"))
    elsewhere = pins_cpus and cpu in ("", CpuPolicy.NONE)
    settings = {TOPOLOGY_POLICY: topology, CPU_POLICY: "" if elsewhere else cpu}
    topology = topology or (TopologyPolicy.SINGLE_NUMA_NODE if elsewhere else TopologyPolicy.NONE)
    cpu = CpuPolicy.STATIC if elsewhere else cpu or CpuPolicy.NONE
    reserved = parse_resources("spec.resReserved", spec.res_reserved).amount(CPU)
    if reserved > len(machine.cpus) * 1000:
        raise InputError(f"spec.resReserved: cpu: it is more than the CPUs in {_CPU_DETAIL}")
    with located("spec.policies"):
        return {name: value for name, value in settings.items() if value}, KubeletConfig(
            topology_policy=parse_choice("TopologyManagerPolicy", topology, TopologyPolicy),
            cpu_policy=parse_choice("CPUManagerPolicy", cpu, CpuPolicy),
            kube_reserved=Resources({CPU: reserved}),
            max_numa_nodes=max(DEFAULT_MAX_NUMA_NODES, len(machine.numa_nodes)),
        )


@lru_cache(maxsize=256)
def _setup(machine: Machine, config: KubeletConfig, gpus: tuple[Device, ...]) -> NodeSetup:
    """Build the setup. Reserved CPUs are left to be worked out with the Node."""
    cpus = len(machine.cpus) * 1000 - config.kube_reserved.amount(CPU)
    totals = Resources({CPU: cpus, MEMORY: UNREPORTED_MEMORY}) | Counter(d.resource for d in gpus)
    return NodeSetup(machine, config, totals, devices=gpus)
