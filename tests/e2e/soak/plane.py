"""The soak's control plane, and a client and a watch that outlast its outages."""

import json
import threading
import time
from collections import Counter
from contextlib import closing
from http.client import HTTPException

from oracle.cluster import wait_for
from tests.e2e.control_plane import AUDIT_POLICY, NAMESPACE, ControlPlane, kind_of_write

OUTAGE = OSError, HTTPException, RuntimeError, ValueError
ACCOUNT = f"system:serviceaccount:{NAMESPACE}:numawise-"


class PatientPlane(ControlPlane):
    """It has priority and fairness on, and logs the writes of all our programs but for Leases."""

    def __init__(self, directory):
        leases, writes = AUDIT_POLICY["rules"]
        ours = writes | {"users": [], "userGroups": [f"system:serviceaccounts:{NAMESPACE}"]}
        policy = directory / "all-writes.json"
        policy.write_text(json.dumps(AUDIT_POLICY | {"rules": [leases, ours]}))
        self._writes, self._read = Counter(), 0
        super().__init__(
            directory, "--enable-priority-and-fairness=true", f"--audit-policy-file={policy}"
        )

    def request(self, method, path, body=None):
        once = super().request

        def attempt():
            try:
                return [once(method, path, body)]
            except OUTAGE as error:
                if "is invalid" in str(error):
                    raise
                self.hang_up()
                done = "already exists" if method == "POST" else "not found"
                return [{}] if done in str(error) else None

        return wait_for(f"{method} {path}", attempt, 300)[0]

    def writes(self):
        """How many there have been, by program and by what they did."""
        with self.audit_log.open("rb") as log:
            log.seek(self._read)
            lines = [line for line in log if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        for entry in map(json.loads, lines):
            program = entry["user"]["username"].removeprefix(ACCOUNT)
            self._writes[program, kind_of_write(entry)] += 1
        return self._writes.copy()


class Mirror:
    """The objects of one collection, by name. Each listener gets (old, new); either may be None."""

    def __init__(self, cluster, path, journal, *listeners):
        self._cluster, self._path, self._journal = cluster, path, journal
        self._objects, self._listeners, self._over = {}, listeners, False

    def __enter__(self):
        threading.Thread(target=self._run, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._over = True

    def now(self):
        return self._objects.copy()

    def _run(self):
        while not self._over:
            try:
                self._follow(self._list())
            except OUTAGE:
                time.sleep(0.2)

    def _list(self):
        """As a kubelet does, take what went first, and then the new in order of creation."""
        listed = self._cluster.request("GET", self._path)
        items = sorted(listed["items"], key=lambda one: one["metadata"]["creationTimestamp"])
        for name in self._objects.keys() - {one["metadata"]["name"] for one in items}:
            self._store(name, None)
        for one in items:
            self._store(one["metadata"]["name"], one)
        return listed["metadata"]["resourceVersion"]

    def _follow(self, version):
        with closing(self._cluster.watch(self._path, version)) as link:
            for event in map(json.loads, link.getresponse()):
                if self._over or event.get("type", "ERROR") == "ERROR":
                    return
                name = event["object"]["metadata"]["name"]
                self._store(name, event["object"])
                if event["type"] == "DELETED":
                    self._store(name, None)

    def _store(self, name, new):
        old = self._objects.get(name)
        if new:
            new["metadata"].pop("managedFields", None)
        for listener in self._listeners:
            with self._journal.surviving():
                listener(old, new)
        if new:
            self._objects[name] = new
        else:
            del self._objects[name]
