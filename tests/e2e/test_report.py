"""The report in headless Chromium. After each test it has made no request and no complaint."""

import json

import pytest
from typer.testing import CliRunner

from numawise.cli.main import app
from tests.cluster_files import GPU, node, nrt, pod
from tests.e2e.browser import Browser
from tests.example_fleet import example_fleet
from tests.paths import ROOT

MARKUP = "</script><!--<img src=x onerror=alert(1)>\"'&amp;{{7*7}}"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as started:
        yield started


def numawise(*arguments, stdin=None):
    result = CliRunner().invoke(app, list(map(str, arguments)), input=stdin)
    assert result.exit_code == 0, result.exception
    return result.stdout


@pytest.fixture
def show(browser, tmp_path):
    page = tmp_path / "report.html"

    def opened(objects, *options):
        numawise("report", "-", "-o", page, *options, stdin=json.dumps(objects))
        browser.open(page)
        return browser

    yield opened
    assert browser.complaints() == []
    assert browser.requests() == [page.as_uri()]


def chosen(page):
    return page.texts("#node h2")[0]


def test_by_keyboard(show):
    page = show(example_fleet(6, 2))
    assert page.texts(".tile b")[:2] == ["gpu-00", "gpu-01"]
    page.evaluate("document.getElementById('sort').focus()")
    page.press("Tab", "ArrowRight")
    assert chosen(page) == "gpu-01"
    page.press("End")
    assert chosen(page) == "std-01"
    page.press("Home", "Tab")  # the map is one stop, and the next is a waiting pod's nearest node
    [nearest] = page.texts("#waiting :focus")
    page.enter("search", "std")
    page.press("Enter")
    assert chosen(page) == nearest


def test_each_core_and_device_shows_its_holder(show):
    objects = example_fleet(1, 1)
    page = show(objects)
    first = next(one for one in objects if one["kind"] == "Pod")
    asked = first["spec"]["containers"][0]["resources"]["limits"]
    assert page.texts("#node tbody td")[1] == first["metadata"]["uid"]
    assert page.texts(".core:not(.device) .slot").count("1") == asked["cpu"]
    assert page.texts(".device .slot").count("1") == asked[GPU]
    assert page.texts(".core .slot").count("R") == 2
    assert page.texts("#node .notice") == []


def test_names_stay_text(show, tmp_path):
    simulation = json.loads(numawise("simulate", ROOT / "examples" / "fleet", "-o", "json"))
    simulation["variants"][0]["name"] = simulation["assumptions"][0] = MARKUP
    (file := tmp_path / "simulation.json").write_text(json.dumps(simulation))
    name, device = f"n{MARKUP}", f"example.com/{MARKUP}"
    marked = node(name)
    marked["status"]["allocatable"][device] = 1
    holder, waiter = pod(f"h{MARKUP}", 4, on=name), pod(f"w{MARKUP}", 9)
    page = show([marked, nrt(name, (2, 8)), holder, waiter, nrt(MARKUP)], "--simulation", file)
    assert chosen(page) == name
    assert device in page.texts("option")
    for part in (
        "#node table",
        "#waiting th",
        "#findings",
        "#simulation .legend",
        "#simulation li",
    ):
        assert any(MARKUP in text for text in page.texts(part)), part
    assert page.evaluate("[document.images.length, document.scripts.length]") == [0, 2]
    assert "has only counts" in page.texts("#node .notice")[0]


def test_the_policy_stops_a_script_that_is_not_ours(browser, tmp_path):
    page = tmp_path / "report.html"
    numawise("report", ROOT / "examples" / "fleet", "-o", page)
    page.write_text(page.read_text().replace("</body>", "<script>window.ran = 1</script></body>"))
    browser.open(page)
    assert browser.evaluate("window.ran") is None
    assert "Content Security Policy" in str(browser.complaints())


def test_5000_nodes(show):
    names = [f"node-{n}" for n in range(5000)]
    reports = [nrt(name, (0, 0) if name == "node-4321" else (7, 8)) for name in names[:-1]]
    page = show([*map(node, names), *reports, pod("needle", 4, on="node-4321")])
    assert page.evaluate("document.querySelectorAll('.dense .tile').length") == 5000
    assert len(page.texts("#map .unknown")) == 1
    assert page.evaluate("document.documentElement.scrollHeight") < 3000
    page.enter("sort", "fullest")
    assert page.evaluate("document.querySelector('.tile').title").startswith("node-4321, cpu")
    page.enter("resource", "memory")
    assert "memory in use" in page.evaluate("document.querySelector('.tile').title")
    page.enter("search", "NEEDLE")
    assert (chosen(page), page.texts("#count")) == ("node-4321", ["1 of 5,000 nodes."])
    page.enter("search", "no such thing")
    assert page.texts(".tile") == []
