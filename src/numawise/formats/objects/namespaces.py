"""Namespaces, whose labels a term of pod affinity may select by."""

from numawise.formats.files.wire import Metadata, Scalars, Wire, text_pairs
from numawise.formats.objects.items import Item
from numawise.formats.objects.layout import check_layout
from numawise.model.peers import Namespace


class _Metadata(Metadata):
    labels: Scalars = None


class _Namespace(Wire):
    metadata: _Metadata


def decode_namespace(item: Item) -> Namespace:
    metadata = item.read(_Namespace).metadata
    if not (item.live or metadata.uid):
        check_layout(item.document, _Namespace)
    return Namespace(metadata.name or "", text_pairs(metadata.labels))
