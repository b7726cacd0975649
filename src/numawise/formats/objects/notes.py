"""Objects of our own that record how a live cluster was found."""

from numawise.formats.files.wire import Metadata, Wire
from numawise.model.cluster import ReportKind


class SilentAgent(Wire):
    """A record of a node that has a NodeTopology, but no agent's Lease in this namespace."""

    metadata: Metadata


class UnreadKind(Wire):
    """A record of a kind that the API server refused to list."""

    metadata: Metadata
    cause: str = "listing them was forbidden"

    @property
    def warning(self) -> str:
        if (name := self.metadata.name) == "Lease":
            return f"reports may be stale, as no Lease can be read: {self.cause}"
        what = "reports" if name in list(ReportKind) else "objects"
        return f"{name} {what} are not read: {self.cause}"
