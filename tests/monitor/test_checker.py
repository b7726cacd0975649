import json

from numawise.audit.store import AuditStore
from numawise.monitor.checker import Checker
from numawise.monitor.metrics import Metrics
from tests.audit_files import bound, cnr, node, our_reports, pod
from tests.cluster_files import nrt

SUM = {"node_name": "a", "reason": "AllocatableSumAnomaly"}


class Rig:
    """A monitor with a grace of 30 s, on a clock that the test moves."""

    def __init__(self, *objects, per_pod=False):
        self.store, self.metrics, self.events, self.now = (
            AuditStore(),
            Metrics(per_pod=per_pod),
            [],
            0,
        )
        self.checker = Checker(
            self.store, self.metrics, self._announce, grace=30, latency_timeout=300
        )
        self.put(*objects)
        self.checker.synced = True

    def _announce(self, node, finding):
        self.events.append((node.name, finding.rule))

    def put(self, *objects, gone=False):
        for one in objects:
            key = "default/" * (one["kind"] in ("Pod", "ResourceClaim")) + one["metadata"]["name"]
            raw = None if gone else json.dumps(one).encode()
            self.checker.on_change(one["kind"], key, raw, self.now)
        return self.wait(0)

    def wait(self, seconds):
        """Return the nodes that were checked."""
        self.now += seconds
        self.checker.tick(self.now)
        checked, self.store.changed = self.store.changed, set()
        for name in checked:
            self.checker.check(name, self.now)
        return checked

    def value(self, name, **labels):
        return self.metrics.registry.get_sample_value(name, labels)


def test_an_anomaly_rises_after_the_grace_returns_to_0_and_goes_with_its_node():
    rig = Rig(node(), cnr(cpus=("7", "7")))
    rig.wait(29)
    assert rig.value("cnr_report_anomaly", **SUM) is None
    rig.put(cnr(cpus=("7", "6")))
    rig.wait(1)
    assert rig.value("cnr_report_anomaly", **SUM) == 1
    assert rig.wait(30) == {"a"}
    assert rig.events == [("a", SUM["reason"])]
    assert rig.value("numawise_monitor_findings", rule=SUM["reason"], severity="error") == 1
    rig.put(cnr())
    assert rig.value("cnr_report_anomaly", **SUM) == 0
    assert rig.value("numawise_monitor_findings", rule=SUM["reason"], severity="error") == 0
    assert rig.wait(100) == set()
    rig.put(node(), gone=True)
    assert rig.value("cnr_report_anomaly", **SUM) is None
    assert rig.value("numawise_monitor_nodes") == 0


def test_pods_that_a_restart_would_stop_are_announced():
    big = pod("big", 8)
    rig = Rig(node(), big, our_reports(big, options=["full-pcpus-only"])[0])
    rig.wait(30)
    assert rig.events == [("a", "RestartStopsPods")]
    assert rig.value("cnr_report_anomaly", node_name="a", reason="RestartStopsPods") == 1


def test_a_report_that_is_always_one_pod_behind_raises_nothing():
    rig = Rig(node(), cnr())
    for count in range(6):
        rig.put(bound(f"p{count}", 1), cnr([(f"p{n}", 1) for n in range(count)]))
        rig.wait(20)
    assert rig.events == []
    rig.wait(10)
    assert rig.events == [("a", "PodMissingFromReport")]


def test_only_what_changed_is_checked():
    pool = {"numawise.io/pool": "x"}
    rig = Rig(*(node(name, labels=pool) for name in "abc"), *map(nrt, "abc"))
    assert rig.put(pod("p", "500m", on="b")) == {"b"}
    assert rig.put(pod("p", "500m", on="b"), node("a", labels=pool), nrt("c")) == set()
    assert rig.put(nrt("a", policy="none")) == {"a"}
    assert rig.put(nrt("b", policy="none")) == {"a", "b", "c"}
    rig.wait(30)
    assert rig.events == [("c", "PoolSettingsDiffer")]


def test_latency_runs_from_the_binding_to_the_listing_of_that_uid():
    rig = Rig(node(), cnr(), bound("early"))
    rig.put(bound("p", on=None), bound("q", uid="new", on=None))
    rig.wait(5)
    rig.put(bound("p"), bound("q", uid="new"))
    rig.wait(1.5)
    rig.put(cnr([("early", 2), ("p", 2), ("q", 2)]))
    assert rig.value("cnr_report_latency_count", time_out="false") == 1
    assert rig.value("cnr_report_latency_sum", time_out="false") == 1500


def test_a_fingerprint_shows_a_pod_too():
    rig = Rig(node(), our_reports()[1])
    rig.put(pod("p", phase="Pending"))
    rig.wait(2)
    rig.put(our_reports(pod("p"))[1])
    assert rig.value("cnr_report_latency_sum", time_out="false") == 2000


def test_only_a_living_pod_that_belongs_in_the_report_times_out():
    rig = Rig(node(), cnr())
    rig.put(bound("lost"), pod("unbound"), bound("ended"), bound("deleted"))
    rig.put(bound("ended", phase="Failed"))
    rig.put(bound("deleted"), gone=True)
    rig.wait(299)
    assert rig.value("cnr_report_latency_count", time_out="true") == 0
    rig.wait(1)
    rig.wait(600)
    assert rig.value("cnr_report_latency_sum", time_out="true") == 300_000
    assert rig.value("numawise_monitor_report_timeouts_total") == 1


def test_katalysts_labels_expire():
    rig = Rig(node(), cnr(), per_pod=True)
    rig.put(bound("p"))
    rig.wait(0.25)
    rig.put(cnr([("p", 2)]))
    labels = {"node_name": "a", "namespace": "default", "pod_name": "p", "pod_uid": "u-p"}
    assert rig.value("cnr_report_latency", **labels, time_out="false") == 250
    rig.wait(300)
    assert rig.value("cnr_report_latency", **labels, time_out="false") is None
