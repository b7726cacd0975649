import json

from tests.admission.test_managed import BOUND, annotations
from tests.cluster_files import pod
from tests.command import invoke, refusal
from tests.paths import KUBELET_CASES

MACHINE = KUBELET_CASES / "machines" / "small-2s.tar.gz"


def event(kind, name, cpu, *qos):
    document = pod(name, cpu, metadata={"annotations": annotations(*qos)})
    return json.dumps({"type": kind, "object": document})


def test_cpus_are_those_after_the_last_event(numawise, tmp_path):
    (config := tmp_path / "kubelet.yaml").write_text("reservedSystemCPUs: 0")
    events = [
        event("ADDED", "web", "500m"),
        event("ADDED", "gone", 2),
        event("ADDED", "db", 6, "dedicated", BOUND),
        event("DELETED", "gone", 2),
        event("MODIFIED", "db", 8, "dedicated", BOUND),
        event("ADDED", "typo", 1, "dedicatd"),
    ]
    arguments = "admit", "--manage", "--machine", MACHINE, "--kubelet-config", config, "-"
    done = numawise(*arguments, "-o", "json", stdin="\n".join(events))
    *admitted, typo = json.loads(done.stdout)["pods"]
    assert [
        [p["containers"]["app"][k] for k in ("cpus", "mems", "pool", "quota")] for p in admitted
    ] == [
        ["1-7", None, "share", 50_000],
        ["1-2", None, "dedicated", None],
        ["8-15", "1", "dedicated", None],
    ]
    assert (typo["reason"], done.returncode) == ("InvalidQoS", 1)
    assert "dedicated  none" in numawise(*arguments, stdin="\n".join(events)).stdout


def test_no_advice_names_the_state_that_manage_refuses(tmp_path):
    (config := tmp_path / "kubelet.yaml").write_text("reservedSystemCPUs: 0")
    arguments, new = ("admit", "--manage", "--machine", MACHINE, "-"), pod("db", 2)
    assert "--state" not in refusal(*arguments, stdin=json.dumps(new))
    failed = new | {"status": {"phase": "Failed", "reason": "TopologyAffinityError"}}
    for one in (new, failed):
        done = invoke(*arguments, "--kubelet-config", config, stdin=json.dumps(one))
        assert "empty" in done.output and "--state" not in done.output
