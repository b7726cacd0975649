"""What the managing agent costs a node of 250 containers: python -m benchmarks.agent"""

import asyncio
import json
import statistics
import sys
import tempfile
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from benchmarks.usage import cpu_seconds, peak_mib
from numawise.model.resources import RECLAIMED_MILLICPU
from tests.agent.managed_node import managed_node, pod
from tests.kube.fake_api import until

CONTAINERS, CREATIONS, IDLE_SECONDS = 250, 300, 20
SANDBOX_SECONDS = 0.1  # from a binding to the first container; a real sandbox takes 0.25


def mixed(number):
    """Of five pods, one is dedicated and one reclaimed."""
    name = f"pod-{number}"
    if number % 5 == 0:
        return pod(name, 2, "dedicated", memory="numa_binding")
    if number % 5 == 1:
        return pod(name, level="reclaimed", **{RECLAIMED_MILLICPU: "500"})
    return pod(name, "100m")


@asynccontextmanager
async def agent(node):
    """The real command in its own process, from when the runtime has synchronized with it."""
    kubeconfig = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": node.cluster.url}}],
        "users": [{"name": "u", "user": {"token": node.cluster.token}}],
    }
    (node.folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    paths = {
        "host-root": node.folder,
        "kubeconfig": node.folder / "kubeconfig",
        "kubelet-dir": node.kubelet_dir,
        "kubelet-config": node.folder / "config.json",
        "nri-socket": node.runtime.socket,
        "state-dir": node.checkpoint.parent,
        "cgroup-root": node.runtime.root,
    }
    command = [sys.executable, "-m", "numawise", "agent", "--manage", "--node-name=n"]
    command += ["--listen=127.0.0.1:0", *(f"--{flag}={path}" for flag, path in paths.items())]
    before, log = node.runtime.synchronizations, node.folder / "log"
    with log.open("w") as file:
        process = await asyncio.create_subprocess_exec(*command, stderr=file)
    node.runtime.plugin_clock = partial(cpu_seconds, process.pid)
    try:
        await until(lambda: node.runtime.synchronizations > before or process.returncode)
        assert process.returncode is None, log.read_text()
        yield process.pid
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
        node.runtime.hang_up()


async def creations(node):
    """For CreateContainer and StartContainer together: the runtime's wait, and the agent's CPU."""
    for number in range(CONTAINERS, CONTAINERS + CREATIONS):
        await node.delete(f"pod-{number - CONTAINERS}")
        new = node.cluster.store(mixed(number))
        await asyncio.sleep(SANDBOX_SECONDS)
        node.runtime.waited = node.runtime.worked = 0.0
        await node.runtime.run(new)
        yield node.runtime.waited * 1000, node.runtime.worked * 1000


async def measure(folder):
    async with managed_node(folder, cpus_per_node=96) as node:
        runtime = node.runtime
        await node.run(*map(mixed, range(CONTAINERS)))
        async with agent(node) as pid:
            yield "Synchronize, pinning all 250, ms", runtime.waited * 1000, 200
            waits, cpu = map(sorted, zip(*[one async for one in creations(node)], strict=True))
            for name, times in (("Added to a creation", waits), ("The agent's CPU in that", cpu)):
                yield f"{name}, median, ms", statistics.median(times), 5
                yield f"{name}, p99, ms", times[int(len(times) * 0.99)], 5
            await asyncio.sleep(1)
            before = cpu_seconds(pid)
            await asyncio.sleep(IDLE_SECONDS)
            yield "Idle, % of a core", (cpu_seconds(pid) - before) / IDLE_SECONDS * 100, 1
            yield "Peak resident memory, MiB", peak_mib(pid), 100
        pinned = node.cpus()
        for case in ("after a restart", "with no checkpoint"):
            async with agent(node):
                yield f"Synchronize {case}, ms", runtime.waited * 1000, 200
                assert node.cpus() == pinned and all(pinned.values())
            node.checkpoint.unlink()


async def main():
    missed = False
    print(f"{'The managing agent, with 250 containers':44}measured  target")
    with tempfile.TemporaryDirectory() as folder:
        async for name, value, target in measure(Path(folder)):
            missed |= value >= target
            print(f"{name:44}{value:8.2f}{target:8}{'  MISS' * (value >= target)}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
