"""Tests of the installed wheel on Windows. `make e2e-windows` runs them under wine."""

import asyncio
import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.agent.managed_node import CONFIG, pod
from tests.agent.proxied_node import proxied_node, write_machine
from tests.e2e.windows_masks import LAYOUTS, check_masks, running_proxy

FLEET = Path(__file__).parents[2] / "examples" / "fleet"
PROGRAM = Path(sysconfig.get_path("scripts"), "numawise.exe")


def numawise(*arguments, status=0, stdin=b"", encoding="cp1252"):
    """`encoding` is the code page that redirected output gets."""
    command, env = [PROGRAM, *map(str, arguments)], os.environ | {"PYTHONIOENCODING": encoding}
    done = subprocess.run(command, input=stdin, capture_output=True, env=env, timeout=60)
    said = done.stderr.decode(encoding)
    assert done.returncode == status and "Traceback" not in said, said
    return said if status == 2 else done.stdout.decode(encoding)


def answer(*arguments, **options):
    return json.loads(numawise(*arguments, "-o", "json", **options))


def test_it_runs_from_the_wheel():
    import numawise as package

    assert sys.platform == "win32" and "site-packages" in package.__file__
    assert "cri-proxy" in numawise("--help")


def test_topo_discovers_this_machine():
    found = answer("topo")
    assert found["cpus"] == os.cpu_count() and 1 <= found["sockets"] <= found["cores"]
    assert found["numa"]["0"].startswith("0")


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "cp932", "utf-8"])
def test_topo_draws_in_any_code_page(encoding):
    drawn = numawise("topo", encoding=encoding)
    assert "NUMA" in drawn and "\\u" not in drawn


def test_admit_reads_files_as_powershell_saves_them(tmp_path):
    machine = write_machine(tmp_path / "机器", LAYOUTS["two groups, one short"][0])
    config, settings = tmp_path / "config.yaml", {"topologyManagerPolicy": "single-numa-node"}
    settings |= CONFIG | {"cpuManagerPolicy": "static"}
    config.write_text(json.dumps(settings, indent=1), encoding="utf-16")
    manifest = json.dumps({"apiVersion": "v1", "kind": "Pod"} | pod("db", 64)).encode("utf-8-sig")
    flags = "admit", "--os", "windows", "--machine", machine, "--kubelet-config", config, "-"
    (db,) = answer(*flags, stdin=manifest)["pods"]
    assert db["containers"]["app"]["affinity"] == [{"group": 1, "mask": "0xffffffffffffffff"}]
    assert "64-127" in numawise(*flags, stdin=manifest)
    assert "\\u673a" in numawise("topo", machine / "absent", status=2)


def test_admit_on_this_machine(tmp_path):
    (config := tmp_path / "config.json").write_text(json.dumps(CONFIG))
    manifest = json.dumps({"apiVersion": "v1", "kind": "Pod"} | pod("db", 1)).encode()
    flags = "admit", "--manage", "--os", "windows", "--kubelet-config", config, "-"
    (db,) = answer(*flags, stdin=manifest)["pods"]
    (affinity,) = db["containers"]["app"]["affinity"]
    assert int(affinity["mask"], 16) == 1 << int(db["containers"]["app"]["cpus"]) > 1


def test_place_and_explain():
    assert [(p["name"], p["node"]) for p in answer("place", FLEET)["pods"]] == [
        ("trainer", "gpu-b")
    ]
    assert "gpu-b" in numawise("place", FLEET)
    files = FLEET / "trainer.yaml", FLEET / "gpu-a.yaml"
    (node,) = answer("explain", *files, status=1)["nodes"]
    assert (node["fits"], node["reason"]) == (False, "TopologyAffinityError")
    drawn = numawise("explain", *files, status=1)
    assert "gpu-a" in drawn and "\\u" not in drawn


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_proxy_pins_over_named_pipes(tmp_path, layout):
    asyncio.run(check_masks(tmp_path, layout))


def test_the_plain_proxy_passes_16_mib_over_named_pipes(tmp_path):
    async def check():
        async with proxied_node(tmp_path, [range(2)], windows=True) as node:
            node.runtime_socket = "npipe://" + node.runtime_socket.replace("\\", "/")
            async with running_proxy(node, "--no-pinning"):
                large = bytes(range(256)) * 65536
                assert (await node.call("ExecSync", {2: large})).raw[1] == [large]
                await node.run(pod("db", 1))
                assert node.runtime.masks("db") == []
                flags = "--socket", node.socket, "--runtime-endpoint", node.runtime_socket
                assert "another program" in numawise("cri-proxy", "--no-pinning", *flags, status=2)

    asyncio.run(check())
