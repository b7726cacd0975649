from hypothesis import given, settings
from hypothesis import strategies as st

from numawise.admission.engine import admit
from numawise.cluster.fingerprint import pods_fingerprint
from numawise.cluster.view import node_views, without
from numawise.formats.objects.pods import parse_pod
from numawise.model.decision import Admitted
from tests.cluster_files import (
    GPU,
    cluster,
    cnr,
    container,
    free_cpus,
    node,
    nrt,
    numatopology,
    pod,
    view,
)


def bound(name, cpu, day=1, **more):
    metadata = {"creationTimestamp": f"2025-01-0{day}T00:00:00Z"} | more.pop("metadata", {})
    return pod(name, cpu, on="a", metadata=metadata, **more)


def summary(*objects):
    """Free CPUs by NUMA node, and CPUs requested."""
    found = view(node(), *objects)
    state = found.state
    assert found.states.is_certain
    assert state.requested == found.requested
    return free_cpus(state), found.requested.amount("cpu") / 1000


def fingerprint(*pods):
    return pods_fingerprint(map(parse_pod, pods))


def test_fingerprints_match_the_known_digests():
    names = [("ns3", "n2"), ("ns1", "n1"), ("ns1", "n2"), ("ns2", "n1"), ("ns3", "n1")]
    pods = [pod(name, metadata={"namespace": namespace}) for namespace, name in names]
    assert fingerprint(*pods) == "pfp0v001b92008c14168b3a6"
    assert fingerprint() == "pfp0v001ef46db3751d8e999"


def test_pods_that_the_report_reflects_are_not_counted_twice():
    assert summary(nrt(free=(2, 3)), bound("x", 5), bound("y", 5)) == ((2, 3), 10)


def test_pods_bound_since_the_report_are_replayed_in_order():
    assert summary(nrt(), bound("new", 5, day=2), bound("old", 4)) == ((3, 3), 9)


def test_the_newest_pods_are_the_unreflected_ones():
    pods = bound("new", 3, day=2), bound("old", 3)
    found = view(node(), nrt(free=(7, 5)), *pods)
    assert free_cpus(found.states.first) == (4, 5)
    assert free_cpus(without(found, [parse_pod(pods[1])]).states.first) == (4, 8)


def test_only_what_is_held_beyond_the_report_is_charged():
    init = [container(6, name="init")]
    assert summary(nrt(free=(7, 4)), bound("x", 4, initContainers=init)) == ((7, 2), 6)


def test_use_with_no_pod_listed_still_counts():
    assert summary(nrt(free=(2, 3)), bound("x", 5), bound("shared", "1500m")) == ((2, 3), 11.5)


def test_finished_pods_hold_nothing():
    done = bound("x", 5, phase="Succeeded", metadata={"uid": "u"})
    assert summary(nrt(), done) == ((7, 8), 0)
    assert summary(cnr(held=([("default/x/u", "5")], [])), done) == ((7, 8), 0)


def test_a_bound_pod_counts_even_where_the_engine_would_refuse_it():
    assert summary(nrt(), bound("x", 10)) == ((5, 0), 10)


def test_a_matching_fingerprint_is_trusted():
    pinned, shared = bound("x", 5), bound("shared", "500m")
    digest = {"nodeTopologyPodsFingerprint": fingerprint(pinned)}
    method = {"nodeTopologyPodsFingerprintMethod": "with-exclusive-resources"}
    assert summary(nrt(**digest), pinned)[0] == (7, 8)
    assert summary(nrt(**digest), pinned, shared)[0] == (2, 8)
    assert summary(nrt(**digest, **method), pinned, shared)[0] == (7, 8)


def test_holders_are_matched_by_uid_and_by_name_only_without_one():
    report = cnr(held=([], [("default/x/u", "5")]))
    assert summary(report, bound("x", 5, metadata={"uid": "u"})) == ((7, 3), 5)
    assert summary(report, bound("x", 5)) == ((7, 3), 5)
    assert summary(report, bound("x", 5, metadata={"uid": "successor"})) == ((2, 3), 10)


def test_a_terminating_pod_may_or_may_not_be_gone():
    leaving = bound("x", 5, metadata={"deletionTimestamp": "2025-01-02T00:00:00Z"})
    found = view(node(), nrt(free=(2, 8)), leaving)
    assert [free_cpus(found.state), free_cpus(found.states.emptiest)] == [(2, 8), (7, 8)]


def test_the_most_exact_report_is_used():
    assert view(node(), nrt(), numatopology()).source == "Numatopology"
    assert view(node(), nrt(gpus=[(1, 1)] * 2), numatopology()).source == "NodeResourceTopology"


def test_like_nodes_share_their_setup():
    first, second = node_views(cluster(node("a"), node("b"), nrt("a"), nrt("b")))
    assert first.states == second.states
    assert first.states.first.setup is second.states.first.setup


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 2)), max_size=6), st.integers(0, 6))
def test_however_far_a_report_lags_the_state_is_the_kubelets(asks, lag):
    def report(state):
        free = [sum(n in gpu.numa for gpu in state.free_devices(GPU)) for n in (0, 1)]
        return nrt(free=free_cpus(state), gpus=[(3, count) for count in free])

    history, pods = [view(node(gpus=6), nrt(gpus=[(3, 3)] * 2)).states.first], []
    for day, (cpu, gpus) in enumerate(asks, 1):
        document = bound(f"p{day}", cpu, day, gpus=gpus)
        if isinstance(decision := admit(history[-1], parse_pod(document)), Admitted):
            history.append(decision.state)
            pods.insert(0, document)
    stale = report(history[max(len(history) - 1 - lag, 0)])
    state = view(node(gpus=6), stale, *pods).state
    assert (report(state), state.requested) == (report(history[-1]), history[-1].requested)
