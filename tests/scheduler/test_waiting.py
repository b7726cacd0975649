"""No waiting pod is forgotten, and no fault stops the service."""

from numawise.scheduler.agreement import Agreement
from numawise.scheduler.ledger.node import NodeLedger
from tests.cluster_files import cluster as read
from tests.cluster_files import nrt
from tests.kube.fake_api import in_loop, until
from tests.scheduler.rig import scheduling


@in_loop
async def test_a_retry_outlasts_an_outage(monkeypatch):
    monkeypatch.setattr("numawise.scheduler.waiting._PATCH_PAUSES", (0, 0))
    async with scheduling(a=(2, 3)) as cluster:
        await cluster.filter(await cluster.create("p"), "a")
        cluster.failures += [503] * 25
        cluster.put("noderesourcetopologies", nrt("a"))
        await until(lambda: len(cluster.writes) == 26)


@in_loop
async def test_a_retry_leaves_the_choice_to_soft_affinity():
    async with scheduling(a=(2, 3), b=(2, 3)) as cluster:
        soft = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}
        p = await cluster.create("p", affinity=soft)
        await cluster.filter(p, "a", "b")
        for report in read(nrt("a"), nrt("b")).reports:
            cluster.ledger.put_report(report.kind, report.node_name, report, 0)
        await until(lambda: cluster.writes)
        assert cluster.nominations() == [None]

        # If the sample misses them both, a nomination is the only way.
        await cluster.filter(p, *(f"other-{n}" for n in range(100)))
        await until(lambda: cluster.nominations() == [None, "a"])


@in_loop
async def test_a_nomination_does_not_outlive_its_reservation(monkeypatch):
    monkeypatch.setattr("numawise.scheduler.waiting.RETURN_SECONDS", 0)
    monkeypatch.setattr("numawise.scheduler.ledger.reservations.RESERVATION_SECONDS", 0)
    monkeypatch.setattr("numawise.scheduler.service._TICKS_PER_HOUSEKEEPING", 1)
    async with scheduling(a=(2, 3)) as cluster:
        await cluster.filter(p := await cluster.create("p", preemptionPolicy="Never"), "a")
        cluster.put("noderesourcetopologies", nrt("a"))
        await until(cluster.nominations)
        cluster.put("pods", p | {"status": {"nominatedNodeName": "a"}})
        await until(lambda: cluster.nominations() == ["a", None])


@in_loop
async def test_a_fault_on_one_node_takes_only_that_node_out(monkeypatch, caplog):
    real = NodeLedger.reserved_view

    def faulty(entry):
        return 1 / 0 if entry.node and entry.node.name == "a" else real(entry)

    async with scheduling(a=(7, 8), b=(2, 8)) as cluster:
        monkeypatch.setattr(NodeLedger, "reserved_view", faulty)
        monkeypatch.setattr(Agreement, "before_change", lambda *_: 1 / 0)
        cluster.put("noderesourcetopologies", nrt("a"))
        await until(lambda: "ZeroDivisionError" in caplog.text)
        assert (await cluster.filter(await cluster.create("p"), "a"))["NodeNames"] == []
        await cluster.filter(await cluster.create("q", cpu=7), "a", "b")
        assert await cluster.bind("q", "b") == ""
