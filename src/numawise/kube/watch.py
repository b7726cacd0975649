"""A list and watch of one kind of object, which relists when the watch cannot resume."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from numawise.formats.objects.kinds import Kind
from numawise.kube.client import Api, ApiError, Status
from numawise.kube.lists import ABSENT, FORBIDDEN, pages

log = logging.getLogger(__name__)

STREAM_SECONDS = 30  # the server is asked to end a stream after 1 to 1.5 times this long
SILENCE_MARGIN = 5.0  # so a stream that is silent for this much longer is dead
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 1.0
ABSENCE_SECONDS = 10.0  # a starting API server denies kinds that it will soon serve
_LONGEST_ASKED_PAUSE = 10
_UNNEEDED_PAUSE = 30
_OBJECTS_BETWEEN_YIELDS = 20  # so many reports take about as long as a slice of a filter call
_VERSION_LOST = 410, 504  # too old, or newer than the server's


class _Metadata(Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class _Object(Struct, gc=False):
    metadata: _Metadata


class _Event(Struct, gc=False):
    type: str
    object: Raw


_decode_object = msgspec.json.Decoder(_Object).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class Watch:
    """A watch that calls `on_change(key, raw)` per change, in order. `raw` is None if deleted.

    The key is `namespace/name` or `name`. An object replaced under its name is deleted first.
    An `optional` kind that is absent or forbidden counts as empty until it appears. While it is not
    `needed`, that is not logged, and it is seldom asked for.
    """

    def __init__(
        self,
        api: Api,
        kind: Kind,
        on_change: Callable[[str, bytes | None], None],
        *,
        namespace: str = "",
        field_selector: str = "",
        optional: bool = False,
        needed: Callable[[], bool] = lambda: True,
    ) -> None:
        self.kind = self._newest = kind
        self.synced = asyncio.Event()
        """An event that is set, and stays set, once the first list has been delivered."""
        self._api, self._on_change, self._optional = api, on_change, optional
        self._needed = needed
        self._namespace, self._field_selector = namespace, field_selector
        self._known: dict[str, tuple[str, str]] = {}  # UID and version, by key
        self._version = ""  # where the next stream starts; empty if a list must come first
        self._next_list = asyncio.Event()  # set when a list that has yet to start has ended
        self._list_wanted = asyncio.Event()
        self._failure: int | None = None
        self._denied_since: float | None = None

    async def run(self) -> None:
        """List and watch until cancelled."""
        pause = FIRST_PAUSE
        while True:
            started, asked = time.monotonic(), 0
            try:
                if not self._version or self._list_wanted.is_set():
                    await self._list()
                await self._stream_until_list_wanted()
                if self._denied_since and not self._needed():
                    asked = _UNNEEDED_PAUSE
            except ApiError as error:
                self._on_error(error)
                asked = min(error.retry_after, _LONGEST_ASKED_PAUSE)
            if time.monotonic() - started > LONGEST_PAUSE:
                pause = FIRST_PAUSE
            with suppress(TimeoutError):
                async with asyncio.timeout(asked + pause * random.uniform(0.5, 1)):
                    await self._list_wanted.wait()
            pause = min(2 * pause, LONGEST_PAUSE)

    def version_of(self, key: str) -> str:
        """Return the resourceVersion last delivered for this key, or "" once it is deleted."""
        return self._known.get(key, ("", ""))[1]

    async def catch_up(self) -> None:
        """Wait until everything stored before the call has been delivered. This costs a list.

        A stream cannot tell: it is silent both when it is up to date and when it is behind.
        """
        self._list_wanted.set()
        await self._next_list.wait()

    async def _list(self) -> None:
        self._version = ""
        self._list_wanted.clear()
        done, self._next_list = self._next_list, asyncio.Event()
        while True:
            try:
                await self._read_any_version()
            except ApiError as error:
                self._on_error(error)
                if not self._counts_as_empty(error):
                    await asyncio.sleep(LONGEST_PAUSE * random.uniform(0.25, 1))
                    continue
                await self._forget(set(self._known))
            self.synced.set()
            done.set()
            return

    async def _read_any_version(self) -> None:
        """`kind` becomes the newest version that is served, or else the last that was tried."""
        *newer, oldest = (self._newest.version, *self._newest.older)
        for version in newer:
            self.kind = replace(self._newest, version=version)
            try:
                return await self._read_list()
            except ApiError as error:
                if error.status != ABSENT:
                    raise
        self.kind = replace(self._newest, version=oldest) if newer else self._newest
        return await self._read_list()

    async def _read_list(self) -> None:
        unseen, version = set(self._known), ""
        where = self.kind, self._namespace, self._field_selector
        async for page in pages(self._api, *where, snapshot=True):
            version = page.metadata.resource_version
            for count, raw in enumerate(page.items or (), 1):
                metadata = _metadata(raw)
                unseen.discard(metadata.key)
                self._store(metadata, raw)
                if count % _OBJECTS_BETWEEN_YIELDS == 0:
                    await asyncio.sleep(0)
        await self._forget(unseen)
        self._version = version
        self._recovered()

    async def _forget(self, keys: set[str]) -> None:
        for count, key in enumerate(keys, 1):
            self._delete(key)
            if count % _OBJECTS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)

    def _counts_as_empty(self, error: ApiError) -> bool:
        if not self._optional or error.status not in (ABSENT, FORBIDDEN):
            self._denied_since = None
            return False
        self._denied_since = self._denied_since or time.monotonic()
        return not self._known or time.monotonic() - self._denied_since >= ABSENCE_SECONDS

    async def _stream_until_list_wanted(self) -> None:
        if not self._version or self._list_wanted.is_set():
            return
        stream = asyncio.create_task(self._stream())
        wanted = asyncio.create_task(self._list_wanted.wait())
        try:
            await asyncio.wait((stream, wanted), return_when=asyncio.FIRST_COMPLETED)
        finally:
            stream.cancel()
            wanted.cancel()
            await asyncio.gather(stream, wanted, return_exceptions=True)
        if not stream.cancelled():
            stream.result()

    async def _stream(self) -> None:
        seconds = round(STREAM_SECONDS * random.uniform(1, 1.5))
        params: dict[str, str | int] = {
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
        }
        if self._field_selector:
            params["fieldSelector"] = self._field_selector
        path = self.kind.path(self._namespace)
        async with self._api.lines(path, params, seconds + SILENCE_MARGIN) as lines:
            self._recovered()
            async for line in lines:
                if line.strip():
                    self._apply(line)

    def _apply(self, line: bytes) -> None:
        try:
            event = _decode_event(line)
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=Status)
                raise ApiError(status.code, status.reason, status.message)
        except msgspec.DecodeError as error:
            raise _garbled(error) from None
        metadata = _metadata(event.object)
        if event.type == "DELETED":
            self._delete(metadata.key)
        elif event.type != "BOOKMARK":
            self._store(metadata, event.object)
        self._version = metadata.resource_version

    def _store(self, metadata: _Metadata, raw: Raw) -> None:
        key, identity = metadata.key, (metadata.uid, metadata.resource_version)
        before = self._known.get(key)
        if before != identity:
            if before and before[0] != metadata.uid:
                self._deliver(key, None)
            self._known[key] = identity
            self._deliver(key, bytes(raw))

    def _delete(self, key: str) -> None:
        if self._known.pop(key, None):
            self._deliver(key, None)

    def _deliver(self, key: str, raw: bytes | None) -> None:
        try:
            self._on_change(key, raw)
        except Exception:
            log.exception("cannot handle a change", extra={"kind": self.kind.kind, "key": key})

    def _on_error(self, error: ApiError) -> None:
        """Log a failure once while it lasts, and decide whether the stream can resume."""
        denied = self._optional and error.status in (ABSENT, FORBIDDEN)
        if denied or error.status in _VERSION_LOST or error.reason == "BadAnswer":
            self._version = ""
        if denied and not self._needed():
            return
        if error.status != self._failure:
            usual = error.status == 410 or (denied and error.status == ABSENT)
            fields = {"kind": self.kind.kind, "error": str(error)}
            log.log(logging.INFO if usual else logging.WARNING, "cannot watch", extra=fields)
        self._failure = error.status

    def _recovered(self) -> None:
        if self._failure is not None:
            log.info("watching", extra={"kind": self.kind.kind})
        self._failure = self._denied_since = None


def _metadata(raw: Raw) -> _Metadata:
    try:
        return _decode_object(raw).metadata
    except msgspec.DecodeError as error:
        raise _garbled(error) from None


def _garbled(error: msgspec.DecodeError) -> ApiError:
    return ApiError(0, "BadAnswer", f"the answer cannot be read: {error}")
