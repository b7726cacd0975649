"""Pod affinity, topology spread, host ports and volumes, from objects to verdicts."""

import json

import pytest

from numawise.cluster.peers import namespace_labels, peer_caveats, with_peers
from numawise.cluster.view import node_views
from numawise.cluster.volumes import volume_caveats
from numawise.formats.host.collected import referred_of_node
from numawise.formats.snapshot.anonymous import anonymised
from numawise.formats.snapshot.contents import take_snapshot
from numawise.model.errors import InputError
from numawise.placement.fit import fit
from tests.cluster_files import container, from_snapshot, items, pod
from tests.generated_rules import generated
from tests.rule_files import (
    ZONED,
    apart,
    claiming,
    namespace,
    near,
    read,
    spread,
    term,
    volume,
    volume_claim,
)
from tests.rule_verdicts import verdicts
from tests.workload_files import job, job_set, replicated_job, template, workload

WEB = {"labels": {"app": "web"}}
THEIRS = pod("theirs", 1, on="a", metadata=WEB | {"namespace": "other"})
RED = {"matchLabels": {"team": "red"}}


def allowed(cluster, name="new"):
    return "".join(node for node, reason in verdicts(cluster)[name].items() if not reason)


def left(cluster, name="new"):
    return next(one for one in cluster.pods if one.name == name).constraints.unevaluated


def with_port(**port):
    return {"containers": [container(1) | {"ports": [port]}]}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (
            apart({"labelSelector": RED}),
            r"podAntiAffinity.required\w+\[0\]: topologyKey is missing",
        ),
        (apart({"topologykey": "a"}), "did you mean topologyKey"),
        (apart(term(selector=RED)), "unknown key 'selector'"),
        (near(term(labelSelector={"app": "web"})), "labelSelector: unknown key 'app'"),
        (near(term(namespaceSelector={"matchLabel": {}})), "did you mean matchLabels"),
        (near(term(labelSelector=None, matchLabelKeys=["a"])), "needs a labelSelector"),
        ({"affinity": {"podAffinity": {"required": [term()]}}}, "unknown key 'required'"),
        (spread(maxSkew=0), r"Constraints\[0\]: maxSkew"),
        (spread(maxSkew=None), "maxSkew: must be given"),
        (spread(topologyKey=None), "topologyKey is missing"),
        (spread(whenUnsatisfiable="Never"), "whenUnsatisfiable: 'Never'"),
        (spread(minDomains=0), "minDomains"),
        (spread(nodeTaintsPolicy="honor"), "nodeTaintsPolicy"),
        (with_port(containerPort=80, hostport=80), "did you mean hostPort"),
        (with_port(containerPort=80, hostPort=80, protocol="udp"), "protocol: 'udp'"),
    ],
)
def test_a_mistake_in_a_manifest_is_refused(spec, message):
    with pytest.raises(InputError, match=f"in.yaml: Pod new: .*{message}"):
        read(pod(**spec))


def test_a_live_rule_that_cannot_be_read_is_only_unevaluated():
    odd = {"matchExpressions": [{"key": "a", "operator": "Near"}]}
    cluster = read(*ZONED, THEIRS, pod(**near(term(labelSelector=odd), term())), live=True)
    assert left(cluster) == ("podAffinity",) and allowed(cluster) == "ab"


def test_what_the_first_snapshots_kept_stays_unevaluated_and_is_warned_of():
    spec = apart({}) | {"topologySpreadConstraints": [{}]} | with_port(hostPort=53)
    spec["volumes"] = [{"persistentVolumeClaim": {}}]
    old = pod("old", on="a", metadata={"uid": "1"}, **spec)
    cluster = read(*ZONED, old, pod(**with_port(containerPort=53, hostPort=53)))
    names = "podAntiAffinity topologySpreadConstraints hostPort persistentVolumeClaim"
    assert left(cluster, "old") == tuple(names.split())
    assert left(cluster) == ("hostPort",) and allowed(cluster) == "ab"
    [warning] = cluster.warnings
    assert "podAntiAffinity of bound pods is not evaluated" in warning and "default/old" in warning


def test_soft_spread_is_a_preference():
    [found] = read(pod(**spread(whenUnsatisfiable="ScheduleAnyway"))).pods
    rules = found.constraints
    assert rules.has_preferences and not rules.has_unevaluated_rules and rules.peers is None


@pytest.mark.parametrize(
    ("selector", "given", "nodes", "unevaluated"),
    [
        (RED, [namespace("default"), namespace("other", team="red")], "b", ()),
        (RED, [namespace("default"), namespace("other")], "ab", ()),
        (RED, [], "ab", ("podAntiAffinity",)),
        (RED, [namespace("other", team="red")], "b", ("podAntiAffinity",)),
        ({"matchLabels": {"kubernetes.io/metadata.name": "other"}}, [], "b", ()),
        ({}, [], "b", ()),
    ],
)
def test_a_namespace_selector_needs_the_labels_that_it_reads(selector, given, nodes, unevaluated):
    cluster = read(*ZONED, *given, THEIRS, pod(**apart(term(namespaceSelector=selector))))
    assert (allowed(cluster), left(cluster)) == (nodes, unevaluated)
    assert any(peer_caveats(cluster.pods[1])) == bool(unevaluated)


def test_a_negative_namespace_selector_is_exact_only_once_its_pod_is_bound():
    not_red = {"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["red"]}]}
    given = *ZONED, namespace("default"), namespace("other", team="red")
    rules = apart(term(namespaceSelector=not_red))
    assert allowed(read(*given, THEIRS, pod(**rules))) == "b"
    waiting = pod(metadata=THEIRS["metadata"] | {"name": "new"})
    assert allowed(read(*given, pod("first", on="a", **rules), waiting)) == "ab"


def test_another_projects_namespace_has_no_labels_for_us():
    theirs = namespace("other", team="red") | {"apiVersion": "servicebus.azure.com/v1"}
    assert not namespace_labels(read(theirs).others)


def test_looking_up_again_gives_the_same_as_once():
    rules = apart(term(namespaceSelector=RED))
    whole = read(namespace("default"), THEIRS, pod(**rules))
    parts = *read(THEIRS).pods, *read(namespace("default"), pod(**rules)).pods
    assert tuple(with_peers(parts, namespace_labels(whole.others))) == whole.pods


def test_exclusive_placement_stays_unevaluated_beside_written_rules():
    own = replicated_job("j")
    own["template"]["spec"]["template"] = template(**near(term()), **spread())
    exclusive = {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}}
    taken = take_snapshot(items(*ZONED, job_set(own, metadata=exclusive)))
    for cluster in (taken.cluster, read(*taken.objects)):
        assert left(cluster, "w-j-0-0") == ("podAffinity",)
        assert cluster.pods[0].constraints.peers.rules.spread


@pytest.mark.parametrize(("owner", "nodes"), [("w-abc", "b"), ("another-abc", "ab")])
def test_further_replicas_have_the_template_hash_of_those_that_run(owner, nodes):
    rules = apart(term(matchLabelKeys=["pod-template-hash"]))
    spec = {"replicas": 2, "template": template(1, WEB, **rules)}
    metadata = {
        "labels": {"app": "web", "pod-template-hash": "abc"},
        "ownerReferences": [{"kind": "ReplicaSet", "name": owner}],
    }
    running = pod("running", 1, on="a", metadata=metadata)
    cluster = read(*ZONED, running, workload("apps/v1", "Deployment", spec))
    assert allowed(cluster, "w-1") == nodes and not cluster.warnings


def test_a_jobs_pods_have_its_name_and_other_labels_are_warned_of():
    rules = near(term(labelSelector={"matchLabels": {"job-name": "w"}}, matchLabelKeys=["step"]))
    cluster = read(*ZONED, job(template=template(**rules)))
    assert allowed(cluster, "w-0") == "ab"
    assert "its pods' own step" in cluster.warnings[0]


def test_a_bound_volume_ties_its_pod_and_is_named():
    cluster = read(*ZONED, volume(), volume_claim(), pod(**claiming("data")))
    assert (allowed(cluster), left(cluster), cluster.warnings) == ("a", (), ())
    found = fit(node_views(cluster)[1], cluster.pods[0])
    assert found.message == "its volume pv needs topology.kubernetes.io/zone=za"
    assert found.reason == "VolumeNodeAffinity" and found.permanent
    assert list(volume_caveats(cluster.pods[0])) == ["volume attach limits are not evaluated"]


ONE_POD = volume_claim(mode="ReadWriteOncePod")


@pytest.mark.parametrize(
    ("given", "nodes"),
    [
        ([], "ab"),
        ([volume_claim()], "ab"),
        ([volume(), volume_claim(phase="Pending")], "ab"),
        ([volume(), volume_claim(namespace="other")], "ab"),
        ([volume(), ONE_POD, pod("rival", **claiming("data"))], "a"),
    ],
)
def test_a_claim_that_is_not_settled_stays_unevaluated(given, nodes):
    cluster = read(*ZONED, *given, pod(**claiming("data")))
    assert (allowed(cluster), left(cluster)) == (nodes, ("persistentVolumeClaim",))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([volume_claim(phase="Lost")], "has lost its volume"),
        ([volume_claim(deletionTimestamp="2025-01-01T00:00:00Z")], "is being deleted"),
        ([ONE_POD, pod("db", on="a", **claiming("data"))], "and default/db uses it"),
    ],
)
def test_a_claim_that_cannot_be_used_gives_its_cause(given, cause):
    cluster = read(*ZONED, volume(), *given, pod(**claiming("data")))
    found = fit(node_views(cluster)[0], cluster.pods[-1])
    assert found.reason == "VolumeUnavailable" and found.message.endswith(cause)


def test_a_stateful_sets_claims_are_found_by_name():
    spec = {"replicas": 2, "volumeClaimTemplates": [{"metadata": {"name": "data"}}]}
    spec["template"] = template(**claiming("data"))  # the claim template replaces this volume
    given = volume(zone="zb"), volume_claim("data-w-0"), workload("apps/v1", "StatefulSet", spec)
    taken = take_snapshot(items(*ZONED, *given))
    for cluster in (taken.cluster, read(*taken.objects)):
        assert (allowed(cluster, "w-0"), left(cluster, "w-0")) == ("b", ())
        assert allowed(cluster, "w-1") == "ab" and left(cluster, "w-1")


@pytest.mark.parametrize(("on", "ties"), [(None, 1), ("a", 0)])
def test_an_ephemeral_volume_ties_only_the_pod_that_waits_for_it(on, ties):
    owner = {"kind": "Pod", "name": "new", "uid": "u", "controller": True}
    own = pod(on=on, metadata={"uid": "u"}, volumes=[{"name": "tmp", "ephemeral": {}}])
    taken = take_snapshot(items(*ZONED, volume(), volume_claim(ownerReferences=[owner]), own))
    for cluster in (taken.cluster, read(*anonymised(taken))):
        rules = cluster.pods[0].constraints
        assert (len(rules.volumes), rules.unevaluated) == (ties, ())


def test_a_bad_volume_is_refused_in_a_file_and_ignored_live():
    bad = volume() | {"spec": {"nodeAffinity": {"nodeSelectorTerms": []}}}
    with pytest.raises(InputError, match=r"PersistentVolume pv: spec\.nodeAffinity"):
        read(bad)
    given = *ZONED, bad, volume_claim(), pod(**claiming("data"))
    cluster = read(*given, live=True)
    assert left(cluster) and "it is ignored" in cluster.warnings[0]
    assert from_snapshot(*given, live=True).pods == cluster.pods


def test_a_collected_node_keeps_only_what_its_pods_refer_to():
    own = volume(), volume_claim(namespace="default"), namespace("default")
    rest = volume("other"), volume_claim("x", "other", namespace="default"), namespace("other")
    kept = referred_of_node(items(*own, *rest, live=True), [pod(on="a", **claiming("data"))])
    assert read(*kept).others == read(*own).others


@pytest.mark.parametrize("seed", [0])
def test_snapshots_give_the_same_verdicts_and_anonymised_ones_no_name(seed):
    taken = take_snapshot(items(*generated(seed, 8, 24, 70)[0]))
    hidden = anonymised(taken)

    def answers(cluster):
        found = [list(reasons.values()) for reasons in verdicts(cluster).values()]
        return found, [one.constraints.unevaluated for one in cluster.pods]

    assert read(*taken.objects).pods == taken.cluster.pods
    assert answers(read(*hidden)) == answers(taken.cluster)
    text = json.dumps(hidden)
    assert not [w for w in ("rules-", "pv-", "claim-", "127.0", "z1", "rack", "team") if w in text]
