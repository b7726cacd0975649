"""Requests about DefragPlans, by whoever carries one out and by the scheduler."""

import asyncio
import secrets

from numawise.formats.objects.plans import PLANS, PlanObject, decode_plan, stored_spec
from numawise.kube.client import Api, ApiError
from numawise.model.plan import DefragPlan

_TIMEOUT = 5.0


class OwnPlan:
    """The object of the plan that this process carries out."""

    def __init__(self, api: Api, plan: DefragPlan) -> None:
        self._api, self.plan = api, plan
        # With a name from the API server, a creation that got no answer could not be undone.
        self.name = f"defrag-{secrets.token_hex(4)}"
        self._renewals, self._writing = 0, asyncio.Lock()

    async def create(self) -> PlanObject:
        head = {"apiVersion": PLANS.api_version, "kind": PLANS.kind}
        body = head | {"metadata": {"name": self.name}, "spec": stored_spec(self.plan, 0)}
        return decode_plan(await self._api.request("POST", PLANS.path(), body))

    async def renew(self) -> PlanObject:
        """Store `plan` as it is now, which also puts off its expiry."""
        async with self._writing:
            self._renewals += 1
            body = {"spec": stored_spec(self.plan, self._renewals)}
            path = PLANS.path(name=self.name)
            return decode_plan(await self._api.merge_patch(path, body, timeout=_TIMEOUT))

    async def read(self) -> PlanObject:
        path = PLANS.path(name=self.name)
        return decode_plan(await self._api.request("GET", path, timeout=_TIMEOUT))

    async def delete(self) -> None:
        await delete_plan(self._api, self.name)


async def delete_plan(api: Api, name: str, version: str = "") -> None:
    """Delete the plan if it is there. With a `version`, one that was renewed meanwhile stays."""
    body = {"preconditions": {"resourceVersion": version} if version else {}}
    try:
        await api.request("DELETE", PLANS.path(name=name), body, timeout=_TIMEOUT)
    except ApiError as error:
        if error.status != 404:
            raise


async def answer_plan(api: Api, stored: PlanObject, phase: str, message: str) -> None:
    metadata = stored.metadata
    status = {"phase": phase, "message": message, "observedGeneration": metadata.generation}
    body = {"metadata": {"uid": metadata.uid}, "status": status}
    path = PLANS.path(name=metadata.name, subresource="status")
    await api.merge_patch(path, body, timeout=_TIMEOUT)
