import pytest

from numawise.model.cluster import Taint
from numawise.model.kubelet import CpuPolicy, Scope, TopologyPolicy
from numawise.model.pod import Pod
from numawise.model.shape import ContainerKind, PodShape
from numawise.placement.index.demand import MIX_SIZE, mix_of
from numawise.placement.index.strategy import Strategy
from numawise.planning.place import place
from numawise.planning.ranking import rank
from tests.placement.fleets import GPU, container, holding, node, pod


def chosen(views, pods, strategy=Strategy.LEAST_FRAGMENTATION):
    return [outcome.node for outcome in place(views, pods, strategy).outcomes]


def test_priority_comes_before_input_order():
    pods = [pod("low", 7), pod("high", 7, priority=5), pod("second", 7), pod("top", 7, priority=9)]
    assert chosen([node("a")], pods) == [None, "a", None, "a"]


def test_a_pod_left_out_is_placed_once_later_pods_have_made_it_fit():
    init = container(1, kind=ContainerKind.INIT, name="init")
    tied = Pod(name="tied", shape=PodShape((init, container(6))))
    views = [holding(node("a"), pod("x", 5))]
    assert chosen(views, [tied]) == [None]
    plan = place(views, [tied, pod("filler", 2), pod("huge", 9)])
    assert ([outcome.node for outcome in plan.outcomes], plan.order) == (["a", "a", None], (1, 0))


def test_a_pod_is_refused_with_room_in_total_but_on_no_numa_node():
    (outcome,) = place([holding(node("a"), pod("x", 5), pod("y", 5))], [pod("p", 4)]).outcomes
    assert (outcome.node, outcome.reason, outcome.nearest) == (None, "TopologyAffinityError", "a")
    assert "need 4, free 2 on NUMA 0, 3 on NUMA 1" in outcome.message


@pytest.mark.parametrize("waiting", [[], [pod("four", 1, 4)]])
def test_further_small_gpu_pods_go_to_the_used_machine(waiting):
    empty, used = (node(name, gpus=(4, 4), scope=Scope.POD) for name in ("empty", "used"))
    used = holding(used, pod("left", 4, 1), pod("right", 4, 1))
    small = [pod(f"small-{i}", 1, 1) for i in range(3)]
    assert chosen([empty, used], small + waiting) == ["used"] * 3 + ["empty"] * len(waiting)


def test_a_cpu_pod_leaves_gpus_the_cpus_that_they_need():
    views = [node("gpus", gpus=(2, 2)), node("plain", (16, 16))]
    pods = [pod("cpu", 6), *(pod(f"gpu-{i}", 3, 1) for i in range(4))]
    assert chosen(views, pods) == ["plain"] + ["gpus"] * 4
    assert None in chosen(views, pods, Strategy.MOST_ALLOCATED)


def test_a_whole_numa_node_is_kept_for_a_waiting_pod():
    views = [holding(node("whole"), pod("x", 7)), node("narrow", (6, 6))]
    assert chosen(views, [pod("small", 2), pod("large", 8)]) == ["narrow", "whole"]


@pytest.mark.parametrize("strategy", Strategy)
def test_alignment_comes_before_the_strategy(strategy):
    far = node("f", (8, 4), (0, 1), policy=TopologyPolicy.BEST_EFFORT)
    near = holding(node("n", (8, 8), (0, 1), policy=TopologyPolicy.BEST_EFFORT), pod("x", 7))
    ranked = rank([far, near], pod("p", 6, 1), strategy)
    assert [(e.view.node.name, e.fit.aligned) for e in ranked] == [("n", True), ("f", False)]
    assert chosen([far], [pod("p", 6, 1)], strategy) == ["f"]


@pytest.mark.parametrize("strategy", Strategy)
def test_fewer_numa_nodes_come_before_the_strategy(strategy):
    policy = TopologyPolicy.RESTRICTED
    views = [node("two", (4, 4), policy=policy), node("one", policy=policy)]
    views += [node("wide", (4,) * 8, policy=policy), node("unpinned", cpu_policy=CpuPolicy.NONE)]
    assert chosen(views, [pod("p", 6)], strategy) == ["one"]


@pytest.mark.parametrize(
    ("strategy", "scores"),
    [
        # CPU and memory afterwards: 3 of 15 and 1Gi of 31.9Gi, or 9 of 15 and 2Gi.
        (Strategy.LEAST_ALLOCATED, [("idle", (80 + 96) // 2), ("busy", (40 + 93) // 2)]),
        (Strategy.MOST_ALLOCATED, [("busy", (60 + 6) // 2), ("idle", (20 + 3) // 2)]),
    ],
)
def test_allocation_strategies_score_by_requests_against_allocatable(strategy, scores):
    views = [node("tiny", (2, 2)), node("idle"), holding(node("busy"), pod("x", 6))]
    ranked = rank(views, pod("p", 3), strategy)
    assert [(entry.view.node.name, entry.score) for entry in ranked] == [*scores, ("tiny", None)]


def test_a_refusal_is_about_a_node_that_could_take_the_pod_later():
    views = [
        node("tainted", taints=(Taint("team", "NoSchedule"),)),
        node("never", (6, 6)),
        holding(node("later"), pod("x", 7), pod("y", 7)),
    ]
    later, never = place(views, [pod("p", 7), pod("q", 1, 1)]).outcomes
    assert (later.nearest, later.message[:7]) == ("later", "not now")
    assert (never.reason, never.message[:5]) == (f"OutOf{GPU}", "never")


def test_a_node_without_a_report_takes_only_pods_that_need_no_alignment():
    assert chosen([node("a", reported=False)], [pod("p", 2), pod("q", 0.5)]) == [None, "a"]


def test_a_pod_is_left_out_when_there_are_no_nodes():
    assert place([], [pod("p", 1)]).outcomes[0].reason == "NoNodes"


def test_a_varied_mix_is_merged_and_still_covers_the_pods():
    shapes = [pod("p", 4 + i / 1000, 1 + i % 2).shape for i in range(500)]
    mix = mix_of(shapes)
    assert mix == mix_of(reversed(shapes))
    assert len(mix) <= MIX_SIZE
    assert sum(share for d, share in mix if d.total[GPU] == 2) == pytest.approx(2 / 3)


def test_a_pod_that_needs_no_alignment_spares_the_nodes_that_can_align():
    views = [node("known"), node("unknown", reported=False)]
    assert chosen(views, [pod("shared", 6.5), pod("a", 7), pod("b", 7)]) == [
        "unknown",
        "known",
        "known",
    ]


def test_containers_may_take_a_numa_node_each_only_under_container_scope():
    two = Pod(name="p", shape=PodShape((container(3, name="a"), container(3, name="b"))))
    views = [
        holding(node("tight"), pod("x", 3), pod("y", 6)),
        holding(node("pod-scope", scope=Scope.POD), pod("x", 3), pod("y", 5)),
        holding(node("container-scope"), pod("x", 3), pod("y", 5)),
    ]
    assert chosen(views, [two]) == ["container-scope"]
    assert chosen(views[:2], [two]) == [None]
