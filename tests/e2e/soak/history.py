"""What became of each pod and claim, from every change that the API server showed."""

import time

from tests import dra_files
from tests.e2e import dra
from tests.e2e.scheduling import is_leaving, node_of, prediction


class History:
    def __init__(self, journal):
        self._journal, self._owners = journal, dra.Owners()
        self.last, self.bound_at, self.ran = {}, {}, set()
        """By name: each pod's last version, deleted or not; when it was bound; those that ran."""
        self.forced_out = set()
        """The bound pods that went with no grace, as when a deletion races with the binding."""
        self.allocations = 0

    def on_pod(self, old, new):
        if new:
            name = new["metadata"]["name"]
            self.last[name] = new
            if node_of(new) and name not in self.bound_at:
                self.bound_at[name] = time.monotonic()
                self._journal.note(f"bound {name} to {node_of(new)}, NUMA {prediction(new)}")
            if new["status"]["phase"] == "Running":
                self.ran.add(name)
            is_sudden = new["metadata"].get("deletionGracePeriodSeconds") == 0 and node_of(new)
            if is_sudden and not (old and is_leaving(old)) and new["status"]["phase"] == "Pending":
                self.forced_out.add(name)
                self._journal.note(f"{name} was deleted with no grace as it was bound")

    def on_claim(self, old, new):
        gained = self._owners.put((old or new)["metadata"]["name"], new)
        self.allocations += bool(gained)
        for device in gained:
            if len(owners := self._owners.of[device]) > 1:
                self._journal.violation("two owners", f"{owners} have {device}")

    def is_held(self, node, device):
        return bool(self._owners.of.get((dra_files.GPUS, node, device)))
