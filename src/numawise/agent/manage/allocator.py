"""Checkpointed allocations. Nothing is given out before it is on disk."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from numawise.admission.kubelet.setup import empty_node
from numawise.agent.manage.adoption import Cpusets, adopt
from numawise.agent.manage.holdings import (
    Holdings,
    PodRequest,
    Problem,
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
        """Lock and load `folder`, if one is given. Raise InputError if it is in use."""
        self.holdings: Holdings | None = None
        self.failure = ""
        """The error of the last checkpoint write, or "" if it succeeded."""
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
        """Place `requests`, given in bind order, keeping the running `cpusets` where they fit."""
        assert self.holdings, "set_up comes first"
        # These two need no disk: after a crash, the pods and the runtime give the same result.
        known = adopt(without(self.holdings, ended), requests, cpusets)
        after = with_requests(known, requests)
        if not self._save(after):
            after = self._refuse_unsaved(known, after, requests)
        self.holdings = after
        return after

    def commit(self, holdings: Holdings) -> bool:
        """Store and use the caller's allocations. Return False if they cannot be stored."""
        if saved := self._save(holdings):
            self.holdings = holdings
        return saved

    def _refuse_unsaved(
        self, known: Holdings, after: Holdings, requests: Sequence[PodRequest]
    ) -> Holdings:
        """Refuse the pods that need a checkpoint write, and place the others."""
        unsaved = {
            key: Problem(UNSAVED, self.failure)
            for key in (*known.names, *after.names)
            if known.state.allocation(key) != after.state.allocation(key)
        }
        refused = unsaved | dict(after.refusals)
        rest = with_requests(
            known, [request for request in requests if request.pod.key not in refused]
        )
        return replace(rest, refusals=refused | dict(rest.refusals))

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
                aside = file.move_aside()
            except OSError as cause:
                raise InputError(f"{file.path}: {error}; cannot move it: {cause}") from None
            fields = {"error": str(error), "kept_as": str(aside)}
            log.warning("the checkpoint is corrupt: rebuilding it", extra=fields)
            return
        self.holdings = Holdings(report.state, dict(report.holders))
        self._saved = report.state.setup, self.holdings.holders()
