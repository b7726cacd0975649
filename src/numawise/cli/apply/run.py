"""One run of a plan: it is stored for the scheduler, and its evictions are made one at a time."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from numawise.cli.views.applied import Outcome, Result, State
from numawise.cli.views.output import note, warn
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import PODS
from numawise.formats.objects.plans import PLANS, REFUSED, PlanObject
from numawise.formats.objects.pods import PodObject, decode_pod
from numawise.kube.client import Api, ApiError
from numawise.kube.eviction import evict
from numawise.kube.lists import ABSENT
from numawise.kube.plans import OwnPlan
from numawise.kube.watch import Watch
from numawise.model.errors import InputError
from numawise.model.plan import DefragPlan
from numawise.planning.apply.progress import about_to_evict, plan_of, pods_of
from numawise.planning.defrag.steps import Steps
from numawise.service.run import on_signal

_POLL_SECONDS = 0.1
_FIRST_ANSWER_SECONDS = 20.0  # enough for kube-scheduler's election
_CHECK_SECONDS = 10.0  # between checks while a step is awaited
_CHECKS, _CHECK_PAUSE = 4, 1.0  # a node's report may be a moment behind its pods


class _StopError(Exception):
    pass


class Run:
    """`what_changed` reads the cluster again, and says why the rest of the plan does not hold."""

    def __init__(
        self,
        api: Api,
        steps: Steps,
        what_changed: Callable[[DefragPlan], str],
        timeout: int,
        expiry: int,
    ) -> None:
        self._api, self._steps, self._what_changed = api, steps, what_changed
        self._timeout = timeout
        self._own = OwnPlan(api, plan_of(steps, expiry))
        self._outcome = Outcome()
        self._pods: dict[str, PodObject] = {}
        namespaces = {step.pod.namespace for step in steps}
        self._watches = [Watch(api, PODS, self._on_pod, namespace=one) for one in namespaces]

    async def to_its_end(self) -> Outcome:
        work = asyncio.create_task(self._work())

        def interrupt(name: str) -> None:
            if self._outcome.result is not Result.DONE and work.cancel():
                self._outcome.cause = f"it was interrupted by {name}"

        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            if number := getattr(signal, name, None):  # Windows lacks the last
                on_signal(number, partial(interrupt, name))
        try:
            await work
        except* (_StopError, ApiError, InputError) as stops:
            self._outcome.cause = str(stops.exceptions[0])
        except* asyncio.CancelledError:
            pass
        finally:
            await self._remove()
        self._note_bindings()
        return self._outcome

    def _note_bindings(self) -> None:
        """The scheduler may have got further than the step that was awaited."""
        for index, (step, found) in enumerate(zip(self._steps, self._found(), strict=True)):
            if found and not step.evicts and found.pod.node_name == step.node:
                runs = not (found.is_pending or found.pod.finished)
                self._outcome.reached.setdefault(index, State.DONE if runs else State.BEGUN)

    def _found(self) -> list[PodObject | None]:
        pods = pods_of(self._own.plan, [one.pod for one in self._pods.values()])
        return [self._pods[pod.full_name] if pod else None for pod in pods]

    async def _remove(self) -> None:
        try:
            if self._outcome.plan:
                await self._own.delete()
        except ApiError as error:
            warn([f"cannot delete the plan {self._own.name}, which is left to expire: {error}"])

    async def _work(self) -> None:
        for index, step in enumerate(self._steps):
            if step.evicts:
                await self._evict(index, dry_run=True)
        stored = await self._create()
        async with asyncio.TaskGroup() as tasks:
            jobs = self._keep_alive(), *(watch.run() for watch in self._watches)
            helpers = list(map(tasks.create_task, jobs))
            await self._acknowledged(stored, min(self._timeout, _FIRST_ANSWER_SECONDS))
            await self._catch_up()
            for index, step in enumerate(self._steps):
                await (self._eviction if step.evicts else self._binding)(index)
                self._outcome.reached[index] = State.DONE
                self._own.plan = replace(self._own.plan, done=index + 1)
            if not self._own.plan.waiting:  # only a look at the nodes shows that they are whole
                await self._check()
            self._outcome.result = Result.DONE
            for helper in helpers:
                helper.cancel()

    async def _create(self) -> PlanObject:
        self._outcome.plan = self._own.name
        try:
            return await self._own.create()
        except ApiError as error:
            if error.is_refusal:
                self._outcome.plan = None
            self._outcome.result = Result.UNSUPPORTED
            if error.status == ABSENT:
                raise _StopError(
                    f"the cluster lacks the kind {PLANS.kind}, which the chart and"
                    " `numawise manifests crds` install"
                ) from None
            raise _StopError(f"the plan cannot be stored: {error}") from None

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(self._own.plan.seconds / 4)
            await self._ask(self._own.renew)

    async def _ask(self, request: Callable[[], Awaitable[PlanObject]]) -> PlanObject:
        """Repeat a request about the plan while the API server is away, and the plan may last."""
        deadline = time.monotonic() + self._own.plan.seconds
        while True:
            try:
                stored = await request()
            except ApiError as error:
                if error.status == ABSENT:
                    raise _StopError("the plan has expired, or someone has deleted it") from None
                if error.is_refusal or time.monotonic() > deadline:
                    raise _StopError(f"the plan cannot be renewed: {error}") from None
                await asyncio.sleep(_CHECK_PAUSE)
                continue
            if stored.status.phase == REFUSED:
                raise _StopError(f"the scheduler refuses the plan: {stored.status.message}")
            return stored

    async def _acknowledged(self, stored: PlanObject, seconds: float) -> None:
        wanted, deadline = stored.metadata.generation, time.monotonic() + seconds
        while stored.status.observed_generation < wanted:
            if time.monotonic() > deadline:
                if not stored.status.phase:
                    self._outcome.result = Result.UNSUPPORTED
                raise _StopError(
                    f"numawise's scheduler did not acknowledge the plan within {seconds:g} s. It"
                    f" must run, be as new as this command, and have the rights to {PLANS.plural}"
                )
            await asyncio.sleep(_POLL_SECONDS)
            stored = await self._ask(self._own.read)

    async def _catch_up(self) -> None:
        try:
            async with asyncio.timeout(self._timeout):
                for watch in self._watches:
                    await watch.catch_up()
        except TimeoutError:
            raise _StopError(f"the pods could not be listed within {self._timeout} s") from None

    async def _eviction(self, index: int) -> None:
        step, own = self._steps[index], self._own
        await self._acknowledged(await self._ask(own.renew), self._timeout)
        await self._check()
        await self._catch_up()
        own.plan = about_to_evict(own.plan, index, (one.pod for one in self._pods.values()))
        # The scheduler must know how to tell the replacement before there can be one.
        await self._acknowledged(await self._ask(own.renew), self._timeout)
        self._outcome.reached[index] = State.BEGUN
        await self._evict(index)
        self._tell(index, f"evicted {step.pod.full_name} from {step.node}")
        await self._await(index, lambda found: f"{step.pod.full_name} has not ended" * bool(found))

    async def _evict(self, index: int, *, dry_run: bool = False) -> None:
        pod = self._steps[index].pod
        try:
            await evict(self._api, pod, dry_run=dry_run)
        except ApiError as error:
            if error.is_refusal:
                self._outcome.reached.pop(index, None)
            raise _StopError(f"{pod.full_name} cannot be evicted: {error}") from None

    async def _binding(self, index: int) -> None:
        found = await self._await(index, partial(self._until_running, index))
        assert found
        self._tell(index, f"{found.pod.full_name} runs on {found.pod.node_name}")

    def _until_running(self, index: int, found: PodObject | None) -> str:
        step = self._steps[index]
        if found is None and step.pod.uid in self._own.plan.waiting:
            raise _StopError(f"{step.pod.full_name} no longer waits")
        if found is None:
            return f"no replacement of {step.pod.full_name} with the same requests has appeared"
        pod = found.pod
        if not pod.node_name:
            return f"{pod.full_name} is not bound ({found.why_unscheduled or 'no cause is given'})"
        if pod.node_name != step.node:
            raise _StopError(f"{pod.full_name} was bound to {pod.node_name}, not to {step.node}")
        if pod.finished and not pod.succeeded:
            raise _StopError(f"{pod.full_name} has failed: {pod.failure or 'see its status'}")
        return f"{pod.full_name} is bound, but does not run" * found.is_pending

    async def _await(
        self, index: int, lacking: Callable[[PodObject | None], str]
    ) -> PodObject | None:
        """Wait until `lacking` says nothing of the step's pod, and return the pod."""
        deadline = time.monotonic() + self._timeout
        checked = time.monotonic()
        while True:
            found = self._found()[index]
            if not (what := lacking(found)):
                return found
            if time.monotonic() > deadline:
                raise _StopError(
                    f"step {index + 1} took over {self._timeout} s (--timeout): {what}"
                )
            if time.monotonic() > checked + _CHECK_SECONDS:
                with suppress(InputError):  # the API server may be back in time
                    await self._check()
                checked = time.monotonic()
            await asyncio.sleep(_POLL_SECONDS)

    async def _check(self) -> None:
        for attempt in range(_CHECKS):
            await asyncio.sleep(_CHECK_PAUSE * bool(attempt))
            if not (change := await asyncio.to_thread(self._what_changed, self._own.plan)):
                return
        raise _StopError(f"the cluster has changed: {change}")

    def _on_pod(self, name: str, raw: bytes | None) -> None:
        self._pods.pop(name, None)
        if raw and self._own.plan.concerns((found := decode_pod(Item(PODS.kind, raw, True))).pod):
            self._pods[name] = found

    def _tell(self, index: int, what: str) -> None:
        note(f"Step {index + 1} of {len(self._steps)}: {what}.")
