"""Record whether a real kubelet starts again after its settings, machine or checkpoints change."""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from oracle import sandbox
from oracle.cluster import Cluster, Json
from oracle.machine import shape_of, unpack, write_archive
from oracle.node import KubeletExited, Node, kubelet_version, start_node
from oracle.record import play
from oracle.samples import CHECKPOINTS

INPUTS = ("name", "machine", "before", "events", "after")


def _machine(scratch: Path, case: Json, when: str) -> Path:
    archive = scratch / f"{case['name']}-{when}.tar.gz"
    write_archive(shape_of(case["machine"], **case[when].get("shape", {})), archive)
    return unpack(archive, scratch)


def _edit(folder: Path, edits: Json) -> None:
    """For each file: None removes it, a text replaces it, and a pair replaces part of it."""
    for name, edit in edits.items():
        file = folder / name
        if edit is None:
            file.unlink()
        else:
            file.write_text(edit if isinstance(edit, str) else file.read_text().replace(*edit))


def _outcome(node: Node, running: list[Json]) -> Json:
    try:
        node.start_again()
    except KubeletExited as exited:
        return {"starts": False, "kubeletMessage": str(exited)}
    verdicts = {pod["metadata"]["name"]: node.verdict_again(pod) for pod in running}
    return {"starts": True, "kubeletMessage": "", "expect": verdicts}


def record(cluster: Cluster, scratch: Path, case: Json) -> Json:
    before, after = case["before"], case["after"]
    machine = _machine(scratch, case, "before")
    with start_node(cluster, scratch, machine, before["kubeletConfig"], []) as node:
        for event in case["events"]:
            play(node, dict(event))
            time.sleep(1)  # a restarted kubelet admits pods by age in whole seconds
        running = node.stop_when_settled()
        _edit(node.state_dir, after.get("files", {}))
        files = (node.state_dir / name for name in CHECKPOINTS)
        found = {
            "kubeletVersion": kubelet_version(),
            "checkpoints": {file.name: file.read_text() for file in files if file.exists()},
            "uids": {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in running},
        }
        node.machine, node.config = _machine(scratch, case, "after"), after["kubeletConfig"]
        found |= _outcome(node, running)
    print(f"{case['name']}: {found['kubeletMessage'] or found['expect']}", flush=True)
    return {key: case[key] for key in INPUTS} | found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help=f"a list of {', '.join(INPUTS)}")
    parser.add_argument("--out", type=Path, help="file to write the outcomes to")
    parser.add_argument("--jobs", type=int, default=4, help="kubelets to run at once")
    options = parser.parse_args()
    old = json.loads(options.cases.read_text())
    sandbox.isolate()
    with (
        sandbox.scratch_space() as scratch,
        Cluster(scratch) as cluster,
        ThreadPoolExecutor(options.jobs) as pool,
    ):
        jobs = [pool.submit(record, cluster, scratch, case) for case in old]
        new = [job.result() for job in jobs if not job.exception()]
    if options.out:
        options.out.write_text("[\n" + ",\n".join(f" {json.dumps(case)}" for case in new) + "\n]\n")
    failures = 0
    for case, job in zip(old, jobs, strict=True):
        known = [key for key in ("starts", "expect") if key in case]
        if job.exception() or any(case[key] != job.result().get(key) for key in known):
            failures += 1
            print(f"FAILED {case['name']}: {job.exception() or 'the outcome has changed'}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
