"""Kubernetes objects as they are found, in files or on the API server, before they are decoded."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO, Literal, Required, TypedDict, TypeVar

import msgspec
from msgspec import Struct

from numawise.formats.files.documents import files_of
from numawise.formats.files.outline import Outline
from numawise.formats.files.text import Source, opened, source_name
from numawise.formats.files.wire import convert, decode_json, text_of
from numawise.formats.snapshot import envelope
from numawise.model.errors import InputError, located, quoted

if TYPE_CHECKING:
    from numawise.formats.objects.pod_lists import ClosedPod

T = TypeVar("T")
Document = Mapping[str, Any]
Uid = Annotated[str, msgspec.Meta(min_length=1)]
"""What only a stored object has. A manifest is checked for stray keys, so it is read in full."""

MAX_OBJECTS = 1_000_000
_TOO_MANY = f"past the limit of {MAX_OBJECTS:,} objects"


class _Array(Struct, dict=True):
    """A few items of a JSON list."""

    text: str | bytes

    @cached_property
    def documents(self) -> list[Any]:
        """Pass over pods' managedFields, which nothing reads and which are a third of the cost."""
        with suppress(InputError):
            return decode_json(self.text, list[_StoredPod])
        return decode_json(self.text, list[Any])


class ListedPod(Struct, frozen=True):
    """A stored Pod from a large JSON file. Few commands need more than its decoded fields."""

    wire: "ClosedPod"
    array: _Array
    at: int


class Item(Struct, frozen=True, dict=True):
    """One object. Its content is a document, JSON that a program wrote, or a listed pod."""

    kind: str
    content: Document | bytes | ListedPod
    live: bool = False
    """Whether it exists on the API server. If so, its faults are recorded and not raised."""
    file: str = ""
    number: int = 0
    api_version: str = ""
    """That of its list, as the API server leaves it out of the items of built-in kinds."""

    def read(self, wire_type: type[T]) -> T:
        if isinstance(self.content, bytes):
            return decode_json(self.content, wire_type)
        return convert(self.document, wire_type)

    def decoded(self, decode: Callable[["Item"], T]) -> T:
        """Decode it only once, for a command that gives the item to several readers."""
        known = self.__dict__
        if known.get("decoder") is not decode:
            known["value"], known["decoder"] = decode(self), decode
        return known["value"]  # type: ignore[no-any-return]

    @cached_property
    def document(self) -> Document:
        if isinstance(self.content, ListedPod):
            with located(self.file):
                found: Document = self.content.array.documents[self.content.at]
            return found
        if not isinstance(self.content, bytes):
            return self.content
        known = {"kind": self.kind, "apiVersion": self.api_version}
        return decode_json(self.content, dict[str, Any]) | {k: v for k, v in known.items() if v}

    @property
    def group(self) -> str:
        """The API group, which tells kinds of the same name apart."""
        return (self.api_version or self.text("apiVersion")).rpartition("/")[0]

    def get(self, *path: str) -> object:
        """Return the value at this path, or None if the object has none."""
        found: Any = self.document
        for key in path:
            found = found.get(key) if isinstance(found, Mapping) else None
        return found

    def text(self, *path: str) -> str:
        found = self.get(*path)
        return text_of(found) if isinstance(found, str | int | float) else ""

    @property
    def place(self) -> str:
        """Name the object for a message, as in `a.yaml: Pod web/db`."""
        top = ["object"] if isinstance(self.get("object"), dict) else []  # a watch event
        name, namespace = (self.text(*top, "metadata", key) for key in ("name", "namespace"))
        title = f"{self.text(*top, 'kind') or 'object'} {namespace}{'/' * bool(namespace)}{name}"
        title = title[:320] if name else f"object {self.number}"
        return f"{self.file}: {title}" if self.file else title

    @contextmanager
    def located(self) -> Iterator[None]:
        """Put the place in front of any InputError. Finding it costs a second decoding."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.place}: {error}") from None


def read_objects(sources: Iterable[Source]) -> Iterator[Item]:
    """Flatten the lists and snapshots in these files and folders. A watch event is an object."""
    for source in sources:
        for file in files_of(source):
            with opened(file) as stream:
                yield from _objects(source_name(file), stream)


def objects_in(file: Source, data: bytes) -> Iterator[Item]:
    return _objects(source_name(file), io.BytesIO(data))


def _objects(name: str, stream: BinaryIO) -> Iterator[Item]:
    with located(name):
        for number, found in enumerate(_streamed(Outline(stream)), 1):
            if number > MAX_OBJECTS:
                raise InputError(_TOO_MANY)
            if isinstance(found, ListedPod):
                yield Item("Pod", found, found.wire.live is True, name, number)
                continue
            if not isinstance(found, dict):
                raise InputError(f"expected a Kubernetes object, got {quoted(found)}")
            if not isinstance(kind := found.get("kind", ""), str):
                raise InputError(f"object {number}: kind: expected text")
            yield Item(kind, found, found.get(envelope.LIVE) is True, name, number)


def _streamed(outline: Outline) -> Iterator[Any]:
    """Yield what flattening the whole file would, without holding the items of its long lists."""
    done = 0

    def past_last_gap(found: Iterator[Any]) -> Iterator[Any]:
        if done and not outline.is_gap(next(islice(found, done - 1, None), None)):
            raise InputError("kind: expected List, as it has a long list of objects in items")
        return found

    while (documents := outline.up_to_next_list()) is not None:
        try:
            found = list(_flatten(documents))
        except InputError:
            break  # what it lacks may follow the items
        if len(found) <= done or not outline.is_gap(gap := found.pop()):
            break
        yield from past_last_gap(iter(found))
        done = len(found) + 1
        # The gap got what an item without a kind would, if the list says so before its items.
        implied = (gap["kind"], gap["apiVersion"]) if gap.get("apiVersion") else None
        wanted = partial(_stands_alone, has_kind=bool(implied))
        for item in outline.take_items(wanted, _item_decoder()):
            yield _with_kind(item, *implied) if implied else item
    yield from past_last_gap(_flatten(outline.documents()))


class _PodMetadata(TypedDict, total=False):
    name: Any
    generateName: Any
    namespace: Any
    uid: Required[Uid]
    resourceVersion: Any
    generation: Any
    creationTimestamp: Any
    deletionTimestamp: Any
    deletionGracePeriodSeconds: Any
    finalizers: Any
    labels: Any
    annotations: Any
    ownerReferences: Any


class _StoredPod(TypedDict, total=False):
    """All of a Pod but its managedFields, and the keys that would make it something else."""

    apiVersion: Any
    kind: Required[Literal["Pod"]]
    metadata: Required[_PodMetadata]
    spec: Any
    status: Any
    live: Any
    items: Any
    object: Any


def _item_decoder() -> Callable[[str], list[Any]]:
    from numawise.formats.objects.pod_lists import decode_pods  # its types' modules import this

    def decode(text: str | bytes) -> list[Any]:
        array = _Array(text)
        try:
            return [ListedPod(pod, array, at) for at, pod in enumerate(decode_pods(text))]
        except msgspec.ValidationError as error:
            if "`$[0]" in str(error):  # the rest are most likely of its kind
                return array.documents
        each = decode_json(text, list[msgspec.Raw])
        return [found for raw in each for found in decode(b"[%b]" % raw)]

    return decode


def _stands_alone(item: Any, *, has_kind: bool) -> bool:
    """Tell whether an item is one object, of a kind that is known by now."""
    if not isinstance(item, dict) or "items" in item:
        return isinstance(item, ListedPod)
    return kind != envelope.KIND if (kind := item.get("kind")) else has_kind


def _flatten(documents: list[Any]) -> Iterator[Any]:
    pending, taken = documents[::-1], 0
    while pending:
        if (taken := taken + 1) + len(pending) > MAX_OBJECTS + 2:  # with their list
            raise InputError(_TOO_MANY)
        document = pending.pop()
        if isinstance(document, list):
            pending += reversed(document)
        elif isinstance(document, dict) and document.get("kind") == envelope.KIND:
            pending += reversed(envelope.snapshot_items(document))
        elif isinstance(document, dict) and (items := _items(document)) is not None:
            pending += reversed(items)
        elif document is not None:
            yield document


def _items(document: dict[str, Any]) -> list[Any] | None:
    """Return a list's items, or None for another object. Fill in the kind, which PodList omits."""
    kind = document.get("kind", "List")
    if "items" not in document or not isinstance(kind, str) or not kind.endswith("List"):
        return None
    if not isinstance(items := document["items"] or [], list):
        return None
    if item_kind := kind.removesuffix("List"):
        for item in items:
            _with_kind(item, item_kind, document.get("apiVersion", ""))
    return items


def _with_kind(item: T, kind: str, api_version: object) -> T:
    if isinstance(item, dict) and not item.get("kind"):
        item["kind"] = kind
        item.setdefault("apiVersion", api_version)
    return item
