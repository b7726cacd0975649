"""Each node has 7 usable CPUs on NUMA node 0 and 8 on NUMA node 1."""

import json

import pytest

from numawise.model.errors import InputError
from tests import dra_files
from tests.batch_files import batch, offer
from tests.cluster_files import cnr, node, pod
from tests.command import invoke

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
WEB = {"matchLabels": {"app": "web"}}


def owned(name, cpu, kind="ReplicaSet", labels=None, metadata=None, **spec):
    owners = [{"kind": kind, "name": "owner", "controller": True}]
    metadata = {"ownerReferences": owners, "labels": labels} | (metadata or {})
    return pod(name, cpu, metadata=metadata, **{"schedulerName": "numawise"} | spec)


def web(name, cpu=1, **spec):
    return owned(name, cpu, labels={"app": "web"}, **spec)


def host(name, first=(), second=(), zone=None):
    """A node, its report, and these pods on its NUMA nodes."""
    held = [
        [
            (f"default/{one['metadata']['name']}/", str(limits["cpu"]))
            for one in pods
            for limits in [one["spec"]["containers"][0]["resources"]["limits"]]
        ]
        for pods in (first, second)
    ]
    bound = [one | {"spec": one["spec"] | {"nodeName": name}} for one in (*first, *second)]
    labels = {"kubernetes.io/hostname": name} | ({"zone": zone} if zone else {})
    return [node(name, labels=labels), cnr(name, held), *bound]


def budget(name="web", allowed=0, **status):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name},
        "spec": {"selector": WEB},
        "status": {"disruptionsAllowed": allowed} | status,
    }


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(objects, *arguments):
        (tmp_path / "cluster.json").write_text(json.dumps(objects))
        arguments = ["can-drain", *arguments, "cluster.json"]
        return invoke(*arguments)

    return run


@pytest.fixture
def ask(run):
    def ask(objects, *arguments):
        result = run(objects, "-o", "json", *arguments)
        entries = json.loads(result.stdout)["nodes"]
        assert result.exit_code == any(one["stranded"] for one in entries)
        assert all(one["fits"] == (not one["stranded"]) for one in entries)
        return {one["name"]: one for one in entries}

    return ask


@pytest.fixture
def drain(ask):
    return lambda objects, *more: ask(objects, "--node", "a", *more)["a"]


def causes(entry):
    return {one["name"]: one["cause"] for one in entry["stranded"]}


def fragmented(**spec):
    """Emptied and packed again, two of these nodes would hold all the pods."""
    return [
        *host("a", [owned("du", 6, **spec)]),
        *host("b", [owned("cu-1", 3)], [owned("cu-2", 3)]),
        *host("c", [owned("cu-3", 3)], [owned("cu-4", 3)]),
    ]


def test_a_pod_is_stranded_by_numa_and_one_move_first_would_help(run, ask, drain):
    entry = drain(fragmented())
    (stranded,) = entry["stranded"]
    assert (stranded["name"], stranded["namespace"]) == ("du", "default")
    assert "cpu: need 6, free 4 on NUMA 0, 5 on NUMA 1" in stranded["reason"]
    assert [step["action"] for step in entry["steps"]] == ["evict", "bind", "bind"]
    (move,) = entry["moves"]
    assert {move["from"], move["to"]} == {"b", "c"} and entry["ordersAfterMoves"] == "every"
    assert run(fragmented(), "--node", "a").stdout.startswith("No: draining a would strand 1 of 1")
    each = ask(fragmented())
    assert [one["fits"] for one in each.values()] == [False, True, True]
    assert each["a"]["moves"] == [move]
    assert drain(fragmented(), "--budget", "0")["moves"] is None


@pytest.mark.parametrize("flags", ["--node b --node c", "--node b,c,b", "--node b c"])
def test_several_nodes_go_together(ask, flags):
    entries = ask(fragmented(), *flags.split())
    assert list(entries) == ["b", "c"]
    for name, own in (("b", {"cu-1", "cu-2"}), ("c", {"cu-3", "cu-4"})):
        assert {one["name"] for one in entries[name]["stranded"] + entries[name]["placed"]} == own
    assert sum(len(one["stranded"]) for one in entries.values()) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--node x", "'x': no such node; the cluster has a, b, c"),
        ("--node a x", "'x': no such node or file"),
        ("a", "a: no such file; to drain a node, give --node a"),
        ("--node a --by zone", "not both"),
        ("--node ,", "empty"),
        ("--by rack", "no node has the label 'rack'"),
        ("--by kubernetes.io/hostname=x", "they have a, b, c"),
        ("--node a missing.json", "missing.json"),
    ],
)
def test_bad_arguments_are_named(run, flags, message):
    with pytest.raises(InputError, match=message):
        run(fragmented(), *flags.split())


def test_names_may_follow_the_files(run):
    before = run(fragmented(), "--node", "b", "c")
    after = invoke("can-drain", "cluster.json", "--node", "b", "c")
    assert after.stdout == before.stdout and "draining b, c" in after.stdout


def test_the_summary_says_what_it_left_out_and_how_to_ask_again(run):
    result = run([*host("a", [web("last")]), budget()], "--strategy", "most-allocated")
    assert result.stdout.startswith("Of 1 node, each lost by itself, 1 would strand pods.")
    assert "--node a --strategy=most-allocated cluster.json" in result.stderr
    assert "asks no disruption budget" in result.stderr
    plain = run(fragmented()).stderr
    assert "--node a cluster.json" in plain and "budget" not in plain


def test_a_name_that_is_also_a_path_is_refused(run, tmp_path):
    (tmp_path / "b").write_text(json.dumps(node("d")))
    with pytest.raises(InputError, match="b is a node and a path"):
        run(fragmented(), "--node", "a", "b")


def test_each_zone_is_lost_in_turn(run, ask):
    objects = [
        *host("a", [owned("one", 7)], [owned("two", 7)], zone="east"),
        *host("b", [owned("three", 7)], zone="east"),
        *host("c", [owned("four", 7)], zone="west"),
        *host("d", [owned("five", 7)]),
    ]
    entries = ask(objects, "--by", "zone")
    assert {name: (one["nodes"], len(one["stranded"])) for name, one in entries.items()} == {
        "east": (["a", "b"], 1),
        "west": (["c"], 0),
    }
    result = run(objects, "--by", "zone")
    assert "without the label zone stay up in every answer: d" in result.stderr
    assert "can-drain --by zone=east cluster.json" in result.stderr
    assert ask(objects, "--by", "zone=east") == {"east": entries["east"]}


def test_only_pods_that_a_controller_replaces_need_room(drain):
    staying = [
        owned("daemon", 1, "DaemonSet"),
        owned("static", 1, "Node"),
        owned("ending", 1, metadata={"deletionTimestamp": "2025-01-01T00:00:00Z"}),
    ]
    done = owned("done", 1, on="a", phase="Succeeded")
    assert drain([*host("a", staying), done])["fits"]
    assert causes(drain([*host("a", [pod("bare", 1)]), *host("b")])) == {"bare": "NoController"}
    assert causes(drain(host("a", [owned("last", 1)]))) == {"last": "NoNodes"}


def test_a_pod_that_tolerates_the_cordon_must_fit_elsewhere_too(drain):
    assert not drain(fragmented(tolerations=[{"operator": "Exists"}]))["fits"]


def test_an_answer_that_depends_on_the_order_is_no_yes(run, drain):
    objects = host("a", [owned("small", 2), owned("large", 5)])
    objects += host("b", [owned("x", 2)], [owned("y", 6)])
    entry = drain(objects)
    assert (entry["orders"], list(causes(entry))) == ("some", ["large"])
    assert [one["name"] for one in entry["workingOrder"]] == ["large", "small"]
    assert "only in some orders" in run(objects, "--node", "a").stdout


def test_pods_that_wait_take_their_room_first(drain):
    objects = [*host("a", [owned("old", 7)], [owned("x", 2, "DaemonSet")]), *host("b", [web("y")])]
    assert drain([*objects, owned("hopeless", 9)])["fits"]
    (stranded,) = drain([*objects, owned("early", 5), owned("next", 7)])["stranded"]
    assert stranded["name"] == "old" and "already waiting" in stranded["reason"]


def test_coming_back_by_preemption_is_no_yes(drain):
    assert causes(drain(fragmented(priority=9))) == {"du": "NeedsPreemption"}
    patient = fragmented(priority=9, preemptionPolicy="Never")
    assert causes(drain(patient)) == {"du": "TopologyAffinityError"}


def test_an_unknown_node_with_room_makes_the_answer_unknown(run, drain):
    assert drain([*fragmented(), node("d")])["answer"] == "unknown"
    assert "Unknown nodes may have room" in run([*fragmented(), node("d")], "--node", "a").stdout
    assert drain([*fragmented(), node("d", unschedulable=True)])["answer"] == "no"
    assert drain([*fragmented(), node("d"), owned("full", 12, on="d")])["answer"] == "no"


def test_what_a_yes_rests_on_is_said(drain):
    def caveats(one, *more):
        entry = drain([*host("a", [one]), *host("b"), *more])
        assert entry["fits"]
        return " ".join(entry["caveats"])

    split = host("c", [owned("x", 3)], [owned("y", 3)])
    assert caveats(owned("db", 6), *split) == ""
    assert caveats(owned("db", 6, schedulerName="default-scheduler")) == ""
    assert "as on c" in caveats(owned("db", 6, schedulerName="default-scheduler"), *split)
    assert "the Database creating" in caveats(owned("db", 6, "Database"))
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    assert "not evaluated (default/db)" in caveats(owned("db", 6, volumes=volumes))


def test_budgets_block_a_drain_but_not_a_loss(ask, drain):
    objects = [*host("a", [web("web-1"), web("web-2")]), *host("b")]
    slow = drain([*objects, budget(allowed=1)])
    assert slow["fits"] and "lets 1 of its 2 pods" in slow["caveats"][0]
    for blocking in ([budget()], [budget(allowed=5), budget("twice", allowed=5)]):
        entry = drain(objects + blocking)
        assert (entry["answer"], set(causes(entry).values())) == ("no", {"DisruptionBudget"})
        assert drain(objects + blocking, "--lost")["fits"]
        assert ask(objects + blocking)["a"]["fits"]
    unready = budget(expectedPods=3, desiredHealthy=2)
    assert drain([*objects, unready, web("web-3")])["answer"] == "unknown"
    assert drain([*objects, unready, web("web-3", 9)])["answer"] == "no"


def test_a_budget_with_no_status_is_said_to_allow_nothing(run):
    typed = budget() | {"spec": {"selector": WEB, "minAvailable": "50%"}, "status": None}
    objects = [*host("a", [web("web-1"), web("web-2")]), *host("b")]
    result = run([*objects, typed], "--node", "a")
    assert result.exit_code == 1 and "no status allow no eviction" in result.stderr
    assert "no status" not in run([*objects, typed], "--node", "a", "--lost").stderr
    assert "no status" not in run([*objects, budget()], "--node", "a").stderr


def test_an_empty_file_of_budgets_is_not_taken_for_none_in_silence(run, tmp_path):
    (tmp_path / "budgets.json").touch()
    assert "budgets.json: it is empty" in run([*host("a"), *host("b")], "budgets.json").stderr


def test_a_budget_can_keep_the_pod_that_a_replacement_must_join(drain):
    def cluster(key, allowed):
        near = {"podAffinity": {REQUIRED: [{"topologyKey": key, "labelSelector": WEB}]}}
        pods = [web(f"web-{n}", affinity=near) for n in (1, 2)]
        return [*host("a", pods, zone="east"), *host("b", zone="east"), budget(allowed=allowed)]

    stuck = cluster("kubernetes.io/hostname", 1)
    entry = drain(stuck)
    assert (entry["answer"], list(causes(entry).values())) == ("unknown", ["DisruptionBudget"])
    assert "may never end" in entry["stranded"][0]["reason"]
    assert drain(stuck, "--lost")["fits"]
    assert drain(cluster("kubernetes.io/hostname", 2))["fits"]
    assert drain(cluster("zone", 1))["fits"]


def member(name, cpu, size):
    labels = {"numawise.io/gang": "train"}
    notes = {"annotations": labels | {"numawise.io/gang-size": str(size)}}
    return owned(name, cpu, "Job", labels, notes)


def test_a_replacement_waits_for_the_members_that_its_gang_lacks_already(drain):
    def cluster(*waiting, other=4):
        first = host("a", [member("m-0", 6, 2)], [owned("agent", other, "DaemonSet")])
        return [*first, *host("b", [owned("x", 6)]), *waiting]

    assert causes(lone := drain(cluster())) == {"m-0": "GangIncomplete"}
    assert lone["answer"] == "unknown"
    # The member that waits fits nowhere, or only on the drained node.
    assert causes(drain(cluster(member("m-1", 12, 2)))) == {"m-0": "GangDoesNotFit"}
    assert causes(drain(cluster(member("m-1", 6, 2), other=1))) == {"m-0": "GangDoesNotFit"}
    fitting = drain(cluster(member("m-1", 1, 2)))
    assert fitting["fits"] and [one["name"] for one in fitting["placed"]] == ["m-0"]


def test_members_that_have_succeeded_keep_a_gang_from_restarting(drain):
    def placed(phase):
        members = [member(f"m-{number}", 6, 3) for number in range(4)]
        for one in members:
            one["metadata"]["labels"]["batch.kubernetes.io/controller-uid"] = "job"
        for one in members[2:]:
            one["spec"]["nodeName"], one["status"] = "b", {"phase": phase}
        objects = [*host("a", members[:1]), *host("b", members[1:2]), *members[2:]]
        return [one["name"] for one in drain(objects)["placed"]]

    assert placed("Succeeded") == ["m-0"]
    assert placed("Failed") == []


def test_a_gang_below_its_minimum_restarts_whole(drain):
    def cluster(size, other):
        return [
            *host("a", [member("m-0", 6, size)]),
            *host("b", [member("m-1", 6, size)], [member("m-2", 6, size)]),
            *host("c", [owned("x", 4)], [owned("y", other)]),
        ]

    whole = drain(cluster(3, 2))
    assert len(whole["placed"]) == 3 and "2 pods on other nodes" in whole["caveats"][0]
    short = drain(cluster(3, 4))
    assert causes(short) == dict.fromkeys(["m-0", "m-1", "m-2"], "GangDoesNotFit")
    assert "2 of the 3 pods" in short["stranded"][0]["reason"]
    assert causes(drain(cluster(2, 4))) == {"m-0": "TopologyAffinityError"}


def test_the_summary_does_not_give_one_nodes_caveat_to_the_others(run):
    def lost(*kinds):
        hosts = (host(name, [owned(name, 1, kind)]) for name, kind in zip("ab", kinds, strict=True))
        return run([one for own in hosts for one in own]).stdout

    assert "for a and 1 more, the answer rests on" in (both := lost("Rollout", "Rollout"))
    assert "again (such as default/a)" in both
    assert "again (default/a)" in lost("Rollout", "ReplicaSet")


def test_the_drained_node_is_still_a_domain_to_spread_over(drain):
    def cluster(**more):
        rule = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
        spread = [rule | {"labelSelector": WEB} | more]
        pods = [web(f"web-{n}", topologySpreadConstraints=spread) for n in (1, 2)]
        return [*host("a", pods[:1], zone="east"), *host("b", pods[1:], zone="west")]

    assert causes(drain(cluster())) == {"web-1": "TopologySpread"}
    assert drain(cluster(nodeTaintsPolicy="Honor"))["fits"]
    assert "fit with nodeTaintsPolicy: Honor" in drain(cluster())["stranded"][0]["reason"]
    assert "Honor" not in drain(cluster(minDomains=2))["stranded"][0]["reason"]


def test_replacements_keep_each_other_out_of_a_zone(ask):
    apart = {"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone", "labelSelector": WEB}]}}
    objects = [
        *host("a", [web("web-1", affinity=apart)], zone="east"),
        *host("b", [web("web-2", 2, affinity=apart)], zone="west"),
        *(one for name in "cde" for one in host(name, zone="north")),
    ]
    assert ask(objects, "--node", "a")["a"]["fits"]
    entries = ask(objects, "--node", "a,b").values()
    assert [cause for one in entries for cause in causes(one).values()] == ["PodAntiAffinity"]


def test_a_replacement_gets_new_claims(run, drain):
    own = dra_files.claiming(owned("train", 1, metadata={"uid": "u"}), "gpu")
    own["status"]["resourceClaimStatuses"] = [{"name": "devices", "resourceClaimName": "made"}]
    held = dra_files.allocated(dra_files.claim("made"), "a", "gpu-0", pods=[own])
    objects = [*host("a", [own]), *host("b"), *dra_files.slices("a"), *dra_files.classes()]
    objects += [dra_files.template(), held]
    assert drain(objects)["answer"] == "no"
    assert "devices: need 1, free 0" in run(objects, "--node", "a").stdout
    assert drain([*objects, *dra_files.slices("b")])["fits"]


def test_no_move_frees_a_named_claim(run, drain):
    claims = [{"name": "devices", "resourceClaimName": "kept"}]
    own = owned("train", 1, metadata={"uid": "u"}, resourceClaims=claims)
    held = dra_files.allocated(dra_files.claim("kept"), "a", "gpu-0", pods=[own])
    objects = [*host("a", [own]), *host("b"), *dra_files.classes(), held]
    objects += [*dra_files.slices("a"), *dra_files.slices("b")]
    assert causes(drain(objects)) == {"train": "NamedResourceClaim"}
    assert "while the named claim is allocated" in run(objects, "--node", "a").stdout


def test_the_drained_nodes_headroom_is_not_counted_as_left(run):
    own = batch("x", 3000, on="a")
    own["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "j", "controller": True}]
    objects = [node("a"), node("b"), offer("a", 4000, "8Gi"), offer("b", 2000, "8Gi"), own]
    assert "too little left in total" in " ".join(run(objects, "--node", "a").stdout.split())
