"""The NRI plugin translates between the runtime's messages and the enforcer."""

from collections.abc import Sequence
from functools import lru_cache

from numawise.agent.manage.enforcer import Enforcer, Updates
from numawise.agent.manage.limits import RuntimeContainer, RuntimePod, is_static
from numawise.agent.manage.metrics import ManageMetrics
from numawise.formats.objects.qos import parse_qos
from numawise.host.nri import messages
from numawise.host.nri.messages import Container, Event, LinuxResources, Sandbox, Update
from numawise.model.errors import InputError
from numawise.model.idset import EMPTY, IdSet
from numawise.model.limits import PERIOD, UNLIMITED, Limits, millicpu_of


class NriPlugin:
    def __init__(self, enforcer: Enforcer, metrics: ManageMetrics) -> None:
        self._enforcer, self._seconds = enforcer, metrics.seconds

    def synchronize(
        self, sandboxes: Sequence[Sandbox], containers: Sequence[Container]
    ) -> list[Update]:
        with self._seconds.labels("synchronize").time():
            self._enforcer.idle_pods.add(map(runtime_pod, sandboxes))  # by an earlier agent
            return nri_updates(self._enforcer.synchronize(live_containers(sandboxes, containers)))

    async def create(
        self, request: messages.ContainerRequest, timeout: float
    ) -> messages.CreateReply:
        with self._seconds.labels("create").time():
            container = _container(runtime_pod(request.sandbox), request.container)
            limits, updates = await self._enforcer.create(container, timeout)
            reply = messages.CreateReply(updates=nri_updates(updates))
            if limits:
                reply.adjustment.linux.resources.CopyFrom(_resources(limits))
            return reply

    def update(self, request: messages.ContainerRequest) -> list[Update]:
        with self._seconds.labels("update").time():
            container = _container(
                runtime_pod(request.sandbox), request.container, request.resources
            )
            return nri_updates(self._enforcer.update(container), needed=container.id)

    def on_event(self, event: Event, container_id: str) -> None:
        if event is Event.START:
            with self._seconds.labels("start").time():
                self._enforcer.start(container_id)
        else:
            self._enforcer.forget(container_id)


def live_containers(
    sandboxes: Sequence[Sandbox], containers: Sequence[Container]
) -> list[RuntimeContainer]:
    pods = {sandbox.id: runtime_pod(sandbox) for sandbox in sandboxes}
    return [
        _container(pods[container.sandbox_id], container)
        for container in containers
        if container.state != messages.STOPPED and container.sandbox_id in pods
    ]


def nri_updates(updates: Updates, needed: str = "") -> list[Update]:
    """Build updates of which only `needed` can fail the call, as other containers may exit."""
    return [
        Update(container_id=key, linux=_encoded(limits), ignore_failure=key != needed)
        for key, limits in updates.items()
    ]


def quota_of(cpu: messages.Cpu) -> int | None:
    if not cpu.quota.value:
        return None
    period = cpu.period.value or PERIOD
    return UNLIMITED if cpu.quota.value < 0 else cpu.quota.value * PERIOD // period


def runtime_pod(sandbox: Sandbox) -> RuntimePod:
    annotations, parent = sandbox.annotations, sandbox.linux.cgroup_parent
    is_own = sandbox.uid and sandbox.uid.replace("_", "-") in parent.replace("_", "-")
    return RuntimePod(
        uid=sandbox.uid,
        full_name=f"{sandbox.namespace}/{sandbox.name}",
        qos=parse_qos(annotations),
        static=is_static(annotations),
        # The cgroup paths of the other two QoS classes contain their names.
        guaranteed=bool(is_own) and "burstable" not in parent and "besteffort" not in parent,
        cgroup=parent if is_own else "",
    )


def _container(
    pod: RuntimePod, container: Container, asked: LinuxResources | None = None
) -> RuntimeContainer:
    now = container.linux.resources
    cpu = (asked or now).cpu
    memory = now.memory.limit.value if now.memory.HasField("limit") else None
    quota = quota_of(cpu)
    return RuntimeContainer(
        id=container.id,
        name=container.name,
        pod=pod,
        cgroup=container.linux.cgroups_path,
        millicpu=millicpu_of(cpu.shares.value),
        own_quota=quota,
        limits=Limits(_ids(now.cpu.cpus), _ids(now.cpu.mems), quota, memory),
    )


@lru_cache(maxsize=1024)
def _ids(text: str) -> IdSet:
    try:
        return IdSet.parse(text)
    except InputError:
        return EMPTY


@lru_cache(maxsize=1024)
def _encoded(limits: Limits) -> bytes:
    return messages.LinuxUpdate(resources=_resources(limits)).SerializeToString()


def _resources(limits: Limits) -> LinuxResources:
    cpu, memory = messages.Cpu(cpus=str(limits.cpus), mems=str(limits.mems)), messages.Memory()
    if limits.quota is not None:
        cpu.quota.value = limits.quota
        if limits.quota != UNLIMITED:
            cpu.period.value = PERIOD
    if limits.memory is not None:
        memory.limit.value = limits.memory
    return LinuxResources(memory=memory, cpu=cpu)
