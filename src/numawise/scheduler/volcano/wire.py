"""Volcano's extender protocol. A request has every pod of its nodes, so few of them are decoded."""

from collections import OrderedDict
from collections.abc import Mapping
from enum import Enum, IntEnum, auto
from hashlib import sha256

from msgspec import Raw, Struct, field
from msgspec.structs import replace

from numawise.formats.files.wire import decode_json
from numawise.formats.objects.items import Item
from numawise.formats.objects.pods import decode_pod
from numawise.model.errors import InputError, located
from numawise.model.pod import Pod
from numawise.placement.index.recent import recent
from numawise.scheduler.refusals import Refusal

_UNSCHEDULABLE, _UNRESOLVABLE = 2, 3
_CACHED_PODS = 4096
_pods: OrderedDict[object, Pod] = OrderedDict()


class Status(IntEnum):
    """The statuses in which a node's task does not simply hold its room."""

    PIPELINED = 4
    RELEASING = 64
    SUCCEEDED = 128
    FAILED = 256


class Vacancy(Enum):
    """When a node has room for a task by Volcano's totals, which tells what Volcano may do next."""

    NOW = auto()
    """It may bind the task."""
    AFTER_RELEASES = auto()
    """It may pipeline the task, and will ask again before it binds."""
    AFTER_EVICTIONS = auto()
    """Its preempt or reclaim action is looking for victims."""
    UNSTATED = auto()
    """The request has no totals, so it may do any of these."""


class _Resource(Struct, rename="pascal", gc=False):
    milli_cpu: float = field(default=0, name="MilliCPU")
    memory: float = 0
    scalar_resources: dict[str, float] | None = None

    def amounts(self) -> dict[str, float]:
        return {"cpu": self.milli_cpu, "memory": self.memory} | (self.scalar_resources or {})


class Task(Struct, rename="pascal", gc=False):
    raw_pod: Raw = field(name="Pod")
    uid: str = field(default="", name="UID")
    job: str = ""
    """Empty for a pod that is in none of Volcano's groups, which it never evicts."""
    status: int = 0

    @property
    def key(self) -> str:
        return self.uid or self.pod({}).key

    def pod(self, known: Mapping[str, Pod]) -> Pod:
        """Prefer the API server's pod. An older Volcano drops fields, as those of sidecars."""
        if pod := known.get(self.uid):
            return pod
        key = self.uid, sha256(memoryview(self.raw_pod)).digest()
        return recent(_pods, key, self._decode_pod, _CACHED_PODS)

    def _decode_pod(self) -> Pod:
        with located("Pod"):
            pod = decode_pod(Item("Pod", bytes(self.raw_pod), live=True)).pod
        return replace(pod, uid=self.uid or pod.uid)


class _PendingTask(Task):
    init_resreq: _Resource | None = None
    pod_volumes: Raw = Raw()
    sch_gated: bool | None = None


class Node(Struct, rename="pascal", gc=False):
    name: str
    tasks: dict[str, Task] | None = None


class _NodeWithTotals(Node):
    idle: _Resource | None = None
    releasing: _Resource | None = None
    pipelined: _Resource | None = None
    capacity: Raw = Raw()


class PredicateRequest(Struct):
    task: _PendingTask
    node: _NodeWithTotals

    @property
    def vacancy(self) -> Vacancy:
        if not (self.task.init_resreq and self.node.idle):
            return Vacancy.UNSTATED
        idle, releasing, pipelined = (
            one.amounts() if one else {}
            for one in (self.node.idle, self.node.releasing, self.node.pipelined)
        )
        # Volcano overlooks a lack of under 0.1, and its backfill action does not count pods.
        lacking = {
            name: need - idle.get(name, 0)
            for name, need in self.task.init_resreq.amounts().items()
            if need and name != "pods"
        }
        if all(lack < 1 for lack in lacking.values()):
            return Vacancy.NOW
        if all(n - releasing.get(r, 0) + pipelined.get(r, 0) < 1 for r, n in lacking.items()):
            return Vacancy.AFTER_RELEASES
        return Vacancy.AFTER_EVICTIONS

    @property
    def wants_status_list(self) -> bool:
        """Whether this is Volcano 1.8 or 1.9, which alone have this mix of fields."""
        return bool(self.node.capacity and self.task.pod_volumes) and self.task.sch_gated is None


class PrioritizeRequest(Struct):
    task: Task
    nodes: list[Node] | None


class _Either(Struct):
    task: Raw = Raw()
    pod: Raw = field(default=Raw(), name="Pod")


def is_volcanos(body: bytes) -> bool:
    """Tell Volcano's prioritize request from kube-scheduler's, which has a Pod and no task."""
    try:
        keys = decode_json(body, _Either)
    except InputError:
        return False
    return bool(keys.task) and not keys.pod


def predicate_reply(request: PredicateRequest, refusal: Refusal | None) -> object:
    """Volcano 1.7 reads `errorMessage`, 1.8 and 1.9 a list in `status`, and later ones the rest."""
    if refusal is None:
        return {}
    code = _UNRESOLVABLE if refusal.permanent else _UNSCHEDULABLE
    if request.wants_status_list:
        return {"status": [{"Code": code, "Reason": refusal.message}]}
    reply = {"status": refusal.message, "code": code}
    if request.vacancy is Vacancy.AFTER_EVICTIONS and not refusal.permanent:
        return reply  # 1.7 has no codes, and looks for victims only on nodes that pass
    return reply | {"errorMessage": refusal.message}


def prioritize_reply(scores: Mapping[str, int]) -> object:
    return {"nodeScore": scores}
