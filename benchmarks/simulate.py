"""Times `numawise simulate` with four variants on the whole of Alibaba's trace.

Exits with 1 if a run takes 40 s, `current` differs from `place`, or our scheduler is refused.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.alibaba import FILES, read_trace
from benchmarks.trace import run_place
from benchmarks.usage import timed_answer
from tests.paths import OUTSIDE_DATA

TARGET_SECONDS = 40
_POLICIES = "none", "best-effort", "restricted", "single-numa-node"
_RUNS = {
    "no exits": ["--no-exits", "-v", "restricted", "-v", "nps=2"],
    "no exits, each policy": ["--no-exits", "--no-baselines", *(f"-v{p}" for p in _POLICIES)],
    "exits": ["-v", "restricted", "-v", "nps=2"],
    "exits, 12 machines": ["--all", "nodes=12", "-v", "restricted", "-v", "nps=2"],
}
_ROW = "  {:<18}{:>8}{:>9}{:>9}"


def _measure(name: str, files: list[Path]) -> tuple[float, dict[str, dict]]:
    answer, seconds, cpu_seconds = timed_answer("simulate", *files, *_RUNS[name])
    miss = "  MISS" if seconds >= TARGET_SECONDS else ""
    print(f"{name}: {seconds:.1f} s, of which CPU {cpu_seconds:.1f} s{miss}")
    results = {result["name"]: result for result in answer["variants"]}
    print(_ROW.format("VARIANT", "PLACED", "REFUSED", "WAITING"))
    for one in results.values():
        print(_ROW.format(one["name"], one["placed"], one["refused"], one["waiting"]), flush=True)
    return seconds, results


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulate", description=__doc__)
    parser.add_argument("--traces", type=Path, default=OUTSIDE_DATA / "traces", metavar="FOLDER")
    folder = parser.parse_args().traces
    trace = read_trace(folder)
    runs = {name: _measure(name, [folder / file for file in FILES]) for name in _RUNS}
    placed = run_place(*trace).checked.placed
    print(f"place, checked by counting: {placed} placed")
    slow = any(seconds >= TARGET_SECONDS for seconds, _ in runs.values())
    ours = [r for _, results in runs.values() for name, r in results.items() if name != "blind"]
    differs = runs["no exits"][1]["current"]["placed"] != placed
    return int(slow or differs or any(result["refused"] or result["error"] for result in ours))


if __name__ == "__main__":
    sys.exit(main())
