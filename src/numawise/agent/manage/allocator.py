"""Holdings that outlive the process: nothing is given out before it is on disk."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from numawise.admission.kubelet.setup import empty_node
from numawise.agent.manage.adoption import Cpusets, adopt
from numawise.agent.manage.holdings import (
    Holdings,
    PodRequest,
    Remark,
    under_setup,
    with_requests,
    without,
)
from numawise.formats.files.text import read_bytes
from numawise.formats.host.allocations import FILE, decode_allocations, encode_allocations
from numawise.host.state_file import StateFile
from numawise.model.errors import InputError
from numawise.model.state import NodeSetup, NodeState, PodAllocation

log = logging.getLogger(__name__)

UNSAVED = "CheckpointFailed"


class Allocator:
    def __init__(self, folder: Path | None) -> None:
        """With no folder, nothing is read or stored. Raises InputError if it is in use."""
        self.holdings: Holdings | None = None
        self.failure = ""
        """Why the checkpoint is behind, if it is."""
        self._file = StateFile(folder / FILE) if folder else None
        self._saved: tuple[NodeSetup, list[PodAllocation]] | None = None
        if self._file:
            self._file.lock()
            self._load(self._file)

    @property
    def state(self) -> NodeState | None:
        return self.holdings.state if self.holdings else None

    def close(self) -> None:
        if self._file:
            self._file.close()

    def set_up(self, setup: NodeSetup) -> None:
        self.holdings = under_setup(self.holdings or Holdings(empty_node(setup)), setup)

    def update(
        self, requests: Sequence[PodRequest], ended: Iterable[str], cpusets: Mapping[str, Cpusets]
    ) -> Holdings:
        """`requests` are in bind order. `cpusets` are in force, and are kept wherever they fit."""
        assert self.holdings, "set_up comes first"
        # These two need no disk: after a crash, the pods and the runtime tell the same again.
        known = adopt(without(self.holdings, ended), requests, cpusets)
        after = with_requests(known, requests)
        if not self._save(after):
            after = self._held_back(known, after, requests)
        self.holdings = after
        return after

    def commit(self, holdings: Holdings) -> bool:
        """Take holdings that the caller worked out, unless they cannot be stored."""
        if saved := self._save(holdings):
            self.holdings = holdings
        return saved

    def _held_back(
        self, known: Holdings, after: Holdings, requests: Sequence[PodRequest]
    ) -> Holdings:
        """Only the pods that need no record get their way."""
        unsaved = {
            key: Remark(UNSAVED, self.failure)
            for key in (*known.names, *after.names)
            if known.state.allocation(key) != after.state.allocation(key)
        }
        barred = unsaved | dict(after.refusals)
        rest = with_requests(
            known, [request for request in requests if request.pod.key not in barred]
        )
        return replace(rest, refusals=barred | dict(rest.refusals))

    def _save(self, holdings: Holdings) -> bool:
        content = holdings.state.setup, holdings.holders()
        if self._file and content != self._saved:
            try:
                self._file.write(encode_allocations(holdings.report()))
            except OSError as error:
                failure = f"cannot write {self._file.path}: {error.strerror or error}"
                if failure != self.failure:
                    log.error("no new pod can be pinned", extra={"error": failure})
                self.failure = failure
                return False
        self._saved, self.failure = content, ""
        return True

    def _load(self, file: StateFile) -> None:
        if not file.path.exists():
            return
        try:
            report = decode_allocations(read_bytes(file.path))
        except InputError as error:
            try:
                aside = file.keep_aside()
            except OSError as cause:
                raise InputError(f"{file.path}: {error}; cannot move it: {cause}") from None
            fields = {"error": str(error), "kept_as": str(aside)}
            log.warning("the checkpoint is corrupt: rebuilding it", extra=fields)
            return
        self.holdings = Holdings(report.state, dict(report.holders))
        self._saved = report.state.setup, self.holdings.holders()
