"""Why a pod that looks meant for pinning gets no CPUs of its own, and what to change."""

from collections.abc import Iterator
from enum import StrEnum
from functools import cached_property, lru_cache

from msgspec import Struct

from numawise.admission.kubelet.features import PodLevelRule
from numawise.admission.pins import Pins, pinnable, pins
from numawise.model.kubelet import CpuPolicy, MemoryPolicy
from numawise.model.resources import CPU, MEMORY, format_quantity, is_hugepages, may_be_device
from numawise.model.shape import Container, ContainerKind, PodShape
from numawise.model.state import POD_LEVEL, NodeSetup


class GapKind(StrEnum):
    NO_LIMIT = "no-limit"
    BELOW_LIMIT = "request-below-limit"
    FRACTIONAL = "fractional-cpus"
    POD_RESOURCES = "pod-level-resources"
    NODE_POLICY = "node-policy"


class Gap(Struct, frozen=True):
    """One thing that stands between a pod and pinned CPUs."""

    kind: GapKind
    cause: str
    fix: str
    container: str = POD_LEVEL
    """The container to change; empty for the pod's own `resources`, and for the node."""
    resources: tuple[str, ...] = ()


class Unpinned(Struct, frozen=True, dict=True):
    subject: str
    """What is not pinned, such as "container app's 4 CPUs are"."""
    gaps: tuple[Gap, ...]
    """All of them must be closed."""
    burstable: bool

    @property
    def cause(self) -> str:
        of_class = (GapKind.NO_LIMIT, GapKind.BELOW_LIMIT) if self.burstable else ()
        parts = [gap.cause for gap in self.gaps if gap.kind not in of_class]
        if classing := " and ".join(gap.cause for gap in self.gaps if gap.kind in of_class):
            parts.insert(0, f"{classing}, which makes the pod Burstable")
        return f"{self.subject} not pinned, because {', and '.join(parts)}"

    @property
    def fix(self) -> str:
        return ", and ".join(gap.fix for gap in self.gaps)

    @cached_property
    def message(self) -> str:
        return f"{self.cause}; {self.fix}"

    def __str__(self) -> str:
        return self.message


def why_unpinned(setup: NodeSetup, shape: PodShape) -> Unpinned | None:
    """Explain a pod that looks meant for pinning, but whose main container is in the shared pool.

    The main container is the one that requests the most CPU. Any other pod gives None.
    """
    if shape.qos.level is not None:  # such a pod has chosen its pool by annotation
        return None
    if shape.is_ordinary and shape.container_requests.amount(CPU) < 1000:  # as most pods are
        return None
    config = setup.config
    return _why_unpinned(
        pins(setup, shape) if setup.managed else pinnable(config, shape),
        setup.managed or config.cpu_policy is CpuPolicy.STATIC,
        config.memory_policy is MemoryPolicy.STATIC,
    )


@lru_cache(maxsize=8192)
def _why_unpinned(at_best: Pins, static_cpus: bool, static_memory: bool) -> Unpinned | None:
    shape = at_best.shape
    running = [one for one in shape.containers if one.kind is not ContainerKind.INIT]
    if not running:
        return None
    main = max(running, key=lambda one: one.requests.amount(CPU))
    whole = Container(POD_LEVEL, shape.pod_requests, shape.pod_limits)
    pinned = bool(at_best.cpus_of(main) or at_best.pod_level.amount(CPU))
    asker = main if main.requests.amount(CPU) >= 1000 else whole
    if (pinned and static_cpus) or not (pinned or _looks_meant(shape, asker, static_cpus)):
        return None
    gaps = [] if pinned else list(_gaps(at_best, main, whole))
    lacking = any(gap.kind in (GapKind.NO_LIMIT, GapKind.BELOW_LIMIT) for gap in gaps)
    burstable = lacking and (not shape.has_pod_resources or any(_limit_gaps(whole)))
    if not static_cpus:
        cause = "the node's cpuManagerPolicy is none"
        gaps.append(Gap(GapKind.NODE_POLICY, cause, "use a node where it is static"))
    pages = static_memory and burstable and any(map(is_hugepages, shape.requests))
    return Unpinned(_subject(asker, pages), tuple(gaps), burstable)


def _looks_meant(shape: PodShape, asker: Container, static_cpus: bool) -> bool:
    """Tell whether the pod's author seems to expect pinned CPUs.

    It takes at least one CPU, and a device or hugepages. On a node that pins CPUs it is also
    enough that the CPU limit equals the request, or that the request is two or more whole CPUs.
    """
    request = asker.requests.amount(CPU)
    if request < 1000:
        return False
    if any(n and (may_be_device(r) or is_hugepages(r)) for r, n in shape.requests.items()):
        return True
    capped = request == asker.limits.amount(CPU)
    return static_cpus and (capped or (request >= 2000 and not request % 1000))


def _gaps(at_best: Pins, main: Container, whole: Container) -> Iterator[Gap]:
    rule, containers = at_best.rule, at_best.shape.containers
    if rule is PodLevelRule.UNPINNED:
        cause = "pod-level resources turn off CPU and memory pinning on this kubelet"
        yield Gap(GapKind.POD_RESOURCES, cause, "remove spec.resources")
    deciding = {
        PodLevelRule.BY_CLASS: (whole,),
        PodLevelRule.BY_CONTAINER: (whole, main),
        PodLevelRule.AS_ONE: (whole,),
    }.get(rule, containers)
    for one in deciding:
        yield from _limit_gaps(one)
    counted = whole if rule is PodLevelRule.AS_ONE else main
    request = counted.requests.amount(CPU)
    # A request that is raised to its limit becomes the limit.
    final = counted.limits.amount(CPU) or request
    if final % 1000 or (rule is PodLevelRule.BY_CLASS and not final):
        field = "requests" if final == request else "is limited to"
        cause = f"{_name(counted)} {field} {format_quantity(CPU, final)} cpu, not whole CPUs"
        fix = f"give {_name(counted)} cpu: {final // 1000 + 1}"
        yield Gap(GapKind.FRACTIONAL, cause, fix, counted.name, (CPU,))


def _limit_gaps(one: Container) -> Iterator[Gap]:
    who = _name(one)
    if missing := tuple(name for name in (CPU, MEMORY) if not one.limits.amount(name)):
        lacks = "limits" if len(missing) > 1 else f"{missing[0]} limit"
        values = " and ".join(
            f"{name}: {format_quantity(name, amount)}" if amount else name
            for name in missing
            for amount in [one.requests.amount(name)]
        )
        fix = f"give {who} {'limits' if len(missing) > 1 else 'a limit'} for {values}"
        yield Gap(GapKind.NO_LIMIT, f"{who} has no {lacks}", fix, one.name, missing)
    for name in (CPU, MEMORY):
        if one.requests.amount(name) < one.limits.amount(name):
            request, limit = (
                format_quantity(name, of.amount(name)) for of in (one.requests, one.limits)
            )
            cause = f"{who} requests {request} {name}, below its limit of {limit}"
            fix = f"make the {name} request and limit of {who} equal"
            yield Gap(GapKind.BELOW_LIMIT, cause, fix, one.name, (name,))


def _name(one: Container) -> str:
    if one.name == POD_LEVEL:
        return "spec.resources"
    return f"{'container' if one.kind is ContainerKind.APP else 'init container'} {one.name}"


def _subject(asker: Container, hugepages: bool) -> str:
    owner = f"container {asker.name}" if asker.name else "the pod"
    request = asker.requests.amount(CPU)
    cpus = f"{request / 1000:g} CPU{'s' * (request != 1000)}"
    if hugepages:
        return f"{owner}'s {cpus} and hugepages are"
    return f"{owner}'s {cpus} {'is' if request == 1000 else 'are'}"
