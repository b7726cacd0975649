"""Lists, a page at a time."""

from collections.abc import AsyncIterator

import msgspec
from msgspec import Raw, Struct

from numawise.kube.client import Api, ApiError
from numawise.kube.kinds import Kind

PAGE_SIZE = 500
ABSENT, FORBIDDEN = 404, 403


class _ListMetadata(Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Page(Struct):
    metadata: _ListMetadata
    items: list[Raw] | None = None
    """Those of built-in kinds have no `kind` or `apiVersion`."""


async def pages(
    api: Api, kind: Kind, namespace: str = "", field_selector: str = ""
) -> AsyncIterator[Page]:
    """One snapshot, holding everything stored before the call. A 410 means: start again."""
    params: dict[str, str | int] = {"limit": PAGE_SIZE}
    if field_selector:
        params["fieldSelector"] = field_selector
    while True:
        body = await api.request("GET", kind.path(namespace), params=params)
        try:
            page = msgspec.json.decode(body, type=Page)
        except msgspec.DecodeError as error:
            raise ApiError(0, "BadAnswer", f"the answer is not a list: {error}") from None
        yield page
        if not page.metadata.next_page:
            return
        params["continue"] = page.metadata.next_page
