"""No pin is lost to a checkpoint that is torn, or to a file system that is really full."""

import os
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from numawise.agent.manage.allocator import Allocator
from numawise.agent.manage.holdings import PodRequest
from numawise.formats.host.allocations import FILE
from numawise.formats.objects.pods import parse_pod
from numawise.model.limits import Limits
from tests.agent.fake_runtime import Failed
from tests.agent.managed_node import managed_node, pod
from tests.kube.fake_api import in_loop
from tests.paths import ROOT


def pins_of(state):
    return {
        held.key: {one.name: Limits(one.cpus, one.mems) for one in held.containers}
        for held in state.pods
    }


@in_loop
async def test_a_checkpoint_torn_at_any_length_loses_no_pin(socket_folder, monkeypatch):
    pods = pod("a", 2), pod("b", 2, "dedicated", memory="numa_binding")
    async with managed_node(socket_folder) as node:
        await node.start()
        await node.run(pod("gap", 1), *pods)  # so that placing them anew would move them
        await node.delete("gap")
    state, stored = node.managing.manager.allocator.state, node.checkpoint.read_bytes()
    requests = [PodRequest(parse_pod(one), {}) for one in pods]
    pins = {request.pod.key: pins_of(state)[request.pod.key] for request in requests}
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def restart(pins):
        with closing(Allocator(node.checkpoint.parent)) as allocator:
            allocator.set_up(state.setup)
            return pins_of(allocator.update(requests, ["uid-gap"], pins).state)

    node.checkpoint.unlink()
    assert restart({}) != pins
    for length in range(len(stored.rstrip())):
        # After a power cut, a file can also have its full size and end in zeros.
        torn = stored[:length].ljust(length % 2 * len(stored), b"\0")
        node.checkpoint.write_bytes(torn)
        assert restart(pins) == pins
        aside = node.checkpoint.with_suffix(".corrupt-1")
        assert aside.read_bytes() == torn
        aside.unlink()
    assert restart({}) == pins


def fill(disk):
    with (disk / "filler").open("ab", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(4096))


@in_loop
async def on_a_full_disk(folder):
    async with managed_node(folder) as node:
        (disk := node.checkpoint.parent).mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", disk], check=True)
        await node.start()
        await node.run(pod("gap", 1), pod("a", 2), pod("b", 1))
        fill(disk)
        stored = node.checkpoint.read_bytes()
        await node.delete("gap")
        with pytest.raises(Failed, match="No space left"):
            await node.run(pod("new", 2))
        await node.run(pod("web"))
        pins = {name: node.cpus()[name] for name in "ab"}
        assert pins == {"a": "2-3", "b": "4"}
        assert node.checkpoint.read_bytes() == stored
        assert {file.name for file in disk.iterdir()} == {FILE, "filler"}
        for content in (stored, stored[:-9]):
            await node.kill()
            os.truncate(node.checkpoint, len(content))
            await node.start()
            await node.run(pod(f"web-{len(content)}"))
            assert node.cpus().items() >= (pins | {f"web-{len(content)}": "1,5-7"}).items()
        (disk / "filler").unlink()
        await node.run(node.runtime.pods["new"])
        assert node.cpus().items() >= (pins | {"new": "1,5", "web": "6-7"}).items()
        assert b"uid-new" in node.checkpoint.read_bytes()
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_file_system_loses_no_pin(socket_folder):
    unshare = ["unshare", "--user", "--map-root-user", "--mount"]
    if sys.platform != "linux" or subprocess.run([*unshare, "true"]).returncode:
        (pytest.fail if os.environ.get("NUMAWISE_NO_SKIPS") else pytest.skip)("no user namespaces")
    command = [*unshare, sys.executable, "-m", "tests.agent.test_disk_faults", socket_folder]
    child = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=150)
    assert child.returncode == 0, child.stderr[-3000:]


if __name__ == "__main__":
    on_a_full_disk(Path(sys.argv[1]))
