"""numawise's own checkpoint: a NodeTopology, and each of its pods' requests."""

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from numawise.formats.files.wire import decode_json
from numawise.formats.reports.node_topology import decode_node_topology, node_topology
from numawise.formats.reports.node_topology_schema import Quantities
from numawise.formats.reports.node_topology_setup import amounts, quantities
from numawise.model.cluster import Report
from numawise.model.errors import InputError, located
from numawise.model.idset import IdSet
from numawise.model.resources import NO_RESOURCES

FILE = "allocations.json"
VERSION = 1


class _Versioned(Struct):
    version: int


class _Checkpoint(Struct):
    node: Raw
    requests: dict[str, Quantities]


def encode_allocations(report: Report) -> bytes:
    requests = {pod.key: quantities(pod.requests) for pod in report.state.pods}
    document = {"version": VERSION, "node": node_topology(report), "requests": requests}
    return msgspec.json.encode(document) + b"\n"


def decode_allocations(data: bytes) -> Report:
    if (version := decode_json(data, _Versioned).version) != VERSION:
        raise InputError(f"version: this numawise reads {VERSION}, not {version}")
    stored = decode_json(data, _Checkpoint)
    with located("node"):
        report = decode_node_topology(bytes(stored.node))
    state = report.state
    held = IdSet.union(pod.cpus for pod in state.pods)
    if held != state.taken_cpus or sum(len(pod.cpus) for pod in state.pods) != len(held):
        raise InputError("node: the pods' CPUs overlap, or do not make up takenCPUs")
    if stored.requests.keys() != {pod.key for pod in state.pods}:
        raise InputError("requests: they are not of the node's pods")
    with located("requests"):
        pods = tuple(replace(p, requests=amounts(stored.requests[p.key])) for p in state.pods)
    requested = sum((pod.requests for pod in pods), NO_RESOURCES)
    return replace(report, state=replace(state, pods=pods, requested=requested))
