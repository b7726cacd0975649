import pytest
from hypothesis import given
from hypothesis import strategies as st

from numawise.model.decision import Shortfall
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.resources import Resources, describe_amount, format_quantity, parse_amount
from tests.builders import make_container, make_pod


@given(st.sets(st.integers(0, 200)), st.sets(st.integers(0, 200)))
def test_id_sets_behave_as_sets(a, b):
    one, other = IdSet.of(a), IdSet.of(b)
    assert IdSet.parse(str(one)) == one
    assert (set(one | other), set(one & other), set(one - other)) == (a | b, a & b, a - b)
    assert (len(one), one <= other) == (len(a), a <= b)


def test_id_lists_are_written_as_the_kernel_does():
    assert str(IdSet.parse(" 8, 0 - 2,3,10,11\n")) == "0-3,8,10-11"


@pytest.mark.parametrize("text", ["3-1", "1,,2", "a", "-1", "0-99999999", "1 2", "٣"])
def test_bad_id_lists_are_refused(text):
    with pytest.raises(InputError):
        IdSet.parse(text)


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        ("cpu", "1.5", 1500),
        ("cpu", "100u", 1),
        ("memory", "1.5Gi", 3 << 29),
        ("memory", "1E", 10**18),
        ("memory", "12e2", 1200),
        ("memory", "1500m", 2),
    ],
)
def test_quantities_round_up(resource, text, amount):
    assert parse_amount(resource, text) == amount


@pytest.mark.parametrize("text", ["", "4GB", "1K", "-1", "1e999999999", "9Ei", "1,5", "Gi"])
def test_bad_quantities_are_refused(text):
    with pytest.raises(InputError):
        parse_amount("memory", text)


@given(st.sampled_from(["cpu", "memory", "example.com/gpu"]), st.integers(0, 2**50))
def test_formatted_quantities_are_exact(resource, amount):
    assert parse_amount(resource, format_quantity(resource, amount)) == amount


def test_described_bytes_never_overstate():
    assert describe_amount("memory", (2 << 30) - 1) == "1.99Gi"


def test_a_pod_requests_its_peak_with_sidecars_running():
    pod = make_pod(
        "a",
        make_container(1, name="proxy", kind="sidecar"),
        make_container(6, name="prepare", kind="init"),
        make_container(2, memory="4Gi"),
    )
    assert pod.shape.requests == Resources.parse({"cpu": "7", "memory": "5Gi", "pods": "1"})


def test_a_shortfall_on_many_numa_nodes_shows_the_roomiest():
    shortfall = Shortfall("example.com/gpu", 40, 561, tuple((n, n) for n in range(34)))
    assert str(shortfall).endswith("32 on NUMA 32, 33 on NUMA 33, at most 25 on each other")
