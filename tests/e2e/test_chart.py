"""The manifests that Helm renders from the chart. test_install.py runs them."""

import subprocess
from functools import cache

import pytest

from deploy import generate

render = cache(generate.render)


def rights(*values):
    """Each (account, verb, resource) that the chart's own roles give."""
    objects = render(*values)
    rules = {(one["kind"], one["metadata"]["name"]): one.get("rules") for one in objects}
    return {
        (one["subjects"][0]["name"].removeprefix("numawise-"), verb, resource + where)
        for one in objects
        if (role := one.get("roleRef"))
        for where in [" in default" if one["metadata"].get("namespace") == "default" else ""]
        for rule in rules.get((role["kind"], role["name"]), ())
        for verb in rule["verbs"]
        for resource in rule["resources"]
    }


def writes(granted):
    return {" ".join(right) for right in granted if right[1] not in ("get", "list", "watch")}


def daemon_sets(*values):
    found = (one for one in render(*values) if one["kind"] == "DaemonSet")
    return [one["spec"]["template"]["spec"] for one in found]


def test_the_plain_manifests_are_the_chart():
    assert generate.stored(generate.PLAIN) == generate.plain_files(), "run `make manifests`"


def test_by_default_only_reports_leases_and_events_are_written():
    assert writes(rights()) == {
        *("agent create nodetopologies", "agent update nodetopologies"),
        *("agent create leases", "agent patch leases", "monitor create events"),
        "agent create events in default",
    }
    assert {resource for _, _, resource in rights() if "/" in resource} == {"nodes/configz"}


@pytest.mark.parametrize(
    ("values", "added"),
    [
        ("shadow.enabled=true", set()),
        ("volcano.enabled=true", set()),
        ("manage.enabled=true,manage.dryRun=true", set()),
        ("colocation.enabled=true,manage.dryRun=true", set()),
        ("manage.enabled=true", {"agent create events"}),
        (
            "colocation.enabled=true,colocation.dryRunEvictions=true",
            {"agent create events"},
        ),
        ("colocation.enabled=true", {"agent create events", "agent create pods/eviction"}),
        ("colocation.enabled=true,manage.release=true", set()),
        (
            "reports.nodeResourceTopology=true",
            {"agent create noderesourcetopologies", "agent update noderesourcetopologies"},
        ),
    ],
)
def test_each_value_grants_only_its_own_writes(values, added):
    assert writes(rights(values) - rights()) == added


def test_the_ways_to_the_kubelets_settings():
    assert rights("agent.settings=proxy") ^ rights() == {
        ("agent", "get", "nodes/proxy"),
        ("agent", "get", "nodes/configz"),
    }
    assert rights() - rights("agent.settings=file") == {("agent", "get", "nodes/configz")}
    [pod] = daemon_sets("agent.settings=file")
    assert "--kubelet-config=/host/kubelet/config.yaml" in pod["containers"][0]["args"]
    [pod] = daemon_sets("agent.settings=file,agent.kubeletConfig=/etc/kubelet.json")
    assert "--kubelet-config=/host/kubelet-config" in pod["containers"][0]["args"]
    assert {"path": "/etc/kubelet.json", "type": "File"} in [
        volume.get("hostPath") for volume in pod["volumes"]
    ]


def test_a_label_divides_the_nodes_between_observing_and_managing():
    modes = {}
    for pod in daemon_sets("manage.enabled=true,manage.nodeLabel=example.com/managed"):
        [selector] = pod["affinity"]["nodeAffinity"].values()
        [rule] = selector["nodeSelectorTerms"][0]["matchExpressions"]
        modes[rule["key"], rule["operator"]] = "--manage" in pod["containers"][0]["args"]
    assert modes == {
        ("example.com/managed", "Exists"): True,
        ("example.com/managed", "DoesNotExist"): False,
    }


@pytest.mark.parametrize(
    ("values", "server"),
    [
        ("shadow.enabled=false", "shadow"),
        ("shadow.enabled=true,scheduler.enabled=true,scheduler.kubeSchedulerImage=k", "scheduler"),
    ],
)
def test_volcano_reaches_one_port_which_cannot_bind(values, server):
    made = render("volcano.enabled=true,volcano.namespace=batch", values)
    ours = {one["kind"]: one["spec"] for one in made if one["metadata"]["name"].endswith("volcano")}
    [port], selector = ours["Service"]["ports"], ours["Service"]["selector"]
    templates = [one["spec"]["template"] for one in made if one["kind"] == "Deployment"]
    flag = f"--volcano-listen=:{port['targetPort']}"
    [pod] = (one for one in templates if flag in one["spec"]["containers"][0]["args"])
    assert pod["metadata"]["labels"] == selector
    assert pod["spec"]["serviceAccountName"] == f"numawise-{server}"
    assert any(a.startswith("--listen=127.0.0.1:") for a in pod["spec"]["containers"][0]["args"])
    assert (server, "watch", "pods") in rights("volcano.enabled=true", values)
    policy = ours["NetworkPolicy"]
    assert policy["podSelector"]["matchLabels"] == selector
    [rule] = (one for one in policy["ingress"] if {"port": port["targetPort"]} in one["ports"])
    assert rule["from"] == [
        {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "batch"}}}
    ]


OPT_IN = f"{generate.STEPS['schedule']},scheduler.optIn.enabled=true"


@pytest.mark.parametrize(
    ("kubernetes", "version"),
    [("1.33.4", "v1alpha1"), ("1.35.0-eks-1", "v1beta1"), ("1.36.1", "v1")],
)
def test_without_a_cluster_a_forced_policy_goes_by_the_version(kubernetes, version):
    made = render(OPT_IN, "scheduler.optIn.method=policy", kubernetes=kubernetes)
    versions = [one["apiVersion"] for one in made if one["metadata"]["name"].endswith("opt-in")]
    assert versions == [f"admissionregistration.k8s.io/{version}"] * 2


def test_where_no_policy_is_served_the_webhooks_port_is_open():
    made = render(OPT_IN, "volcano.enabled=true")
    specs = {(one["kind"], one["metadata"]["name"]): one.get("spec") for one in made}
    service, policy = (
        specs["Service", "numawise-opt-in"],
        specs["NetworkPolicy", "numawise-volcano"],
    )
    pod = specs["Deployment", "numawise-scheduler"]["template"]
    assert service["selector"] == pod["metadata"]["labels"]
    assert {"ports": [{"port": service["ports"][0]["targetPort"]}]} in policy["ingress"]


def host_paths(pod):
    return {v["name"]: v["hostPath"]["path"] for v in pod["volumes"] if "hostPath" in v}


def test_a_changed_value_beats_the_distributions():
    [pod] = daemon_sets("distribution=k0s")
    assert host_paths(pod)["kubelet"] == "/var/lib/k0s/kubelet"
    [pod] = daemon_sets("distribution=k0s,agent.kubeletDir=/data/kubelet")
    assert host_paths(pod)["kubelet"] == "/data/kubelet"
    [pod] = daemon_sets("distribution=openshift,agent.port=9500,agent.seLinuxOptions.type=own_t")
    assert pod["containers"][0]["ports"][0]["containerPort"] == 9500
    assert pod["securityContext"] == {"seLinuxOptions": {"type": "own_t"}}


def test_rendered_for_talos_the_namespace_allows_host_mounts():
    [namespace] = (one for one in render("distribution=talos") if one["kind"] == "Namespace")
    assert namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "privileged"


def test_the_file_of_settings_is_not_hidden():
    [pod] = daemon_sets("agent.settings=file,agent.kubeletConfig=/var/lib/kubelet/config.json")
    covers = {mount.get("subPath") for mount in pod["containers"][0]["volumeMounts"]}
    assert "empty/kubeconfig" in covers
    assert "empty/config.json" not in covers


def test_placeholders_turned_on_beside_an_old_releases_values_have_the_defaults():
    on = generate.STEPS["schedule"], "scheduler.placeholders.enabled=true"
    lacking = "scheduler.placeholders.max=null", "scheduler.placeholders.afterSeconds=null"
    assert render(*on, *lacking) == render(*on)


def test_a_blank_list_or_map_is_empty():
    on = "prometheusOperator.enabled=true"
    blank = "agent.nodeSelector=null,monitor.extraArgs=null,prometheusOperator.labels=null"
    assert render(on, blank) == render(on)
    assert render("scheduler.enabled=null,manage.nriDir=null") == render()
    [pod] = daemon_sets("agent.resources=null")
    assert not pod["containers"][0]["resources"]


@pytest.mark.parametrize(
    ("flag", "note"),
    [
        ("--set=manage.dryRun=true", "only log what they would pin"),
        ("--set=manage.nodeLabel=pinned", "the nodes that have the label pinned"),
        ("--namespace=gpu", "--agent-namespace=gpu"),
    ],
)
def test_the_notes_follow_the_values(flag, note):
    command = ["helm", "install", "numawise", generate.CHART, "--dry-run=client", flag]
    command.append("--set=manage.enabled=true,agent.settings=file")
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert note in printed.partition("\nNOTES:")[2]


def test_the_alert_rules_arrive_whole():
    [rule] = (o for o in render("prometheusOperator.enabled=true") if o["kind"] == "PrometheusRule")
    assert rule["spec"] == generate.alert_groups()


def test_without_the_monitor_only_what_a_scheduler_exports_is_alerted_on():
    def alerts(*values):
        made = render("prometheusOperator.enabled=true", "monitor.enabled=false", *values)
        groups = [g for o in made if o["kind"] == "PrometheusRule" for g in o["spec"]["groups"]]
        return [rule["alert"] for group in groups for rule in group["rules"]]

    assert alerts() == []
    assert alerts("shadow.enabled=true") == ["NumawiseUnknownNodes"]


@pytest.mark.parametrize(
    ("values", "kubernetes", "cause"),
    [
        ("shadow.enable=true", "1.34.3", "'enable' not allowed"),
        ("distribution=gke-autopilot", "1.34.3", "distribution"),
        ("agent.hide={a b}", "1.34.3", "is not the name of a file or folder"),
        ("agent.hide={../etc}", "1.34.3", "is not the name of a file or folder"),
        ("scheduler.enabled=true", "1.34.3", "scheduler.kubeSchedulerImage"),
        ("scheduler.placeholders.enabled=true", "1.34.3", "needs scheduler.enabled"),
        ("scheduler.optIn.enabled=true", "1.34.3", "needs scheduler.enabled"),
        (f"{OPT_IN},scheduler.optIn.method=policy,agent.settings=file", "1.31.0", "does not serve"),
        ("agent.resources.limits.cpu=1", "1.34.3", "would itself need pinning"),
        ("manage.release=true,manage.dryRun=true", "1.34.3", "would undo nothing"),
        ("monitor=null", "1.34.3", "monitor is blank or null"),
        ("agent.settings=null", "1.34.3", "agent.settings is blank or null"),
        ("manage.enabled=true,manage.nriDir=null", "1.34.3", "manage.nriDir is blank or null"),
        ("agent.settings=kubelet", "1.32.3", "set agent.settings to file or proxy"),
    ],
)
def test_bad_values(values, kubernetes, cause):
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        render(values, kubernetes=kubernetes)
    assert cause in refusal.value.stderr
