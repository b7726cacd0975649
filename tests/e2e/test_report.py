"""The report in headless Chromium. After each test it has made no request and no complaint."""

import json
import re

import pytest
from typer.testing import CliRunner

from numawise.cli.main import app
from tests import audit_files
from tests.cluster_files import GPU, node, nrt, pod
from tests.dra_files import allocated, claim, claiming, device, resource_slice, slices
from tests.e2e.browser import Browser
from tests.example_fleet import FAULTY, aws_name, cloud_fleet, example_fleet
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
    # The map is one stop. A waiting pod's nearest node follows the lists of names.
    page.press("Home", "Tab")
    assert page.texts(":focus") == ["Names to copy"]
    page.evaluate("document.querySelector('#waiting button[data-node]').focus()")
    [nearest] = page.texts("#waiting :focus")
    page.enter("search", "std")
    page.press("Enter")
    assert chosen(page) == nearest
    assert page.evaluate("document.activeElement.id") == "node"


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
    assert "memory\nwhole node" in page.evaluate("document.querySelector('.tile').title")
    page.enter("search", "NEEDLE")
    assert (chosen(page), page.texts("#count")) == ("node-4321", ["1 of 5,000 nodes."])
    page.enter("search", "no such thing")
    assert page.texts(".tile") == []


@pytest.fixture(scope="module")
def cloud_page(tmp_path_factory):
    page = tmp_path_factory.mktemp("cloud") / "report.html"
    numawise("report", "-", "-o", page, stdin=json.dumps(cloud_fleet()))
    return page


@pytest.fixture
def cloud(browser, cloud_page):
    """The page of 200 unequal nodes."""
    browser.open(cloud_page)
    yield browser
    assert browser.complaints() == []
    assert set(browser.requests()) == {cloud_page.as_uri()}


def value(page, control):
    return page.evaluate(f"document.getElementById('{control}').value")


def titles(page):
    return page.evaluate("[...document.querySelectorAll('.tile')].map(tile => tile.title)")


def panel(page, name):
    page.enter("search", name)
    assert chosen(page) == name
    return page.texts("#node")[0]


def visible(page, selector):
    found = f"[...document.querySelectorAll({json.dumps(selector)})]"
    return page.evaluate(f"{found}.filter(one => one.checkVisibility()).map(one => one.innerText)")


def test_nodes_with_a_whole_numa_node_of_gpus_free_are_named(cloud):
    expected = set()
    for report in (one for one in cloud_fleet() if one["kind"] == "NodeTopology"):
        held = [one["containers"][0].get("devices", ()) for one in report["status"].get("pods", ())]
        spoilt = [
            *(one for own in held for one in own),
            *report["spec"].get("unhealthyDevices", ()),
        ]
        if {one["numa"] for one in report["spec"].get("devices", ())} - {d["numa"] for d in spoilt}:
            expected.add(report["metadata"]["name"])
    expected -= {FAULTY["cordoned"], FAULTY["not ready"], FAULTY["unreachable"]}
    assert {FAULTY["idle"], FAULTY["tainted"], FAULTY["one-sided"]} < expected

    assert cloud.texts(f"[data-resource='{GPU}'] a") == [
        f"Whole NUMA free on {len(expected)} nodes"
    ]
    cloud.click(f"[data-resource='{GPU}'] a")
    assert set(visible(cloud, ".tile b")) == set(value(cloud, "names").split()) == expected
    assert "Left out: 3 closed, 1 unknown." in cloud.texts("#count")[0]
    [tainted] = [text for text in visible(cloud, ".tile") if FAULTY["tainted"] in text]
    assert "NUMA 1: 4 of 4 free, with 48 CPUs" in tainted and "team=research:NoSchedule" in tainted


def test_only_what_is_free_looks_free(cloud):
    cloud.enter("resource", GPU)
    for fault, cells, said in [
        ("idle", ["4 free", "4 free"], "4 of 4 free"),
        ("one-sided", ["4 free", "none"], f"{GPU}: none"),
        ("unhealthy", ["3 free", "3 free"], "3 of 4 free, 1 unhealthy"),
        ("all unhealthy", ["0 free", "0 free"], "all 4 unhealthy"),
        ("cordoned", ["cordoned"], "Closed to new pods: cordoned"),
        ("not ready", ["not ready"], "Closed to new pods: not ready"),
        ("unreachable", ["unreachable"], "Closed to new pods: unreachable"),
        ("tainted", ["4 free", "4 free"], "tolerate team=research:NoSchedule"),
        ("no report", ["unknown"], "it has no report"),
    ]:
        assert said in panel(cloud, FAULTY[fault]), fault
        assert cloud.texts("[aria-selected] i") == cells, fault


def test_small_tiles_tell_the_same_faults_apart_by_pattern(cloud):
    cloud.enter("resource", GPU)
    cloud.enter("as", "small")
    looks = cloud.evaluate(
        "Object.fromEntries([...document.querySelectorAll('.dense .tile')].map(tile => ["
        "tile.title.split(',')[0], getComputedStyle(tile.lastChild ?? tile).backgroundImage]))"
    )
    faults = "idle", "one-sided", "unhealthy", "cordoned", "no report"
    assert len({looks[FAULTY[fault]] for fault in faults}) == len(faults)


def test_closed_nodes_are_not_the_emptiest(cloud):
    cloud.enter("resource", GPU)
    cloud.enter("sort", "emptiest")
    emptiest = {title.split(",")[0] for title in titles(cloud)[:3]}
    assert emptiest == {FAULTY["idle"], FAULTY["tainted"], FAULTY["one-sided"]}


def test_cpus_that_unpinned_pods_ask_for_are_not_free(show):
    page = show([node(), nrt(), pod("burstable", "14500m", on="a")])
    assert page.texts(".tile i") == ["0.5 free", "0.5 free"]
    page.enter("show", "whole")
    assert page.texts(".tile") == []


def view_of(page):
    controls = [value(page, control) for control in ("search", "resource", "sort")]
    return controls, chosen(page), titles(page)


def test_the_view_survives_reload_a_link_and_back(cloud, cloud_page):
    cloud.enter("resource", GPU)
    cloud.enter("sort", "emptiest")
    cloud.enter("search", "ip-10 & #=")
    cloud.enter("search", "ip-10")
    cloud.click(".tile:nth-child(7)")
    cloud.click("nav a[href='#findings']")
    before = view_of(cloud)
    cloud.reload()
    assert view_of(cloud) == before
    cloud.leave_and_come_back()
    assert view_of(cloud) == before
    cloud.open(cloud_page, fragment=cloud.evaluate("location.hash"))
    assert view_of(cloud) == before
    assert cloud.evaluate("document.getElementById('findings').offsetTop < scrollY + innerHeight")


def test_after_back_the_controls_and_the_map_agree(cloud):
    cloud.enter("resource", GPU)
    cloud.leave_and_come_back()
    assert value(cloud, "resource") == GPU and GPU in titles(cloud)[0]
    cloud.enter("resource", "memory")
    cloud.back()
    assert value(cloud, "resource") == GPU and GPU in titles(cloud)[0]


@pytest.mark.parametrize(
    "fragment", ["#resource=gone&show=constructor&sort=%&node=gone&at=gone", "#waiting", "#%"]
)
def test_a_link_from_another_report_opens(cloud, cloud_page, fragment):
    cloud.open(cloud_page, fragment=fragment)
    assert (value(cloud, "resource"), len(titles(cloud))) == ("cpu", 200)


@pytest.mark.parametrize("name", ["ml/finetune-0", "finetune-2", "api-7d9f8b6c54-2"])
def test_search_finds_waiting_pods_folded_or_not(cloud, name):
    cloud.enter("search", name.upper())
    assert name in "".join(visible(cloud, "#hits button")[:1])
    assert len(visible(cloud, "#waiting tbody tr")) == 1
    cloud.click("#hits button")
    [focused] = visible(cloud, "#waiting :focus")
    assert focused.split()[0].endswith(name)
    cloud.click("#narrowed button")
    assert len(visible(cloud, "#waiting tbody tr")) == 3


def test_search_finds_a_waiting_pod_beyond_the_rows_shown(show):
    page = show([node(), nrt(), *(pod(f"big-{n}", 100 + n) for n in range(205))])
    assert len(visible(page, "#waiting tbody tr")) == 200
    page.enter("search", "big-204")
    assert visible(page, "#waiting tbody th p")[0] == "default/big-204"


def test_search_prefers_an_exact_name(show):
    names = ["a-gpu-1", "gpu-1", "gpu-10", "gpu-11.example.com", "gpu-110"]
    pods = [pod("db-10", 1, on="a-gpu-1"), pod("db-1", 1, on="gpu-110")]
    page = show([*map(node, names), *map(nrt, names), *pods])
    for search, found in [("gpu-10", 2), ("gpu-1", 1), ("gpu-11", 3), ("db-1", 4), ("db-10", 0)]:
        page.enter("search", search)
        assert chosen(page) == names[found]
    assert "default/db-10" in page.texts("#node .sought")[0]
    page.enter("search", "no such thing")
    assert page.texts("#node") == ["No node matches."]


def test_search_finds_a_device_and_a_failed_pod(show):
    failed = pod("unlucky", on="gpu-01", phase="Failed")
    failed["status"]["reason"] = "TopologyAffinityError"
    page = show([*example_fleet(2, 1), failed])
    page.enter("search", "unlucky")
    assert visible(page, "#node li") == ["default/unlucky: TopologyAffinityError"]
    page.enter("search", "gpu7")
    assert page.texts(".tile b") == ["gpu-00", "gpu-01"]


def test_the_panel_shows_both_owners(cloud):
    cloud.click(f"#findings [data-node='{FAULTY['double owner']}']")
    assert chosen(cloud) == FAULTY["double owner"]
    assert "DoubleOwnership" in cloud.texts("#node .notice")[0]
    assert cloud.texts(".core .slot").count("!!") == 2  # a CPU and a GPU
    first, second, _ = cloud.texts("#node tbody td:nth-child(2)")
    shares = [re.sub(r"GPU-\S+", "ID", text) for text in cloud.texts("#node .fault")]
    assert shares == [f"⚑ Shares CPU 1 and {GPU} ID with {other}" for other in (second, first)]


def test_the_panel_shows_leaks(cloud):
    assert "OrphanedAllocation" in panel(cloud, FAULTY["leak"])
    assert cloud.texts(".core .slot").count("L") == 4
    assert cloud.texts("#node tbody tr:last-child td") == [
        "L",
        "Taken by no pod",
        "CPU 46-47,94-95",
    ]
    assert "Leaked: this pod is gone" in panel(cloud, FAULTY["deleted pod"])
    assert cloud.texts(".core .slot").count("L") == 12 + 2


def test_long_names_can_be_told_apart(cloud):
    labels = visible(cloud, ".tile b")
    assert len(set(labels)) == 200 and aws_name(29).split(".")[0] in labels
    clipped = "one => one.scrollWidth > one.clientWidth || one.offsetHeight > 20"
    assert not cloud.evaluate(f"[...document.querySelectorAll('.tile b')].some({clipped})")


def test_every_resource_has_its_total(cloud):
    names = [text.split()[0] for text in cloud.texts(".figures dt")]
    assert {GPU, "hugepages-1Gi", "hugepages-2Mi"} < set(names)
    [gpus] = cloud.texts(f"[data-resource='{GPU}']")
    assert "of 946, and 10 unhealthy" in gpus and "24 idle on closed nodes" in gpus


BROKEN_WORDS = """(() => {
  const broken = [], range = document.createRange();
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    if (!walker.currentNode.parentElement.checkVisibility()) continue;
    for (const word of walker.currentNode.data.matchAll(/\\S+/g)) {
      range.setStart(walker.currentNode, word.index);
      range.setEnd(walker.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) broken.push(word[0]);
    }
  }
  return broken;
})()"""


@pytest.mark.parametrize("width", [390, 1000, 1280])
def test_words_and_cpu_ids_stay_whole(cloud, cloud_page, width):
    cloud.open(cloud_page, width)
    assert "CPU" in panel(cloud, FAULTY["double owner"])
    # Only a name that is longer than its line may break.
    assert [word for word in cloud.evaluate(BROKEN_WORDS) if word not in FAULTY.values()] == []
    assert cloud.evaluate("document.documentElement.scrollWidth") <= width


def two_gpus_each(name):
    return node(name, 4), nrt(name, gpus=((2, 2), (2, 2)))


def test_like_pods_are_shown_on_their_own_nodes(show):
    nodes = [one for name in "abc" for one in two_gpus_each(name)]
    page = show([*nodes, *(pod(f"job-{n}", 2, 2) for n in range(6))])
    places = {text.partition(" on ")[2] for text in visible(page, "#waiting li")}
    assert places == {f"{name}: aligned on NUMA {numa}" for name in "abc" for numa in (0, 1)}
    assert "All 6 fit on 3 nodes" in page.texts("#waiting td")[0]


def test_a_refusal_names_the_waiting_pods_that_it_assumes(show):
    report = nrt(free=(5, 8), gpus=((2, 0), (2, 2)))
    pods = pod("old", 2, 2, on="a", priority=9), pod("first", 2, 2), pod("second", 2, 2)
    page = show([node(gpus=4), report, *pods])
    verdict, remedies = visible(page, "#waiting td")[:2]
    assert "assumes that default/first, also waiting, is placed there first" in verdict
    assert "Without them it fits a" in verdict
    assert "default/old" in remedies and "default/first" not in remedies


def test_dra_devices_show_their_holders_and_faults(show):
    pods = [claiming(audit_files.pod(name), claim=name) for name in "pq"]
    claims = [("p", "gpu-0"), ("q", "gpu-4"), (MARKUP, "gpu-0")]
    objects = [audit_files.node(), *pods, audit_files.our_reports(*pods)[0], *slices()]
    objects += [allocated(claim(name), "a", held) for name, held in claims]
    page = show([*objects, resource_slice("a", "other.example", [device(MARKUP)])])
    assert page.texts(".dra .zone h3") == ["NUMA 0", "NUMA 1", "NUMA node unknown"]
    assert page.texts(".dra .zone:nth-child(1) .clash") == ["!! gpu-0"]
    assert page.texts(".dra .zone:nth-child(2) .far") == ["⚑ gpu-4"]
    assert page.texts(".dra .zone:nth-child(3) .slot") == [MARKUP]
    twice, far = page.texts(".dra tbody tr")
    assert f"No pod by claim default/{MARKUP}default/p by claim default/p" in twice
    assert far.endswith("Far from the CPUs of default/q, on NUMA 0")
