"""`numawise qrm`, driven by grpcurl: Go's gRPC and protobuf, and none of our code."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from oracle.cluster import wait_for
from oracle.sandbox import program
from tests.e2e.process import Process
from tests.paths import KUBELET_CASES

PROTOS = Path(__file__).with_name("qrm")
MACHINE = KUBELET_CASES / "machines/small-2s.tar.gz"  # CPUs 0-7 and 8-15
REGISTRATION = "pluginregistration.Registration"
PLUGIN = "resourceplugin.v1alpha1.ResourcePlugin"


class Caller:
    def __init__(self, socket):
        self.socket = socket

    def run(self, method, body=None, service=PLUGIN):
        command = [program("grpcurl"), "-plaintext", "-max-time=10", f"-import-path={PROTOS}"]
        command += ["-proto=plugin.proto", "-proto=registration.proto"]
        command += ["-d", json.dumps(body or {}), f"unix://{self.socket}", f"{service}/{method}"]
        return subprocess.run(command, capture_output=True, text=True)

    def __call__(self, *call):
        done = self.run(*call)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def cpusets(self):
        return {
            uid: pod["containers"]["app"]["of"]["cpu"]["cpus"]
            for uid, pod in self("GetResourcesAllocation")["pods"].items()
        }


def ask(uid, cpus, **more):
    who = {"uid": uid, "namespace": "team", "pod": f"{uid}-0", "container": "app", "type": 1}
    return who | {"resource": "cpu", "wants": {"cpu": cpus}, "qos": "Guaranteed"} | more


@pytest.fixture
def plugin(scratch, tmp_path, logs):
    logs["qrm"] = tmp_path / "qrm.log"
    command = [sys.executable, "-m", "numawise", "qrm", "--machine", MACHINE]
    command += ["--reserved-cpus", "0", "--socket", scratch / "qrm.sock", "--state-dir", tmp_path]
    process = Process("qrm", command, logs["qrm"])
    yield process
    process.kill()


def listening(plugin, times):
    def started():
        assert plugin.popen.poll() is None
        return plugin.output().count('"listening"') == times

    wait_for("the socket", started)


def test_registration_hints_allocation_restart_and_removal(plugin, scratch):
    call = Caller(scratch / "qrm.sock")
    listening(plugin, 1)
    info = {"type": "ResourcePlugin", "name": "cpu", "versions": ["v1alpha1"]}
    assert call("GetInfo", {}, REGISTRATION) == info
    assert call("GetResourcePluginOptions") == {"align": True, "reconcile": True}
    assert call("NotifyRegistrationStatus", {"registered": True}, REGISTRATION) == {}
    totals = call("GetTopologyAwareAllocatableResources")
    assert totals == {"of": {"cpu": {"allocatable": 15, "capacity": 16}}}

    both = {"cpu": {"all": [{"nodes": [1], "preferred": True}, {"nodes": [0, 1]}]}}
    offer = call("GetTopologyHints", ask("db", 8, labels={"a": "b"}))
    assert offer == {"uid": "db", "hints": both, "labels": {"a": "b"}}
    assert call("GetPodTopologyHints", {"uid": "db", "wants": {"cpu": 8}}) == {"hints": both}
    assert call("GetTopologyHints", ask("web", 0.5)) == {"uid": "web"}
    assert call("GetTopologyHints", ask("huge", 16))["hints"] == {"cpu": {}}

    db = ask("db", 4, hint={"nodes": [1], "preferred": True})
    grant = {"given": {"of": {"cpu": {"property": "CpusetCpus", "count": 4, "cpus": "8-11"}}}}
    assert call("AllocateForPod", {key: db[key] for key in ("uid", "hint", "wants")}) == grant
    assert call("Allocate", db) == grant
    call("Allocate", ask("web", 0.5))
    assert call("PreStartContainer", {"uid": "db"}) == {}
    refused = call.run("Allocate", ask("huge", 12)).stderr
    assert "ResourceExhausted" in refused and "needs 12 exclusive CPUs, but 11 are free" in refused
    refused = call.run("GetTopologyHints", ask("db", 1, resource="memory")).stderr
    assert "InvalidArgument" in refused and "serves cpu, not 'memory'" in refused

    plugin.kill()
    assert call.socket.is_socket()
    plugin.start()
    listening(plugin, 2)
    assert call.cpusets() == {"db": "8-11", "web": "0-7,12-15"}
    assert call("GetTopologyHints", db)["hints"] == {"cpu": {"all": [db["hint"]]}}
    assert call("Allocate", db) == grant
    uses = {"of": {"cpu": {"numa": [{"count": 4, "node": 1}]}}}
    holder = call("GetTopologyAwareResources", {"uid": "db", "container": "app"})
    assert holder == {"pod": "db-0", "namespace": "team", "uses": uses}

    assert call("RemovePod", {"uid": "db"}) == {}
    assert call.cpusets() == {"web": "0-15"}
    assert plugin.stop() == 0 and not call.socket.exists()
