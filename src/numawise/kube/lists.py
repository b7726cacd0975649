"""Paginated list requests."""

import asyncio
from collections.abc import AsyncIterator

import msgspec
from msgspec import Raw, Struct

from numawise.formats.objects.kinds import Kind
from numawise.kube.client import Api, ApiError, ListMetadata

PAGE_SIZE = 500
ABSENT, FORBIDDEN = 404, 403


class Page(Struct):
    metadata: ListMetadata
    items: list[Raw] | None = None
    """The objects. Those of built-in kinds have no `kind` or `apiVersion`."""


async def pages(
    api: Api, kind: Kind, namespace: str = "", field_selector: str = "", *, snapshot: bool = False
) -> AsyncIterator[Page]:
    """Yield pages that have every object stored before the call, once each.

    A list expires after about five minutes, and then goes on with newer objects. For a `snapshot`
    that is a 410 instead, which means: start again.
    """
    params: dict[str, str | int] = {"limit": PAGE_SIZE}
    if field_selector:
        params["fieldSelector"] = field_selector

    async def read(token: str) -> Page:
        while True:
            try:
                asked = params | {"continue": token} if token else params
                body = await api.request("GET", kind.path(namespace), params=asked)
                return msgspec.json.decode(body, type=Page)
            except ApiError as error:
                if snapshot or error.next_page in ("", token):
                    raise
                token = error.next_page
            except msgspec.DecodeError as error:
                raise ApiError(0, "BadAnswer", f"the answer is not a list: {error}") from None

    page = await read("")
    while page.metadata.next_page:
        # The server works on the next page while the caller works on this one.
        coming = asyncio.create_task(read(page.metadata.next_page))
        try:
            await asyncio.sleep(0)
            yield page
            page = await coming
        finally:
            coming.cancel()
    yield page
