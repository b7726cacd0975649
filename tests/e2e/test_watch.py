"""The client, watches and live commands against a real API server."""

import asyncio
import json
import logging

from numawise.formats.objects.kinds import LEASES, NODES, PODS, Kind
from numawise.kube import lists
from numawise.kube.client import connect
from numawise.kube.events import Recorder
from oracle.cluster import wait_for
from tests.e2e.objects import pod
from tests.kube.fake_api import in_loop, until, watching


@in_loop
async def test_pages_changes_and_an_api_server_restart(cluster, monkeypatch, caplog):
    monkeypatch.setattr(lists, "PAGE_SIZE", 2)
    caplog.set_level(logging.INFO)
    for name in "abcde":
        cluster.create(pod(name))
    kubeconfig = str(cluster.kubeconfig_for("numawise-scheduler"))
    async with connect(kubeconfig) as api, watching(api, PODS) as watch:
        await watch.synced.wait()
        assert watch.seen == [f"default/{name}" for name in "abcde"]
        cluster.create(pod("f"))
        await until(lambda: "default/f" in watch.seen)
        # These calls block the loop, so the watch comes back to a history that is gone.
        cluster.add_node("moves-the-version-on")
        cluster.restart_apiserver()
        cluster.delete_pod("a")
        cluster.delete_pod("b")
        cluster.create(pod("b"))
        await until(lambda: "-default/a" in watch.seen)
        assert watch.seen[6:] == ["-default/b", "default/b", "-default/a"]
        assert any("410" in getattr(record, "error", "") for record in caplog.records)

        await asyncio.to_thread(cluster.restart_apiserver)
        cluster.create(pod("g"))
        await until(lambda: "default/g" in watch.seen)
        cluster.create(pod("h"))
        await watch.catch_up()
        assert watch.seen[9:] == ["default/g", "default/h"]


@in_loop
async def test_closed_streams_and_a_rotated_token(cluster, monkeypatch, caplog):
    monkeypatch.setattr("numawise.kube.watch.STREAM_SECONDS", 1)
    accounts = "namespaces/default/serviceaccounts"

    def issue(account):
        cluster.request("POST", accounts, {"metadata": {"name": account}})
        role = "--clusterrole=system:kube-scheduler"
        who = f"--serviceaccount=default:{account}"
        cluster.kubectl("create", "clusterrolebinding", account, role, who)
        return str(cluster.write_kubeconfig("rotating", cluster.token_for(account, "default")))

    async with connect(issue("old-token")) as api, watching(api, NODES) as watch:
        await watch.synced.wait()
        cluster.request("DELETE", f"{accounts}/old-token")
        await until(lambda: any("401" in getattr(one, "error", "") for one in caplog.records))
        issue("new-token")
        cluster.add_node("a")
        await until(lambda: watch.seen == ["a"])


@in_loop
async def test_a_crd_that_comes_and_goes(cluster):
    kind = Kind("example.com", "v1", "widgets", "Widget")
    schema = {"openAPIV3Schema": {"type": "object"}}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.com"},
        "spec": {
            "group": kind.group,
            "scope": "Cluster",
            "names": {"plural": kind.plural, "kind": kind.kind},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    widget = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": "w"}}
    async with (
        connect(str(cluster.admin_kubeconfig)) as api,
        watching(api, kind, optional=True) as watch,
    ):
        await watch.synced.wait()
        for turn in (1, 2):
            await asyncio.to_thread(cluster.apply, json.dumps(crd))
            await api.request("POST", kind.path(), widget)
            await until(lambda: watch.latest.get("w"))
            await asyncio.to_thread(cluster.kubectl, "delete", "crd", "widgets.example.com")
            await watch.catch_up()
            assert watch.seen == ["w", "-w"] * turn


@in_loop
async def test_the_schedulers_account_follows_the_election_and_records_events(cluster):
    created = cluster.create(pod("a"))["metadata"]
    involved = {"apiVersion": "v1", "kind": "Pod", "namespace": "default", "name": "a"}
    cluster.request("POST", LEASES.path("kube-system"), {"metadata": {"name": "numawise"}})
    only = {"namespace": "kube-system", "field_selector": "metadata.name=numawise"}
    kubeconfig = str(cluster.kubeconfig_for("numawise-scheduler"))
    async with connect(kubeconfig) as api, watching(api, LEASES, **only) as watch:
        await until(lambda: watch.seen == ["kube-system/numawise"])
        Recorder(api, "numawise").record(involved | {"uid": created["uid"]}, "Why", "needs 4 CPUs")
        await until(lambda: cluster.items("namespaces/default/events"))
    assert "needs 4 CPUs" in cluster.kubectl("describe", "pod", "a")


def test_place_and_explain_read_the_live_cluster(cluster, numawise):
    cluster.add_node("n")
    cluster.create(pod("small", cpu="500m"))
    cluster.create(pod("large", cpu="100500m"))
    live = "--kubeconfig", cluster.kubeconfig_for("numawise-scheduler"), "-o", "json"
    placed = json.loads(numawise("place", *live).stdout)["pods"]
    assert {one["name"]: one["node"] for one in placed} == {"small": "n", "large": None}
    explained = numawise("explain", "small", *live)
    assert (explained.returncode, explained.stderr) == (0, "")

    refused = numawise("place", "--kubeconfig", cluster.write_kubeconfig("wrong", "wrong"))
    assert refused.returncode == 2 and "401 Unauthorized" in refused.stderr


def test_kube_scheduler_leads_with_the_printed_config_and_roles(cluster, services):
    class Extender:
        port, url = 1, "http://127.0.0.1:1"

    process = services.kube_scheduler(Extender)
    wait_for("its Lease", lambda: cluster.request("GET", LEASES.path("kube-system", "numawise")))
    assert "forbidden" not in process.output()
