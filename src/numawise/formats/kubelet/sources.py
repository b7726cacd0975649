"""The sources of a kubelet's settings: a file, drop-ins and flags, in rising precedence."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from numawise.admission.kubelet.versions import parse_version
from numawise.formats.files.documents import read_documents
from numawise.formats.files.text import (
    MAX_NODE_FILE_BYTES,
    Source,
    decode_text,
    is_folder,
    read_bytes,
    source_name,
)
from numawise.formats.files.wire import parse_flag
from numawise.formats.kubelet.command import kubelet_arguments, starts_kubelet
from numawise.formats.kubelet.contents import KIND, contents_of
from numawise.formats.kubelet.distributions.layers import (
    ASK_THE_KUBELET,
    Distribution,
    Layer,
    Values,
    added_up,
    assumption,
    defaults_under,
    patched,
    peek,
)
from numawise.formats.kubelet.flags import Flags, parse_flags
from numawise.model.errors import InputError, located, quoted

SERVED = "/configz"
"""A key that marks settings as a kubelet's own reply, with nothing laid over them."""
MAX_DROP_INS = 1000
_THRESHOLDS, _MERGE, _GATES = "evictionHard", "mergeDefaultEvictionSettings", "featureGates"
_DEFAULT_THRESHOLDS = {"memory.available": "100Mi"}

Check = Callable[[object], Values]


class Settings(Struct, frozen=True):
    name: str
    values: Values
    """The merged settings, as one KubeletConfiguration."""
    warnings: tuple[str, ...] = ()
    flags: Flags = Flags({})
    patched: frozenset[str] | None = None
    """The keys that drop-ins set, or None if the kubelet merges none."""
    file: Values = {}
    """The kubelet's own file, before anything is laid over it."""
    distribution: Distribution | None = None
    version: str = ""
    """The kubelet's version, if a distribution's file names one."""


class _Given(Struct):
    base: Values | None = None
    is_base_later: bool = False
    """Whether the base came after a distribution's file, and so overrides it."""
    drop_ins: list[Values] = []
    has_folder: bool = False
    commands: list[str] = []
    layers: list[Layer] = []
    warnings: list[str] = []

    def sets_memory(self, total: Layer, flags: Flags) -> bool:
        parts = (self.base, total.values, *self.drop_ins, flags.values)
        return any(peek(part, f"{total.sized}.memory") for part in parts)


def merged_settings(sources: Sequence[Source], check: Check) -> Settings:
    """Merge the sources in order. The first file is the kubelet's own; the rest are drop-ins."""
    name = " + ".join(map(source_name, sources))
    given = _Given()
    for source in sources:
        _add_source(given, source, check)
    with located(name):
        warnings, base, drop_ins = given.warnings, given.base, given.drop_ins
        total = added_up(given.layers) if given.layers else None
        arguments = kubelet_arguments(given.commands, warnings) if given.commands else []
        if total and any(map(starts_kubelet, given.commands)):
            # A running kubelet already has the flags that its distribution passed on.
            running = set(arguments)
            arguments += [one for one in total.arguments if one not in running]
        elif total:
            arguments = [*total.arguments, *arguments]
        flags = parse_flags(arguments)
        has_drop_ins = given.has_folder or bool(drop_ins)
        is_whole = bool(base and "syncFrequency" in base)
        if flags.config_dir and not (has_drop_ins or is_whole):
            raise _lacks("--config-dir", flags.config_dir)
        if total:
            if flags.config and base is None:
                raise _lacks("--config", flags.config)
            base = _with_distribution(given, total, flags)
        elif base is None:
            warnings.append(_without_a_file(flags, given))
        values = _layered(base, drop_ins, flags.values)
        if drop_ins or flags.values or total:
            values.pop(SERVED, None)
        if total and not is_whole:
            _check_sized(total, values, given.sets_memory(total, flags))
        keys = frozenset(key for one in drop_ins for key in one)
        # Like drop-ins, a distribution has the settings parsed and written out again.
        rewritten = keys if has_drop_ins or (total and total.values) else None
        distribution = total.distribution if total else None
        version = total.version if total and parse_version(total.version) else ""
        return Settings(
            name, values, tuple(warnings), flags, rewritten, base or {}, distribution, version
        )


def _add_source(given: _Given, source: Source, check: Check) -> None:
    if is_folder(source):
        given.drop_ins += _drop_ins(Path(source), check, given.warnings)
        given.has_folder = True
        return
    data, name = read_bytes(source, MAX_NODE_FILE_BYTES), source_name(source)
    with located(name):
        contents = contents_of(decode_text(data))
        found = list(map(check, contents.configurations))
        for layer in contents.layers:
            check({"kind": KIND} | layer.values)
    if given.base is None and found:
        given.base, given.is_base_later = found.pop(0), bool(given.layers)
    given.drop_ins += found
    given.commands += contents.commands
    given.layers += contents.layers
    given.warnings += (f"{name}: skipped {one}" for one in contents.skipped)


def _with_distribution(given: _Given, total: Layer, flags: Flags) -> Values:
    """Return the file that the distribution writes, from its defaults and all that is given."""
    own, wrapped = given.base or {}, total.values
    kept = patched(own, dict.fromkeys(total.distribution.rewritten))
    values = patched(wrapped, own) if given.is_base_later else patched(kept, wrapped)
    given.warnings += dict.fromkeys(total.notes)
    if "syncFrequency" in own:  # a file that a kubelet or its distribution wrote has every default
        return values
    defaults = defaults_under(total, values)
    if total.distribution.unseen:
        shown = {key: value for key, value in defaults.items() if key not in flags.values}
        given.warnings.append(assumption(total.distribution, shown))
    return patched(defaults, values)


def _check_sized(total: Layer, values: Values, is_set: bool) -> None:
    """The memory manager needs the reservations to the byte."""
    if total.sized and not is_set and values.get("memoryManagerPolicy") == "Static":
        raise InputError(
            f"memoryManagerPolicy Static needs the memory of {total.sized}, which"
            f" {total.distribution.name} works out on the node: set it, or {ASK_THE_KUBELET}"
        )


def _lacks(flag: str, path: str) -> InputError:
    return InputError(f"the kubelet also reads {flag} {quoted(path)}: give a copy of that as well")


def _without_a_file(flags: Flags, given: _Given) -> str:
    commands, drop_ins, has_folder = given.commands, given.drop_ins, given.has_folder
    if flags.config:
        raise _lacks("--config", flags.config)
    if any("KUBELET_KUBEADM_ARGS" in text for text in commands):
        raise _lacks("--config", "/var/lib/kubelet/config.yaml")
    if not flags.values and not drop_ins:
        cause = "is the line cut short? ps -ww prints all" if commands else ASK_THE_KUBELET
        cause = "no file ends in .conf" if has_folder and not commands else cause
        raise InputError(f"found no setting that bears on admission: {cause}")
    return "no configuration file is given: a kubelet without one has no default evictionHard"


def _files_under(folder: Path) -> Iterator[Path]:
    """Yield files in name order, with a subfolder's files where its name sorts."""
    for path in sorted(folder.iterdir(), key=lambda path: os.fsencode(path.name)):
        yield from _files_under(path) if path.is_dir() and not path.is_symlink() else [path]


def _drop_ins(folder: Path, check: Check, warnings: list[str]) -> Iterator[Values]:
    try:
        for count, file in enumerate(_files_under(folder)):
            if count == MAX_DROP_INS:
                raise InputError(f"{folder}: past the limit of {MAX_DROP_INS:,} drop-in files")
            if not file.name.endswith(".conf"):
                warnings.append(f"{file} is skipped, as by the kubelet: it does not end in .conf")
                continue
            documents = read_documents(file)
            with located(str(file)):
                if len(documents) != 1 or not {"kind", "apiVersion"} <= check(documents[0]).keys():
                    raise InputError(f"the kubelet needs one {KIND} here, with apiVersion and kind")
                yield documents[0]
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None


def _layered(base: Values | None, drop_ins: Sequence[Values], flags: Values) -> Values:
    """Apply drop-ins and flags. Default eviction thresholds go into the base file, before them."""
    values = {_THRESHOLDS: {}} if base is None else dict(base)
    merges = values.get(_MERGE) or False
    if any(_THRESHOLDS in layer for layer in (*drop_ins, flags)):
        own = values.get(_THRESHOLDS)
        if own is None or (isinstance(own, dict) and parse_flag(_MERGE, merges)):
            values[_THRESHOLDS] = _DEFAULT_THRESHOLDS | (own or {})
        merges = False
    for drop_in in drop_ins:
        values = patched(values, drop_in)
        if _THRESHOLDS in drop_in:
            values.setdefault(_THRESHOLDS, {})
    gates = (
        patched({_GATES: values.get(_GATES)}, {_GATES: flags[_GATES]}) if _GATES in flags else {}
    )
    return values | flags | gates | {"kind": KIND, _MERGE: merges}
