"""What worked with a release still works. Each release has a folder of recordings here."""

from pathlib import Path

import pytest

from tests.released import answers, declared, services
from tests.released.compare import breaks

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/flags.yaml"))
RUNS = [
    pytest.param(line, released, id=f"{release.name}: {line[:120]}")
    for release in RELEASES
    for recorded, released in answers.load(release / "commands.yaml").items()
    for line in sorted({recorded, recorded.replace("-o json", "-o yaml")})
]

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


@pytest.fixture(scope="module")
def folder():
    with answers.workspace() as made:
        yield made


@pytest.fixture(scope="module")
def served(folder):
    return services.services(folder)


def assert_kept(released, now, rules):
    broken = list(breaks(released, now, rules))
    assert not broken, "\n".join(broken)


def test_the_first_release_is_among_those_checked():
    assert "58ec918" in [release.name for release in RELEASES]


@each_release
def test_commands_keep_their_flags_and_arguments(release):
    assert_kept(answers.load(release / "flags.yaml"), declared.flags(), declared.RULES)


@pytest.mark.parametrize(("line", "released"), RUNS)
def test_a_command_keeps_its_answer_and_exit_status(line, released, folder):
    assert_kept(released, answers.run(line, folder), answers.RULES)


@each_release
def test_services_keep_their_routes_replies_and_metrics(release, served):
    assert_kept(answers.load(release / "services.yaml"), served, services.RULES)


@each_release
def test_the_chart_keeps_its_defaults_and_accepts_what_it_did(release):
    assert_kept(answers.load(release / "chart.yaml"), declared.chart(), declared.RULES)


@each_release
def test_the_library_keeps_its_names_and_signatures(release):
    assert_kept(answers.load(release / "library.yaml"), declared.library(), declared.RULES)


@each_release
def test_a_program_gets_the_same_answers_from_the_library(release, folder):
    assert_kept(answers.load(release / "program.yaml"), answers.program(folder), {})
