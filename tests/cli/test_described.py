"""`explain`, `place` and `capacity` on nodes without our agent, and pods by kubectl's names."""

import asyncio
import json

import pytest
from aiohttp import web

from numawise.model.errors import InputError
from tests.cluster_files import GPU, cnr, container, node, nrt, pod
from tests.command import invoke
from tests.kube.fake_api import fake_api, in_loop, status

MACHINE = "# CPU,Core,Socket,Node\n" + "".join(
    f"{n},{n // 2},{n // 8},{n // 8}\n" for n in range(16)
)
SETTINGS = {
    "cpuManagerPolicy": "static",
    "topologyManagerPolicy": "single-numa-node",
    "reservedSystemCPUs": "0",
}
WHOLE_CORES = SETTINGS | {"cpuManagerPolicyOptions": {"full-pcpus-only": "true"}}
DEVICES = [
    {"resourceName": GPU, "deviceIds": [f"g{n}"], "topology": {"nodes": [{"ID": n // 2}]}}
    for n in range(4)
]
FLAGS = "--machine cpus.txt --kubelet-config kubelet.json"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cpus.txt").write_text(MACHINE)
    (tmp_path / "devices.json").write_text(json.dumps({"devices": DEVICES}))

    def call(command, *objects, settings=SETTINGS):
        (tmp_path / "kubelet.json").write_text(json.dumps(settings))
        (tmp_path / "all.json").write_text(json.dumps({"kind": "List", "items": objects}))
        arguments = [*command.split(), *["all.json"] * bool(objects), "-o", "json"]
        result = invoke(*arguments)
        return json.loads(result.stdout) | {"stderr": result.stderr}

    return call


def at(second):
    return f"2026-01-01T00:00:{second:02}Z"


def ran(name, cpu, started, ended=None, gpus=0):
    found = pod(name, cpu, gpus, on="a", metadata={"uid": name})
    found["status"] = {"phase": "Succeeded" if ended else "Running", "startTime": at(started)}
    if ended:
        exited = {"name": "app", "state": {"terminated": {"finishedAt": at(ended)}}}
        found["status"]["containerStatuses"] = [exited]
    return found


def failed(cpu, started, reason="TopologyAffinityError", gpus=0):
    found = ran("new", cpu, started, gpus=gpus)
    found["status"] |= {"phase": "Failed", "reason": reason, "message": "Pod was rejected"}
    return found


def verdicts(answer):
    return {one["name"]: one["reason"] for one in answer["nodes"]}


def test_a_failure_is_replayed_among_the_pods_that_were_there_then(run):
    pods = ran("x", 5, 1), ran("job", 5, 2, ended=9), failed(4, 5), ran("later", 2, 7)
    answer = run(f"explain new {FLAGS}", node(), *pods)
    failure = answer["failure"]
    assert failure["shortfalls"][0]["freeByNuma"] == {"0": "2", "1": "3"}
    assert [(one["name"], one["numa"]) for one in failure["holders"]] == [("x", 0), ("job", 1)]
    assert answer["fits"] and answer["nodes"][0]["approximate"]


def test_a_failure_that_the_known_pods_do_not_explain_is_not_explained(run):
    failure = run(f"explain new {FLAGS}", node(), ran("x", 5, 1), failed(4, 5))["failure"]
    assert (failure["explained"], failure["holders"]) == (False, [])
    assert "deleted since" in failure["message"]
    assert failure["command"] == "numawise collect a"


def test_another_reason_than_the_kubelets_is_no_explanation(run):
    failure = run(f"explain new {FLAGS}", node(), failed(9, 5, "SMTAlignmentError"))["failure"]
    assert not failure["explained"] and "would get TopologyAffinityError" in failure["message"]


def test_with_nothing_given_the_command_that_gets_it_is_named(run):
    assert run("explain new", node(), failed(4, 5))["failure"]["command"] == "numawise collect a"
    assert run("explain new", node("b"), failed(4, 5))["failure"]["command"] is None


def test_the_three_commands_agree_and_unlike_machines_stay_unknown(run):
    larger = node("large", gpus=4)
    larger["status"]["allocatable"]["cpu"] = "63"
    objects = node(gpus=4), larger, ran("x", 5, 1, gpus=1), ran("y", 5, 2, gpus=1)
    flags = f"{FLAGS} --devices devices.json"
    answer = run(f"explain new {flags}", *objects, pod(cpu=1, gpus=2))
    assert verdicts(answer) == {"a": "TopologyAffinityError", "large": "UnknownTopology"}
    assert "--machine is not like it (cpu: 16 against its 63)" in answer["nodes"][1]["message"]
    assert run(f"place {flags}", *objects, pod(cpu=1, gpus=2))["pods"][0]["node"] is None
    assert run(f"place {flags}", *objects, pod(cpu=1, gpus=1))["pods"][0]["node"] == "a"
    assert run(f"capacity new {flags}", *objects, pod(cpu=1, gpus=1))["replicas"] == 2


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [("--machine cpus.txt", "--kubelet-config"), ("--kubelet-config kubelet.json", "--machine")],
)
def test_half_of_a_description_names_the_other_half(run, flags, wanted):
    (entry,) = run(f"explain new {flags}", node(), pod())["nodes"]
    assert entry["message"].endswith(f"give {wanted}")


@pytest.mark.parametrize("flags", [FLAGS, "--kubelet-config kubelet.json"])
def test_settings_fill_in_another_projects_report_and_keep_what_it_counts(run, flags):
    def reason(cpu, flags):
        objects = node(), nrt(free=(3, 4)), ran("x", 4, 1), ran("y", 4, 2), pod(cpu=cpu)
        return verdicts(run(f"explain new {flags}", *objects, settings=WHOLE_CORES))["a"]

    assert reason(3, "") is None
    assert [reason(cpu, flags) for cpu in (3, 4, 6)] == [
        "SMTAlignmentError",
        None,
        "TopologyAffinityError",
    ]


@pytest.fixture
def live(run, monkeypatch):
    """Run a command against a fake cluster, whose kubelets serve `configz` or that status."""

    async def call(command, configz, **served):
        def answer(request):
            last = request.path.rpartition("/")[2]
            found = configz if last == "configz" else served.get(last, [])
            if isinstance(found, int):
                return status(found, "Forbidden")
            listed = {"metadata": {}, "items": found}
            return web.json_response({"kubeletconfig": found} if last == "configz" else listed)

        async with fake_api(monkeypatch) as (server, _):
            server.intercept = answer
            found = await asyncio.to_thread(run, command)
        assert {request.method for request in server.requests} == {"GET"}
        return found | {"asked": sum("configz" in one.path for one in server.requests)}

    return call


@in_loop
async def test_live_kubelets_are_asked_for_their_settings(live):
    names = [f"n{n}" for n in range(20)]
    served = {"nodes": list(map(node, names)), "pods": [pod(cpu=3)]}
    reports = {"noderesourcetopologies": list(map(nrt, names))}
    for command, more in (("explain new", reports), ("explain new --machine cpus.txt", {})):
        answer = await live(command, WHOLE_CORES, **served, **more)
        assert set(verdicts(answer).values()) == {"SMTAlignmentError"}
    denied = await live("explain new", 403, **served, **reports)
    assert denied["fits"] and denied["asked"] < len(names)
    assert denied["stderr"].count("give --kubelet-config") == 1


@in_loop
async def test_a_kubelet_that_pins_nothing_does_not_undo_another_agents_pinning(live):
    served = {"nodes": [node()], "pods": [pod(cpu=9)], "customnoderesources": [cnr()]}
    answer = await live("explain new", {"cpuManagerPolicy": "none"}, **served)
    assert verdicts(answer) == {"a": "TopologyAffinityError"}


def workload(kind, name, cpu, namespace="default", **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container(cpu)]}}
    metadata = {"name": name, "namespace": namespace}
    return {"kind": kind, "metadata": metadata, "spec": {"template": template} | spec}


def owned(name, kind, owner, cpu, labels=None, **more):
    reference = {"kind": kind, "name": owner, "controller": True}
    return pod(name, cpu, metadata={"ownerReferences": [reference], "labels": labels}, **more)


NAMED = (
    *(node(), nrt(free=(5, 8))),
    workload("Deployment", "web", 2),
    owned("web-5d-x", "ReplicaSet", "web-5d", 2, {"pod-template-hash": "5d"}, on="a"),
    workload("Job", "train", 9),
    owned("train-q", "Job", "train", 9),
    workload("StatefulSet", "db", 3, "shop"),
    pod("both", 1, metadata={"namespace": "job"}),
)


@pytest.mark.parametrize(
    ("name", "found"),
    [
        *((name, "default/web") for name in ("web", "deploy/web", "deployment.apps/web")),
        *(
            (name, "default/train-q")
            for name in ("train", "job/train", "pod/train-q", "po/train-q")
        ),
        *((name, "shop/db-0") for name in ("db", "sts/db", "shop/sts/db", "sts/db -n shop")),
        ("job/both", "job/both"),
    ],
)
def test_a_pod_or_workload_is_found_by_kubectls_names(run, name, found):
    answer = run(f"explain {name}", *NAMED)
    assert f"{answer['namespace']}/{answer['name']}" == found


def test_names_reach_place_and_capacity(run):
    assert [one["name"] for one in run("place sts/db", *NAMED)["pods"]] == ["db-0"]
    assert run("capacity deploy/web", *NAMED)["replicas"] == 6


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("deploy/train", "neither a file nor a Deployment in the cluster"),
        ("sts/db -n other", "in the namespace other"),
        ("web", "several workloads: give deploy/web or job/web"),
    ],
)
def test_a_name_that_is_absent_or_ambiguous_is_refused(run, name, message):
    with pytest.raises(InputError, match=message):
        run(f"explain {name}", *NAMED, workload("Job", "web", 1))
