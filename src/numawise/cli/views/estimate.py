"""What a cluster would offer to batch pods, and how far that can be trusted."""

import shutil
import textwrap
from collections.abc import Callable, Iterator, Sequence

from numawise.cli.views.headroom import Json, draw_terms, pair, terms_json
from numawise.cli.views.output import print_table, printable, warned
from numawise.colocation.forecast import Exclusive, Forecast
from numawise.colocation.needs import DEFAULT_MEMORY, DEFAULT_MILLICPU
from numawise.model.errors import counted, first_few
from numawise.model.pod import Pod
from numawise.model.resources import Resources, describe_bytes
from numawise.model.usage import Moment

WorkloadOf = Callable[[Pod], tuple[str, str]]

_NODES_SHOWN, _WORKLOADS_SHOWN = 10, 5
_KEYS = "millicpu", "memory"


def estimate_json(
    found: Sequence[Forecast],
    moments: Sequence[Moment],
    workload_of: WorkloadOf,
    gone: Sequence[str],
    early: Sequence[str],
) -> Json:
    total = _sums(found)
    return {
        "nodes": [
            {"name": one.node.name, **_sums([one]), **terms_json(one.typical)}
            | {"assumed": one.assumed, "unknown": one.unknown or None}
            for one in found
        ],
        "total": total["offer"] | total,
        "workloads": _workloads(found, workload_of),
        "moments": [moment.at or None for moment in moments],
        "setAside": {"gonePods": len(gone), "recreatedPods": len(early)},
        "notes": [*_about_usage(found, moments, gone, early), *_about_nodes(found)],
        "warnings": list(warned),
    }


def _sums(found: Sequence[Forecast]) -> Json:
    measured = [one for one in found if one.used]
    whole = pair(Resources.total(one.capacity for one in measured))

    def shares(used: Iterator[Resources | None]) -> dict[str, float] | None:
        amounts = pair(Resources.total(filter(None, used)))
        return {k: round(amounts[k] / (whole[k] or 1), 4) for k in _KEYS} if measured else None

    return {
        "offer": pair(Resources.total(one.typical.total for one in found)),
        "lowest": pair(Resources.total(one.lowest for one in found)),
        "capacity": pair(Resources.total(one.capacity for one in found)),
        "utilisation": {
            "now": shares(one.used for one in measured),
            "then": shares(one.used_then for one in measured),
        },
        "exclusive": _exclusive([held for one in found for held in one.exclusive]),
        "pods": sum(one.pods for one in found),
        "podsWithoutUsage": sum(len(one.unmeasured) for one in found),
    }


def _exclusive(held: Sequence[Exclusive]) -> Json:
    return {
        "millicpu": sum(one.millicpu for one in held),
        "idleMillicpu": sum(one.idle or 0 for one in held),
        "unmeasuredMillicpu": sum(one.millicpu for one in held if one.idle is None),
    }


def _workloads(found: Sequence[Forecast], workload_of: WorkloadOf) -> list[Json]:
    grouped: dict[tuple[str, str, str], list[Exclusive]] = {}
    for held in (held for one in found for held in one.exclusive):
        kind, name = workload_of(held.pod)
        grouped.setdefault((held.pod.namespace, name, kind), []).append(held)
    rows = [
        {"kind": kind, "namespace": namespace, "name": name, "pods": len(held), **_exclusive(held)}
        for (namespace, name, kind), held in sorted(grouped.items())
    ]
    return sorted(rows, key=lambda row: (-row["idleMillicpu"], -row["millicpu"]))


def _about_usage(
    found: Sequence[Forecast], moments: Sequence[Moment], gone: Sequence[str], early: Sequence[str]
) -> Iterator[str]:
    times = [moment.at for moment in moments if moment.at]
    if not moments:
        yield (
            "There is no usage data, so this shows only what nobody requests. Give --prometheus, or"
            " add the output of `kubectl get podmetrics,nodemetrics -A -o json` to the files."
        )
    elif len(moments) == 1:
        yield (
            f"This is one sample{f' ({times[0]})' if times else ''}, which shows little: it misses"
            " peaks, nights and weekends. Give several PodMetrics files, or --prometheus."
        )
    else:
        span = f", from {times[0]} to {times[-1]}" if times else ""
        yield (
            f"Each node is worked out at {len(moments):,} moments{span}. Its offer is the median"
            " (the lower of two), and the fleet's figures are sums over nodes. Peaks between the"
            " moments are missed."
        )
    if unmeasured := [name for one in found for name in one.unmeasured]:
        when = " at some moment" * (len(moments) > 1)
        yield (
            f"Pods that lack usage data{when} count at their requests, or at"
            f" {counted(DEFAULT_MILLICPU // 1000, 'CPU')} and {describe_bytes(DEFAULT_MEMORY)}"
            f" without any: {len(unmeasured):,} of {sum(one.pods for one in found):,}"
            f" ({first_few(unmeasured)})."
        )
    left_out = [one.node.name for one in found if not one.used]
    if 0 < len(left_out) < len(found):
        yield (
            f"The fleet's utilisation covers only {len(found) - len(left_out):,} of"
            f" {len(found):,} nodes. It leaves out those without usage data"
            f" ({first_few(left_out)})."
        )
    for names, what in (
        (gone, "that are gone, or not on the nodes given,"),
        (early, "from before they were created"),
    ):
        if names:
            yield (
                f"Usage of pods {what} is set aside, and counts only within a node's own total:"
                f" {counted(len(names), 'pod')} ({first_few(names)})."
            )
    if moments:
        yield (
            "The agent sees more than these means do: bursts of half a second, waiting for a CPU,"
            " and the kernel's own memory. It may offer less."
        )


def _about_nodes(found: Sequence[Forecast]) -> Iterator[str]:
    names: dict[str, list[str]] = {}
    for one in found:
        node = one.node
        texts = [f"Assumed: {text}" for text in one.assumed]
        if not one.has_totals:
            texts.append(
                "Assumed: use outside pods is what the kubelet reserves, as the node's own usage"
                " (NodeMetrics) is missing"
            )
        if one.unknown:
            texts.append(f"Unknown, and counted as 0: {one.unknown}")
        elif node.cordoned or not node.ready or any(t.effect[:2] == "No" for t in node.taints):
            texts.append("Counted, although cordoned, tainted or not ready")
        for text in texts:
            names.setdefault(text, []).append(node.name)
    for text, nodes in names.items():
        every = len(nodes) == len(found) > 1
        yield f"{text} ({'all nodes' if every else first_few(nodes)})."
    if refused := [name for one in found for name in one.refused]:
        yield (
            f"The agent could not place {counted(len(refused), 'pod')}, counted here on the shared"
            f" CPUs ({first_few(refused)})."
        )


def _cpus(millicpu: int) -> str:
    return f"{millicpu / 1000:,.1f}".removesuffix(".0")


def _amount(key: str, amounts: Json) -> str:
    return describe_bytes(amounts[key]) if key == "memory" else _cpus(amounts[key])


def in_words(amounts: Json) -> str:
    cpus = counted(amounts["millicpu"] // 1000, "CPU")
    return f"{cpus} and {describe_bytes(amounts['memory'])} of memory"


def _share(key: str, shares: Json | None) -> str:
    return f"{shares[key]:.0%}" if shares else "unknown"


def _idle(held: Json) -> str:
    is_unknown = held["millicpu"] == held["unmeasuredMillicpu"] > 0
    return "unknown" if is_unknown else _cpus(held["idleMillicpu"])


def draw_estimate(answer: Json) -> None:
    nodes, total = answer["nodes"], answer["total"]
    who = printable(nodes[0]["name"]) if len(nodes) == 1 else counted(len(nodes), "node")
    print(f"Once managed, {who} would offer batch pods {in_words(total)}.\n")
    print_table(
        ["", "CAPACITY", "OFFER", "LOWEST", "USED NOW", "WITH THE OFFER IN USE"],
        [
            [title, *(_amount(key, total[part]) for part in ("capacity", "offer", "lowest"))]
            + [_share(key, shares) for shares in total["utilisation"].values()]
            for title, key in zip(("CPUs", "Memory"), _KEYS, strict=True)
        ],
    )
    if len(nodes) > 1:
        print()
        _draw_nodes(nodes)
    elif not nodes[0]["unknown"]:
        print()
        draw_terms(nodes[0])
    if answer["workloads"]:
        print()
        _draw_exclusive(total["exclusive"], answer["workloads"])
    print()
    width = min(shutil.get_terminal_size((100, 0)).columns, 100)
    for text in answer["notes"]:
        lines = textwrap.wrap(
            printable(text), max(width - 2, 40), break_on_hyphens=False, break_long_words=False
        )
        print("- " + "\n  ".join(lines))


def _draw_nodes(nodes: list[Json]) -> None:
    ranked = sorted(
        nodes, key=lambda n: (-n["offer"]["millicpu"], -n["offer"]["memory"], n["name"])
    )
    print_table(
        ["NODE", "CPUS", "LOWEST", "MEMORY", "LOWEST", "CPU NOW", "THEN", "IDLE EXCLUSIVE"],
        (
            [node["name"]]
            + [_amount(key, node[part]) for key in _KEYS for part in ("offer", "lowest")]
            + [_share("millicpu", shares) for shares in node["utilisation"].values()]
            + [_idle(node["exclusive"])]
            for node in ranked[:_NODES_SHOWN]
        ),
    )
    if rest := ranked[_NODES_SHOWN:]:
        without = sum(not node["offer"]["millicpu"] for node in rest)
        idle = f", of which {without:,} would offer no CPU" * bool(without)
        print(f"and {len(rest):,} more{idle}; -o json lists them all")


def _draw_exclusive(held: Json, workloads: list[Json]) -> None:
    unmeasured = held["unmeasuredMillicpu"]
    print(
        f"Exclusive CPUs are never lent. Held: {_cpus(held['millicpu'])}. Idle: {_idle(held)}."
        + f" Not measured: {_cpus(unmeasured)}." * (0 < unmeasured < held["millicpu"])
    )
    print_table(
        ["WORKLOAD", "KIND", "PODS", "EXCLUSIVE", "IDLE"],
        (
            [
                f"{one['namespace']}/{one['name']}",
                one["kind"],
                f"{one['pods']:,}",
                _cpus(one["millicpu"]),
                _idle(one),
            ]
            for one in workloads[:_WORKLOADS_SHOWN]
        ),
    )
    if rest := len(workloads[_WORKLOADS_SHOWN:]):
        print(f"and {rest:,} more")
