"""Why a report that cannot be decoded is ignored."""

from contextlib import suppress

from numawise.cluster.unknown import Cause, WhyUnknown
from numawise.formats.objects.items import Item
from numawise.formats.reports.node_topology_schema import KIND, REVISION
from numawise.model.errors import InputError


def why_ignored(report: Item, error: InputError) -> WhyUnknown:
    # The error cannot tell: a newer revision may fail on any field before its number is read.
    with suppress(InputError):
        revision = report.get("spec", "revision") if report.kind == KIND else None
        if isinstance(revision, int) and revision > REVISION:
            message = f"its {KIND} has revision {revision}, and this numawise reads {REVISION}"
            return WhyUnknown(Cause.NEWER_REPORT, message)
    return WhyUnknown(Cause.MALFORMED_REPORT, f"its {report.kind} is malformed", str(error))
