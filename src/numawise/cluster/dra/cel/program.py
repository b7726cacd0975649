"""One selector, compiled and run by the library, with its failures in plain words."""

import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

from cel_expr_python import cel  # type: ignore[import-untyped]
from cel_expr_python.ext import (  # type: ignore[import-untyped]
    ext_bindings,
    ext_optional,
    ext_strings,
)
from google.protobuf.message import DecodeError
from msgspec import Struct

from numawise.cluster.dra.cel.analysis import Analysis, Reads
from numawise.cluster.dra.cel.functions import EQUAL, OVERLOADS, PLAIN, STAND_INS, SelectorError
from numawise.cluster.dra.cel.syntax import Tree

MAX_BYTES = 10 * 1024
"""The API server's limit on an expression."""
_TOO_DEEP = "it is nested too deeply"
_CAUSES = {
    "Key not found in map : (.*)": r"it reads \1, which a device lacks",
    rf"(?:{PLAIN}|{EQUAL})\(.*bytes": "it mixes a version, a quantity or a list with another type",
    rf"(?:{PLAIN}|{EQUAL})\(": "numawise does not compare values of these types",
    "undeclared reference to '(.*?)'": r"it names \1, which is not known",
    r"no matching overload for '[_@]?(.*?)_?' applied to '(.*)'": r"it applies \1 to \2",
    r"No matching overloads found : (\(\w+\))\.(\w+)": r"it applies \2 to \1",
    r"No matching overloads found : [_@]?(.*?)_?(\(.*\))": r"it applies \1 to \2",
    "No matching overloads": "it applies an operator to the wrong type",
    r"<input>:(\d+):(\d+): Syntax error": r"it has a syntax error at line \1, column \2",
    "Error recovery limit": "it has syntax errors",
    "recursion": _TOO_DEEP,
    r"<string>\.(\w+)": r"it gives \1() a position outside the string",
    r"optional\.none\(\) dereference": "it takes the value of an empty optional",
    r"(min|max)\(\) .*empty": r"it takes the \1 of an empty list",
    r"^(?:[A-Z_]+: |<input>:[-\d:]+ |\w+Error: )*(.*?)(?: \[[A-Z_]+\])?$": r"\1",
}


class Program(Struct, frozen=True):
    expression: Any
    reads: Reads
    steps: int
    nodes: int

    def run(self, device: Mapping[str, object]) -> bool | str:
        try:
            result = self.expression.eval(data={"device": device})
        except RuntimeError as error:
            return _cause(str(error))
        if result.type() == cel.Type.BOOL:
            return bool(result.value())
        is_error = result.type() == cel.Type.ERROR
        return _cause(result.value()) if is_error else "it gives neither true nor false"


@lru_cache(maxsize=256)
def compiled(selector: str) -> Program | str:
    """Return the program, or else why there is none."""
    if len(selector) > MAX_BYTES or len(selector.encode(errors="replace")) > MAX_BYTES:
        return f"it is longer than {MAX_BYTES:,} bytes"
    if len(re.findall("opt(?:Flat)?Map", selector)) > 3:  # each doubles what the parser builds
        return "it has optMap() more than 3 times"
    if re.search("[\ud800-\udfff]", selector):
        return "it is not valid Unicode"
    try:
        tree = Tree(_environment(False).compile(selector, disable_check=True).serialize())
        found = Analysis(tree.root)
        _environment(False).compile(selector)  # types are checked only once the cost is known
        expression = _environment(True).deserialize(tree.serialized())
    except (RuntimeError, SelectorError) as error:
        return _cause(str(error))
    except (DecodeError, RecursionError):
        return _TOO_DEEP
    return Program(expression, found.reads, found.steps, found.nodes)


def _cause(error: str) -> str:
    line = error.partition("\n")[0][:400]
    found = next(m.expand(say) for seen, say in _CAUSES.items() if (m := re.search(seen, line)))
    found = re.sub(r"\bbytes(?=[,)])", "version or quantity", found).replace("int64", "int")
    return "".join(one if one.isprintable() else "?" for one in found[:120])


@cache
def _environment(is_rewritten: bool) -> Any:
    kinds = cel.Type
    variables = {"device": kinds.DYN}
    if not is_rewritten:
        variables |= {
            "device.driver": kinds.STRING,
            "device.allowMultipleAllocations": kinds.BOOL,
            "device.attributes": kinds.Map(kinds.STRING, kinds.Map(kinds.STRING, kinds.DYN)),
            "device.capacity": kinds.Map(kinds.STRING, kinds.Map(kinds.STRING, kinds.BYTES)),
        }
    return cel.NewEnv(
        variables=variables,
        extensions=[
            ext_bindings.ExtBindings(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=_declared(OVERLOADS | STAND_INS if is_rewritten else OVERLOADS),
        options=cel.Options(enable_pratt_parser=True),  # its time is linear
    )


def _declared(overloads: Mapping[str, Callable[..., object]]) -> list[Any]:
    by_name: dict[str, list[Any]] = {}
    for signature, function in overloads.items():
        name, *names = signature.replace(":", "").split()
        *parameters, result = (getattr(cel.Type, one.upper()) for one in names)
        overload = cel.Overload(signature, result, parameters, name.startswith("."), function)
        by_name.setdefault(name.lstrip("."), []).append(overload)
    return [cel.FunctionDecl(name, own) for name, own in by_name.items()]
