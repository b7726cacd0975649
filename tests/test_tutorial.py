import re
import shlex

from typer.testing import CliRunner

from numawise.cli.main import app
from tests.paths import ROOT


def test_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / "guide" / "getting-started.md").read_text()
    for name, content in re.findall(r"as `([\w.]+)`:\n\n```\w+\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(content)
    statuses = []
    for command, shown in re.findall(r"```console\n\$ numawise (.*?)\n(.*?)```", text, re.DOTALL):
        result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
        assert result.output == shown
        statuses.append(result.exit_code)
    assert statuses == [1, 0]
