import json

import pytest

from numawise.model.errors import InputError
from tests.command import invoke
from tests.pastes import LSCPU, NUMACTL, NVIDIA, OLD_LSCPU, PARSABLE

FLAGS = "--cpu-manager-policy=static --reserved-cpus=0 --topology-manager-policy=restricted"
STATIC = "--memory-manager-policy=Static --reserved-memory=0:memory=1Gi --kube-reserved=memory=1Gi"
OPTION = "--cpu-manager-policy-options={}=true".format
CLOSEST = "--topology-manager-policy-options=prefer-closest-numa-nodes=1"
FOUR_NODES = "".join(f"NUMA node{n} CPU(s): {2 * n}-{2 * n + 1}\n" for n in range(4))
POOLS = "HugePages_Total: 8\nHugepagesize: 1048576 kB\n"
NICS = "- {resourceName: a.io/nic, deviceIds: [n], topology: {nodes: [{ID: 1}]}}"


@pytest.fixture
def admit(tmp_path):
    def admit(machines, flags="", limits=None, devices=()):
        arguments = ["admit", "-o", "json", "-"]
        given = {"machine": machines, "kubelet-config": [f"{FLAGS} {flags}"], "devices": devices}
        for option, texts in given.items():
            for number, text in enumerate(texts):
                (file := tmp_path / f"{option}{number}").write_text(text)
                arguments += [f"--{option}", str(file)]
        resources = {"limits": {"cpu": 2, "memory": "20Gi"} | (limits or {})}
        containers = [{"name": "app", "resources": resources}]
        pod = {"kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": containers}}
        result = invoke(*arguments, stdin=json.dumps(pod))
        return json.loads(result.stdout)["pods"][0], result.stderr

    return admit


def test_memory_counts_once_it_is_known(admit):
    pod, stderr = admit([LSCPU], limits={"memory": "40Gi"})
    assert pod["admitted"] and "assumed: memory is unknown" in stderr and "CPUs 0,4" in stderr
    pod, stderr = admit([PARSABLE, NUMACTL], limits={"memory": "40Gi"})
    assert pod["reason"] == "OutOfmemory" and stderr.count("assumed:") == 1
    pod, _ = admit([PARSABLE, NUMACTL], STATIC, {"memory": "15Gi"})
    assert pod["containers"]["app"]["mems"] == "1"


def test_what_cannot_change_the_answer_is_not_asked_for(admit):
    assert admit([LSCPU], CLOSEST)[0]["admitted"]
    assert admit([FOUR_NODES], f"{CLOSEST} --topology-manager-policy=single-numa-node")[0][
        "admitted"
    ]
    for size, reason in (("8Gi", None), ("9Gi", "OutOfhugepages-1Gi")):
        pod, stderr = admit([NUMACTL + POOLS], limits={"memory": "1Gi", "hugepages-1Gi": size})
        assert pod.get("reason") == reason and "spread evenly" in stderr


def test_gpus_come_from_the_paste_or_add_up_with_other_devices(admit):
    pod, stderr = admit([LSCPU + NVIDIA], limits={"nvidia.com/gpu": 1})
    assert pod["containers"]["app"]["devices"] == {"nvidia.com/gpu": {"0": 1}}
    assert "each GPU is offered whole" in stderr
    pod, _ = admit([LSCPU], limits={"nvidia.com/gpu": 1, "a.io/nic": 1}, devices=[NVIDIA, NICS])
    assert pod["containers"]["app"]["devices"] == {"a.io/nic": {"1": 1}, "nvidia.com/gpu": {"1": 1}}
    with pytest.raises(InputError, match=r"devices1: a.io/nic: .* twice"):
        admit([LSCPU], devices=[NICS, NICS])


@pytest.mark.parametrize(
    ("machine", "flags", "limits", "cause"),
    [
        (LSCPU, STATIC, {}, "Static cannot rest on .* numactl -H"),
        (NUMACTL, OPTION("full-pcpus-only"), {}, "each CPU is a core"),
        (NUMACTL, OPTION("align-by-socket"), {}, "each NUMA node is a socket"),
        (OLD_LSCPU, OPTION("prefer-align-cpus-by-uncorecache"), {}, "L3 caches are unknown"),
        (FOUR_NODES, CLOSEST, {}, "add numactl"),
        (NUMACTL, "", {"hugepages-2Mi": "2Mi"}, "default/a cannot rest on .* no hugepages"),
        (NUMACTL + POOLS, "", {"hugepages-2Mi": "2Mi"}, "no hugepages other than hugepages-1Gi"),
        (NUMACTL + POOLS, STATIC, {"hugepages-1Gi": "1Gi"}, "default/a .* spread evenly"),
    ],
    ids=range(8),
)
def test_no_answer_rests_on_what_is_missing(admit, machine, flags, limits, cause):
    with pytest.raises(InputError, match=cause):
        admit([machine], flags, limits)
