"""Reads a cluster's usage from its metrics API or from a Prometheus. Nothing is written."""

import asyncio
import time

import aiohttp
from yarl import URL

from numawise.formats.files.text import MAX_FILE_BYTES
from numawise.formats.objects.items import Item
from numawise.formats.usage.metrics_api import NODE_METRICS, POD_METRICS
from numawise.formats.usage.prometheus import RangeReader, error_in, queries, steps_of
from numawise.kube.client import ApiError, connect, no_answer
from numawise.kube.lists import pages
from numawise.model.errors import InputError, located
from numawise.model.usage import Moment

QUERY_SECONDS = 130.0  # a little more than Prometheus' own limit, whose message is the better one
_STEPS_AT_ONCE = 100  # Prometheus also limits the samples that one query may hold


def live_metrics(kubeconfig: str | None, context: str | None) -> tuple[list[Item], list[str]]:
    """Return the metrics API's objects, and a warning for each kind that cannot be listed."""
    items: list[Item] = []
    warnings = []

    async def fetch() -> None:
        async with connect(kubeconfig, context) as api:
            for kind in POD_METRICS, NODE_METRICS:
                try:
                    async for page in pages(api, kind):
                        items.extend(Item(kind.kind, bytes(raw)) for raw in page.items or ())
                except ApiError as error:
                    warnings.append(f"cannot list {kind.plural}.{kind.group}: {error}")

    asyncio.run(fetch())
    return items, warnings


def prometheus_range(
    address: str, window: int, step: int, token: str = "", matchers: str = ""
) -> tuple[list[Moment], list[str]]:
    """Return the moments of the last `window` seconds, and Prometheus' warnings."""
    url, count, end = _base(address, token), steps_of(window, step), int(time.time())
    times, reader = range(end - (count - 1) * step, end + 1, step), RangeReader()

    async def fetch() -> None:
        headers = {"User-Agent": "numawise"} | (
            {"Authorization": f"Bearer {token}"} if token else {}
        )
        timeout = aiohttp.ClientTimeout(total=QUERY_SECONDS, connect=10)
        async with aiohttp.ClientSession(headers=headers, timeout=timeout) as session:
            for first in range(0, count, _STEPS_AT_ONCE):
                part = times[first : first + _STEPS_AT_ONCE]
                for query in queries(matchers):
                    asked = {"query": query.text, "start": part[0], "end": part[-1], "step": step}
                    where = (url / "api/v1/query_range").update_query(asked)  # type: ignore[arg-type]
                    reader.add(query, await _get(session, where))

    with located(str(url.with_user(None).with_query(None))):
        asyncio.run(fetch())
        if not (moments := reader.moments()):
            raise InputError(
                "it has no container_cpu_usage_seconds_total or container_memory_working_set_bytes"
                " with the labels pod and container in that window; does it scrape the kubelets?"
            )
    empty = f"Prometheus has no pod's usage at {count - len(moments):,} of the {count:,} steps"
    return moments, reader.warnings + [empty] * (len(moments) < count)


def _base(address: str, token: str) -> URL:
    try:
        url = URL(address)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise InputError("--prometheus: give a URL that begins with http:// or https://")
    if token and (url.user or url.password):
        raise InputError("give either --token-file or a user in the URL of --prometheus")
    return (url / "").with_query(url.query)


async def _read(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        if len(body) + len(chunk) > MAX_FILE_BYTES:
            raise InputError(
                f"an answer is past the limit of {MAX_FILE_BYTES >> 20} MiB: narrow it with"
                " --match, --window or --step"
            )
        body += chunk
    return bytes(body)


async def _get(session: aiohttp.ClientSession, url: URL) -> bytes:
    try:
        async with session.get(url, allow_redirects=False) as response:
            body = await _read(response)
    except TimeoutError:
        raise InputError("no answer in time; try a shorter --window or a longer --step") from None
    except aiohttp.ClientError as error:
        raise InputError(str(no_answer(error))) from None
    except ValueError as error:  # such as a host name that cannot be encoded
        raise InputError(str(error)) from None
    if response.status == 200:
        return body
    cause = error_in(body)
    if 300 <= response.status < 400:
        cause = f"a redirect to {response.headers.get('Location', '')[:200]} is not followed"
    elif response.status in (401, 403):
        cause += "; " * bool(cause) + "give a bearer token that it accepts with --token-file"
    raise InputError(f"{response.status} {response.reason}: {cause}")
