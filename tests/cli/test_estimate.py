"""`headroom --estimate`, from files, from a fake API server and from a fake Prometheus."""

import asyncio
import json
from fractions import Fraction

import pytest
from aiohttp import web
from msgspec.structs import replace

from numawise.formats.objects.items import Item
from numawise.formats.reports.node_topology import node_topology
from numawise.formats.usage.metrics_api import MetricsReader
from numawise.kube import client
from numawise.kube import usage as sources
from numawise.kube.credentials import Credentials
from numawise.model.errors import InputError
from tests import pastes
from tests.builders import GIB
from tests.cli.test_headroom import report
from tests.cluster_files import cnr, nrt, pod
from tests.command import invoke
from tests.kube.fake_api import FakeApi, in_loop, status
from tests.usage_files import NOON, matrix, nodes, pods

LATER, LAST = "2030-01-01T13:00:00Z", "2030-01-01T14:00:00Z"


def node(name="a", cpus=16, **metadata):
    capacity = {"cpu": str(cpus), "memory": "64Gi", "pods": "110"}
    allocatable = capacity | {"cpu": str(cpus - 1), "memory": "65436Mi"}
    sizes = {"capacity": capacity, "allocatable": allocatable}
    return {"kind": "Node", "metadata": {"name": name} | metadata, "status": sizes}


def web_pod(name="web", more=(), **metadata):
    asks = {"requests": {"cpu": "8", "memory": "16Gi"}}
    containers = [{"name": "app", "resources": asks}, *more]
    return pod(name, on="a", metadata=metadata, containers=containers)


@pytest.fixture
def files(tmp_path):
    def write(*documents):
        paths = [tmp_path / f"{number}.json" for number in range(len(documents))]
        for path, document in zip(paths, documents, strict=True):
            path.write_text(json.dumps(document))
        return paths

    return write


@pytest.fixture
def estimate(files):
    def answer(*documents, flags=()):
        result = invoke("headroom", "--estimate", *files(*documents), *flags, "-o", "json")
        assert result.exit_code == 0, result.output
        found = json.loads(result.stdout)
        return found | found["nodes"][0] | {"said": " ".join(found["notes"])}

    return answer


def test_a_node_without_a_report_gets_an_estimate_and_its_assumptions(estimate):
    found = estimate([node(), web_pod()], pods(web=("2000000000n", "10Gi")))
    # 16 - 1 reserved - 2 used - 0.5 of margin; 64Gi - 6.5Gi reserved - 10Gi used - 1Gi of margin
    assert found["offer"] == {"millicpu": 12_000, "memory": 46 * GIB}
    assert found["offer"].items() <= found["total"].items()
    assert found["utilisation"]["now"]["millicpu"] == 2 / 16
    assert found["utilisation"]["then"]["millicpu"] == 14 / 16
    for words in ("one sample", "one NUMA node", "use outside pods is what the kubelet reserves"):
        assert words in found["said"]
    flags = ["--cpu-margin=100", "--memory-reserve=0"]
    tuned = estimate([node(), web_pod()], pods(web=(2, "10Gi")), flags=flags)
    assert tuned["offer"] == {"millicpu": 11_000, "memory": 52 * GIB}


def test_a_utilisation_of_only_some_nodes_says_so(estimate):
    cluster, usage = [node(), web_pod(), node("b"), pod("dark", on="b")], pods(web=(2, "10Gi"))
    found = estimate(cluster, usage)
    assert found["total"]["utilisation"]["now"]["millicpu"] == 2 / 16
    assert "only 1 of 2 nodes. It leaves out those without usage data (b)" in found["said"]
    assert "covers only" not in estimate(cluster[:2], usage)["said"] + estimate(cluster)["said"]


def test_other_projects_reports_and_a_machine_give_the_layout(estimate, tmp_path):
    for other in nrt(), cnr():
        found = estimate([node(), other, web_pod()], pods(web=(2, "10Gi")))
        assert list(found["numa"]) == ["0", "1"] and found["capacity"]["memory"] == 64 * GIB
        assert found["terms"]["reserved"]["millicpu"] == 1000
    (lscpu := tmp_path / "lscpu.txt").write_text(pastes.PARSABLE)
    cpus = sum(line[:1].isdigit() for line in pastes.PARSABLE.splitlines())
    like, unlike = estimate([node(cpus=cpus), node("b", 99)], flags=["--machine", lscpu])["nodes"]
    assert len(like["numa"]) == 2 and "--machine is not like it" in unlike["assumed"][0]


def test_several_moments_give_the_median_and_the_lowest(estimate):
    samples = [pods(at, web=(cpu, 0)) for at, cpu in ((LATER, 8), (NOON, 4), (LAST, 0))]
    for given in samples, [samples], [*samples, samples[2], samples[2]]:
        found = estimate([node(), web_pod()], *given)
        assert found["moments"] == [NOON, LATER, LAST]
        assert (found["offer"]["millicpu"], found["lowest"]["millicpu"]) == (10_000, 5000)


def test_lists_of_one_time_make_one_moment(estimate):
    cluster = [node(), web_pod(), web_pod(namespace="b")]
    lists = pods(web=(1, "1Gi")), pods(namespace="b", web=(1, "1Gi")), nodes(a=(7, "5Gi"))
    found = estimate(cluster, *lists, nodes(LATER, a=(16, "64Gi")))
    assert len(found["moments"]) == 1 and not found["podsWithoutUsage"]
    assert found["terms"]["system"] == {"millicpu": 4000, "memory": 3 * GIB}
    assert "NodeMetrics are not used" in found["warnings"][0] and "outside" not in found["said"]


@pytest.mark.parametrize(
    ("sample", "aside"),
    [
        (pods(other=(1, 1)), {"gonePods": 1, "recreatedPods": 0}),
        (pods("2029-01-01T00:00:00Z", web=(0, 0)), {"gonePods": 0, "recreatedPods": 1}),
        (pods(web={}), {"gonePods": 0, "recreatedPods": 0}),
    ],
)
def test_a_pod_without_usage_of_its_own_counts_at_its_request(estimate, sample, aside):
    found = estimate([node(), web_pod(creationTimestamp=NOON)], sample)
    assert found["terms"]["requests"] == {"millicpu": 8000, "memory": 16 * GIB}
    assert found["podsWithoutUsage"] == 1 and found["setAside"] == aside
    assert found["utilisation"]["now"] is None
    assert ("set aside" in found["said"]) == any(aside.values())


def test_so_does_a_container(estimate):
    more = [{"name": "proxy", "resources": {"requests": {"cpu": "1"}}}]
    found = estimate([node(), web_pod(more=more)], pods(web={"proxy": ("100m", 0)}))
    assert found["terms"]["services"]["millicpu"] == 8100 and found["podsWithoutUsage"] == 1


def test_idle_exclusive_cpus_are_summed_by_workload(estimate):
    def owned(name, cpu, kind, owner):
        return pod(name, cpu, on="a", metadata={"ownerReferences": [{"kind": kind, "name": owner}]})

    cluster = [node(), owned("x", 2, "ReplicaSet", "db-5d4f7c9b8"), pod("part", "1500m", on="a")]
    cluster += owned("y", 2, "ReplicaSet", "db-77c9b8d4f"), owned("z", 3, "StatefulSet", "log")
    found = estimate([*cluster, pod("new", 1, on="a")], pods(x=(0, 1), y=("0.5", 1), z=(1, 1)))
    rows = [(w["kind"], w["name"], w["pods"], w["idleMillicpu"]) for w in found["workloads"]]
    assert rows == [
        ("Deployment", "db", 2, 3500),
        ("StatefulSet", "log", 1, 2000),
        ("Pod", "new", 1, 0),
    ]
    held = {"millicpu": 8000, "idleMillicpu": 5500, "unmeasuredMillicpu": 1000}
    assert found["exclusive"] == held and found["offer"]["millicpu"] == 5000


def test_the_text_of_a_fleet_stays_short(files):
    windows = node("w\x1b", labels={"kubernetes.io/os": "windows"})
    text = invoke(
        "headroom", "--estimate", *files([windows, *map(node, map(str, range(60)))])
    ).stdout
    assert len(text.splitlines()) < 30 and "and 51 more" in text and "840 CPUs" in text
    assert "no usage data" in text and "does not manage Windows (w\\x1b)" in text


def test_no_offer_points_to_the_estimate(files):
    observed = node_topology(replace(report(), headroom=None))
    result = invoke("headroom", "a", *files([observed, web_pod()]))
    assert result.exit_code == 1 and "--estimate" in result.stdout
    assert "it would offer 34 CPUs" in result.stdout


@pytest.mark.parametrize("command", ["place", "snapshot", "audit"])
def test_other_commands_pass_over_metrics(files, command):
    result = invoke(command, *files([node(), nrt()], pods(web=(1, 1)), nodes(a=(1, 1))))
    assert result.exit_code == 0 and "Metrics" not in result.output


@pytest.mark.parametrize(
    ("text", "exact"),
    [("123456789n", Fraction(123456789, 10**9)), ("250u", Fraction(1, 4000)), ("1e-3", 0.001)],
)
def test_quantities_are_exact(text, exact):
    reader = MetricsReader()
    reader.add(Item("PodMetrics", pods(web=(text, "1500m"))["items"][0]))
    [reading] = reader.moments()[0][0].pods["default/web"].containers
    assert (reading.nanocores, reading.memory) == (exact * 10**9, 2)


@pytest.mark.parametrize(
    ("sample", "flags", "words"),
    [
        (pods(web=("-1", 0)), "", "1.json: PodMetrics default/web: container app: usage: cpu"),
        (pods("noon", web=(1, 0)), "", "timestamp: 'noon' is not a time"),
        (nodes(a=(1, "2 GB")), "", "NodeMetrics a: usage: memory"),
        (pods(), "--window 1h", "need --prometheus"),
        (pods(), "--node b", "no node 'b'"),
        (pods(), "--prometheus localhost", "begins with http"),
        (pods(), "--prometheus http://127.0.0.1 --window soon", "--window: 'soon'"),
        (pods(), "--prometheus http://127.0.0.1 --window 30d --step 1m", "--step 236s or more"),
    ],
)
def test_bad_input(estimate, sample, flags, words):
    with pytest.raises(InputError, match=words):
        estimate([node()], sample, flags=flags.split())


@in_loop
async def test_the_live_metrics_api_and_a_cluster_without_it(monkeypatch):
    lists = {"/api/v1/nodes": [node()], "/api/v1/pods": [web_pod()]}
    lists["/apis/metrics.k8s.io/v1beta1/pods"] = pods(web=(2, "1Gi"))["items"]
    lists["/apis/metrics.k8s.io/v1beta1/nodes"] = nodes(a=(5, "3Gi"))["items"]
    await (api := FakeApi()).start()
    api.intercept = lambda request: (
        web.json_response({"metadata": {}, "items": lists[request.path]})
        if request.path in lists
        else status(404, "NotFound")
    )

    async def load():
        return Credentials(api.url, f"Bearer {api.token}")

    monkeypatch.setattr(client, "find_credentials", lambda *_: load)

    async def ask():
        words = "headroom", "--estimate", "-o", "json"
        return json.loads((await asyncio.to_thread(invoke, *words)).stdout)

    assert (await ask())["total"]["millicpu"] == 10_000  # 15 - (2 + 2) * 1.25
    lists = {path: items for path, items in lists.items() if "metrics" not in path}
    found = await ask()
    assert found["total"]["millicpu"] == 6000 and "pods.metrics.k8s.io: 404" in found["warnings"][0]
    assert {request.method for request in api.requests} == {"GET"}
    await api.stop()


@in_loop
async def test_prometheus_gets_the_token_and_its_failures_are_named(
    estimate, tmp_path, monkeypatch
):
    await (server := FakeApi()).start()
    (token := tmp_path / "token").write_text(f"{server.token}\r\n")

    def ask(*more):
        flags = "--prometheus", f"{server.url}/behind/", *more
        return asyncio.to_thread(estimate, [node(), web_pod()], flags=flags)

    server.intercept = lambda request: web.Response(
        text=matrix(int(request.query["end"]), "2", warnings=["a store is down"])
    )
    found = await ask("--token-file", token, "--window=150m", "--step=1m", '--match=c="a"')
    assert found["offer"]["millicpu"] == 12_000 and len(found["moments"]) == 2
    assert "a store is down" in found["warnings"][0] and "149 of the 151" in found["warnings"][1]
    assert {request.path for request in server.requests} == {"/behind/api/v1/query_range"}
    assert all(',c="a"}' in request.query["query"] for request in server.requests)
    with pytest.raises(InputError, match=r"401 .* --token-file"):
        await ask()
    with monkeypatch.context() as patch, pytest.raises(InputError, match="past the limit"):
        patch.setattr(sources, "MAX_FILE_BYTES", 100)
        await ask("--token-file", token)
    for response, words in (
        (web.json_response({"status": "error", "error": "too many"}, status=422), "422 .*too many"),
        (web.Response(status=302, headers={"Location": f"{server.url}/login"}), "not followed"),
        (web.Response(text="<html>"), "not Prometheus'"),
        (web.Response(text=matrix(1, "NaN")), "does it scrape the kubelets"),
    ):
        copy = {"status": response.status, "body": response.body, "headers": response.headers}
        server.intercept = lambda request, copy=copy: web.Response(**copy)
        with pytest.raises(InputError, match=words):
            await ask("--token-file", token)
    assert "/login" not in {request.path for request in server.requests}
    await server.stop()
    silent = await asyncio.start_server(lambda *streams: held.append(streams), "127.0.0.1", 0)
    held, server.url = [], f"http://127.0.0.1:{silent.sockets[0].getsockname()[1]}"
    monkeypatch.setattr(sources, "QUERY_SECONDS", 0.05)
    with pytest.raises(InputError, match="no answer in time"):
        await ask()
    for _, writer in held:
        writer.close()
    silent.close()
