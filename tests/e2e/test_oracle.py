"""The engine against a real kubelet, on cases that are recorded now."""

import subprocess
import sys

from tests.admission.test_recorded import replay_case
from tests.paths import ROOT


def test_newly_recorded_cases_match(tmp_path):
    record = [sys.executable, "-m", "oracle.record", "--seed=1000", "--count=8", "--pods=10"]
    subprocess.run([*record, f"--out={tmp_path}"], cwd=ROOT, check=True, timeout=600)
    assert sum(map(replay_case, tmp_path.glob("*.json"))) >= 20
