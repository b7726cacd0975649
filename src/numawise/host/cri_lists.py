"""Lists of a runtime's containers and sandboxes.

CRI has no pages, and a runtime refuses to send over 16 MiB. What has ended can fill that on its
own, so a list that is too long is asked for again, by state.
"""

from collections.abc import Sequence

from grpclib.const import Status

from numawise.formats.rpc import cri
from numawise.formats.rpc.protobuf import M
from numawise.host.grpc import Client, RpcError


async def live_containers(runtime: Client) -> dict[str, cri.Container]:
    states = cri.CREATED, cri.RUNNING, cri.UNKNOWN  # in this order, one that starts is not missed
    replies = await _list(runtime, "ListContainers", cri.Containers, states)
    return {one.id: one for reply in replies for one in reply.items if one.state != cri.EXITED}


async def sandboxes(runtime: Client) -> dict[str, cri.SandboxConfig]:
    replies = await _list(runtime, "ListPodSandbox", cri.Sandboxes, (cri.READY,))
    found = (one for reply in replies for one in reply.items)
    return {s.id: cri.SandboxConfig(metadata=s.metadata, annotations=s.annotations) for s in found}


async def _list(runtime: Client, method: str, reply: type[M], states: Sequence[int]) -> list[M]:
    try:
        return [await runtime.call(method, cri.ListRequest(), reply)]
    except RpcError as error:
        if error.status is not Status.RESOURCE_EXHAUSTED:
            raise
    requests = (cri.ListRequest(filter=cri.Filter(state=cri.State(state=one))) for one in states)
    return [await runtime.call(method, request, reply) for request in requests]
