"""Rules that an operator has switched off, everywhere or on some nodes."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from msgspec import Struct

from numawise.model.errors import InputError, quoted

ALL = "all"


class Silences(Struct, frozen=True):
    entries: tuple[tuple[str, str], ...] = ()
    """Pairs of a lower-case rule name and a pattern of node names."""

    @classmethod
    def parse(cls, texts: Iterable[str], rules: Collection[str]) -> "Silences":
        """Parse `RULE[,RULE...][@NODE]`."""
        known, entries = {ALL, *map(str.lower, rules)}, []
        for text in texts:
            names, at, node = (part.strip() for part in text.partition("@"))
            if at and not node:
                raise InputError(f"{quoted(text)} names no node after the @")
            for name in map(str.strip, names.split(",")):
                if name.lower() not in known:
                    raise InputError(f"{quoted(name)} is not {ALL} or one of {', '.join(rules)}")
                entries.append((name.lower(), node or "*"))
        return cls(tuple(entries))

    def cover(self, rule: str, node: str, annotated: Iterable[str] = ()) -> bool:
        """Tell whether the rule is silenced here or by `annotated`, the Node's annotation."""
        names = ALL, rule.lower()
        return any(name.lower() in names for name in annotated) or any(
            name in names and fnmatchcase(node, pattern) for name, pattern in self.entries
        )
