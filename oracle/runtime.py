"""A mock container runtime (CRI v1): it runs nothing and remembers what it was asked to run.

A container's environment may say how it behaves: it exits after RUN_SECONDS, and takes STOP_SECONDS
to obey StopContainer.
"""

import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from oracle.wire import Fields, Message, encode, serve

READY, NOT_READY = 0, 1
CREATED, RUNNING, EXITED = 0, 1, 2
IMAGE = "sha256:" + "0" * 64
Labels = set[tuple[str, str]]


def _labels(message: Message, field: int) -> Labels:
    return {(entry.text(1), entry.text(2)) for entry in message.children(field)}


@dataclass
class Sandbox:
    id: str
    config: Message
    created: int
    state: int = READY

    @cached_property
    def pod_uid(self) -> str:
        return self.config.child(1).text(2)

    @cached_property
    def labels(self) -> Labels:
        return _labels(self.config, 6)

    @cached_property
    def listing(self) -> bytes:
        """Its entry in a list reply, without the state."""
        raw = self.config.raw
        return encode({1: self.id, 2: raw[1], 4: self.created, 5: raw[6], 6: raw[7]})


@dataclass
class Container:
    id: str
    sandbox: Sandbox
    config: Message
    created: int
    state: int = CREATED
    started: int = 0
    finished: int = 0

    def exit(self) -> None:
        if self.state != EXITED:
            self.finished, self.state = time.time_ns(), EXITED

    @property
    def name(self) -> str:
        return self.config.child(1).text(1)

    @property
    def cpus(self) -> str:
        return self.config.child(15).child(1).text(6)

    @property
    def mems(self) -> str:
        return self.config.child(15).child(1).text(7)

    @property
    def environment(self) -> dict[str, str]:
        return dict(_labels(self.config, 6))

    @cached_property
    def labels(self) -> Labels:
        return _labels(self.config, 9)

    @cached_property
    def listing(self) -> bytes:
        """Its entry in a list reply, without the state."""
        raw = self.config.raw
        head = {1: self.id, 2: self.sandbox.id, 3: raw[1], 4: raw[2], 5: IMAGE}
        return encode(head | {7: self.created, 8: raw[9], 9: raw[10]})


class Runtime:
    def __init__(self, socket: Path) -> None:
        self.exits_at_once: set[tuple[str, str]] = set()  # (pod name, container name)
        self.stop_seconds = 0.0  # for containers without STOP_SECONDS
        self._started: dict[str, dict[str, Container]] = {}
        self._sandboxes: dict[str, Sandbox] = {}
        self._containers: dict[str, Container] = {}
        self._changed = threading.Condition()
        self._closed = threading.Event()
        methods: dict[str, Callable[[Message], Fields]] = {
            "Version": lambda _: {1: "0.1.0", 2: "mock", 3: "1.0.0", 4: "v1"},
            "Status": lambda _: {1: {1: [{1: "RuntimeReady", 2: 1}, {1: "NetworkReady", 2: 1}]}},
            "RuntimeConfig": lambda _: {1: {1: 1}},  # the cgroupfs driver
            "ImageStatus": lambda _: {1: {1: IMAGE, 4: 1}},
            "PullImage": lambda _: {1: IMAGE},
            "ImageFsInfo": lambda _: {1: {1: time.time_ns(), 2: {1: "/"}, 3: {1: 1}, 4: {1: 1}}},
            "RunPodSandbox": self._run_sandbox,
            "StopPodSandbox": self._stop_sandbox,
            "RemovePodSandbox": self._remove,
            "PodSandboxStatus": self._sandbox_status,
            "ListPodSandbox": self._list_sandboxes,
            "CreateContainer": self._create,
            "StartContainer": self._start,
            "StopContainer": self._stop,
            "RemoveContainer": self._remove,
            "ContainerStatus": self._status,
            "ListContainers": self._list,
        }
        self._server = serve(socket, methods)

    def close(self) -> None:
        self._closed.set()
        self._server.stop(0).wait()

    def has_sandbox(self, pod_uid: str) -> bool:
        return any(box.pod_uid == pod_uid for box in list(self._sandboxes.values()))

    def wait_started(self, pod_uid: str, count: int, timeout: float) -> dict[str, Container]:
        """The pod's containers by name once `count` have started; empty after `timeout`."""
        with self._changed:
            started = self._started.setdefault(pod_uid, {})
            done = self._changed.wait_for(lambda: len(started) == count, timeout)
            return dict(started) if done else {}

    def started(self, pod_uid: str) -> dict[str, Container]:
        """Each container that the pod has ever started, by name."""
        with self._changed:
            return dict(self._started.get(pod_uid, {}))

    def exit_containers(self, pod_uid: str, names: list[str]) -> None:
        """Make running containers exit with code 0."""
        for name in names:
            self._started[pod_uid][name].exit()

    def _run_sandbox(self, request: Message) -> Fields:
        box = Sandbox(uuid.uuid4().hex, request.child(1), time.time_ns())
        self._sandboxes[box.id] = box
        return {1: box.id}

    def _stop_sandbox(self, request: Message) -> Fields:
        if box := self._sandboxes.get(request.text(1)):
            box.state = NOT_READY
        return {}

    def _remove(self, request: Message) -> Fields:
        self._sandboxes.pop(request.text(1), None)
        self._containers.pop(request.text(1), None)
        return {}

    def _sandbox_status(self, request: Message) -> Fields:
        box = self._sandboxes[request.text(1)]
        raw = box.config.raw
        head = {1: box.id, 2: raw[1], 3: box.state, 4: box.created}
        return {1: head | {5: {1: "192.0.2.2"}, 7: raw[6], 8: raw[7]}}

    def _list_sandboxes(self, request: Message) -> Fields:
        query = request.child(1)
        states, labels = [s.number(1) for s in query.children(2)], _labels(query, 3)
        found = [
            b.listing + encode({3: b.state})
            for b in list(self._sandboxes.values())
            if query.text(1) in ("", b.id)
            and (not states or b.state in states)
            and labels <= b.labels
        ]
        return {1: found}

    def _create(self, request: Message) -> Fields:
        box = self._sandboxes[request.text(1)]
        container = Container(uuid.uuid4().hex, box, request.child(2), time.time_ns())
        self._containers[container.id] = container
        return {1: container.id}

    def _start(self, request: Message) -> Fields:
        c = self._containers[request.text(1)]
        c.started, c.state = time.time_ns(), RUNNING
        if seconds := c.environment.get("RUN_SECONDS"):
            timer = threading.Timer(float(seconds), c.exit)
            timer.daemon = True
            timer.start()
        elif (c.sandbox.config.child(1).text(1), c.name) in self.exits_at_once:
            c.exit()
        with self._changed:
            self._started.setdefault(c.sandbox.pod_uid, {}).setdefault(c.name, c)
            self._changed.notify_all()
        return {}

    def _stop(self, request: Message) -> Fields:
        if container := self._containers.get(request.text(1)):
            if container.state == RUNNING:
                seconds = container.environment.get("STOP_SECONDS", self.stop_seconds)
                self._closed.wait(float(seconds))
            container.exit()
        return {}

    def _status(self, request: Message) -> Fields:
        c = self._containers[request.text(1)]
        raw = c.config.raw
        head = {1: c.id, 2: raw[1], 3: c.state, 4: c.created, 5: c.started, 6: c.finished}
        # Never leave this empty: on removal the kubelet deletes every file matching log + "*".
        log = f"{c.sandbox.config.text(3)}/{c.config.text(11)}"
        return {1: head | {8: raw[2], 9: IMAGE, 12: raw[9], 13: raw[10], 15: log}}

    def _list(self, request: Message) -> Fields:
        query = request.child(1)
        states, labels = [s.number(1) for s in query.children(2)], _labels(query, 4)
        found = [
            c.listing + encode({6: c.state})
            for c in list(self._containers.values())
            if query.text(1) in ("", c.id)
            and query.text(3) in ("", c.sandbox.id)
            and (not states or c.state in states)
            and labels <= c.labels
        ]
        return {1: found}
