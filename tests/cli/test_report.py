"""`numawise report`. The browser tests are in tests/e2e/test_report.py."""

import json
import re

import pytest
from typer.testing import CliRunner

from numawise.cli.main import app
from tests.cluster_files import GPU, node, nrt, pod
from tests.example_fleet import example_fleet
from tests.paths import ROOT

SAMPLE = ROOT / "tests" / "formats" / "samples" / "simulation-1.json"


def run(*arguments, objects=()):
    return CliRunner().invoke(app, ["report", *map(str, arguments)], input=json.dumps(objects))


def page_of(objects):
    page = run("-", "-o", "-", objects=objects).stdout
    return page, json.loads(re.search('id="data">(.*?)</script>', page)[1])


def test_an_exact_report_names_every_holder():
    page, data = page_of(example_fleet(12, 1))
    tile = data["nodes"][0]
    assert tile["cpu_ids"] and tile["device_ids"]
    assert [holder["name"] for holder in tile["holders"]] == tile["pods"]
    assert sum(used for used, _ in tile["zones"][GPU]) == tile["totals"][GPU][0] > 0
    assert "and 1 like it" in page
    assert "topologyManagerPolicy to best-effort" in page
    assert [tile["findings"] for tile in data["nodes"]] == [0] * 12 + [1]


def test_counts_only_and_unknown_nodes():
    _, data = page_of([node(), nrt(free=(3, 8)), pod("db", 4, on="a"), node("b")])
    counted, unknown = data["nodes"]
    assert counted["zones"]["cpu"] == [[4000, 7000], [0, 8000]]
    assert "cpu_ids" not in counted and counted["holders"][0]["inferred"]
    assert "layout" not in unknown


def test_a_simulation_alone(tmp_path):
    assert run("--simulation", SAMPLE, "-o", tmp_path / "r.html").exit_code == 0
    page = (tmp_path / "r.html").read_text()
    assert "CPUs at the peak" in page and "cannot run" in page and "<script" not in page


@pytest.mark.parametrize(
    ("arguments", "objects", "message"),
    [
        (["-", "-o", "json"], [], "always HTML"),
        (["--simulation", "-", "-o", "-"], node(), "expected what `numawise simulate"),
        (["--simulation", "-", "-o", "-"], {"version": 2, "variants": []}, "newer numawise"),
        ([SAMPLE, "-o", "-"], [], "give a simulation with --simulation"),
    ],
)
def test_bad_input(arguments, objects, message):
    assert message in str(run(*arguments, objects=objects).exception)


def test_an_input_is_never_overwritten(tmp_path):
    (file := tmp_path / "cluster.json").write_text(text := json.dumps(node()))
    assert "also an input" in str(run(file, "-o", file).exception)
    assert file.read_text() == text
