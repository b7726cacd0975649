"""Proposed settings, read as strictly as the kubelet reads them."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from numawise.formats.files.wire import check_choice, text_of
from numawise.formats.kubelet.config import KEYS, SIGNALS, parse_kubelet_config, parse_threshold
from numawise.formats.kubelet.contents import KIND
from numawise.formats.kubelet.flags import last, last_count, pairs
from numawise.formats.kubelet.go_values import (
    is_held_as_integer,
    parse_bool,
    parse_duration,
    percentage_of,
)
from numawise.formats.kubelet.sources import SERVED, Settings
from numawise.model.errors import InputError, located, quoted
from numawise.model.kubelet import KubeletConfig, Threshold
from numawise.model.resources import MEMORY, parse_amount, parse_quantity
from numawise.model.startup import StartupSettings

_Texts = dict[str, str | None]
_Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
_Percent = Annotated[int, Meta(ge=0, le=100)]


class Proposed(Struct, frozen=True):
    config: KubeletConfig
    startup: StartupSettings
    refused: dict[str, str]
    """The error for each key that the kubelet rejects. The others have the default instead."""
    unread: tuple[str, ...]
    """The keys and flags whose values no check reads."""


class _Reservation(Struct, rename="camel"):
    numa_node: _Int32 | None = None


class _Swap(Struct, rename="camel"):
    swap_behavior: Literal["", "NoSwap", "LimitedSwap"] | None = None


class _Key(Struct, frozen=True):
    """A key of the configuration, and the flag that overrides it unless `flags.py` has that."""

    type: Any
    parse: Callable[[Any], object] = lambda value: value
    field: str = ""
    """Where the value goes in StartupSettings."""
    flag: str = ""
    parse_flag: Callable[[Sequence[str]], object] = last


def _by_signal(parse: Callable[[str], object]) -> Callable[[_Texts], tuple[str, ...]]:
    """Make a parser that checks each signal's value, and returns the signals that count."""

    def signals(texts: _Texts) -> tuple[str, ...]:
        counted = []
        for signal, text in texts.items():
            check_choice("signal", signal, SIGNALS)
            with located(signal):
                if parse(_exact(text or "")) != Threshold():
                    counted.append(signal)
        return tuple(counted)

    return signals


def _exact(text: str) -> str:
    if text != text.strip():
        raise InputError(f"{quoted(text)} has a space around it")
    return text


def _no_spaces(texts: _Texts) -> None:
    for text in texts.values():
        _exact(text or "")


def _cpu_list(text: str) -> None:
    if re.search(r"\s", text):
        raise InputError(f"{quoted(text)} has a space in it")


def _grace_period(text: str) -> None:
    if parse_duration(text) < 0:
        raise InputError(f"{quoted(text)} is negative")


def _minimum_reclaim(text: str) -> None:
    if not text.endswith("%"):
        parse_amount(MEMORY, text)
    elif not percentage_of(text):
        raise InputError(f"{quoted(text)} is not a percentage above 0%")


def _qos_reserved(texts: _Texts) -> None:
    for name, text in texts.items():
        check_choice("resource", name, [MEMORY])
        if not re.fullmatch(r"\+?0*(100|[0-9]{1,2})%", text or ""):
            raise InputError(f"{name}: {quoted(text)} is not a whole percentage from 0% to 100%")


def _bool(texts: Sequence[str]) -> bool:
    return parse_bool(texts[-1])


def _signed(texts: Sequence[str]) -> int:
    return -last_count([texts[-1][1:]]) if texts[-1].startswith("-") else last_count(texts)


def _words(texts: Sequence[str]) -> list[str]:
    return [word for text in texts if text for word in text.split(",")]


_KEYS = {
    "apiVersion": _Key(Literal["kubelet.config.k8s.io/v1beta1"]),
    "reservedSystemCPUs": _Key(str, _cpu_list),
    "cpuManagerPolicyOptions": _Key(_Texts),
    "topologyManagerPolicyOptions": _Key(_Texts),
    "kubeReserved": _Key(_Texts, _no_spaces),
    "systemReserved": _Key(_Texts, _no_spaces),
    "evictionHard": _Key(_Texts, _no_spaces),
    "reservedMemory": _Key(list[_Reservation]),
    "mergeDefaultEvictionSettings": _Key(bool),
    "maxPods": _Key(_Int32),
    "podsPerCore": _Key(_Int32),
    "featureGates": _Key(dict[str, bool]),
    "systemReservedCgroup": _Key(
        str, field="system_reserved_cgroup", flag="system-reserved-cgroup"
    ),
    "kubeReservedCgroup": _Key(str, field="kube_reserved_cgroup", flag="kube-reserved-cgroup"),
    "enforceNodeAllocatable": _Key(
        list[str], tuple, "enforced", "enforce-node-allocatable", _words
    ),
    "cgroupsPerQOS": _Key(bool, bool, "cgroups_per_qos", "cgroups-per-qos", _bool),
    "cgroupRoot": _Key(str, field="cgroup_root", flag="cgroup-root"),
    "systemCgroups": _Key(str, field="system_cgroups", flag="system-cgroups"),
    "evictionSoft": _Key(
        _Texts,
        _by_signal(parse_threshold),
        "soft_signals",
        "eviction-soft",
        lambda t: pairs(t, "<"),
    ),
    "evictionSoftGracePeriod": _Key(
        _Texts, _by_signal(_grace_period), "grace_signals", "eviction-soft-grace-period", pairs
    ),
    "evictionMinimumReclaim": _Key(
        _Texts, _by_signal(_minimum_reclaim), flag="eviction-minimum-reclaim", parse_flag=pairs
    ),
    "evictionPressureTransitionPeriod": _Key(
        str, parse_duration, flag="eviction-pressure-transition-period"
    ),
    "evictionMaxPodGracePeriod": _Key(
        _Int32, flag="eviction-max-pod-grace-period", parse_flag=_signed
    ),
    "imageGCLowThresholdPercent": _Key(
        _Percent, int, "image_gc_low", "image-gc-low-threshold", _signed
    ),
    "imageGCHighThresholdPercent": _Key(
        _Percent, int, "image_gc_high", "image-gc-high-threshold", _signed
    ),
    "qosReserved": _Key(_Texts, _qos_reserved, flag="qos-reserved", parse_flag=pairs),
    "cpuCFSQuota": _Key(bool, flag="cpu-cfs-quota", parse_flag=_bool),
    "cpuCFSQuotaPeriod": _Key(str, parse_duration, "cfs_period", "cpu-cfs-quota-period"),
    "cpuManagerReconcilePeriod": _Key(str, parse_duration, flag="cpu-manager-reconcile-period"),
    "memoryThrottlingFactor": _Key(Annotated[float, Meta(gt=0, le=1)], field="throttling_factor"),
    "memoryReservationPolicy": _Key(str, field="memory_reservation_policy"),
    "memorySwap": _Key(_Swap, lambda swap: swap.swap_behavior or "", "swap_behavior"),
    "failSwapOn": _Key(bool, bool, "fail_swap_on", "fail-swap-on", _bool),
    "failCgroupV1": _Key(bool, bool, "fail_cgroup_v1", "fail-cgroupv1", _bool),
    "singleProcessOOMKill": _Key(bool, field="single_process_oom_kill"),
    "oomScoreAdj": _Key(
        Annotated[int, Meta(ge=-1000, le=1000)], flag="oom-score-adj", parse_flag=_signed
    ),
    "podPidsLimit": _Key(int, flag="pod-max-pids", parse_flag=_signed),
}
_DECODED = dict.fromkeys(
    ("imageGCLowThresholdPercent", "imageGCHighThresholdPercent", "oomScoreAdj"), _Int32
) | {"memoryThrottlingFactor": float, "memorySwap": dict}
"""The types that the file must have, where a key's range is checked only after merging."""


def proposed_settings(settings: Settings) -> Proposed:
    """Parse each key alone, so that one fault does not hide the next."""
    values = {key: value for key, value in settings.values.items() if key != SERVED}
    with located(settings.name):
        parse_kubelet_config(dict.fromkeys(values) | {"kind": KIND})  # refuses a misspelt key
    given = settings.flags.others
    refused: dict[str, str] = {}
    fields: dict[str, Any] = {}
    for key in dict.fromkeys((*KEYS, *_KEYS)):
        try:
            _check_decodes(key, settings.file)
            fields |= _checked(key, values, given, refused)
        except InputError as error:
            refused[key] = str(error)
    kept = {key: values[key] for key in KEYS if key in values and key not in refused}
    quantities = (
        text_of(quantity)
        for reservation in kept.get("reservedMemory") or ()
        for quantity in (reservation.get("limits") or {}).values()
    )
    # To merge drop-ins, the kubelet writes its settings out and reads them again.
    is_rewritten, enforce = settings.patched is not None, "enforceNodeAllocatable"
    is_set_later = enforce in (settings.patched or ()) or _KEYS[enforce].flag in given
    is_respelt = is_rewritten and "reservedMemory" not in settings.flags.values
    is_integer = _is_whole if is_respelt else is_held_as_integer
    startup = StartupSettings(
        **fields,
        is_enforcement_omitted=is_rewritten and values.get(enforce) == [] and not is_set_later,
        option_maps=frozenset(k for k in kept if k.endswith("Options") and kept[k] is not None),
        unconvertible_memory=tuple(text for text in quantities if not is_integer(text)),
        flags=settings.flags.names,
        flag_gates=settings.flags.values.get("featureGates", {}),
    )
    read = {key.flag for key in _KEYS.values()}
    unread = (
        *sorted(map(str, values.keys() - {"kind", *KEYS, *_KEYS})),
        *(f"--{flag}" for flag in given if flag not in read),
    )
    return Proposed(parse_kubelet_config(kept | {"kind": KIND}), startup, refused, unread)


def is_as_served(settings: Settings, key: str) -> bool:
    """Tell whether the value is from /configz, which does not tell a default from a choice."""
    is_set_later = key in (settings.patched or ()) or _KEYS[key].flag in settings.flags.others
    return SERVED in settings.file and key in settings.file and not is_set_later


def _is_whole(quantity: str) -> bool:
    return parse_quantity(quantity).denominator == 1


def _check_decodes(key: str, file: Mapping[str, Any]) -> None:
    """The kubelet must decode its file, even a value that a drop-in or a flag then replaces."""
    if key in file and (spec := _KEYS.get(key)):
        with located(key):
            value = None if file[key] is None else _typed(file[key], _DECODED.get(key, spec.type))
            if spec.parse is parse_duration and (value is not None or key != "cpuCFSQuotaPeriod"):
                parse_duration(value or "")  # only that period may be null


def _checked(
    key: str,
    values: Mapping[str, Any],
    flags: Mapping[str, Sequence[str]],
    refused: Mapping[str, str],
) -> dict[str, Any]:
    """Check one key, and return what it sets in StartupSettings."""
    if key in KEYS and key in values:
        alone = {"kind": KIND, key: values.get(key)}
        if key == "topologyManagerPolicyOptions" and "topologyManagerPolicy" not in refused:
            alone["topologyManagerPolicy"] = values.get("topologyManagerPolicy")
        parse_kubelet_config(alone)
    if not (spec := _KEYS.get(key)):
        return {}
    place, value = key, values.get(key)
    if spec.flag in flags:
        with located(place := f"--{spec.flag}"):
            value = spec.parse_flag(flags[spec.flag])
    if value is None:
        return {}
    with located(place):
        parsed = spec.parse(_typed(value, spec.type))
    return {spec.field: parsed} if spec.field else {}


def _typed(value: object, wanted: Any) -> Any:
    """Convert without leniency: the kubelet takes no 5 for "5", and no "true" for true."""
    try:
        return msgspec.convert(value, wanted)
    except msgspec.ValidationError as error:
        cause = str(error).replace("`", "").replace(" | null", "").partition(" - at ")[0]
    if cause.startswith("Expected str, got") and cause.endswith(("int", "float", "bool")):
        items = value.items() if isinstance(value, dict) else [("", value)]
        bare = (f"{k}: {text_of(v)}" for k, v in items if isinstance(v, int | float))
        if listed := ", ".join(bare).removeprefix(": "):
            raise InputError(f"{listed} lacks quotes")
    if cause.startswith("Invalid enum"):
        raise InputError(f"{quoted(value)} is not a value that the kubelet knows")
    raise InputError(f"{cause[0].lower()}{cause[1:200]}: {quoted(value)}")
