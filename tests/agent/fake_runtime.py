"""A runtime that speaks NRI by field numbers, and keeps its cgroups as plain files."""

import asyncio
import itertools
import struct
import time
from contextlib import suppress
from pathlib import Path

from numawise.model.resources import parse_amount
from oracle.wire import Message, encode

V2 = {"cpuset.cpus": "", "cpuset.mems": "", "cpu.max": "max 100000", "memory.max": "max"}
V2 |= {"cpu.idle": "0", "cpu.weight": "100"}
START, STOP = 6, 10
# What makes a real container's description long, and which the plugin must skip.
BULK = {
    5: [{1: f"io.kubernetes.label-{n}", 2: "x" * 30} for n in range(5)],
    6: [{1: f"io.kubernetes.cri.annotation-{n}", 2: "x" * 40} for n in range(12)],
    8: [f"VARIABLE_{n}={'x' * 20}" for n in range(25)],
    9: [{1: f"/mount/{n}", 2: "bind", 3: "/x" * 40, 4: ["rbind", "ro"]} for n in range(12)],
}


class Failed(Exception):
    pass


def cpu_of(pod, kind):
    return parse_amount(
        "cpu", pod["spec"]["containers"][0]["resources"].get(kind, {}).get("cpu", "0")
    )


def pod_cgroup(pod):
    request, limit = cpu_of(pod, "requests"), cpu_of(pod, "limits")
    qos = "besteffort/" if not request else "" if request == limit else "burstable/"
    return f"kubepods/{qos}pod{pod['metadata']['uid']}"


def _cpu(spec):
    quota = {2: {1: spec["quota"] % 2**64}, 3: {1: 100_000}} if spec["quota"] else {}
    return {1: {1: spec["shares"]}, 6: spec["cpus"], 7: spec["mems"]} | quota


def _asked(pod):
    shares = max(cpu_of(pod, "requests") * 1024 // 1000, 2)
    return {"shares": shares, "quota": cpu_of(pod, "limits") * 100, "cpus": "", "mems": ""}


def _changes(resources):
    cpu, memory = resources.child(2), resources.child(1).child(1).number(1)
    quota = cpu.child(2).number(1)
    found = {"cpus": cpu.text(6), "mems": cpu.text(7), "quota": quota - (quota >> 63 << 64)}
    return {name: value for name, value in (found | {"memory": memory}).items() if value}


class FakeRuntime:
    """Each pod has one container, whose id is the pod's name. With no plugin, it fails open."""

    def __init__(self, folder):
        self.socket, self.root = folder / "nri.sock", folder / "cgroup"
        self.root.mkdir()
        (self.root / "cgroup.controllers").touch()
        self.pods, self.specs = {}, {}
        self._exited = {}  # the sandboxes of pods whose container has exited
        self.updated, self.broken = [], set()
        """The ids that answers have updated, and those whose updates fail unseen."""
        self.child = ""
        """The child cgroup that gets a container's limits too, as under crun."""
        self.heeds_start = True
        """False only logs the plugin's error at a start, as CRI-O does."""
        self.timeout = 2 * 10**9
        self.waited = 0.0  # for the plugin, in all
        self.plugin_clock, self.worked = lambda: 0.0, 0.0
        """The plugin's CPU time, and how much of it passed during calls."""
        self.synchronizations, self.part_size = 0, 1000
        self._writer, self._streams, self._lock = None, itertools.count(1, 2), asyncio.Lock()

    async def listen(self):
        self._server = await asyncio.start_unix_server(self._accept, self.socket)

    def stop(self):
        self._server.close()
        self.hang_up()

    def hang_up(self):
        if self._writer:
            self._writer.close()
        self._writer = None

    def file(self, name, file, of_pod=False):
        return self.root / pod_cgroup(self.pods[name]) / ("" if of_pod else name) / file

    def read(self, name, file="cpuset.cpus", of_pod=False):
        return self.file(name, file, of_pod).read_text().strip()

    async def run(self, pod):
        name = pod["metadata"]["name"]
        async with self._lock:
            self.pods[name], self.specs[name] = pod, _asked(pod)
            try:
                reply = await self.call("CreateContainer", self._about(name))
                self.specs[name] |= _changes(reply.child(1).child(6).child(2))
                self._update(reply.children(2))
                self.file(name, "").mkdir(parents=True, exist_ok=True)
                for (file, text), of_pod in itertools.product(V2.items(), (True, False)):
                    self.file(name, file, of_pod).write_text(text)
                self.file(name, self.child).mkdir(exist_ok=True)
                for file, text in V2.items():
                    self.file(name, Path(self.child, file)).write_text(text)
                self._write(name, _asked(pod), of_pod=True)
                self._write(name, self.specs[name])
                with suppress(() if self.heeds_start else Failed):
                    await self._notify(START, name)
            except Failed:
                await self._notify(STOP, name)
                del self.specs[name]
                raise

    async def resize(self, pod):
        name = pod["metadata"]["name"]
        async with self._lock:
            asked = _asked(pod)
            self._write(name, asked, of_pod=True)
            reply = await self.call("UpdateContainer", self._about(name) | {3: {2: _cpu(asked)}})
            self.specs[name] |= {key: asked[key] for key in ("shares", "quota")}
            self._update(reply.children(1))
            self._write(name, self.specs[name])

    async def exit(self, name):
        async with self._lock:
            await self._notify(STOP, name)
            self._exited[name] = self._about(name)[1]
            del self.specs[name]

    async def call(self, method, request):
        if self._writer is None:
            return Message(b"")
        stream = next(self._streams)
        body = encode({1: "nri.pkg.api.v1alpha1.Plugin", 2: method, 3: request, 4: self.timeout})
        used, began = self.plugin_clock(), time.perf_counter()
        try:
            self._send(1, stream, 1, body)
            *header, reply = await self._receive()
        except (asyncio.IncompleteReadError, ConnectionError):
            self.hang_up()
            return Message(b"")
        self.waited += time.perf_counter() - began
        self.worked += self.plugin_clock() - used
        assert header == [1, stream, 2]
        if code := reply.child(1).number(1):
            raise Failed(f"{code}: {reply.child(1).text(2)}")
        return reply.child(2)

    async def _accept(self, reader, writer):
        async with self._lock:
            self.hang_up()
            self._reader, self._writer = reader, writer
            channel, stream, kind, hello = await self._receive()
            assert (channel, kind, hello.text(2)) == (2, 1, "RegisterPlugin")
            self._send(2, stream, 2, b"")
            self.events = (await self.call("Configure", {2: "fake", 3: "1"})).number(2)
            about, size, self.waited = list(map(self._about, self.specs)), self.part_size, 0.0
            for at in range(0, len(about) or 1, size):
                part, more = about[at : at + size], int(at + size < len(about))
                request = {1: [one[1] for one in part], 2: [one[2] for one in part], 3: more}
                if not more:
                    request[1] += [one for n, one in self._exited.items() if n not in self.specs]
                reply = await self.call("Synchronize", request)
                assert reply.number(2) == more and not (more and reply.children(1))
            self._update(reply.children(1))
            self.synchronizations += 1

    def _send(self, channel, stream, kind, body):
        # As ttrpc may, it sends a message's header and its body in chunks of their own.
        for chunk in (struct.pack(">IIBB", len(body), stream, kind, 0), body):
            self._writer.write(struct.pack(">II", channel, len(chunk)) + chunk)

    async def _receive(self):
        channel, size = struct.unpack(">II", await self._reader.readexactly(8))
        chunk = await self._reader.readexactly(size)
        size, stream, kind, _ = struct.unpack(">IIBB", chunk[:10])
        assert size == len(chunk) - 10
        return channel, stream, kind, Message(chunk[10:])

    async def _notify(self, event, name):
        about = self._about(name)
        await self.call("StateChange", {1: event, 2: about[1], 3: about[2]})

    def _about(self, name):
        pod, spec = self.pods[name], self.specs[name]
        metadata, parent = pod["metadata"], f"/{pod_cgroup(pod)}"
        annotations = [{1: key, 2: value} for key, value in metadata["annotations"].items()]
        sandbox = {1: f"of-{name}", 2: name, 3: metadata["uid"], 4: "default", 5: BULK[5]}
        sandbox |= {6: annotations + BULK[6], 8: {2: {2: _cpu(_asked(pod))}, 3: parent}}
        memory = {1: {1: {1: spec["memory"]}}} if "memory" in spec else {}
        linux = {3: memory | {2: _cpu(spec)}, 5: f"{parent}/{name}"}
        return {1: sandbox, 2: {1: name, 2: f"of-{name}", 3: "app", 4: 3, 11: linux} | BULK}

    def _update(self, updates):
        for update in updates:
            self.updated.append(name := update.text(1))
            if name not in self.broken:
                self.specs[name] |= _changes(update.child(2).child(1))
                self._write(name, self.specs[name])

    def _write(self, name, spec, of_pod=False):
        texts = {"cpuset.cpus": spec["cpus"], "cpuset.mems": spec["mems"]}
        texts["memory.max"] = str(spec.get("memory", ""))
        if spec["quota"]:
            texts["cpu.max"] = f"{'max' if spec['quota'] < 0 else spec['quota']} 100000"
        for file, text in texts.items():
            for level in {"", "" if of_pod else self.child} if text else ():
                self.file(name, Path(level, file), of_pod).write_text(text)
