"""What the readers of DRA objects share: the API server's checks, and fields that we lack."""

from collections import Counter
from collections.abc import Callable, Iterable, Sized
from typing import Any, TypeVar

from msgspec import Struct

from numawise.formats.files.wire import Metadata, Scalar, Wire, convert, keys_of, text_of
from numawise.formats.objects.items import Item
from numawise.formats.objects.layout import check_layout
from numawise.model.errors import InputError, located, quoted

T = TypeVar("T")
W = TypeVar("W", bound=Struct)
Json = dict[str, Any]

GROUP = "resource.k8s.io"
FLAT_VERSION = f"{GROUP}/v1beta1"
"""Its devices are under `basic`, and its requests have no `exactly`."""
UNREADABLE = "it cannot be read"
MAX_SELECTORS = MAX_CONFIGS = 32
MAX_EXPRESSION = 10 * 1024
_HEADROOM = 8  # by how much a later Kubernetes may raise a limit
_NEAR_MISS = 0.75
_TOP = "apiVersion", "kind", "metadata", "spec", "status"


class Object(Wire):
    metadata: Metadata
    spec: Json | None = None
    api_version: str = ""


class Reading:
    """One pass over an object. What the API server has stored is not checked again."""

    def __init__(self, stored: bool, api_version: str = "") -> None:
        self.stored, self.api_version = stored, api_version
        self.novel = ""
        """Says so if the object has a field that may be of a later Kubernetes."""

    @classmethod
    def of(cls, item: Item, wire: Object) -> "Reading":
        if not wire.metadata.name:
            raise InputError("metadata.name is missing")
        reading = cls(item.live or bool(wire.metadata.uid), wire.api_version or item.api_version)
        if not reading.stored:
            _check_keys("", item.document, _TOP)
            if stray := [key for key in item.document if key not in _TOP]:
                raise InputError(f"unknown key {quoted(stray[0])}: is it indented too little?")
            check_layout(item.document, Object)
        return reading

    def read(self, field: str, document: Json | None, wire_type: type[W]) -> W:
        document, keys = document or {}, keys_of(wire_type)
        if unknown := [key for key in document if key not in keys]:
            if not self.stored:
                _check_keys(f"{field}: ", unknown, keys)
            self.novel = f"it has the field {quoted(unknown[0])}, which numawise does not know"
        with located(field):
            return convert(document, wire_type)

    def limit(self, field: str, found: Sized | None, most: int, what: str = "entries") -> None:
        if found and len(found) > most * (_HEADROOM if self.stored else 1):
            raise InputError(f"{field}: past Kubernetes' limit of {most:,} {what}")

    def check_form(self, field: str, is_flat_version: bool, advice: str) -> None:
        """Refuse one version's layout under another's apiVersion."""
        known = self.api_version and not self.stored
        if known and is_flat_version != (self.api_version == FLAT_VERSION):
            raise InputError(f"{field}: in {self.api_version}, {advice}")


def _check_keys(where: str, given: Iterable[str], keys: tuple[str, ...]) -> None:
    from difflib import get_close_matches

    by_lower = {key.lower(): key for key in keys}
    for key in [key for key in given if key not in keys][:100]:
        for near in get_close_matches(str(key)[:100].lower(), by_lower, 1, _NEAR_MISS):
            raise InputError(f"{where}unknown key {quoted(key)}: did you mean {by_lower[near]}?")


def check_nesting(field: str, document: Json, inner: type[Wire], under: str) -> None:
    for key in document:
        if key in keys_of(inner):
            raise InputError(f"{field}: {key} belongs under {under}")


def check_unique(field: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if not name or count > 1:
            cause = f"{count} are named {quoted(name)}" if name else "one has no name"
            raise InputError(f"{field}: {cause}")


def first_cause(causes: dict[str, object]) -> str:
    return next((cause for cause, holds in causes.items() if holds), "")


def tolerant(
    decode: Callable[[Item], T], stand_in: Callable[[Item, str], T]
) -> Callable[[Item], T]:
    """Return a decoder that gives a stand-in, with the fault, for a live object that is bad."""

    def either(item: Item) -> T:
        try:
            return decode(item)
        except InputError as error:
            if not item.live:
                raise
            return stand_in(item, str(error))

    return either


class _Cel(Wire, forbid_unknown_fields=True):
    expression: str | bool


class Selector(Wire, forbid_unknown_fields=True):
    cel: _Cel


def expressions(reading: Reading, field: str, selectors: list[Selector] | None) -> tuple[str, ...]:
    reading.limit(field, selectors, MAX_SELECTORS)
    found = tuple(text_of(one.cel.expression) for one in selectors or ())
    for at, text in enumerate(found):
        reading.limit(f"{field}[{at}].cel.expression", text, MAX_EXPRESSION, "characters")
        if not text.strip():
            raise InputError(f"{field}[{at}].cel.expression: it is empty")
    return found


class _Requirement(Wire):
    key: str = ""
    operator: str = ""
    values: list[Scalar] | None = None


class _Term(Wire):
    match_fields: list[_Requirement] | None = None
    match_expressions: list[_Requirement] | None = None


class NodeSelector(Wire):
    node_selector_terms: list[_Term] | None = None

    @property
    def node(self) -> str:
        """The only node that it can select, or "" if it names none."""
        terms = self.node_selector_terms or []
        fields = terms[0].match_fields if len(terms) == 1 else None
        named = (
            one.values for one in fields or () if (one.key, one.operator) == ("metadata.name", "In")
        )
        return next((text_of(names[0]) for names in named if names and len(names) == 1), "")
