"""The server for plugin registration and the resource plugin API, on one Unix socket."""

import logging
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, get_type_hints

from google.protobuf.message import DecodeError
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server, Stream

from numawise.admission.kubelet.setup import node_setup
from numawise.agent.manage.allocator import Allocator
from numawise.formats.rpc.qrm import REGISTRATION, RESOURCE_PLUGIN
from numawise.host.unix_socket import OwnSocket
from numawise.model.errors import InputError, located
from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuPolicy, KubeletConfig, Threshold
from numawise.model.machine import Machine
from numawise.model.state import NodeSetup
from numawise.qrm.plugin import Plugin

log = logging.getLogger(__name__)

Method = Callable[[Any], Any]


def plugin_setup(machine: Machine, reserved: IdSet) -> NodeSetup:
    """Return the node's setup, or raise InputError if the reserved CPUs are not valid."""
    if not reserved:
        raise InputError("reserve at least one CPU, or the shared pool could run empty")
    if missing := reserved - machine.cpus:
        raise InputError(f"the machine has no online CPU {missing} (it has {machine.cpus})")
    config = KubeletConfig(
        cpu_policy=CpuPolicy.STATIC, reserved_cpus=reserved, memory_eviction=Threshold()
    )
    return node_setup(machine, config)


async def run_plugin(setup: NodeSetup, path: Path, state_dir: Path) -> None:
    with closing(Allocator(state_dir)) as allocator:
        with located(str(state_dir)):
            routes = _Routes(Plugin(setup, allocator))
        while True:
            # Not waiting for the server to close: its callers never hang up.
            server = Server([routes])
            with closing(OwnSocket(path)) as own:
                await server.start(sock=own.for_server())
                with closing(server):
                    log.info("listening", extra={"socket": str(path)})
                    await own.lost()
            # The out-of-band manager empties the folder as it starts.
            log.warning("the socket was removed: making it again")


class _Routes:
    def __init__(self, plugin: Plugin) -> None:
        self._methods: dict[str, Method] = {
            f"/{REGISTRATION}/GetInfo": plugin.info,
            f"/{REGISTRATION}/NotifyRegistrationStatus": plugin.registered,
            f"/{RESOURCE_PLUGIN}/GetResourcePluginOptions": plugin.options,
            f"/{RESOURCE_PLUGIN}/GetTopologyHints": plugin.hints,
            f"/{RESOURCE_PLUGIN}/GetPodTopologyHints": plugin.pod_hints,
            f"/{RESOURCE_PLUGIN}/Allocate": plugin.allocate,
            f"/{RESOURCE_PLUGIN}/AllocateForPod": plugin.allocate_pod,
            f"/{RESOURCE_PLUGIN}/RemovePod": plugin.remove_pod,
            f"/{RESOURCE_PLUGIN}/GetResourcesAllocation": plugin.allocations,
            f"/{RESOURCE_PLUGIN}/GetTopologyAwareResources": plugin.usage,
            f"/{RESOURCE_PLUGIN}/GetTopologyAwareAllocatableResources": plugin.allocatable,
            f"/{RESOURCE_PLUGIN}/PreStartContainer": plugin.pre_start,
        }

    def __mapping__(self) -> dict[str, Handler]:
        return {route: _handler(route, method) for route, method in self._methods.items()}


def _handler(route: str, method: Method) -> Handler:
    request, reply = get_type_hints(method).values()
    return Handler(partial(_answer, route, method), Cardinality.UNARY_UNARY, request, reply)


async def _answer(route: str, method: Method, stream: Stream[Any, Any]) -> None:
    try:
        if (request := await stream.recv_message()) is None:
            raise InputError("the call has no request")
        reply = method(request)
    except (DecodeError, InputError) as error:
        raise _logged(route, GRPCError(Status.INVALID_ARGUMENT, str(error))) from None
    except GRPCError as error:
        raise _logged(route, error) from None
    await stream.send_message(reply)


def _logged(route: str, error: GRPCError) -> GRPCError:
    log.warning("refused", extra={"method": route.rpartition("/")[2], "error": error.message})
    return error
