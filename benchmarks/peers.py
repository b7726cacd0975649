"""`admit` beside the real kubelet and beside a bare Python: python -m benchmarks.peers"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.namespaces import isolate
from benchmarks.verdict import gpu_node, uncached_ms
from tests.builders import make_pod
from tests.paths import KUBELET_CASES, ROOT

TIMES_AS_FAST, EXTRA_SECONDS = 1000, 0.25


def against_the_kubelet():
    """The same machine and pod as oracle.timing builds."""
    timing = [sys.executable, "-m", "oracle.timing", "8", "restricted", "3"]
    theirs = float(subprocess.run(timing, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)
    state, pod = (
        gpu_node([8] * 8, range(8), "restricted"),
        make_pod("a", cpu=4, memory="4Gi", gpu=1),
    )
    first, *later = (uncached_ms(state, pod)[0] for _ in range(100))
    print(f"One verdict on 8 NUMA nodes: the kubelet {theirs:,.0f} ms, numawise", end=" ")
    print(f"{first:.2f} ms the first time and then {statistics.median(later):.2f} ms")
    print(f"  {theirs / first:,.0f} times as fast the first time (target {TIMES_AS_FAST:,})")
    return theirs / first >= TIMES_AS_FAST


def seconds(command):
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def against_python(folder):
    case = json.loads((KUBELET_CASES / "cases" / "hand-samples.json").read_text())
    files = {"config": case["kubeletConfig"], "pod": case["events"][0]["object"]}
    for name, document in (files | {"devices": case["devices"]}).items():
        (folder / name).write_text(f"# YAML, as people have it\n{json.dumps(document)}")
    machine = KUBELET_CASES / "machines" / f"{case['machine']}.tar.gz"
    admit = [sys.executable, "-m", "numawise", "admit", "--machine", machine, folder / "pod"]
    admit += ["--kubelet-config", folder / "config", "--devices", folder / "devices"]
    runs = [(seconds([sys.executable, "-c", "pass"]), seconds(admit)) for _ in range(21)]
    bare, ours = map(statistics.median, zip(*runs, strict=True))
    print(f"A whole process: python -c pass {bare:.3f} s, admit {ours:.3f} s")
    print(f"  {ours - bare:.3f} s more (target {EXTRA_SECONDS})")
    return ours - bare <= EXTRA_SECONDS


if __name__ == "__main__":
    isolate(__spec__.name, "kubernetes")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if all([against_python(Path(scratch)), against_the_kubelet()]) else 1)
