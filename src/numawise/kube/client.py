"""Requests to the API server. Bodies come back as bytes, for the caller to decode."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp
import msgspec
from msgspec import Struct
from yarl import URL

from numawise.kube.credentials import Credentials, Loader, find_credentials, tls_context
from numawise.model.errors import InputError

log = logging.getLogger(__name__)

JSON = "application/json"
TIMEOUT = 30.0
_CONNECT_SECONDS = 5.0
_CONNECTIONS = 256  # kube-scheduler has over a hundred binds in flight
_LONGEST_RELOAD_PAUSE = 10.0

Params = Mapping[str, str | int]


class ApiError(Exception):
    """A failed request. Status 0 means that no answer came, so a write may have landed or not."""

    retry_after = 0
    """The server's Retry-After in seconds, if the request is safe to send again."""
    next_page = ""
    """The continue token with which an expired list can resume, with newer objects."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(status, reason, message)
        self.status, self.reason, self.message = status, reason, message

    @property
    def is_refusal(self) -> bool:
        """Whether the server turned the request down. After any other error, a write may land."""
        return 0 < self.status < 500

    def __str__(self) -> str:
        return f"{self.status} {self.reason}: {self.message}" if self.status else self.message


class ListMetadata(Struct, rename="camel", frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Status(Struct):
    code: int
    reason: str = ""
    message: str = ""
    metadata: ListMetadata = ListMetadata()


class Api:
    """A session with the API server, made by `connect`."""

    def __init__(self, session: aiohttp.ClientSession, load: Loader, first: Credentials) -> None:
        self._session, self._load, self._credentials = session, load, first
        self._loading = asyncio.Lock()
        self._reload_pause = self._reload_after = 0.0

    @property
    def server(self) -> str:
        return self._credentials.server

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Params | None = None,
        content_type: str = JSON,
        accept: str = JSON,
        timeout: float = TIMEOUT,
    ) -> bytes:
        """Send `body`, as bytes or as JSON, and return the reply. `timeout` covers every attempt.

        A write is sent again only if it was turned away unread: for its token, or for load.
        """
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        deadline = time.monotonic() + timeout
        while True:
            limit = aiohttp.ClientTimeout(connect=_CONNECT_SECONDS)
            try:
                async with (
                    asyncio.timeout(deadline - time.monotonic()),
                    self._open(method, path, params, limit, data, content_type, accept) as response,
                ):
                    return await response.read()
            except TimeoutError:
                raise ApiError(0, "Timeout", f"no answer within {timeout:g} s") from None
            except ApiError as error:
                if not error.retry_after or time.monotonic() + error.retry_after >= deadline:
                    raise
                await asyncio.sleep(error.retry_after)

    async def merge_patch(self, path: str, body: object, *, timeout: float = TIMEOUT) -> bytes:
        content_type = "application/merge-patch+json"
        return await self.request("PATCH", path, body, content_type=content_type, timeout=timeout)

    @asynccontextmanager
    async def lines(
        self, path: str, params: Params, silence: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Stream a reply's lines. After `silence` seconds without data, the request fails."""
        limit = aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_read=silence)
        async with self._open("GET", path, params, limit) as response:
            yield _whole_lines(response.content)

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        params: Params | None,
        limit: aiohttp.ClientTimeout,
        data: bytes | None = None,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async def send(credentials: Credentials) -> aiohttp.ClientResponse:
            headers = {"Accept": accept, "Content-Type": content_type}
            if credentials.authorization:
                headers["Authorization"] = credentials.authorization
            secure = credentials.server.startswith("https")
            return await self._session.request(
                method,
                URL(credentials.server + path, encoded=True),
                params=params,
                data=data,
                headers=headers,
                timeout=limit,
                allow_redirects=False,
                ssl=tls_context(credentials.trust) if secure else True,
                server_hostname=credentials.server_name if secure else None,
                proxy=credentials.proxy,
                middlewares=() if method == "GET" else (_only_once,),
            )

        used = self._credentials
        if used.stale_at is not None and used.stale_at < time.monotonic():
            used = await self._reloaded(used)
        try:
            response = await send(used)
            if response.status == 401:
                await response.read()
                if (fresh := await self._reloaded(used)) != used:
                    response = await send(fresh)
            async with response:
                if response.status >= 300:
                    raise await _refusal(response)
                yield response
        except aiohttp.ClientError as error:
            raise no_answer(error) from None

    async def _reloaded(self, old: Credentials) -> Credentials:
        """Reload credentials once for all users of `old`. Back off while nothing changes."""
        async with self._loading:
            if self._credentials is old and time.monotonic() >= self._reload_after:
                try:
                    fresh = await self._load()
                    tls_context(fresh.trust)
                    # A kubeconfig that was switched to another cluster is not followed.
                    self._credentials = fresh if fresh.server == old.server else old
                except InputError as error:
                    log.warning("cannot load credentials", extra={"error": str(error)})
                longer = min(2 * self._reload_pause or 1, _LONGEST_RELOAD_PAUSE)
                self._reload_pause = longer if self._credentials == old else 0
                self._reload_after = time.monotonic() + self._reload_pause
            return self._credentials


async def _only_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Stop aiohttp from repeating a PUT or a DELETE whose connection broke."""
    try:
        return await send(request)
    except aiohttp.ClientError as error:
        raise no_answer(error) from None


def no_answer(error: aiohttp.ClientError) -> ApiError:
    cause: BaseException = error
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = error.certificate_error
    elif isinstance(error, aiohttp.ClientConnectorError):
        cause = error.os_error
    text = "connection refused" if isinstance(cause, ConnectionRefusedError) else str(cause)
    return ApiError(0, "NoAnswer", text or type(cause).__name__)


async def _refusal(response: aiohttp.ClientResponse) -> ApiError:
    body, reason = await response.read(), (response.reason or "").replace(" ", "")
    try:
        status = msgspec.json.decode(body, type=Status)
        error = ApiError(response.status, status.reason or reason, status.message)
        error.next_page = status.metadata.next_page
        # Priority and fairness answers in plain text; an Eviction's 429 is a Status.
        repeatable = response.method == "GET"
    except msgspec.DecodeError:
        error = ApiError(response.status, reason, body[:200].decode(errors="replace").strip())
        repeatable = True
    seconds = response.headers.get("Retry-After", "")
    busy = response.status == 429 or (response.status >= 500 and response.method == "GET")
    if busy and repeatable and seconds.isdecimal():
        error.retry_after = max(1, int(seconds[:9]))
    return error


async def _whole_lines(content: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """Yield lines of any length, unlike aiohttp's own. Drop an incomplete last line."""
    start: list[bytes] = []
    while chunk := await content.readany():
        *lines, rest = chunk.split(b"\n")
        for line in lines:
            yield b"".join((*start, line))
            start.clear()
        start.append(rest)


@asynccontextmanager
async def connect(
    kubeconfig: str | None, context: str | None = None, *, patient: bool = False
) -> AsyncIterator[Api]:
    """Connect, or raise InputError if there are no credentials or no server accepts them.

    `patient` skips the check of the server, for a caller that has work to do while it is down.
    """
    async with connect_with(find_credentials(kubeconfig, context), patient) as api:
        yield api


@asynccontextmanager
async def connect_with(load: Loader, patient: bool = False) -> AsyncIterator[Api]:
    first = await load()
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=_CONNECTIONS),
        headers={"User-Agent": "numawise"},
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        api = Api(session, load, first)
        try:
            if not patient:
                await api.request("GET", "/version", timeout=15)
        except ApiError as error:
            if error.status in (0, 401):
                raise InputError(f"cannot connect to {api.server}: {error}") from None
        yield api
