import json
import shutil

import pytest

from numawise.model.errors import InputError
from tests.command import invoke
from tests.kubelet_records import MACHINE, SAMPLES

CHECKPOINTS = "cpu_manager_state", "memory_manager_state", "kubelet_internal_checkpoint"


def pod(cpu, name="new"):
    containers = [{"name": "app", "resources": {"limits": {"cpu": cpu, "memory": "1Gi"}}}]
    return {"kind": "Pod", "metadata": {"name": name}, "spec": {"containers": containers}}


def admit(state, *documents):
    arguments = ["admit", "--machine", str(MACHINE), "--state", str(state), "-o", "json", "-"]
    stdin = "\n".join(map(json.dumps, documents))
    return json.loads(invoke(*arguments, stdin=stdin).stdout)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(SAMPLES, tmp_path / "state")


def test_it_starts_from_what_the_kubelet_holds():
    answer = admit(SAMPLES, pod(14), pod(16, "more"))
    assert answer["pods"][0]["containers"]["app"]["cpus"] == "5-11,53-59"
    assert answer["pods"][1]["admitted"] is False
    assert answer["warnings"] == []


def test_a_running_pod_can_be_deleted():
    gone = {"kind": "Pod", "metadata": {"name": "wide", "namespace": "node-20000"}}
    answer = admit(SAMPLES, {"type": "DELETED", "object": gone}, pod(24))
    assert answer["pods"][0]["containers"]["app"]["cpus"] == "24-35,72-83"


def test_a_bare_kubelet_tree_gives_the_same_and_says_what_is_assumed(tmp_path):
    folder = tmp_path / "var/lib/kubelet"
    (folder / "device-plugins").mkdir(parents=True)
    for name in CHECKPOINTS:
        shutil.copy(SAMPLES / name, folder / "device-plugins" if "internal" in name else folder)
    shutil.copy(SAMPLES / "configz.json", folder / "config.yaml")
    answer = admit(tmp_path, pod(14))
    assert answer["pods"] == admit(SAMPLES, pod(14))["pods"]
    assert [text.split(":")[0] for text in answer["warnings"]] == [
        "no pods.json or podresources-list.json",
        "no pods.json",
        "no podresources-allocatable.json or --devices",
    ]


def test_a_bound_pod_that_the_checkpoints_lack_is_admitted_first(copy):
    pods = json.loads((copy / "pods.json").read_text())
    late = pod(14, "late")
    late["metadata"]["uid"], late["spec"]["nodeName"] = "u-1", "node-20000"
    pods["items"].append(late)
    (copy / "pods.json").write_text(json.dumps(pods))
    answer = admit(copy, pod(14))
    assert answer["pods"][0]["containers"]["app"]["cpus"] == "17-23,65-71"
    assert answer["warnings"] == ["default/late is not in the checkpoints yet: admitted first"]


@pytest.mark.parametrize("name", [*CHECKPOINTS, "podresources-list.json", "pods.json"])
def test_a_torn_file_is_named(copy, name):
    (copy / name).write_bytes((SAMPLES / name).read_bytes()[:100])
    with pytest.raises(InputError, match=name):
        admit(copy, pod(1))
