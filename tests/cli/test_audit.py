import json

import pytest

from numawise.formats.objects.items import Item
from numawise.model.errors import InputError
from tests.audit_files import cnr, findings, node, pod
from tests.cluster_files import nrt
from tests.command import invoke

FAULTY = node(cpu="3"), cnr(), node("b", cpu="3"), cnr(name="b"), pod("p", "500m")


@pytest.fixture
def audit(tmp_path):
    def run(objects, *flags):
        file = tmp_path / "cluster.json"
        file.write_text(json.dumps({"kind": "List", "items": objects}))
        return invoke("audit", file, *flags)

    return run


def nodes_of(result):
    return [one["node"] for one in json.loads(result.stdout)["findings"]]


def test_findings_as_json_and_the_exit_status(audit):
    result = audit(FAULTY, "-o", "json")
    assert (result.exit_code, result.stderr) == (1, "")
    keys = "rule severity node zone pods expected seen remedy"
    assert list(json.loads(result.stdout)["findings"][0]) == keys.split()
    orphan = node(), pod("p", "500m"), cnr([("gone", 2)])
    assert [audit(orphan, *f).exit_code for f in ([], ["--fail-on", "error"])] == [1, 0]
    assert audit([node(), cnr()]).stdout == "Findings: none\n"


def test_silencing(audit):
    assert nodes_of(audit(FAULTY, "-ojson", "--silence", "allocatablesumanomaly@a")) == ["b"]
    assert nodes_of(audit(FAULTY, "-ojson", "--silence", "StaleReport")) == ["a", "b"]
    assert audit(FAULTY, "--silence", "all@*").exit_code == 0
    result = audit(
        [*FAULTY, node("b", "3", silence="StaleReport, AllocatableSumAnomaly")], "-ojson"
    )
    assert (nodes_of(result), result.stderr) == (["a"], "silenced findings: 1\n")
    with pytest.raises(InputError, match="--silence: 'Sum' is not all or one of"):
        audit(FAULTY, "--silence", "Sum")


def test_what_is_not_checked_is_said(audit):
    result = audit([cnr([("gone", 2)])])
    assert result.exit_code == 0
    assert "no Pods are given" in result.stderr
    assert "no Nodes are given" in result.stderr
    assert "without a report are not audited: a" in audit([node()]).stderr
    with pytest.raises(InputError, match="no Node and no node report"):
        audit([pod("p")])


def test_a_live_report_that_catches_up_raises_nothing(monkeypatch):
    def live(*reports):
        looks = iter(reports)

        def listed(*_, **__):
            return (Item(one["kind"], one, live=True) for one in (node(), pod("p"), next(looks)))

        monkeypatch.setattr("numawise.kube.live.live_objects", listed)
        return invoke("audit", "--grace", "0.01")

    assert findings(node(), pod("p"), nrt())
    assert live(nrt(), nrt(free=(5, 8))).exit_code == 0
    assert live(nrt(), nrt(free=(6, 8))).exit_code == 1
