"""Runs `snapshot`, `audit`, `place` and `report` on kubectl's dumps, beside the first release.

With --scale it runs only this tree, on 500 nodes and on ten times that. Exits with 1 if a target
is missed or the answers differ.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.dump_files import PODS_PER_NODE, write_dumps
from tests.e2e.earlier import COMMIT, checkout
from tests.paths import ROOT

USUAL, LARGE = 500, 2000
MOST_MIB, LEAST_SPEED_UP, MOST_GROWTH = 250, 3, 12
COMMANDS = {"snapshot": "-", "audit": "json", "place": "json", "report": "-"}
"""What each is given for -o."""
_ROW = "{:<10}{:>6}  {:<19}{:>9}{:>10}{:>10}{:>10}{:>8}  {}"
# A process starts with the peak memory of its parent, so a small one stands in between.
_MEASURE = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[2:], stdout=open(sys.argv[1], "w")).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
sys.exit(code not in (0, 1))
"""


class Cost(NamedTuple):
    seconds: float
    mib: float

    @property
    def cells(self) -> tuple[str, str]:
        return f"{self.seconds:.1f} s", f"{self.mib:.0f} MiB"


def measured(arguments: Sequence[object], answer: Path, tree: Path = ROOT, stdin=None) -> Cost:
    """Run that tree's numawise, and return the CPU time and peak memory of its whole process."""
    command = [sys.executable, "-c", _MEASURE, answer, sys.executable, "-m", "numawise", *arguments]
    more = {"PYTHONPATH": str(tree / "src"), "PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run(command, env=os.environ | more, stdin=stdin, capture_output=True)
    if done.returncode or b"Traceback" in done.stderr:
        sys.exit(done.stderr.decode())
    return Cost(*map(float, done.stdout.split()))


def _gist(command: str, text: str) -> object:
    """Return the part of an answer that no release may change."""
    if command == "report":
        return set(re.findall(r"node-[0-9]+", text))
    answer = json.loads(text)
    if command == "snapshot":
        return [(one["kind"], one["metadata"]["name"]) for one in answer["items"]]
    if command == "audit":
        return answer["audited"], sorted((one["rule"], one["node"]) for one in answer["findings"])
    # Not the node: beside terminating pods, releases differ in which alignment they can prove.
    return [(one["name"], bool(one["node"])) for one in answer["pods"]]


class Runs:
    def __init__(self, folder: Path) -> None:
        self._folder, self.missed = folder, False

    def write(self, nodes: int, *suffixes: str) -> None:
        write_dumps(nodes, *(self._folder / f"{nodes}.{suffix}" for suffix in suffixes))

    def run(self, command: str, nodes: int, form: str, tree: Path = ROOT) -> tuple[Cost, object]:
        file, answer = self._folder / f"{nodes}.{form.split()[0]}", self._folder / "answer"
        if form.endswith("piped"):
            with subprocess.Popen(["cat", file], stdout=subprocess.PIPE) as cat:
                cost = measured([command, "-", "-o", COMMANDS[command]], answer, tree, cat.stdout)
        else:
            cost = measured([command, file, "-o", COMMANDS[command]], answer, tree)
        return cost, _gist(command, answer.read_text())

    def warm_up(self, *trees: Path) -> None:
        """Have Python compile each tree."""
        self.write(10, "yaml")
        for tree in trees:
            for command in COMMANDS:
                self.run(command, 10, "yaml", tree)

    def row(
        self, what: tuple[str, int, str], cells: Sequence[str], faults: dict[str, bool]
    ) -> None:
        command, nodes, form = what
        size = (self._folder / f"{nodes}.{form.split()[0]}").stat().st_size >> 20
        missed = ", ".join(fault for fault, is_so in faults.items() if is_so)
        print(_ROW.format(command, nodes, f"{size} MiB {form}", *cells, missed), flush=True)
        self.missed |= bool(missed)


def _compare(runs: Runs, earlier: Path) -> None:
    runs.warm_up(ROOT, earlier)
    runs.write(USUAL, "yaml", "json")
    runs.write(LARGE, "json")
    print(_ROW.format("COMMAND", "NODES", "FILE", "CPU", "MEMORY", COMMIT, "MEMORY", "FASTER", ""))
    small = [(command, USUAL, ("yaml", "yaml piped", "json")) for command in ("snapshot", "audit")]
    large = [
        (c, *one) for one in ((USUAL, ["yaml"]), (LARGE, ["json"])) for c in ("place", "report")
    ]
    for command, nodes, forms in small + large:
        for form in forms:
            if not form.endswith("piped"):
                before, expected = runs.run(command, nodes, form, earlier)
            now, gist = runs.run(command, nodes, form)
            faster = before.seconds / now.seconds
            faults = {
                "another answer": gist != expected,
                f"over {MOST_MIB} MiB": nodes == USUAL and now.mib >= MOST_MIB,
                f"under {LEAST_SPEED_UP} times": nodes == LARGE and faster < LEAST_SPEED_UP,
            }
            runs.row((command, nodes, form), (*now.cells, *before.cells, f"{faster:.1f}"), faults)


def _scale(runs: Runs) -> None:
    runs.warm_up(ROOT)
    for nodes in (USUAL, 10 * USUAL):
        runs.write(nodes, "yaml")
    print(
        _ROW.format("COMMAND", "NODES", "FILE", "CPU", "MEMORY", "A TENTH", "MEMORY", "GROWTH", "")
    )
    for command in COMMANDS:
        (tenth, _), (whole, _) = (runs.run(command, n, "yaml") for n in (USUAL, 10 * USUAL))
        time, memory = whole.seconds / tenth.seconds, whole.mib / tenth.mib
        faults = {
            "time outgrows it": time > MOST_GROWTH,
            "memory outgrows it": memory > MOST_GROWTH,
        }
        cells = *whole.cells, *tenth.cells, f"{time:.1f}"
        runs.row((command, 10 * USUAL, "yaml"), cells, faults)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", action="store_true")
    scale = parser.parse_args().scale
    print(f"{PODS_PER_NODE} pods for each node")
    with tempfile.TemporaryDirectory() as folder:
        runs = Runs(Path(folder))
        if scale:
            _scale(runs)
        else:
            _compare(runs, checkout(Path(folder, COMMIT)))
    return int(runs.missed)


if __name__ == "__main__":
    sys.exit(main())
