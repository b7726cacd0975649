"""Input past each limit of docs/reference/support.md, given to every command that reads it."""

import gzip
import json
import os
import sys
import tarfile

import pytest

from tests import rule_files, usage_files, workload_files
from tests.agent.managed_node import CONFIG, sysfs
from tests.cluster_files import GPU, container, node, nrt, pod
from tests.dra_files import claim, device, device_class, resource_slice
from tests.fuzz.samples import koordinators
from tests.machine_files import SYSTEM, tar_bytes

if sys.platform != "linux":
    pytest.skip("the caps are Linux's", allow_module_level=True)

from tests.capped import run_capped

ADMIT = "admit --machine m.tar --kubelet-config c.json"
PODS = [f"{ADMIT} @", "explain @ n.json", "capacity @ n.json"]
CLUSTER = [
    *(f"{command} n.json @" for command in ("place", "simulate", "explain p.json")),
    *(f"{command} n.json @" for command in ("capacity p.json", "defrag p.json", "headroom a")),
]
# These go on past one object that they cannot read, and say so.
LENIENT = ["audit @", "snapshot @ --save out.json", "report @ --save out.html"]
OBJECTS = [*PODS, *CLUSTER, *LENIENT]
SETTINGS = [
    "admit --machine m.tar --kubelet-config @ p.json",
    "preflight --machine m.tar --kubelet-config @",
]
DEVICES = [f"{ADMIT} --devices @ p.json"]
MACHINE = [
    "topo @",
    "admit --machine @ --kubelet-config c.json p.json",
    "preflight --machine @ --kubelet-config c.json",
    "qrm --machine @ --reserved-cpus 0 --socket out.sock --state-dir out.state",
]
ARCHIVE = [*MACHINE, "audit --host @"]
DOCUMENTS = [*OBJECTS, *SETTINGS, *DEVICES]
ESTIMATE = ["headroom --estimate n.json @"]
CSV = ["simulate @ p.json"]


def workload(replicas, name="web", **spec):
    spec = {"replicas": replicas, "template": {"spec": pod(**spec)["spec"]}}
    return {"kind": "StatefulSet", "metadata": {"name": name}, "spec": spec}


def containers(count):
    return [container(1, name=f"c{n}") for n in range(count)]


def header(name, size=0):
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf(tarfile.GNU_FORMAT)


def alias_bomb():
    levels = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 900)}]\n" for n in range(9))
    return f"kind: Pod\na0: &a0 {'x' * 640}\n" + "".join(levels)


def cases():
    """Return each file's name and content, the commands to give it to, and the expected cause."""
    wide = nrt()
    wide["zones"][0]["resources"][0] |= dict.fromkeys(("capacity", "allocatable"), "1e9")
    greedy = [{"name": "a", "resources": {"limits": {f"a.b/r{n}": 1 for n in range(1001)}}}]
    late = workload(1)
    late["spec"]["ordinals"] = {"start": 10**18}
    many_cpus = sysfs(1) | {f"{SYSTEM}/cpu/online": "0-4000000000"}
    entities = '<!DOCTYPE t [<!ENTITY a "a"><!ENTITY b "&a;&a;">]><topology>&b;</topology>'
    offer = {"resourceName": GPU, "deviceIds": list(range(100_001))}
    heading = "node,cpu,memory"
    return [
        ("huge.yaml", 2 << 30, [*OBJECTS, *ARCHIVE], "1024 MiB"),
        ("large.yaml", 65 << 20, [*SETTINGS, *DEVICES], "64 MiB"),
        ("deep.json", '{"kind":' + "[" * 100_000, DOCUMENTS, "nested deeper"),
        ("deep.yaml", "kind:\n" + "- " * 100_000, DOCUMENTS, "100 levels"),
        ("laughs.yaml", alias_bomb(), DOCUMENTS, "1,000,000 values"),
        ("echo.yaml", f"kind: &a {'x' * 99_999}\nb: [{'*a,' * 999}]", PODS, "1,000,000 values"),
        ("prompts.yaml", "$ a\n" * 10_001, [PODS[0], SETTINGS[0], MACHINE[0]], "10,000 prompts"),
        ("objects.json", "[" + "0," * 1_000_000 + "0]", CLUSTER[:1], "1,000,000 objects"),
        ("exponent.json", pod(cpu="1e999999999"), [*PODS, *CLUSTER], "exponent"),
        ("amount.json", pod(memory="9Ei"), PODS, "64-bit"),
        ("replicas.json", workload(10**9), [*PODS, *CLUSTER], "150,000"),
        ("name.json", workload(150_000, "x" * 100_000), [*PODS, *CLUSTER], "253 characters"),
        ("ordinals.json", late, PODS, "2^31"),
        ("containers.json", pod(containers=containers(1001)), PODS, "1,000 containers"),
        (
            "product.json",
            workload(1001, containers=containers(1000)),
            PODS[:1],
            "containers in all",
        ),
        ("resources.json", pod(containers=greedy), [*PODS, *CLUSTER], "1,000 resources"),
        ("slice.json", resource_slice("a", "d", [{}] * 100_000), CLUSTER[:1], "128 devices"),
        ("claim.json", claim("c", *[{}] * 100_000), CLUSTER[:1], "32 entries"),
        ("claims.json", pod(resourceClaims=[{}] * 1001), PODS[:1], "1,000 claims"),
        ("report.json", wide | {"metadata": {"name": "b"}}, CLUSTER, "8192"),
        ("ids.json", CONFIG | {"reservedSystemCPUs": "0-999999999"}, SETTINGS[:1], "65535"),
        ("devices.json", [offer], DEVICES, "100,000 devices"),
        ("size.tgz", gzip.compress(header("sys/a", 1 << 40)), ARCHIVE, "512 MiB"),
        ("members.tgz", gzip.compress(header("a") * 1000) * 251, ARCHIVE[:1], "250,000 members"),
        ("path.tar", header("a/" * 101 + "a") + bytes(1024), ARCHIVE, "100 folders"),
        ("ids.tar", tar_bytes(many_cpus), ARCHIVE, "online"),
        ("text.gz", gzip.compress(b" " * (1 << 20)) * 4096, MACHINE[:1], "16 MiB"),
        ("entities.xml", entities, MACHINE, "entit"),
        ("rows.csv", f"{heading}\n" + "a,1,1Gi\n" * 1_000_100, CSV, "1,000,000 rows"),
        ("columns.csv", heading + "".join(f",c{n}" for n in range(99_999)), CSV, "1,000 columns"),
        ("cpus.csv", f"{heading}\na,999999999,1Gi", CSV, "8,192 CPUs"),
        ("machines.csv", heading + "\na,1,1Gi" * 50_001, CSV, "50,000 machines"),
    ]


def later_kinds():
    """The same for the kinds that only a cluster's files or a distribution's have."""
    jobs = [workload_files.replicated_job(f"j{n}", 0) for n in range(1001)]
    terms = [rule_files.term()] * 101
    spread = {key: one * 101 for key, one in rule_files.spread().items()}
    crowded = koordinators(holders=[{"uid": str(n)} for n in range(2049)])
    wordy = device("d", **{f"a{n}": n for n in range(33)})
    groups = {"apiVersion": "eksctl.io/v1alpha5", "kind": "ClusterConfig"}
    steps = [{"op": "remove", "path": "/machine/kubelet"}] * 1001
    parts = 'Content-Type: multipart/mixed; boundary="B"\n\n' + "--B\n\na\n" * 200_000
    place, settings = CLUSTER[:1], SETTINGS[:1]
    return [
        ("jobs.json", workload_files.job_set(*jobs), place, "1,000 pod templates"),
        ("set.json", workload_files.job_set(jobs[0] | {"replicas": 10**9}), place, "150,000"),
        ("lws.json", workload_files.leader_worker_set(size=10**5), place, "150,000"),
        ("ray.json", workload_files.ray_cluster(numOfHosts=10**5), place, "150,000"),
        ("torch.json", workload_files.kubeflow(workers=150_000), place, "150,000"),
        ("tasks.json", workload_files.volcano_job(worker={"replicas": 10**9}), place, "150,000"),
        ("terms.json", pod(**rule_files.apart(*terms)), place, "100 terms"),
        ("spread.json", pod(**spread), place, "100 terms"),
        ("device.json", resource_slice("a", "d", [wordy]), place, "32 attributes"),
        ("selector.json", device_class("c", "true" + " " * 10_240), place, "10,240 characters"),
        ("holders.json", crowded, place, "2,048 pods"),
        ("usage.json", [usage_files.nodes(a=(1, 1))] * 11_001, ESTIMATE, "11,000 lists"),
        ("groups.json", groups | {"nodeGroups": [{}] * 1001}, settings, "1,000 node groups"),
        ("patch.json", steps, settings, "1,000 node groups"),
        ("user-data.txt", parts, settings, "1,048,576 characters"),
    ]


def write(path, content):
    if isinstance(content, int):
        path.touch()
        os.truncate(path, content)  # it takes no room
    elif isinstance(content, bytes):
        path.write_bytes(content)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture
def folder(tmp_path):
    ordinary = {"m.tar": tar_bytes(sysfs(4)), "c.json": CONFIG, "p.json": pod()}
    for name, content in (ordinary | {"n.json": [node(), nrt()]}).items():
        write(tmp_path / name, content)
    return tmp_path


def faults(folder, trials, **caps):
    """List the commands that did not exit with status 2 and one short line with the cause."""
    results = run_capped([command.split() for command, _ in trials], folder, **caps)
    return [
        f"{command}: {status}: {said[-400:]}"
        for (command, cause), (status, said) in zip(trials, results, strict=True)
        if status != 2 or cause not in said or len(said) > 500 or said.count("\n") != 1
    ]


def test_input_past_a_limit_is_refused_under_the_caps(folder):
    trials = [("place -", "standard input: past the limit of 1024 MiB")]
    trials += [(command.replace("@", "-"), "64 MiB") for command in (*SETTINGS, *DEVICES)]
    trials.append(("place --kubeconfig /dev/zero", "error: /dev/zero: past the limit of 16 MiB"))
    for name, content, commands, cause in (*cases(), *later_kinds()):
        write(folder / name, content)
        trials += [(command.replace("@", name), cause) for command in commands]
    trials.append(("simulate n.json p.json --variant nodes=999999999", "50,000"))
    (folder / "pipes").mkdir()
    os.mkfifo(folder / "pipes/a.yaml")
    trials.append(("place pipes", "not a regular file"))
    assert not (found := faults(folder, trials)), "\n".join(found)


def test_input_that_outgrows_the_memory_at_hand_is_refused_too(folder):
    write(folder / "lists.json", "[" + "[]," * 5_000_000 + "[]]")
    trials = [("topo -", "memory at hand"), (f"{ADMIT} lists.json", "memory at hand")]
    assert faults(folder, trials, memory=200 << 20) == []
