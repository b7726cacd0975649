import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KUBELET_CASES = ROOT / "tests" / "kubelet-cases"
OUTSIDE_DATA = Path(os.environ.get("NUMAWISE_TEST_DATA", ROOT.parent / "shared"))
