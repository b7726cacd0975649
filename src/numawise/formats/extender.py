"""kube-scheduler's extender protocol, for `nodeCacheCapable: true`."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from numawise.formats.pods import WirePod, pod_from_wire
from numawise.formats.wire import decode_json
from numawise.model.errors import InputError
from numawise.model.pod import Pod


class _NodesRequest(Struct, rename="pascal"):
    pod: WirePod
    node_names: list[str] | None = None


class BindRequest(Struct, rename="pascal"):
    pod_name: str
    pod_namespace: str
    pod_uid: str = msgspec.field(name="PodUID")
    node: str


class _Victim(Struct):
    uid: str = msgspec.field(name="UID")


class Victims(Struct, rename="pascal"):
    pods: list[_Victim] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")

    @property
    def uids(self) -> list[str]:
        return [victim.uid for victim in self.pods or ()]

    def plus(self, uids: Sequence[str]) -> "Victims":
        return Victims([_Victim(uid) for uid in (*self.uids, *uids)], self.violations)


class _PreemptRequest(Struct, rename="pascal"):
    pod: WirePod
    node_name_to_meta_victims: dict[str, Victims | None] | None = None


class FilterReply(Struct, rename="pascal"):
    node_names: list[str] = []
    failed_nodes: dict[str, str] = {}
    failed_and_unresolvable_nodes: dict[str, str] = {}
    error: str = ""


def parse_nodes_request(raw: bytes) -> tuple[Pod, list[str]]:
    """For filter and prioritize."""
    request = decode_json(raw, _NodesRequest)
    if request.node_names is None:
        raise InputError("NodeNames is missing: configure the extender with nodeCacheCapable: true")
    return pod_from_wire(request.pod, live=True), request.node_names


def parse_bind_request(raw: bytes) -> BindRequest:
    request = decode_json(raw, BindRequest)
    if not all(msgspec.structs.astuple(request)):
        raise InputError("PodName, PodNamespace, PodUID and Node must not be empty")
    return request


def parse_preempt_request(raw: bytes) -> tuple[Pod, dict[str, Victims]]:
    request = decode_json(raw, _PreemptRequest)
    proposed = request.node_name_to_meta_victims or {}
    victims = {node: found or Victims() for node, found in proposed.items()}
    return pod_from_wire(request.pod, live=True), victims


def prioritize_reply(scores: Mapping[str, int]) -> object:
    return [{"Host": node, "Score": score} for node, score in scores.items()]


def bind_reply(error: str) -> object:
    return {"Error": error}


def preempt_reply(victims: Mapping[str, Victims]) -> object:
    return {"NodeNameToMetaVictims": victims}
