"""kube-scheduler's extender protocol. As in Go, the case of its keys does not matter."""

from collections.abc import Mapping, Sequence, Sized
from typing import TypeVar

from msgspec import Raw, Struct

from numawise.formats.files.wire import Metadata, decode_json, text_of
from numawise.formats.objects.items import Item
from numawise.formats.objects.pods import decode_pod
from numawise.formats.reports.fields import NamedObject
from numawise.model.errors import InputError, located
from numawise.model.pod import Pod
from numawise.scheduler.binder import BindRequest
from numawise.scheduler.chooser import Choice

T = TypeVar("T")
Nodes = TypeVar("Nodes", bound=Sized)

MAX_NODES = 50_000  # ten times the most that Kubernetes supports


class NodesRequest(Struct, frozen=True):
    """A filter or prioritize request."""

    pod: Pod
    names: list[str]
    objects: dict[str, Raw] | None = None
    """Whole Node objects, which are exchanged unless the extender is `nodeCacheCapable`."""


class Proposal(Struct, frozen=True):
    """The victims that kube-scheduler proposes on one node."""

    uids: tuple[str, ...] = ()
    violations: int = 0


class _FilterReply(Struct, rename="pascal"):
    node_names: list[str] = []
    failed_nodes: dict[str, str] = {}
    failed_and_unresolvable_nodes: dict[str, str] = {}
    error: str = ""
    nodes: dict[str, list[Raw]] | None = None


class _Fields:
    """One JSON object of the protocol, with case-insensitive keys."""

    def __init__(self, raw: bytes | Raw) -> None:
        self._fields = {k.lower(): v for k, v in decode_json(raw, dict[str, Raw]).items()}

    def get(self, key: str, wire_type: type[T]) -> T | None:
        raw = self._fields.get(key.lower())
        if raw is None or raw == Raw(b"null"):
            return None
        with located(key):
            return decode_json(raw, wire_type)

    def need(self, key: str, wire_type: type[T]) -> T:
        if not (value := self.get(key, wire_type)):
            raise InputError(f"{key} is missing")
        return value

    def pod(self) -> Pod:
        raw = self.need("Pod", Raw)
        with located("Pod"):
            return decode_pod(Item("Pod", bytes(raw), live=True)).pod


def parse_nodes_request(raw: bytes) -> NodesRequest:
    fields = _Fields(raw)
    if (names := fields.get("NodeNames", list[str])) is not None:
        return NodesRequest(fields.pod(), _few(names))
    if (nodes := fields.get("Nodes", Raw)) is None:
        raise InputError("NodeNames or Nodes is missing")
    with located("Nodes"):
        items = _Fields(nodes).get("items", list[Raw]) or []
        objects = {decode_json(item, NamedObject).metadata.name: item for item in _few(items)}
    return NodesRequest(fields.pod(), list(objects), objects)


def parse_bind_request(raw: bytes) -> BindRequest:
    fields = _Fields(raw)
    name, node = fields.need("PodName", str), fields.need("Node", str)
    namespace, uid = fields.get("PodNamespace", str), fields.get("PodUID", str)
    return BindRequest(name, namespace or "default", uid or "", node)


def parse_preempt_request(raw: bytes) -> tuple[Pod, dict[str, Proposal]]:
    fields = _Fields(raw)
    by_uid = fields.get("NodeNameToMetaVictims", dict[str, Raw])
    proposed = by_uid or fields.get("NodeNameToVictims", dict[str, Raw]) or {}
    return fields.pod(), {node: _proposal(found) for node, found in _few(proposed).items()}


def _few(nodes: Nodes) -> Nodes:
    if len(nodes) > MAX_NODES:
        raise InputError(f"the request is past the limit of {MAX_NODES:,} nodes")
    return nodes


def _proposal(raw: Raw) -> Proposal:
    fields = _Fields(b"{}" if raw == Raw(b"null") else raw)
    pods = map(_Fields, fields.get("Pods", list[Raw]) or ())
    uids = (pod.get("UID", str) or text_of(pod.need("metadata", Metadata).uid) for pod in pods)
    return Proposal(tuple(uids), fields.get("NumPDBViolations", int) or 0)


def filter_reply(request: NodesRequest, choice: Choice) -> object:
    reply = _FilterReply(choice.nodes, error=choice.error)
    for node, refusal in choice.refusals.items():
        failed = reply.failed_and_unresolvable_nodes if refusal.permanent else reply.failed_nodes
        failed[node] = refusal.message
    if request.objects is not None:
        reply.nodes = {"items": [request.objects[name] for name in choice.nodes]}
    return reply


def prioritize_reply(scores: Mapping[str, int]) -> object:
    return [{"Host": node, "Score": score} for node, score in scores.items()]


def bind_reply(error: str) -> object:
    return {"Error": error}


def preempt_reply(proposed: Mapping[str, Proposal], chosen: Mapping[str, Sequence[str]]) -> object:
    """Build the reply. Only kube-scheduler's victims can violate a disruption budget, not ours."""
    by_node = {
        node: {
            "Pods": [{"UID": uid} for uid in uids],
            "NumPDBViolations": proposed[node].violations * (set(proposed[node].uids) <= set(uids)),
        }
        for node, uids in chosen.items()
    }
    return {"NodeNameToMetaVictims": by_node}
