import json
import os
import sys
import tomllib
from pkgutil import resolve_name
from unittest.mock import patch

import pytest

from tests.cluster_files import node, nrt, pod
from tests.paths import ROOT

SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]


@pytest.fixture
def run(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        with patch.dict(os.environ), pytest.raises(SystemExit):
            resolve_name(SCRIPTS[script])()
        captured = capsys.readouterr()
        return captured.out or captured.err

    return run


def test_help_names_the_plugin(run):
    assert run("kubectl-numawise", "topo", "-h").startswith("Usage: kubectl numawise topo")


def test_completion(run):
    assert run("kubectl_complete-numawise", "expl").split() == ["explain"]
    assert "topo" in run("kubectl_complete-numawise", "-n", "a", "").split()
    assert run("kubectl_complete-numawise", "topo", "-o", "").split() == ["table", "json", "yaml"]
    assert "_NUMAWISE_COMPLETE=complete_zsh" in run("numawise", "completion", "zsh")


def test_the_namespace_chooses_pods_before_or_after_the_command(run, tmp_path):
    pods = [pod("web"), pod("web")]
    for one, namespace in zip(pods, "ab", strict=True):
        one["metadata"] = {"name": "web", "namespace": namespace}
    (file := tmp_path / "cluster.json").write_text(json.dumps([node(), nrt(), *pods]))

    def answer(*arguments):
        return json.loads(run("kubectl-numawise", *arguments, file, "-o", "json"))

    assert answer("-n", "b", "explain", "web")["namespace"] == "b"
    assert answer("capacity", "web", "--namespace=a")["namespace"] == "a"
    assert answer("defrag", "-n", "b", "web")["pod"]["namespace"] == "b"
    assert [one["namespace"] for one in answer("place", "-n", "a")["pods"]] == ["a"]
    assert "but --namespace is a" in run("numawise", "explain", "-n", "a", "b/web", file)
