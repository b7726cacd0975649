"""Node reports, ours and other projects', read into one model."""

from collections.abc import Callable, Mapping
from typing import Any

from numawise.formats.files.wire import decode_json
from numawise.formats.reports.custom_node_resource import parse_custom_node_resource
from numawise.formats.reports.node_resource_topology import parse_node_resource_topology
from numawise.formats.reports.node_topology import decode_node_topology, parse_node_topology
from numawise.formats.reports.numatopology import parse_numatopology
from numawise.model.cluster import Report, ReportKind

REPORT_PARSERS: dict[str, Callable[[Mapping[str, Any]], Report]] = {
    ReportKind.NODE_TOPOLOGY: parse_node_topology,
    ReportKind.NODE_RESOURCE_TOPOLOGY: parse_node_resource_topology,
    ReportKind.CUSTOM_NODE_RESOURCE: parse_custom_node_resource,
    ReportKind.NUMATOPOLOGY: parse_numatopology,
}


def decode_report(kind: ReportKind, raw: bytes) -> Report:
    """From the API server's JSON for one object. InputError if it is malformed."""
    if kind is ReportKind.NODE_TOPOLOGY:
        return decode_node_topology(raw)
    return REPORT_PARSERS[kind](decode_json(raw, dict[str, Any]))
