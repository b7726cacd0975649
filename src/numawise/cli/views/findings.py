"""Findings as the commands print them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import typer
from msgspec.structs import replace

from numawise.cli.views.output import Exit, Format, printable, say, show
from numawise.model.errors import counted
from numawise.model.finding import Finding, Severity


def report_findings(
    findings: Sequence[Finding],
    output: Format,
    fail_on: Severity,
    more: Mapping[str, object],
    ending: str = "",
) -> None:
    """Print the findings, with `more` in JSON, and exit with 1 if one reaches `fail_on`.

    `ending` takes the place of the line that counts them.
    """
    show(output, {"findings": findings, **more}, lambda: _draw(findings, ending))
    if any(finding.severity.reaches(fail_on) for finding in findings):
        raise typer.Exit(Exit.REFUSED)


def _alike(findings: Sequence[Finding]) -> Iterable[tuple[Finding, list[str]]]:
    """Pair findings with their nodes. Info that is the same on several nodes is given once."""
    groups: dict[object, tuple[Finding, list[str]]] = {}
    for number, one in enumerate(findings):
        key = replace(one, node="") if one.severity is Severity.INFO else number
        groups.setdefault(key, (one, []))[1].append(one.node)
    return groups.values()


def _draw(findings: Sequence[Finding], ending: str) -> None:
    for finding, nodes in _alike(findings):
        zone = "" if finding.zone is None else f"NUMA {finding.zone}"
        node = f"{len(nodes):,} nodes" if nodes[1:] else finding.node
        where = ", ".join(filter(None, (node, zone)))
        lines = {
            "nodes": ", ".join(nodes) if nodes[1:] else "",
            "pods": ", ".join(finding.pods),
            "expected": finding.expected,
            "seen": finding.seen,
            "remedy": finding.remedy,
        }
        say(f"{finding.severity}: {finding.rule}" + (f" on {where}" if where else ""))
        print(*(printable(f"  {k + ':':10}{v}") for k, v in lines.items() if v), "", sep="\n")
    counts = Counter(finding.severity for finding in findings)
    parts = [
        f"{counts[one]:,} {one}" if one is Severity.INFO else counted(counts[one], one)
        for one in reversed(Severity)
        if counts[one]
    ]
    print(printable(ending) or f"Findings: {', '.join(parts) or 'none'}")
