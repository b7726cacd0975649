"""Reclaimed pods and the scoring options, through `explain` and `place`."""

import json

import pytest

from numawise.cli.options.scoring import scoring_of
from numawise.formats.objects.pods import parse_pod
from numawise.model.errors import InputError
from numawise.model.resources import RECLAIMED_MEMORY, RECLAIMED_MILLICPU
from numawise.placement.index.strategy import Strategy
from tests.batch_files import batch, offer, reclaimed, worker
from tests.cluster_files import GPU, fit_of, node, nrt, pod
from tests.command import invoke

STRATEGIES = "least-allocated", "most-allocated", "balanced", "ratio"
TWO_BARE = {"containers": [worker(), worker(name="other")]}
# Headroom, requests, options, whether it fits, and the score under each of STRATEGIES.
EXAMPLES = [
    ((8000, "16Gi"), (3000, "4Gi"), "", True, [68, 31, 93, 31]),
    ((8000, "16Gi"), (3000, "4Gi"), "--weights cpu=3,memory=1", True, [65, 34, 93, 34]),
    ((4000, "8Gi"), None, "", True, [95, 4, 100, 5]),
    ((4000, "8Gi"), (5000, "2Gi"), "", False, [37, 62, 62, 63]),
    ((4000, 0), (1000, "1Gi"), "", False, [75, 25, 100, 25]),
    ((10000, "16Gi"), (4900, "64Mi"), "", True, [75, 24, 75, 49]),
    ((8000, "16Gi"), (2000, "8Gi"), "--shape 0:10,30:0,100:0", True, [62, 37, 87, 17]),
    ((1000, "100Gi"), (100, "78Gi"), "", True, [56, 44, 65, 44]),
]


@pytest.fixture
def run(tmp_path):
    def call(command, *objects):
        file = tmp_path / "cluster.json"
        file.write_text(json.dumps({"kind": "List", "items": objects}))
        arguments = [*command.split(), str(file), "-o", "json"]
        return json.loads(invoke(*arguments).stdout)

    return call


@pytest.mark.parametrize(("headroom", "asked", "options", "fits", "scores"), EXAMPLES)
def test_the_worked_examples(run, headroom, asked, options, fits, scores):
    objects = node(), offer("a", *headroom), batch("new", *asked) if asked else batch(**TWO_BARE)
    answers = [run(f"explain new --strategy {one} {options}", *objects) for one in STRATEGIES]
    assert [(a["fits"], a["nodes"][0]["score"]) for a in answers] == [(fits, n) for n in scores]


def test_bound_pods_count_with_defaults_and_the_default_strategy_spreads(run):
    bound = (
        batch("x", 900, on="a"),
        batch("done", 4000, on="a", phase="Succeeded"),
        pod("s", on="a"),
    )
    objects = node(), node("b"), offer("a", 4000, "1000Mi"), offer("b", 4000, "1000Mi"), *bound
    nodes = run("explain new", *objects, batch("new", 1000, 0))["nodes"]
    assert [(n["name"], n["score"]) for n in nodes] == [
        ("b", (75 + 100) // 2),
        ("a", (52 + 80) // 2),
    ]


def test_init_containers_sidecars_and_overhead(run):
    inits = [worker(500, name="side", restartPolicy="Always"), worker(2000, name="init")]
    new = batch("new", 1000, initContainers=inits, overhead=reclaimed(100))
    (entry,) = run("explain new", node(), offer("a", 2599), new)["nodes"]
    assert entry["reason"] == f"Insufficient {RECLAIMED_MILLICPU}"
    assert "need 2600, free 2599" in entry["message"]


def test_place_fills_the_headroom_beside_any_other_report(run):
    pods = [batch(f"p{n}", "2k", "1Gi") for n in range(3)]
    answer = run("place", node(), nrt(), offer("a", 5000, "2Gi"), *pods, pod("service", 8))
    assert [one["node"] for one in answer["pods"]] == ["a", "a", None, "a"]
    both = f"Insufficient {RECLAIMED_MILLICPU}, Insufficient {RECLAIMED_MEMORY}"
    assert (answer["pods"][2]["reason"], answer["pods"][3]["numa"]) == (both, "1")
    totals = answer["summary"]["resources"][RECLAIMED_MILLICPU]
    assert totals == {"requested": 4000, "allocatable": 5000}


def test_an_offer_alone_is_no_numa_report(run):
    answer = run("place", node(), offer("a", 5000), pod("pinned"), batch("b", 10, bound=True))
    assert [one["reason"] for one in answer["pods"]] == ["UnknownTopology", None]
    assert run("place", offer("a", 5000), batch("b", 10))["pods"][0]["node"] == "a"


def test_remedies_for_a_batch_pod(run):
    objects = node(), offer("a", 4050), batch("x", 2000, on="a"), batch("new", 3000)
    remedies = run("explain new", *objects)["remedies"]
    assert [one.get("value") or one["pods"] for one in remedies] == ["2000", ["default/x"]]


@pytest.mark.parametrize(
    ("amounts", "advice"),
    [
        (("4000m",), "write 4000 for 4 CPUs"),
        (("500m",), "write 500 for 0.5 CPUs"),
        ((1.5,), "write 1500 for 1.5 CPUs"),
        (("8Gi", 4000), f"8Gi is an amount of memory, which belongs under {RECLAIMED_MEMORY}"),
        ((4000, "512m"), "write 512Mi"),
        ((4000, "2000m"), "write 2000Mi"),
    ],
)
def test_wrong_units_in_a_file(run, amounts, advice):
    with pytest.raises(InputError, match=f"cluster.json.*container app.*{advice}"):
        run("place", node(), batch("new", *amounts))


def test_wrong_units_as_the_api_server_stores_them_fail_that_pod_alone(run):
    stored = batch("y", "1Ki")
    stored["metadata"]["uid"] = "u"
    objects = node(), offer("a", 8000), batch("x", "1Ki", on="a"), stored, batch("z", 3)
    first, second = run("place", *objects)["pods"]
    assert (first["reason"], second["node"]) == ("InvalidQoS", "a")
    assert "write 4000 for 4 CPUs" in first["message"]
    assert "amount of memory" in parse_pod(batch("new", "8Gi"), live=True).shape.qos.invalid


def test_the_name_in_the_old_tutorial():
    limits = {"katalyst.kubewharf.io/reclaimed_millicpu": "4k"}
    with pytest.raises(InputError, match=f"write {RECLAIMED_MILLICPU}"):
        fit_of(batch(containers=[{"name": "app", "resources": {"limits": limits}}]), node())


@pytest.mark.parametrize(
    "weights",
    [
        ["cpu=3,memory=2"],
        ["cpu=3", "memory=2"],
        [" CPU = 3 , mem: 2, "],
        ['{"cpu": 3, "memory": 2}'],
        ["cpu=9 reclaimed_millicpu=3;reclaimed-memory=2"],
        [f"{RECLAIMED_MILLICPU}=3,{RECLAIMED_MEMORY}=2"],
    ],
)
def test_forms_of_weights(weights):
    found = scoring_of(Strategy.RATIO, weights, None).weights_for(parse_pod(batch()).shape)
    assert found == reclaimed(3, 2)


def test_devices_count_unless_the_weights_leave_them_out(capsys):
    def weights(*given):
        return scoring_of(Strategy.RATIO, given, None).weights_for(parse_pod(pod(gpus=1)).shape)

    assert weights() == {"cpu": 1, "memory": 1, GPU: 1}
    assert weights(f"{GPU}=5,other.io/nic=2") == {"cpu": 1, "memory": 1, GPU: 5}
    assert weights("cpu=2,memory=0") == {"cpu": 2, "memory": 1}
    assert "the 0 of memory counts as 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    "shape", ["0:10,80:0", "0=10 80%=0", "(0,10), (80,0)", "[[0, 10], [80, 0]]", "0: 10; 80: 0"]
)
def test_forms_of_shapes(shape):
    assert scoring_of(Strategy.RATIO, None, [shape]).shape == ((0, 10), (80, 0))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--weights cpu=-1", "--weights: the weight of cpu is a whole number from 1 to 100"),
        ("--weights cpu=101", "from 1 to 100, not '101'"),
        ("--weights cpu=0.5", "not '0.5'"),
        ("--weights cpus=1", "'cpus' is not cpu, memory"),
        ("--weights cpu=1,CPU=2", "CPU is given twice"),
        ("--weights 3,1", "'3' is not NAME=WEIGHT"),
        ("--weights=", "'' is not NAME=WEIGHT"),
        ("--shape 0:0,100:100", "--shape: a score is a whole number from 0 to 10, not '100'"),
        ("--shape 0:0,101:10", "a percentage used is a whole number from 0 to 100"),
        ("--shape 50:0,50:10", "must rise, but 50 follows 50"),
        ("--shape 0,0", "'0' is not USED:SCORE"),
    ],
)
def test_bad_options(run, options, cause):
    with pytest.raises(InputError, match=cause):
        run(f"place {options}", node())
