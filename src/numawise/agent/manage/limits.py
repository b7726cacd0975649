"""The cgroup limits that each container should have."""

from collections.abc import Mapping
from functools import cache, cached_property

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.kubelet.versions import behaviour_of, parse_version
from numawise.admission.managed.pools import Assignment, Pools, assignments
from numawise.admission.pins import may_be_bound
from numawise.colocation.cores import Allowance, Loan, lend
from numawise.model.limits import LEAST_SHARES, NO_LIMITS, UNLIMITED, Limits
from numawise.model.qos import RECLAIM_POOL, RESERVE_POOL, SHARE_POOL, Membership, Qos, QosClass
from numawise.model.resources import CPU, MEMORY, Resources
from numawise.model.shape import Container, PodShape
from numawise.model.state import NodeState

_NO_REQUEST = 2  # the millicores of the kubelet's least CPU shares
_POD_RESIZE_GATE = "InPlacePodLevelResourcesVerticalScaling"
_DEFAULT_POOLS: Mapping[QosClass | None, str] = {
    QosClass.RECLAIMED: RECLAIM_POOL,
    QosClass.SYSTEM: RESERVE_POOL,
}


def is_static(annotations: Mapping[str, str]) -> bool:
    """Tell by a sandbox's annotations whether its pod comes from a file, not the API server."""
    return annotations.get("kubernetes.io/config.source", "api") != "api"


class RuntimePod(Struct, frozen=True, kw_only=True):
    """What the container runtime knows of a pod."""

    uid: str
    full_name: str
    qos: Qos
    static: bool
    guaranteed: bool
    cgroup: str
    """The pod's cgroup, or "" if it has none of its own."""


class RuntimeContainer(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    pod: RuntimePod
    cgroup: str
    millicpu: int
    own_quota: int | None
    """The CPU quota that the kubelet set, if known."""
    limits: Limits
    """The limits that were last applied."""
    stored: bool = True
    """False if the runtime has other limits on record, because the cgroup was written directly."""

    @property
    def seems_to_need_pinning(self) -> bool:
        """Guess from the runtime's data, for a pod that the watch has not delivered yet."""
        asks = Resources({CPU: self.millicpu, MEMORY: 1} if self.pod.guaranteed else {})
        return may_be_bound(PodShape((Container(self.name, asks, asks),), qos=self.pod.qos))

    @property
    def may_be_reclaimed(self) -> bool:
        """Guess likewise. The runtime hears nothing of reclaimed resources, only of no CPU."""
        return self.millicpu <= _NO_REQUEST


class CgroupPlan(Struct, frozen=True, dict=True):
    """The limits that follow from one state of the node."""

    state: NodeState
    allowance: Allowance | None = None
    """None leaves reclaimed pods on the shared CPUs, at idle priority."""

    @cached_property
    def assignments(self) -> dict[tuple[str, str], Assignment]:
        """The assignments, by pod key and container name."""
        confined = cache(self._confined)
        return {key: confined(one) for key, one in assignments(self.state).items()}

    @cached_property
    def _limits(self) -> dict[tuple[str, str], Limits]:
        """Worked out once, as an answer to the runtime can hold every container's."""
        limits = cache(self._as_limits)
        return {key: limits(one) for key, one in self.assignments.items()}

    @cached_property
    def _exclusive(self) -> set[tuple[str, str]]:
        return {key for key, one in self.assignments.items() if one.exclusive}

    @cached_property
    def _defaults(self) -> dict[str, Limits]:
        pools, names = Pools(self.state), (SHARE_POOL, *_DEFAULT_POOLS.values())
        given = (self._confined(pools.assignment(Membership(name))) for name in names)
        return {one.pool: replace(self._as_limits(one), quota=None) for one in given}

    @cached_property
    def _loan(self) -> Loan | None:
        return lend(self.state, self.allowance) if self.allowance else None

    def _confined(self, given: Assignment) -> Assignment:
        return self._loan.applied(given, self.state.setup.machine) if self._loan else given

    def _as_limits(self, given: Assignment) -> Limits:
        quota = (given.quota or UNLIMITED) if given.exclusive or given.idle else None
        mems = given.mems & self.state.setup.machine.numa_with_memory  # the kernel takes no others
        return Limits(given.cpus, mems, quota, given.memory_limit)

    def limits(self, container: RuntimeContainer) -> Limits:
        pod, now = container.pod, container.limits
        wanted = self._limits.get((pod.uid, container.name))
        if wanted is None:
            wanted = self._defaults[_DEFAULT_POOLS.get(pod.qos.level, SHARE_POOL)]
        elif wanted.quota is None and now.quota != container.own_quota:
            # It was resized out of its exclusive CPUs.
            wanted = replace(wanted, quota=container.own_quota)
        if now.mems.bits and not wanted.mems.bits:  # only a list of all nodes undoes a binding
            wanted = replace(wanted, mems=self.state.setup.machine.numa_with_memory)
        return wanted

    @cached_property
    def needs_weights(self) -> bool:
        """Whether the kubelet may turn a pod's weight of 0 into a request for 10^12 CPUs."""
        config = self.state.setup.config
        return (
            parse_version(config.version) is None
            or behaviour_of(config.version).reports_pod_weight
            or config.gate(_POD_RESIZE_GATE, "Alpha")
        )

    def pod_limits(self, container: RuntimeContainer, idle_is_weightless: bool) -> Limits:
        """Lift a pod's quota if it would throttle exclusive CPUs or clash with a reclaimed one.

        `idle_is_weightless` says that this kernel shows an idle cgroup's weight as 0.
        """
        given = self.assignments.get((container.pod.uid, container.name))
        if container.pod.qos.level is QosClass.RECLAIMED or (given and given.idle):
            return _LIGHT_POD if idle_is_weightless and self.needs_weights else _IDLE_POD
        return _EXCLUSIVE_POD if given and given.exclusive else NO_LIMITS

    def is_exclusive(self, container: RuntimeContainer) -> bool:
        return (container.pod.uid, container.name) in self._exclusive


# Set on the pod: the kernel refuses every later update that gives an idle container a weight.
_IDLE_POD = Limits(quota=UNLIMITED, idle=True)
LEAST_WEIGHT = Limits(idle=False, shares=LEAST_SHARES)
_LIGHT_POD = _IDLE_POD | LEAST_WEIGHT
_EXCLUSIVE_POD = Limits(quota=UNLIMITED)
