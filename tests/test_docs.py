"""The manual's links, flags and quoted messages are real."""

import ast
import re

import pytest
import typer.main
from typer.testing import CliRunner

from numawise.cli.main import COMMANDS as NAMES
from numawise.cli.main import TASKS, app
from tests.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = {name: typer.main.get_command(app).get_command(None, name) for name in NAMES}


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert broken == []


def test_every_page_is_listed():
    readme = PAGES[0].read_text()
    paths = [page.relative_to(ROOT).as_posix() for page in PAGES[1:]]
    assert [path for path in paths if f"({path}" not in readme] == []


@pytest.mark.parametrize("page", ["README.md", "docs/reference/commands.md"])
def test_the_commands_are_grouped_as_in_the_help(page):
    table = re.search(r"\| Task \|.*?\n\n", (ROOT / page).read_text(), re.DOTALL)[0]
    listed = {}
    for row in table.splitlines()[2:-1]:
        task, commands = row.split("|")[1:3]
        if task.strip():
            names = listed[task.strip()] = []
        names += re.findall(r"`([a-z-]+)", commands)
    assert listed == {task: list(commands) for task, commands in TASKS.items()}


def test_the_help_has_each_summary_whole_on_one_line():
    printed = CliRunner().invoke(app, ["--help"], terminal_width=78).output
    lines = [line.split(maxsplit=1) for line in printed.splitlines()]
    assert [name for name, summary in NAMES.items() if [name, summary] not in lines] == []


def flags(command):
    own = {name for param in command.params for name in (*param.opts, *param.secondary_opts)}
    return own.union({"--help"}, *map(flags, getattr(command, "commands", {}).values()))


def test_every_flag_shown_with_a_command_exists():
    shown = {
        (name, flag)
        for page in PAGES
        for name, rest in re.findall(r"numawise ([a-z-]+)([^`|#\n]*)", page.read_text())
        if name in COMMANDS
        for flag in re.findall(r"[ \[](--[a-z-]+)", rest)
    }
    assert len(shown) > 30
    assert {(name, flag) for name, flag in shown if flag not in flags(COMMANDS[name])} == set()


def test_troubleshooting_quotes_messages_that_are_given():
    texts = "\n".join(
        node.value
        for file in (ROOT / "src").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    page = (ROOT / "docs/guide/troubleshooting.md").read_text()
    messages = re.findall(r"^\| `([^`]+)` \|", page, re.MULTILINE)
    assert len(messages) > 25
    assert [message for message in messages if message not in texts] == []
