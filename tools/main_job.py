"""What check-packages.sh asks of an installed numawise, in the folder that it has prepared."""

import json
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

CASES = Path("tests/kubelet-cases")


def numawise(*arguments: object, status: int = 0, stdin: str = "") -> str:
    command = [str(word) for word in (Path(sys.prefix, "bin/numawise"), *arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert done.returncode == status, f"{command}: exit {done.returncode}\n{done.stderr}"
    return done.stdout


def check_files() -> None:
    site = Path(sysconfig.get_path("purelib"))
    missing = [name for name in Path("files").read_text().split() if not (site / name).exists()]
    assert not missing, f"not installed: {missing}"


def check_place() -> None:
    pods = json.loads(numawise("place", "examples/fleet", "-o", "json"))["pods"]
    assert [(pod["name"], pod["node"]) for pod in pods] == [("trainer", "gpu-b")], pods


def check_admit() -> None:
    case = json.loads((CASES / "cases/field-01-enough-in-total.json").read_text())
    events = "\n".join(json.dumps(event) for event in case["events"])
    with tempfile.NamedTemporaryFile("w") as config:
        print(json.dumps(case["kubeletConfig"]), file=config, flush=True)
        flags = ["--machine", CASES / f"machines/{case['machine']}.tar.gz", "-o", "json"]
        reply = numawise(
            "admit", *flags, "--kubelet-config", config.name, "-", status=1, stdin=events
        )
    recorded = [event["expect"] for event in case["events"] if "expect" in event]
    for ours, kubelets in zip(json.loads(reply)["pods"], recorded, strict=True):
        assert ours["reason"] == kubelets["reason"], ours
        for name, container in kubelets["containers"].items():
            assert ours["containers"][name]["cpus"] == container["cpus"], ours


if __name__ == "__main__":
    check_files()
    check_place()
    check_admit()
    assert "nodetopologies.numawise.io" in numawise("manifests", "crds")
