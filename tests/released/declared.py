"""The interface as it is declared: flags, the library's signatures and the chart's values."""

import enum
import inspect
import json
import typing

import typer.main
import yaml

import numawise
from numawise.cli.main import COMMANDS, app
from tests.paths import ROOT
from tests.released.compare import may_grow, may_shrink, may_widen, same

RULES = {"accepts": may_widen, "default": same, "required": may_shrink, "bases": may_grow}

_CHART = ROOT / "deploy" / "helm" / "numawise"
_REMARKS = "$schema", "$comment", "definitions", "title", "description", "default", "examples"
_METHODS = {
    "Attempt": ["give_devices"],
    "IdSet": ["of", "parse"],
    **{f"{kind}Provider": ["hints", "allocate"] for kind in ("Hint", "Cpu", "Device", "Memory")},
}


def flags():
    top = typer.main.get_command(app)
    found = {"numawise": _command(top)}
    for name in COMMANDS:
        command = top.get_command(None, name)
        found[name] = _command(command)
        for inner, one in getattr(command, "commands", {}).items():
            found[f"{name} {inner}"] = _command(one)
    return found


def _command(command):
    """Options go by each of their spellings, and arguments by their position."""
    found, position = {"required": []}, 0
    for param in command.params:
        names = param.opts
        if param.param_type_name == "argument":
            position += 1
            names = [f"argument {position}"]
        found["required"] += names * param.required
        found |= {name: _parameter(param) for name in names}
        found |= {name: _parameter(param) | {"negates": True} for name in param.secondary_opts}
    return found


def _parameter(param):
    found = {"default": json.loads(json.dumps(param.default, default=str))}
    if getattr(param, "is_flag", False):
        found["switch"] = True
    else:
        found["accepts"] = _accepted(param.type)
        found["values"] = max(param.nargs, 1)
    if param.multiple or param.nargs < 0:
        found["repeatable"] = True
    if names := param.envvar:
        found["environment"] = dict.fromkeys([names] if isinstance(names, str) else names, True)
    return found


def _accepted(kind):
    """The values that the parser takes, as a JSON schema."""
    choices = getattr(kind, "choices", None)
    found = {
        "type": {"int": "integer", "flo": "number"}.get(kind.name[:3]),
        "enum": choices and [str(choice) for choice in choices],
        "minimum": getattr(kind, "min", None),
        "maximum": getattr(kind, "max", None),
    }
    return {keyword: value for keyword, value in found.items() if value is not None}


def library():
    found = {name: _export(getattr(numawise, name)) for name in numawise.__all__}
    for name, methods in _METHODS.items():
        owner = getattr(numawise, name)
        found |= {f"{name}.{method}": _signature(getattr(owner, method)) for method in methods}
    return found


def _export(value):
    if isinstance(value, enum.EnumType):
        return {"members": {member.name: member.value for member in value}}
    if isinstance(value, type) and issubclass(value, Exception):
        public = (b for b in value.__mro__[1:] if b.__module__ == "builtins")
        return {"bases": [base.__name__ for base in public]}
    if members := typing.get_args(value):
        return {"union": sorted(member.__name__ for member in members)}
    if callable(value) and not getattr(value, "_is_protocol", False):
        return _signature(value)
    return {}


def _signature(function):
    """The signature of a Struct has its fields, in the constructor's order."""
    required, parameters = [], {}
    for position, one in enumerate(inspect.signature(function).parameters.values()):
        found = parameters[one.name] = {}
        if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD):
            found["position"] = position
        if one.kind in (one.KEYWORD_ONLY, one.POSITIONAL_OR_KEYWORD):
            found["byName"] = True
        if one.default is not one.empty:
            found["default"] = _default(one.default)
        elif found:
            required.append(one.name)
    return {"required": required, "parameters": parameters}


def _default(value):
    """An inner type's name and fields are no part of the interface."""
    if value is None or isinstance(value, str | int | float):
        return json.loads(json.dumps(value))
    return "<object>" if value else "<empty>"


def chart():
    schema = json.loads((_CHART / "values.schema.json").read_text())
    values = yaml.safe_load((_CHART / "values.yaml").read_text())
    return dict(_values(_resolved(schema, schema.get("definitions", {})), {"": values}, "", ""))


def _values(schema, siblings, name, path):
    """A group may gain values. A value's default is held whole, even if it is a map."""
    inner = schema.pop("properties", None)
    has_default = inner is None and name in siblings
    yield path or ".", {"accepts": schema} | ({"default": siblings[name]} if has_default else {})
    for key, one in (inner or {}).items():
        yield from _values(one, siblings.get(name, {}), key, f"{path}.{key}")


def _resolved(schema, definitions):
    if "$ref" in schema:
        return _resolved(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    found = {keyword: value for keyword, value in schema.items() if keyword not in _REMARKS}
    for keyword in ("items", "additionalProperties"):
        if isinstance(found.get(keyword), dict):
            found[keyword] = _resolved(found[keyword], definitions)
        elif found.get(keyword) is True:
            del found[keyword]
    if inner := found.get("properties"):
        found["properties"] = {key: _resolved(one, definitions) for key, one in inner.items()}
    return found
