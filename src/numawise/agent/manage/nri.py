"""The enforcer as an NRI plugin: messages to and from the model."""

from collections.abc import Sequence
from functools import lru_cache

from numawise.agent.manage.enforcer import Enforcer, Updates
from numawise.agent.manage.limits import RuntimeContainer, RuntimePod
from numawise.agent.manage.metrics import ManageMetrics
from numawise.formats.objects.qos import parse_qos
from numawise.formats.rpc.protobuf import encode
from numawise.host.nri import messages
from numawise.host.nri.messages import Container, Event, LinuxResources, Number, Sandbox, Update
from numawise.model.errors import InputError
from numawise.model.idset import EMPTY, IdSet
from numawise.model.limits import PERIOD, UNLIMITED, Limits

_SOURCE = "kubernetes.io/config.source"
_SHARES_PER_CPU = 1024


class NriPlugin:
    def __init__(self, enforcer: Enforcer, metrics: ManageMetrics) -> None:
        self._enforcer, self._seconds = enforcer, metrics.seconds

    def synchronize(
        self, sandboxes: Sequence[Sandbox], containers: Sequence[Container]
    ) -> list[Update]:
        with self._seconds.labels("synchronize").time():
            return nri_updates(self._enforcer.synchronize(living(sandboxes, containers)))

    async def create(
        self, request: messages.ContainerRequest, patience: float
    ) -> messages.CreateReply:
        with self._seconds.labels("create").time():
            container = _container(_pod(request.sandbox), request.container)
            limits, updates = await self._enforcer.create(container, patience)
            adjustment = messages.Adjustment(messages.LinuxAdjustment(_resources(limits)))
            return messages.CreateReply(adjustment if limits else None, tuple(nri_updates(updates)))

    def update(self, request: messages.ContainerRequest) -> list[Update]:
        with self._seconds.labels("update").time():
            container = _container(_pod(request.sandbox), request.container, request.resources)
            return nri_updates(self._enforcer.update(container), needed=container.id)

    def notice(self, event: Event, container_id: str) -> None:
        if event is Event.START:
            with self._seconds.labels("start").time():
                self._enforcer.start(container_id)
        else:
            self._enforcer.forget(container_id)


def living(sandboxes: Sequence[Sandbox], containers: Sequence[Container]) -> list[RuntimeContainer]:
    pods = {sandbox.id: _pod(sandbox) for sandbox in sandboxes}
    return [
        _container(pods[container.sandbox_id], container)
        for container in containers
        if container.state != messages.STOPPED and container.sandbox_id in pods
    ]


def nri_updates(updates: Updates, needed: str = "") -> list[Update]:
    """A container that exits meanwhile must not fail the call. Cgroups are read back instead."""
    return [Update(key, _encoded(limits), key != needed) for key, limits in updates.items()]


def quota_of(cpu: messages.Cpu) -> int | None:
    if not (cpu.quota and cpu.quota.value):
        return None
    period = (cpu.period and cpu.period.value) or PERIOD
    return UNLIMITED if cpu.quota.value < 0 else cpu.quota.value * PERIOD // period


def _pod(sandbox: Sandbox) -> RuntimePod:
    annotations = {pair.key: pair.value for pair in sandbox.annotations}
    parent = sandbox.linux.cgroup_parent
    is_own = sandbox.uid and sandbox.uid.replace("_", "-") in parent.replace("_", "-")
    return RuntimePod(
        uid=sandbox.uid,
        full_name=f"{sandbox.namespace}/{sandbox.name}",
        qos=parse_qos(annotations),
        static=annotations.get(_SOURCE, "api") != "api",
        # The kubelet files the other two classes under their names.
        guaranteed=bool(is_own) and "burstable" not in parent and "besteffort" not in parent,
        cgroup=parent if is_own else "",
    )


def _container(
    pod: RuntimePod, container: Container, asked: LinuxResources | None = None
) -> RuntimeContainer:
    now = container.linux.resources
    cpu, memory = (asked or now).cpu, now.memory.limit
    quota = quota_of(cpu)
    return RuntimeContainer(
        id=container.id,
        name=container.name,
        pod=pod,
        cgroup=container.linux.cgroups_path,
        millicpu=-(-cpu.shares.value * 1000 // _SHARES_PER_CPU) if cpu.shares else 0,
        own_quota=quota,
        limits=Limits(
            _ids(now.cpu.cpus), _ids(now.cpu.mems), quota, memory.value if memory else None
        ),
    )


@lru_cache(maxsize=1024)
def _ids(text: str) -> IdSet:
    try:
        return IdSet.parse(text)
    except InputError:
        return EMPTY


@lru_cache(maxsize=1024)
def _encoded(limits: Limits) -> bytes:
    return encode(messages.LinuxUpdate(_resources(limits)))


def _resources(limits: Limits) -> LinuxResources:
    quota = None if limits.quota is None else Number(limits.quota)
    period = Number(PERIOD) if quota and quota.value != UNLIMITED else None
    return LinuxResources(
        messages.Memory(None if limits.memory is None else Number(limits.memory)),
        messages.Cpu(quota=quota, period=period, cpus=str(limits.cpus), mems=str(limits.mems)),
    )
