"""Paginated list requests."""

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
    while True:
        try:
            body = await api.request("GET", kind.path(namespace), params=params)
        except ApiError as error:
            if snapshot or error.next_page in ("", params.get("continue")):
                raise
            params["continue"] = error.next_page
            continue
        try:
            page = msgspec.json.decode(body, type=Page)
        except msgspec.DecodeError as error:
            raise ApiError(0, "BadAnswer", f"the answer is not a list: {error}") from None
        yield page
        if not page.metadata.next_page:
            return
        params["continue"] = page.metadata.next_page
