"""The extender driven by hand, with no kube-scheduler to keep the calls in their usual form."""

import asyncio

from tests.cluster_files import node, nrt, pod
from tests.kube.fake_api import in_loop, until
from tests.scheduler.rig import scheduling


@in_loop
async def test_whole_nodes_and_victims_and_keys_in_any_case():
    async with scheduling(a=(2, 3), b=(7, 8)) as cluster:
        p = await cluster.create("p", priority=5)
        reply = await cluster.call("filter", {"Pod": p, "Nodes": {"items": [node("a"), node("b")]}})
        assert (reply["Nodes"]["items"], reply["NodeNames"]) == ([node("b")], ["b"])
        reply = await cluster.call("filter", {"pod": p, "nodenames": ["a", "b"]})
        assert (reply["Nodes"], reply["NodeNames"]) == (None, ["b"])
        binding = {"podName": "p", "podNamespace": "default", "podUID": "p", "node": "b"}
        assert await cluster.call("bind", binding) == {"Error": ""}

        cluster.put("pods", p | {"spec": p["spec"] | {"nodeName": "b"}})
        urgent = await cluster.create("urgent", cpu=1, priority=9)
        kept = {"NodeNameToMetaVictims": {"b": {"Pods": [{"UID": "p"}], "NumPDBViolations": 1}}}
        for key, victim in ("nodeNameToVictims", p), ("nodeNameToMetaVictims", {"uid": "p"}):
            proposed = {"b": {"pods": [victim], "numPDBViolations": 1}}
            assert await cluster.call("preempt", {"pod": urgent, key: proposed}) == kept
