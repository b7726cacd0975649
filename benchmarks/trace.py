"""Runs `numawise place` on Alibaba's trace and its variants, and checks each answer.

Exits with 1 if the kubelet would refuse a placement, or a pod that fitted was left out.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from benchmarks.alibaba import WORKLOADS, cluster_objects, read_trace, write_objects
from benchmarks.replay import Replay, gpu_bound, replay
from benchmarks.usage import timed_answer
from tests.e2e.counting import Size
from tests.paths import OUTSIDE_DATA

_ROW = "{:<20}{:>7}{:>8}{:>9}{:>12}{:>9}{:>9}{:>8}{:>7}"
_HEADERS = "WORKLOAD PODS PLACED REFUSED OVERLOOKED GPUS BOUND WALL CPU"
_SCALE = 10


class Run(NamedTuple):
    checked: Replay
    seconds: float
    cpu_seconds: float


def timed_place(objects: dict[str, list[Any]], *options: str) -> tuple[list[Any], float, float]:
    """Run the whole command in a process of its own. Return its pods, wall time and CPU time.

    In a terminal its progress bar shows.
    """
    with tempfile.TemporaryDirectory() as folder:
        write_objects(Path(folder), objects)
        answer, seconds, cpu_seconds = timed_answer("place", folder, *options)
    return answer["pods"], seconds, cpu_seconds


def run_place(machines: list[Size], pods: list[Size], *options: str) -> Run:
    answer, seconds, cpu_seconds = timed_place(cluster_objects(machines, pods), *options)
    nodes = {entry["name"]: entry["node"] for entry in answer}
    checked = replay(machines, pods, [nodes[f"pod-{i}"] for i in range(len(pods))])
    return Run(checked, seconds, cpu_seconds)


def _measure(name: str, machines: list[Size], pods: list[Size], strategy: str) -> Run:
    run = run_place(machines, pods, "--strategy", strategy)
    checked, supply = run.checked, sum(machine.gpus for machine in machines)
    shares = (f"{gpus / supply:.2%}" for gpus in (checked.gpus, gpu_bound(machines, pods)))
    counts = len(pods), checked.placed, checked.refused, checked.overlooked
    times = f"{run.seconds:.1f}s", f"{run.cpu_seconds:.1f}s"
    print(_ROW.format(name, *counts, *shares, *times), flush=True)
    return run


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.trace", description=__doc__)
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="default: all")
    parser.add_argument("--strategy", default="least-fragmentation")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", action="store_true", help="also ten times the pods")
    parser.add_argument("--traces", type=Path, default=OUTSIDE_DATA / "traces", metavar="FOLDER")
    return parser.parse_args()


def main() -> int:
    arguments = _arguments()
    machines, pods = read_trace(arguments.traces)
    cases = [
        (name, machines, WORKLOADS[name](pods, Random(arguments.seed)))
        for name in arguments.workload or WORKLOADS
    ]
    if arguments.scale:
        cases.append((f"{_SCALE}x pods", machines, pods * _SCALE))
        cases.append((f"{_SCALE}x pods and nodes", machines * _SCALE, pods * _SCALE))
    print(_ROW.format(*_HEADERS.split()))
    runs = [_measure(*case, arguments.strategy) for case in cases]
    return int(any(run.checked.refused or run.checked.overlooked for run in runs))


if __name__ == "__main__":
    sys.exit(main())
