"""Talos's machine configuration, and patches to it."""

from typing import Any

from msgspec.structs import replace

from numawise.formats.kubelet.distributions.layers import (
    ARGUMENTS,
    VALUES,
    Distribution,
    Layer,
    Values,
    at,
    check_count,
    flags_at,
    map_at,
    nested,
    text_at,
)
from numawise.model.errors import InputError, quoted

TALOS = Distribution(
    "Talos",
    {
        "systemReserved": {
            "cpu": "50m",
            "memory": "384Mi",
            "pid": "100",
            "ephemeral-storage": "256Mi",
        },
        "failSwapOn": False,
    },
    "other patches may apply, and it reserves other amounts by release and on a control plane",
    whole=("systemReserved",),
)
_CONTROL_PLANE = {"systemReserved": {"memory": "512Mi"}}
_KUBELET = ["machine", "kubelet"]
_PARTS = {"extraConfig": VALUES, "extraArgs": ARGUMENTS}
_DELETE = {"$patch": "delete"}


def machine_config(document: Values) -> list[Layer]:
    layer = _layer(document, "machine.kubelet.", "extraConfig")
    role = at(document, "machine.type", str) or ""
    defaults = _CONTROL_PLANE if role in ("controlplane", "init") else {}
    return [replace(layer, group=role if "version" in document else "", defaults=defaults)]


def kubelet_document(document: Values) -> list[Layer]:
    """Read the KubeletConfig document, which later releases have for `machine.kubelet`."""
    return [_layer(document, "", "config")]


def _layer(document: Values, within: str, key: str) -> Layer:
    config, arguments = within + key, f"{within}extraArgs"
    deleted: list[tuple[str, ...]] = []
    values = _without_deleted(map_at(document, config), (VALUES,), deleted)
    given = _without_deleted(map_at(document, arguments), (ARGUMENTS,), deleted)
    replaced = ((ARGUMENTS, name) for name in given)
    flags = flags_at(nested(arguments.split("."), given), arguments)
    image = text_at(document, f"{within}image")
    tag = image.partition("@")[0].rpartition("/")[2].partition(":")[2]
    return Layer(TALOS, values, flags, drops=(*deleted, *replaced), version=tag)


def _without_deleted(values: Values, path: tuple[str, ...], found: list[tuple[str, ...]]) -> Values:
    if values == _DELETE:
        found.append(path)
        return {}
    inner = {
        key: _without_deleted(value, (*path, key), found) if isinstance(value, dict) else value
        for key, value in values.items()
    }
    return {key: value for key, value in inner.items() if values[key] != _DELETE}


def is_json_patch(document: object) -> bool:
    steps = document if isinstance(document, list) else []
    paths = (step.get("path") for step in steps if isinstance(step, dict) and "op" in step)
    return any(str(path).startswith("/machine") for path in paths)


def json_patch(steps: list[Any]) -> list[Layer]:
    check_count(steps)
    layers = [Layer(TALOS)]
    for step in steps:
        text = at(step, "path", str) or ""
        path = [key.replace("~1", "/").replace("~0", "~") for key in text.split("/")[1:]]
        if path[:2] != _KUBELET[: len(path)] or (path[2:] and path[2] not in (*_PARTS, "image")):
            continue
        is_index = any(key == "-" or key.isdecimal() for key in path)
        if is_index or step.get("op") not in ("add", "replace", "remove"):
            raise InputError(f"cannot apply the step for {quoted(text)}: give the patched file")
        if step["op"] != "remove" and "value" not in step:
            raise InputError(f"the step for {quoted(text)} has no value")
        drops = [(part, *path[3:]) for key, part in _PARTS.items() if path[2:3] in ([], [key])]
        [layer] = machine_config(nested(path, step.get("value")) if "value" in step else {})
        layers.append(replace(layer, drops=tuple(drops)))
    return layers
