import base64
import re
import shlex

from tests.command import invoke
from tests.paths import ROOT


def test_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    text = (ROOT / "docs" / "guide" / "getting-started.md").read_text()
    for name, content in re.findall(r"as `([\w.]+)`:\n\n```\w+\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(content)
    copy = base64.b64encode((ROOT / "examples" / "gpu-7.tar.gz").read_bytes()).decode()
    (tmp_path / "log").write_text(f"numawise-begin\n{copy}\nnumawise-end\n")
    statuses = []
    for command, shown in re.findall(r"```console\n\$ numawise (.*?)\n(.*?)```", text, re.DOTALL):
        collects = command.startswith("collect")  # its pod's log stands in for the cluster
        arguments = shlex.split(command) + ["--from-log", "log"] * collects
        result = invoke(*arguments)
        assert (result.stdout if collects else result.output) == shown
        statuses.append(result.exit_code)
    assert statuses == [0, 1, 0]
