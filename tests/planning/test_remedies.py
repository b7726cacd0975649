import copy
import json
import random
import shlex
from collections import Counter

import pytest
import yaml

from numawise.admission.accounting import assign
from numawise.admission.engine import admit
from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.admission.unpinned import why_unpinned
from numawise.formats.kubelet.config import parse_kubelet_config
from numawise.formats.objects.pods import parse_pod
from numawise.formats.reports.node_topology import node_topology
from numawise.model.cluster import Report, ReportKind
from numawise.model.decision import Admitted
from numawise.model.resources import format_quantity
from numawise.planning.explain import explain
from numawise.planning.remedies.remedy import RemedyKind
from tests.builders import GPU, make_devices, make_machine
from tests.cluster_files import cluster, container, node, nrt, pod
from tests.command import invoke
from tests.pasting import kubectl_arguments, pasted

SETTINGS = {
    "cpuManagerPolicy": "static",
    "topologyManagerPolicy": "single-numa-node",
    "reservedSystemCPUs": "0,8,16,24",
}
RESTRICTED = {"topologyManagerPolicy": "restricted"}
WHOLE_CORES = {"cpuManagerPolicyOptions": {"full-pcpus-only": "true"}}
STATIC_MEMORY = {
    "memoryManagerPolicy": "Static",
    "reservedMemory": [{"numaNode": 0, "limits": {"memory": "100Mi"}}],
}
TAINT = {"key": "gpu", "value": "present", "effect": "NoSchedule"}
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
MACHINE = make_machine((8, 8), threads=2, gib=32, hugepage_gib=4)


class Host:
    """A node with two NUMA nodes of 16 CPUs and 4 GPUs, made from its kubelet's settings."""

    def __init__(self, name="a", settings=None, running=(), labels=None, **spec):
        self.name, self.labels, self.spec = name, labels, spec
        self.settings, self.held = SETTINGS | (settings or {}), []
        for number, cpu in enumerate(running):
            who = f"{name}-{number}"
            document = pod(who, cpu, on=name, metadata={"uid": who})
            if isinstance(decision := admit(self.state(), parse_pod(document)), Admitted):
                self.held.append((document, decision.placement))

    def state(self):
        devices = make_devices(*[0] * 4, *[1] * 4)
        state = empty_node(node_setup(MACHINE, parse_kubelet_config(self.settings), devices))
        for _, placement in self.held:
            assert not placement.cpus & state.setup.reserved_cpus
            state = assign(state, placement)
        return state

    def objects(self):
        state = self.state()
        amounts = {name: format_quantity(name, n) for name, n in state.setup.allocatable.items()}
        holders = tuple((one.key, f"default/{one.key}") for one in state.pods)
        return [
            node(self.name, labels=self.labels, **self.spec) | {"status": {"allocatable": amounts}},
            node_topology(Report(ReportKind.NODE_TOPOLOGY, self.name, state, holders=holders)),
            *(document for document, _ in self.held),
        ]

    def run(self, verb, *words):
        if verb == "uncordon":
            assert words == (self.name,)
            taints = [one for one in self.spec.get("taints", ()) if one != CORDON]
            self.spec |= {"unschedulable": False, "taints": taints}
        else:
            assert (verb, *words[:3]) == ("delete", "pod", "-n", "default")
            self.held = [one for one in self.held if one[1].key not in words[3:]]


def explained(document, *hosts):
    return explain(cluster(*(one for host in hosts for one in host.objects())), parse_pod(document))


def applied(remedy, document, hosts):
    """The verdict of the remedy's node, once its text has been pasted."""
    host = copy.copy(next(one for one in hosts if one.name == remedy.node))
    host.spec = dict(host.spec)
    for paste in remedy.paste:
        if paste.into == "pod":
            document = pasted(document, paste.text)
        elif paste.into == "kubelet":
            host.settings = pasted(host.settings, paste.text)
        else:
            for arguments in kubectl_arguments(paste.text):
                host.run(*arguments)
    answer = explained(document, host)
    return answer.nodes[0], answer.pod


def remedies(document, *hosts):
    """The remedies, each of which is seen to work."""
    found = explained(document, *hosts).remedies
    for remedy in found:
        verdict, after = applied(remedy, document, hosts)
        assert (verdict.fit.fits, verdict.fit.aligned) == (True, remedy.aligned), remedy
        before = parse_pod(document).shape.requests
        assert all(after.shape.requests.amount(name) for name in before if before[name]), remedy
        if remedy.kind in ("complete-limits", "rounded-request"):
            assert not why_unpinned(verdict.view.state.setup, after.shape), remedy
    return found


def kinds(found):
    return [(*one.also, one.kind) if one.also else one.kind for one in found]


def limits(remedy, field="containers"):
    spec = yaml.safe_load(remedy.change)["spec"]
    return {one["name"]: one["resources"]["limits"] for one in spec[field]}


def test_raising_cpus_keeps_all_gpus_and_comes_first():
    found = remedies(pod(cpu=12, gpus=8), Host(settings=RESTRICTED))
    assert kinds(found) == ["larger-request", "policy", "smaller-request"]
    assert (found[0].resource, found[0].value, found[0].aligned) == ("cpu", "17", True)
    assert limits(remedies(pod(cpu=12, gpus=8), Host("a", RESTRICTED | WHOLE_CORES))[0]) == {
        "app": {"cpu": "18"}
    }


def test_several_requests_and_containers_are_raised_together():
    document = pod(cpu=12, gpus=8, initContainers=[container(20, 8, name="init")])
    first = remedies(document, Host(settings=RESTRICTED | STATIC_MEMORY))[0]
    assert limits(first) == {"app": {"cpu": "17", "memory": "29Gi"}}
    assert limits(first, "initContainers") == {"init": {"memory": "29Gi"}}


def test_hugepages_are_raised_where_memory_cannot_be():
    document = pod(cpu=20, gpus=8)
    document["spec"]["containers"][0]["resources"]["limits"]["hugepages-1Gi"] = "2Gi"
    host = Host(settings=RESTRICTED | STATIC_MEMORY)
    filler = pod("filler", on="a", containers=[{"name": "c", "resources": {}}])
    filler["spec"]["containers"][0]["resources"] = {"requests": {"memory": "40Gi"}}
    first = explain(cluster(*host.objects(), filler), parse_pod(document)).remedies[0]
    assert limits(first) == {"app": {"hugepages-1Gi": "5Gi"}}


def test_odd_cpus_are_rounded_up_and_down():
    host = Host(settings=WHOLE_CORES)
    found = remedies(pod(cpu=7), host)
    assert kinds(found) == ["rounded-request", "smaller-request"]
    assert [limits(one)["app"]["cpu"] for one in found] == ["8", "6"]
    pair = pod(containers=[container(3, name="one"), container(7, name="two")])
    assert [limits(one) for one in remedies(pair, host)[:2]] == [
        {"one": {"cpu": "4"}, "two": {"cpu": "8"}},
        {"one": {"cpu": "2"}, "two": {"cpu": "6"}},
    ]


def test_fractions_are_rounded():
    assert [limits(one)["app"] for one in remedies(pod(cpu="3500m"), Host())] == [
        {"cpu": "4"},
        {"cpu": "3"},
    ]
    first = remedies(pod(memory="1.1Gi"), Host(settings=STATIC_MEMORY))[0]
    assert limits(first) == {"app": {"memory": "1127Mi"}}
    assert "memory from 1.1Gi to 1127Mi" in first.message


def test_limits_are_completed_for_a_pod_that_fits_unpinned():
    (only,) = remedies(pod(containers=[container(4), {"name": "logs"}]), Host())
    assert limits(only) == {"logs": {"cpu": "100m", "memory": "128Mi"}}
    assert "guess" in only.message
    web = {"name": "web", "resources": {"requests": {"cpu": "200m"}}}
    assert remedies(pod(containers=[web]), Host()) == remedies(pod(), Host()) == ()


def test_a_container_with_no_amount_gets_what_the_pods_own_resources_leave():
    def offered(*containers):
        whole = {"limits": {"cpu": 12, "memory": "8Gi"}}
        return remedies(pod(containers=list(containers), resources=whole), Host())

    (only,) = offered({"name": "app"})
    assert only.aligned and limits(only) == {"app": {"cpu": "12", "memory": "8Gi"}}
    (only,) = offered({"name": "app"}, {"name": "logs"})
    assert limits(only) == {
        "app": {"cpu": "11", "memory": "8064Mi"},
        "logs": {"cpu": "100m", "memory": "128Mi"},
    }


def test_limits_that_would_pin_nothing_are_not_offered():
    whole = {"requests": {"cpu": 12, "memory": "8Gi"}, "limits": {"cpu": 12, "memory": "8Gi"}}
    small = {"name": "app", "resources": {"requests": {"cpu": "200m", "memory": "1Gi"}}}
    assert remedies(pod(containers=[small], resources=whole), Host()) == ()


def test_a_pod_that_is_newly_pinned_may_need_a_second_change():
    resources = {"requests": {"cpu": 12, "memory": "1Gi"}, "limits": {GPU: 8}}
    document = pod(containers=[{"name": "app", "resources": resources}])
    (only,) = remedies(document, Host(settings=RESTRICTED))
    assert kinds([only]) == [("complete-limits", "larger-request")]
    assert limits(only) == {"app": {"cpu": "17", "memory": "1Gi"}}


def test_reserved_cpus_move_as_whole_cores_around_running_pods():
    def moved(host):
        return {one.kind: one for one in remedies(pod(cpu=16), host)}.get("reserved-cpus")

    assert moved(Host()).change == 'reservedSystemCPUs: "0-1,16-17"'
    assert moved(Host(running=[4])).value == "0,3,16,19"
    assert moved(Host(running=[14])) is None
    assert "reservedMemory" in moved(Host(settings=STATIC_MEMORY)).message
    strict = {"cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"}}
    assert "cpu_manager_state" in moved(Host(settings=strict)).message


def test_reserved_cpus_stay_where_a_report_has_no_real_cpu_ids():
    found = explain(cluster(node(), nrt(free=(7, 0))), parse_pod(pod(cpu=8))).remedies
    assert found
    assert "reserved-cpus" not in kinds(found)


def test_a_toleration_alone_or_with_a_smaller_request():
    (only,) = remedies(pod(), Host(taints=[TAINT]))
    assert yaml.safe_load(only.change)["spec"] == {"tolerations": [TAINT | {"operator": "Equal"}]}
    both = remedies(pod(cpu=15), Host(taints=[TAINT]))[0]
    assert kinds([both]) == [("toleration", "smaller-request")]
    assert "and also lower cpu from 15 to 14" in both.message


def test_a_broken_node_is_not_tolerated():
    taint = {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}
    assert remedies(pod(), Host(taints=[taint])) == ()


def test_two_changes_are_not_offered_where_one_does_as_well():
    found = remedies(pod(cpu=15), Host("a"), Host("b", taints=[TAINT]))
    assert {one.node for one in found} == {"a"}


def test_uncordoning_takes_its_taint_along():
    (only,) = remedies(pod(), Host(unschedulable=True, taints=[CORDON]))
    assert only.change == "kubectl uncordon a"


def test_a_selector_keeps_what_matches():
    document = pod(nodeSelector={"zone": "east", "disk": "ssd", "team": "ml"})
    (only,) = remedies(document, Host(labels={"zone": "west", "team": "ml"}))
    assert yaml.safe_load(only.change)["spec"] == {"nodeSelector": {"zone": "west", "team": "ml"}}


def test_two_requests_are_lowered_where_one_is_not_enough():
    (only,) = remedies(pod(cpu=40, gpus=2, memory="100Gi"), Host())
    assert kinds([only]) == [("smaller-request", "smaller-request")]
    assert limits(only)["app"].keys() == {"cpu", "memory"}


@pytest.mark.parametrize("text", ["y", "no", "1e3", "0x1f", "null", "a: b #c", "x\ny", "\x1b[2J"])
def test_a_users_text_stays_text(text):
    (only,) = remedies(pod(), Host(taints=[TAINT | {"value": text}]))
    assert 'value: "' in only.change or "value: '" in only.change
    assert len(only.change.splitlines()) == 3
    assert "\x1b" not in only.change


def test_a_name_stays_one_word_of_a_command():
    name = "--all; $(date)"
    objects = node(name, unschedulable=True), nrt(name)
    (only,) = explain(cluster(*objects), parse_pod(pod())).remedies
    assert shlex.split(only.change) == ["kubectl", "uncordon", "--", name]


def test_the_change_is_printed_and_in_the_json(tmp_path):
    file = tmp_path / "cluster.json"
    file.write_text(json.dumps({"kind": "List", "items": [*Host(taints=[TAINT]).objects(), pod()]}))
    table, data = (
        invoke("explain", "new", file, "-o", output).stdout for output in ("table", "json")
    )
    (paste,) = json.loads(data)["remedies"][0]["paste"]
    assert paste["into"] == "pod"
    assert "".join(f"    {line}\n" for line in paste["text"].splitlines()) in table


def affinity(*expressions):
    terms = {"nodeSelectorTerms": [{"matchExpressions": list(expressions)}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}


def random_host(rng, name):
    settings = {
        "topologyManagerPolicy": rng.choice(["single-numa-node", "restricted"]),
        "topologyManagerScope": rng.choice(["container", "pod"]),
    }
    settings |= rng.choice([{}, {"reservedSystemCPUs": "0,1,8"}])
    settings |= rng.choice([{}, {"reservedSystemCPUs": "", "kubeReserved": {"cpu": "1500m"}}, {}])
    settings |= rng.choice([{}, {}, WHOLE_CORES]) | rng.choice([{}, STATIC_MEMORY])
    closed = [{"taints": [TAINT]}, {"unschedulable": True, "taints": [CORDON]}, *[{}] * 5]
    running = rng.choices([2, 4, 6], k=rng.choice([0, 0, 2, 4]))
    return Host(name, settings, running, {"zone": rng.choice("xy")}, **rng.choice(closed))


def random_container(rng, name, cpus, gpus=0):
    one = container(rng.choice(cpus), gpus, rng.choice(["1Gi", "1Gi", "1.1Gi", "30Gi"]), name)
    written = one["resources"]["limits"]
    return one | {
        "resources": rng.choice(
            [{"limits": written}] * 7
            + [{"limits": written, "requests": {"memory": "512Mi"}}]
            + [{"requests": written, "limits": {GPU: gpus}}]
        )
    }


def random_pod(rng):
    main = random_container(rng, "app", ["2500m", 5, 8, 12, 15, 16], rng.choice([0, 0, 2, 8]))
    spec = rng.choice(
        [{}] * 3
        + [{"containers": [main, random_container(rng, "side", ["100m", 8, 12])]}] * 3
        + [{"initContainers": [random_container(rng, "init", [1, 15])]}]
        + [{"resources": {"limits": {"cpu": 16, "memory": "31Gi"}}}]
    )
    rules = [
        {"nodeSelector": {"zone": "x", "disk": "ssd"}},
        {"affinity": affinity({"key": "zone", "operator": "In", "values": ["z"]})},
        {"affinity": affinity({"key": "disk", "operator": "Exists"})},
    ]
    return pod(**{"containers": [main]} | spec | rng.choice(rules + [{}] * 9))


def test_every_printed_change_makes_the_pod_fit_its_node():
    seen = Counter()
    for seed in range(160):
        rng = random.Random(seed)
        hosts = [random_host(rng, name) for name in "ab"[: rng.randint(1, 2)]]
        found = remedies(random_pod(rng), *hosts)
        seen.update(kind for one in found for kind in (one.kind, *one.also))
    assert seen.keys() == set(RemedyKind) - {RemedyKind.RELAXED_RULE}  # it has nothing to paste
