import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.paths import OUTSIDE_DATA

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def outside_data():
    """The folder of other projects' data, which is never committed. CI must have it."""
    if not (OUTSIDE_DATA / "machines").is_dir():
        stop = pytest.fail if os.environ.get("NUMAWISE_NO_SKIPS") else pytest.skip
        stop(f"no outside test data in {OUTSIDE_DATA}: see docs/internals/testing.md")
    return OUTSIDE_DATA


@pytest.fixture(scope="session")
def numawise():
    """Run the command in a process of its own, as a user would."""

    def run(*arguments, stdin=""):
        command = [sys.executable, "-m", "numawise", *map(str, arguments)]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)

    return run


@pytest.fixture
def socket_folder():
    """A socket's path has 107 bytes at most, which one in `tmp_path` can exceed."""
    with tempfile.TemporaryDirectory() as short:
        yield Path(short)
