"""One pass over a parsed selector, before it runs.

It finds what the selector reads, bounds its cost, and rewrites what the library would evaluate
otherwise than Kubernetes does.
"""

from collections.abc import Mapping

from msgspec import Struct

from numawise.cluster.dra.cel import cost
from numawise.cluster.dra.cel.cost import SCALAR, Size, item_of, steps_over, widest
from numawise.cluster.dra.cel.functions import EQUAL, PLAIN, TO_INT, TO_STRING, SelectorError
from numawise.cluster.dra.cel.syntax import Expr, call, empty_map, kind_of, literal, text_of

MAX_VALUES, MAX_TEXT = 32, 64
"""The API server's limits on a device's attributes and capacities, and on the bytes of each."""
MAX_NODES = 1_000
Path = tuple[str | None, ...]
"""The keys from `device` to a value: a field, a domain and a name. None may be any."""
Reads = dict[Path, set[str] | None]
"""What is read, and the literals that it is compared with, or None if more is done with it."""

_MAPS = "attributes", "capacity"
_SIZES = (4, MAX_VALUES, MAX_VALUES, MAX_TEXT)
_MAKERS = "semver", "quantity", "add", "sub"


class _Value(Struct, frozen=True):
    """What is known of an expression's value."""

    size: Size = SCALAR
    path: Path | None = None
    tagged: bool = False
    """Whether it may be, or hold, the bytes of a version or a quantity."""


_Scope = Mapping[str, _Value]
_GLOBALS = {"device": _Value(_SIZES, (), True)}


class Analysis:
    def __init__(self, root: Expr) -> None:
        self.reads: Reads = {}
        self.steps = 0
        """The most that one evaluation takes."""
        self.nodes = 0
        self._used(self._visit(root, _GLOBALS))

    def _charge(self, steps: int) -> None:
        self.steps += steps
        if self.steps > cost.MAX_STEPS:
            raise SelectorError(cost.TOO_COSTLY)

    def _visit(self, expr: Expr, scope: _Scope) -> _Value:
        self.nodes += 1
        if self.nodes > MAX_NODES:
            raise SelectorError(f"it has more than {MAX_NODES:,} terms")
        self._charge(2)
        match kind_of(expr):
            case "constant" if "\0" in expr.constant.text:  # the library would cut it there
                raise SelectorError("it has a NUL character")
            case "constant" if not any(map(expr.constant.HasField, ("uint", "data"))):
                return _Value((len(expr.constant.text.encode()) or 1,))
            case "ident" if expr.ident.name in scope:
                return scope[expr.ident.name]
            case "ident":
                raise SelectorError(f"it names {expr.ident.name}, which is not known")
            case "select":
                own = expr.select
                form = "has" if own.test_only else "_[_]"
                return self._lookup(expr, form, own.operand, literal(own.field), scope)
            case "call":
                return self._call(expr, scope)
            case "list":
                return self._collection(list(expr.list.elements), scope)
            case "map" if not expr.map.message:
                entries = expr.map.entries
                return self._collection([e for one in entries for e in (one.key, one.value)], scope)
            case "loop":
                return self._loop(expr.loop, scope)
        raise SelectorError("numawise does not evaluate bytes, unsigned integers or messages")

    def _read(self, path: Path, literals: list[str] | None) -> None:
        if path[0] in _MAPS:
            path = (*path, None, None)[:3]
            known = self.reads.get(path, set())
            self.reads[path] = None if known is None or literals is None else known | {*literals}

    def _used(self, value: _Value) -> _Value:
        """Note that anything may be done with the value."""
        if value.path is not None:
            if len(value.path) < 2:
                raise SelectorError("numawise evaluates a device's maps only by key")
            self._read(value.path, None)
        return _Value(value.size, None, value.tagged)

    def _plain(self, expr: Expr, value: _Value, literals: list[str] | None = None) -> _Value:
        """Make the expression fail for a version or a quantity, as it would in Kubernetes."""
        if literals is not None and value.path and len(value.path) == 3:
            self._read(value.path, literals)
        else:
            self._used(value)
        if value.tagged:
            self._charge(cost.CALLBACK)
            expr.CopyFrom(call(PLAIN, expr))
        return _Value(value.size)

    def _keys(self, expr: Expr, value: _Value) -> _Value:
        """Note that no more than the keys matter, if it is one of the device's maps."""
        if not value.path or len(value.path) == 3:
            return self._plain(expr, value)
        self._read(value.path, [])
        return _Value((MAX_VALUES, MAX_TEXT))

    def _lookup(self, expr: Expr, form: str, operand: Expr, key: Expr, scope: _Scope) -> _Value:
        within = self._visit(operand, scope)
        self._plain(key, self._visit(key, scope))
        size, name = item_of(within.size), text_of(key)
        if within.path is None or len(within.path) == 3:
            found = _Value(size, None, self._used(within).tagged)
        elif not within.path and name not in _MAPS:
            found = _Value((MAX_TEXT,))
        else:
            found = _Value(size, path := (*within.path, name), True)
            if len(path) == 3:
                self._read(path, [])
            elif len(path) == 2:  # a domain that the device lacks is an empty map
                domain = call("orValue", empty_map(), target=call("_[?_]", operand, key))
                if form == "has":
                    raise SelectorError("numawise does not evaluate has() of a domain")
                expr.CopyFrom(domain if form == "_[_]" else call("optional.of", domain))
                self._charge(10)
        return _Value() if form == "has" else found

    def _collection(self, items: list[Expr], scope: _Scope) -> _Value:
        sizes = [self._plain(one, self._visit(one, scope)).size for one in items]
        size = (len(sizes) or 1, *widest(*sizes))
        self._charge(steps_over(size))
        return _Value(size)

    def _loop(self, loop: Expr, scope: _Scope) -> _Value:
        """Every macro is a loop. That of `cel.bind` has no turns, and its total is the variable."""
        start = self._visit(loop.start, scope)
        inner = {**scope, loop.total: start}
        if loop.variable == "#unused":
            return self._visit(loop.result, inner)
        over = self._keys(loop.range, self._visit(loop.range, scope)).size
        before, turn = self.steps, {**inner, loop.variable: _Value(item_of(over))}
        self._visit(loop.condition, turn)
        step = self._used(self._visit(loop.step, turn)).size
        self._charge((self.steps - before) * (over[0] - 1))
        size = (over[0], *step[1:]) if kind_of(loop.start) == "list" else SCALAR
        return self._visit(loop.result, {**scope, loop.total: _Value(size)})

    def _call(self, expr: Expr, scope: _Scope) -> _Value:
        own = expr.call
        if (space := own.target.ident.name) in ("optional", "sets"):
            if space in scope:
                raise SelectorError(f"it has a variable named {space}")
            own.function = f"{space}.{own.function}"
            own.ClearField("target")
        function = own.function
        args = [own.target, *own.args] if own.HasField("target") else list(own.args)
        if function in ("_[_]", "_[?_]", "_?._"):
            return self._lookup(expr, function, args[0], args[1], scope)
        # At the ends of a string, the library's answers to these are not those of Kubernetes.
        if function in ("indexOf", "lastIndexOf") and len(args) > 2:
            raise SelectorError(f"numawise does not evaluate {function}() with an offset")
        if function == "split" and len(args) > 1 and not text_of(args[1]):
            raise SelectorError("numawise evaluates split() only at a literal that is not empty")
        values = self._operands(expr, args, [self._visit(one, scope) for one in args])
        size, steps = cost.of_call(function, [one.size for one in values])
        if function == "matches" and args:
            steps += cost.of_pattern(text_of(args[-1]), values[0].size)
        self._charge(steps)
        passes_on = function not in cost.KUBERNETES and function not in ("hasValue", "_==_", "_!=_")
        tagged = function in _MAKERS or (passes_on and any(one.tagged for one in values))
        return _Value(size, None, tagged)

    def _operands(self, expr: Expr, args: list[Expr], values: list[_Value]) -> list[_Value]:
        function = expr.call.function
        if function in ("_==_", "_!=_"):
            return self._compared(expr, args, values)
        if function == "@in":
            listed = list(args[1].list.elements) if kind_of(args[1]) == "list" else [args[1]]
            literals = None if values[1].path else _literals(listed)
            return [self._plain(args[0], values[0], literals), self._keys(args[1], values[1])]
        if function == "size":
            return list(map(self._keys, args, values))
        if function in cost.KUBERNETES | cost.OPTIONALS | {"_?_:_", "dyn"}:
            return list(map(self._used, values))
        expr.call.function = {"int": TO_INT, "string": TO_STRING}.get(function, function)
        return list(map(self._plain, args, values))

    def _compared(self, expr: Expr, args: list[Expr], values: list[_Value]) -> list[_Value]:
        if not all(one.tagged for one in values):
            others = (_literals([one]) for one in reversed(args))
            return list(map(self._plain, args, values, list(others)))
        same = call(EQUAL, *args)
        expr.CopyFrom(same if expr.call.function == "_==_" else call("!_", same))
        self._charge(cost.of_call("compareTo", [one.size for one in values])[1])
        return list(map(self._used, values))


def _literals(exprs: list[Expr]) -> list[str] | None:
    texts = [text for one in exprs if (text := text_of(one)) is not None and len(text) <= MAX_TEXT]
    return texts if len(texts) == len(exprs) else None
