from msgspec.structs import replace

from numawise.agent.snapshots import Reading, SeenPod, has_first_list, is_settled
from numawise.model.records import ListedPod
from tests.builders import make_container, make_node, make_pod, running
from tests.kubelet_records import checkpoints_of

EMPTY = make_node(memory_gib=1)
A = make_pod("a", cpu=2)
B = make_pod("b", make_container(name="x"), make_container(name="y"))
HALF_OF_B = make_pod("b", make_container(name="x"))


def reading(*pods):
    return Reading(EMPTY.setup, checkpoints_of(running(EMPTY, *pods)))


def seen(*pods):
    return {one.pod.key: one for one in pods}


def test_an_earlier_reading_is_used_until_the_verdict_is_known():
    pods = seen(SeenPod(A, True, 0), SeenPod(B, False, 1))
    assert not is_settled(reading(A, B), reading(A, B), pods)
    assert is_settled(reading(A), reading(A, B), pods)


def test_a_half_admitted_pod_spoils_a_reading_even_once_it_is_admitted():
    pods = seen(SeenPod(A, True, 0), SeenPod(B, True, 1))
    assert not is_settled(reading(A, HALF_OF_B), reading(A, B), pods)
    assert is_settled(reading(A, B), reading(A, B), pods)


def test_a_pod_that_the_watch_has_not_delivered_is_waited_for():
    pods, latest = seen(SeenPod(A, True, 0)), reading(A, B)
    assert not is_settled(latest, latest, pods)
    pods[B.key] = SeenPod(None, True, 1, 1)
    assert not is_settled(latest, latest, pods)
    assert is_settled(replace(latest, listed=()), latest, pods)


def test_a_pod_is_not_dropped_before_those_bound_while_it_lived_are_listed():
    gone = SeenPod(replace(A, finished=True), True, 0, ended=5)
    assert not is_settled(reading(A), reading(A), seen(gone, SeenPod(B, False, 4)))
    assert not is_settled(reading(A), reading(A, B), seen(gone, SeenPod(B, True, 4)))
    assert is_settled(reading(A, B), reading(A, B), seen(gone, SeenPod(B, True, 4)))
    assert is_settled(reading(A), reading(A), seen(gone, SeenPod(B, False, 6)))


def test_a_released_pod_that_the_api_server_still_shows_holds_nothing_up():
    gone = SeenPod(replace(A, finished=True), True, 0, ended=5)
    assert is_settled(reading(A), reading(A), seen(gone, SeenPod(B, True, 1)))


def test_only_a_pod_from_the_api_server_shows_that_the_kubelet_has_had_its_list():
    ordinary, mirror = replace(A, uid="uid-a"), replace(B, uid="uid-of-the-mirror")
    static = {"hash": SeenPod(mirror, True, 0)}
    pods = static | {"uid-a": SeenPod(ordinary, True, 0)}
    assert not has_first_list([ListedPod(B.full_name, ())], pods)
    assert has_first_list([ListedPod(A.full_name, ())], pods)
    assert has_first_list([], static | {"uid-a": SeenPod(ordinary, True, 0, ended=1)})
