"""`numawise cri-proxy --os windows` against a recording runtime, on Linux or on Windows."""

import asyncio
import sys
from contextlib import asynccontextmanager

from tests.agent.managed_node import pod
from tests.agent.proxied_node import proxied_node
from tests.kube.fake_api import until

ALL, TOP = 2**64 - 1, 1 << 63
# Each NUMA node's CPUs; the CPUs that a pod asks for; the pool's masks, the pod's, and the pool's
# beside the pod. CPU 0 is reserved.
LAYOUTS = {
    "one group": (
        [range(32), range(32, 64)],
        32,
        [(0, ALL - 1)],
        [(0, 0xFFFFFFFF_00000000)],
        [(0, 0xFFFFFFFE)],
    ),
    "two groups, one short": (
        [range(8), range(64, 128)],
        64,
        [(0, 0xFE), (1, ALL)],
        [(1, ALL)],
        [(0, 0xFE)],
    ),
    "three groups, a NUMA node across them": (
        [range(4), [63, 64, 127, 128, 129]],
        5,
        [(0, TOP | 0xE), (1, TOP | 1), (2, 0x3)],
        [(0, TOP), (1, TOP | 1), (2, 0x3)],
        [(0, 0xE)],
    ),
}


@asynccontextmanager
async def running_proxy(node, *flags):
    """Run the proxy, and give the lines of its log."""
    command = [sys.executable, "-m", "numawise", "cri-proxy", "--socket", node.socket]
    command += ["--runtime-endpoint", node.runtime_socket, *map(str, flags)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process, lines = await asyncio.create_subprocess_exec(*command, **pipes), []

    async def read():
        async for line in process.stderr:
            lines.append(line.decode())
            print(lines[-1], end="")

    reading = asyncio.create_task(read())
    try:
        await until(lambda: reading.done() or any('"relaying"' in line for line in lines))
        assert not reading.done(), "the proxy has exited"
        yield lines
    finally:
        if not reading.done():
            process.kill()
        await process.wait()
        await reading


async def check_masks(folder, layout, rule="exclusive"):
    nodes, count, pool, own, rest = LAYOUTS[layout]
    async with proxied_node(folder, nodes, windows=True) as node:
        flags = ["--os", "windows", "--affinity-rule", rule, "--machine", node.machine]
        flags += ["--node-name", "n", "--kubeconfig", node.write_kubeconfig()]
        flags += ["--kubelet-dir", folder, "--kubelet-config", folder / "config.json"]
        flags += ["--state-dir", folder / "state", "--listen", "127.0.0.1:0"]
        async with running_proxy(node, *flags):
            await until(node.report)
            await node.run(pod("web"))
            assert node.runtime.masks("web") == pool
            await node.run(pod("db", count, "dedicated", memory="numa_binding"))
            assert (node.runtime.masks("db"), node.runtime.masks("web")) == (own, rest)
            assert node.runtime.calls[2:] == [("update", "web"), ("create", "db"), ("start", "db")]
            stale = {4: 1 << 30, 6: [{1: 1, 2: 7}]}
            await node.call("UpdateContainerResources", {1: "db", 3: stale})
            assert node.runtime.masks("db") == own
            assert node.runtime.resources["db"].number(4) == 1 << 30
            node.delete("db")
            await until(lambda: node.runtime.masks("web") == pool)
