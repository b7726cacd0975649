import json

import pytest

from numawise.formats.simulation.results import read_simulation
from tests.cluster_files import node, nrt, pod
from tests.command import invoke, refusal
from tests.paths import ROOT

TRACE = ROOT / "examples" / "trace"
SAMPLE = ROOT / "tests" / "formats" / "samples" / "simulation-1.json"


def run(*arguments, stdin=None):
    return invoke("simulate", *arguments, stdin=stdin)


def variants(*arguments, stdin=None):
    answer = json.loads(run(*arguments, "-o", "json", stdin=stdin).stdout)
    return {result["name"]: result for result in answer["variants"]}


def test_the_table_is_the_one_in_the_docs():
    result = run(TRACE, "-v", "best-effort", "-v", "nps=2")
    table, assumptions = result.stdout.split("\nAssumed:")
    assert result.exit_code == 0
    assert table in (ROOT / "docs" / "guide" / "planning.md").read_text()
    assert "assumed layout" in assumptions


def test_a_collected_file_is_replayed_as_its_snapshot_is():
    collected = ROOT / "examples" / "gpu-7.tar.gz"
    found = variants(collected)
    assert found["current"]["placed"] == 2
    assert found == variants("-", stdin=invoke("snapshot", collected).stdout)


def test_watch_events_with_and_without_exits():
    first, second = pod("a", 8, metadata={"uid": "1"}), pod("a", 8, metadata={"uid": "2"})
    watched = [("ADDED", first), ("MODIFIED", first), ("ADDED", second), ("DELETED", first)]
    objects = [node(), nrt(), *({"type": kind, "object": one} for kind, one in watched)]
    stdin = "\n".join(map(json.dumps, objects))
    current = variants("-", stdin=stdin)["current"]
    assert (current["pods"], current["placed"], current["delayed"]) == (2, 2, 1)
    assert variants("-", "--no-exits", stdin=stdin)["current"]["waiting"] == 1


def test_csv_on_standard_input_beside_a_cluster_and_settings_for_all():
    fleet, pods = ROOT / "examples" / "fleet", "pod,cpu,memory\nx,1,1Gi\n"
    found = variants(fleet, "-", "--all", "nodes=4", "-v", "Pod, nodes = +50%", stdin=pods)
    assert {name: (r["nodes"], r["pods"]) for name, r in found.items()} == {
        "blind": (4, 6),
        "current": (4, 6),
        "pod,nodes=+50%": (3, 6),
    }


def test_a_kubelet_that_would_not_start():
    result = run(ROOT / "examples" / "fleet", "--no-baselines", "-v", "align-by-socket")
    assert result.exit_code == 1
    assert "align-by-socket cannot run: node gpu-a: " in result.stdout


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ("restriced", "did you mean restricted?"),
        ("turbo=1", "unknown setting 'turbo': expected blind, a policy"),
        ("restricted,none", "policy is set twice"),
        ("scope=node", "scope: 'node' is not one of container, pod"),
        ("nps", "nps needs a value"),
        ("nps=0", "from 1 to 64"),
        ("nodes=half", "such as 200, +10"),
        ("reserved=3-1", "runs backwards"),
        ("full-pcpus-only=maybe", "true or false"),
        ("blind,least-fragmentation", "a blind scheduler cannot"),
        ("", "it is empty"),
    ],
)
def test_bad_variants(variant, message):
    error = refusal("simulate", TRACE, "-v", variant)
    assert error.startswith(f"--variant {variant!r}: ")
    assert message in error


@pytest.mark.parametrize(
    ("columns", "loss"),
    [
        ("gpu_count", "no row has a GPU"),
        ("nvidia.com/gpu", "no row has a GPU"),
        ("submit_time", "all pods arrive at once"),
        ("end_time", "no pod leaves"),
        ("duration", "no pod leaves"),
        ("replicas", "each row counts once"),
        ("gpu,gpu_milli", None),
        ("vendor,endpoint,restart_count", None),
    ],
)
def test_an_ignored_column_that_could_change_the_answer_is_said(columns, loss):
    text = f"pod,cpu,memory,{columns}\nweb,2,1Gi{',1' * len(columns.split(','))}\n"
    result = invoke("simulate", str(TRACE / "machines.csv"), "-", stdin=text)
    assert result.stderr.count("is ignored") == bool(loss)
    assert not loss or f"is ignored, so {loss}" in result.stderr


def test_half_an_input():
    assert "no pods found" in refusal("simulate", TRACE / "machines.csv")
    assert "no machines found" in refusal("simulate", TRACE / "pods.csv")


def test_version_1_is_still_read():
    blind, bad = read_simulation(SAMPLE).variants
    assert (blind.placed, blind.resources["cpu"].requested, bad.placed) == (5, 44_000, None)
