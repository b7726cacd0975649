"""CustomResourceDefinitions of our own kinds, from the types that read and write them."""

from collections.abc import Iterable
from typing import Any

from msgspec import inspect

GROUP = "numawise.io"
_SCALARS = {
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
}


def definition(
    kind: str,
    plural: str,
    version: str,
    description: str,
    spec: type,
    status: type,
    columns: Iterable[tuple[str, str, str, int]],
    *,
    status_apart: bool = False,
) -> dict[str, Any]:
    """Define a cluster-scoped kind. A column is its name, type, path and priority."""
    parts = {"spec": spec, "status": status}
    schema = {
        "description": description,
        "type": "object",
        "required": ["spec"] if status_apart else list(parts),
        "properties": {name: _schema(inspect.type_info(part)) for name, part in parts.items()},
    }
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "additionalPrinterColumns": [
            dict(zip(("name", "type", "jsonPath", "priority"), one, strict=True)) for one in columns
        ],
    } | ({"subresources": {"status": {}}} if status_apart else {})
    names = {"kind": kind, "listKind": f"{kind}List", "plural": plural, "singular": kind.lower()}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Cluster", "names": names, "versions": [served]},
    }


def _schema(info: inspect.Type) -> dict[str, Any]:
    """Enums are plain strings here, so that a newer agent can write under an older CRD."""
    if isinstance(info, inspect.StructType):
        required = [one.encode_name for one in info.fields if one.required]
        return {
            "description": info.cls.__doc__,
            "type": "object",
            "properties": {one.encode_name: _schema(one.type) for one in info.fields},
        } | ({"required": required} if required else {})
    if isinstance(info, inspect.ListType | inspect.VarTupleType):
        return {"type": "array", "items": _schema(info.item_type)}
    if isinstance(info, inspect.DictType):
        return {"type": "object", "additionalProperties": _schema(info.value_type)}
    if isinstance(info, inspect.UnionType):
        return _schema(info.types[0])
    return {"type": _SCALARS.get(type(info), "string")}
