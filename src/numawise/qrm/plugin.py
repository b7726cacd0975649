"""The plugin's methods run one at a time, and each saves its changes before it replies."""

import logging

from google.protobuf.empty_pb2 import Empty
from grpclib import GRPCError, Status

from numawise.admission.managed import per_container
from numawise.admission.managed.per_container import WHOLE_POD, Shortage
from numawise.agent.manage.allocator import Allocator
from numawise.agent.manage.holdings import Holdings, without
from numawise.formats.rpc import qrm as wire
from numawise.model.errors import InputError, quoted
from numawise.model.idset import EMPTY
from numawise.model.resources import CPU
from numawise.model.state import NodeSetup, NodeState
from numawise.qrm import replies
from numawise.qrm.requests import Request, cpu_request_of, is_guaranteed, numa_of, required

log = logging.getLogger(__name__)


class Plugin:
    def __init__(self, setup: NodeSetup, allocator: Allocator) -> None:
        self._allocator = allocator
        stored = allocator.holdings
        if stored and stored.state.setup.managed:
            raise InputError("it holds the checkpoint of a managing agent: use another folder")
        allocator.set_up(setup)
        for key, name in stored.names.items() if stored else ():
            if key not in self._holdings.names:
                log.warning("dropped, as its CPUs are gone or reserved", extra={"pod": name})

    def info(self, _: Empty) -> wire.PluginInfo:
        return wire.PluginInfo(type="ResourcePlugin", name=CPU, supported_versions=["v1alpha1"])

    def registered(self, status: wire.RegistrationStatus) -> Empty:
        if status.plugin_registered:
            log.info("registered")
        else:
            log.error("the caller did not register the plugin", extra={"error": status.error})
        return Empty()

    def options(self, _: Empty) -> wire.Options:
        return wire.Options(with_topology_alignment=True, need_reconcile=True)

    def pre_start(self, _: Empty) -> Empty:
        return Empty()

    def hints(self, request: wire.ContainerRequest) -> wire.ContainerHints:
        return replies.echo(request, wire.ContainerHints, resource_hints=self._hints(request))

    def pod_hints(self, request: wire.PodRequest) -> wire.PodHints:
        return replies.echo(request, wire.PodHints, resource_hints=self._hints(request))

    def allocate(self, request: wire.ContainerRequest) -> wire.ContainerAllocated:
        given = self._allocate(request)
        return replies.echo(request, wire.ContainerAllocated, allocation_result=given)

    def allocate_pod(self, request: wire.PodRequest) -> wire.PodAllocated:
        return replies.echo(request, wire.PodAllocated, allocation_result=self._allocate(request))

    def remove_pod(self, request: wire.RemovePodRequest) -> Empty:
        if name := self._holdings.names.get(required("pod_uid", request.pod_uid)):
            self._store(without(self._holdings, [request.pod_uid]))
            log.info("removed", extra={"pod": name})
        return Empty()

    def allocations(self, _: Empty) -> wire.AllAllocations:
        state, pods = self._state, {}
        for pod in state.pods:
            held = (one for one in pod.containers if one.name != WHOLE_POD)
            containers = {one.name: replies.allocation(state, one.cpus) for one in held}
            pods[pod.key] = wire.Containers(containers=containers)
        return wire.AllAllocations(pods=pods)

    def usage(self, request: wire.UsageRequest) -> wire.UsageReply:
        key = required("pod_uid", request.pod_uid)
        held = per_container.held(
            self._state, key, required("container_name", request.container_name)
        )
        if held is None:
            cause = f"pod {quoted(key)} has no allocation for {quoted(request.container_name)}"
            raise GRPCError(Status.NOT_FOUND, cause)
        namespace, _, name = self._holdings.names[key].rpartition("/")
        used = replies.usage(self._state.setup.machine, held.name, held.cpus)
        return wire.UsageReply(pod_uid=key, pod_name=name, pod_namespace=namespace, container=used)

    def allocatable(self, _: Empty) -> wire.AllocatableReply:
        return replies.allocatable(self._state.setup)

    @property
    def _holdings(self) -> Holdings:
        assert self._allocator.holdings
        return self._allocator.holdings

    @property
    def _state(self) -> NodeState:
        return self._holdings.state

    def _hints(self, request: Request) -> dict[str, wire.HintList]:
        return replies.hint_entries(per_container.hints_for(self._state, cpu_request_of(request)))

    def _allocate(self, request: Request) -> wire.Allocation:
        state, wanted = self._state, cpu_request_of(request)
        name = f"{request.pod_namespace}/{request.pod_name}"
        if not is_guaranteed(request):  # which a request for the whole pod could not tell
            state = per_container.forget(state, wanted.key, WHOLE_POD)
        try:
            state = per_container.serve(state, wanted, numa_of(request, state.setup.machine))
        except Shortage as error:
            who = (
                f"container {wanted.container} of pod {name}" if wanted.container else f"pod {name}"
            )
            raise GRPCError(Status.RESOURCE_EXHAUSTED, f"{who} {error}") from None
        held = per_container.held(state, wanted.key, wanted.container)
        cpus = held.cpus if held and wanted.count else EMPTY
        if state is not self._state:
            self._store(Holdings(state, {**self._holdings.names, wanted.key: name}))
            fields = {"pod": name, "container": wanted.container, "cpus": str(cpus) or "shared"}
            log.info("allocated", extra=fields)
        return replies.allocation(state, cpus)

    def _store(self, holdings: Holdings) -> None:
        if not self._allocator.commit(holdings):
            raise GRPCError(Status.UNAVAILABLE, self._allocator.failure)
