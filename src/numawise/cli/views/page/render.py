"""Renders one HTML file, which may run its own script and styles and load nothing."""

import base64
import hashlib
import shlex
from collections import Counter
from importlib.resources import files

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from numawise.audit.store import AuditStore
from numawise.cli.views.caveats import pod_caveats
from numawise.cli.views.output import printable
from numawise.cli.views.page import charts
from numawise.cli.views.page.claimed import dra_devices
from numawise.cli.views.page.fleet import FleetMap, fleet_map
from numawise.cli.views.simulation_rows import percent, simulation_rows
from numawise.cluster.gangs import cluster_gangs
from numawise.cluster.view import node_views
from numawise.model.cluster import Cluster
from numawise.model.errors import first_few
from numawise.model.finding import Finding, Severity
from numawise.model.pod import Pod
from numawise.model.resources import CPU, PODS, describe_amount
from numawise.planning.backlog import backlog
from numawise.planning.ranking import waiting
from numawise.simulation.results import Simulation

MAX_ROWS = 200
"""The most rows shown for each rule's findings, and for waiting pods until a search finds more."""
_SCRIPTS = ("common.js", "map.js", "claimed.js", "node.js", "waiting.js", "view.js")


def render(
    audited: tuple[Cluster, AuditStore] | None, simulation: Simulation | None, made: str
) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {
        "n": "{:,}".format,
        "percent": percent,
        "requests": _requests,
        "caveats": lambda outcomes: {text: 0 for one in outcomes for text in pod_caveats(one.pod)},
        "first_few": first_few,
        "quote": shlex.quote,
        "tally": lambda values: Counter(values).most_common(),
    }
    style, script = _asset("page.css"), Markup("").join(map(_asset, _SCRIPTS))
    return environment.get_template("page.html").render(
        made=made,
        max_rows=MAX_ROWS,
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)};"
        " base-uri 'none'; form-action 'none'",
        cluster=audited and _cluster(*audited),
        simulation=simulation and _simulation(simulation),
    )


def _asset(name: str) -> Markup:
    return Markup((files(__package__) / "templates" / name).read_text(encoding="utf-8"))


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _requests(pod: Pod) -> str:
    asked = ((name, n) for name, n in pod.shape.requests.items() if n and name != PODS)
    return ", ".join(f"{name} {describe_amount(name, n)}" for name, n in asked) or "nothing"


def _cluster(cluster: Cluster, store: AuditStore) -> dict[str, object]:
    views, pods = node_views(cluster), waiting(cluster.pods)
    groups = backlog(views, pods, cluster_gangs(cluster))
    findings = sorted(
        store.audit(views).findings, key=lambda one: -list(Severity).index(one.severity)
    )
    outcomes = [one for group in groups for one in group.outcomes]
    with_dra = (view.node.name for view in views if view.dra)
    devices = {
        name: dra_devices(store.node_data(name)) for name in {*with_dra, *store.claims.nodes()}
    }
    fleet = fleet_map(cluster, views, findings, outcomes, devices)
    rules: dict[tuple[Severity, str], list[Finding]] = {}
    for finding in findings:
        rules.setdefault((finding.severity, finding.rule), []).append(finding)
    return {
        # No "<" is left to end the script element that holds it.
        "data": Markup(msgspec.json.encode(fleet).decode().replace("<", "\\u003c")),
        "nodes": len(views),
        "unknown": sum(view.unknown is not None for view in views),
        "closed": {tile.name: tile.closed for tile in fleet.nodes if tile.closed},
        "totals": [_total(fleet, name) for name in fleet.resources],
        "waiting": len(pods),
        "stuck": sum(len(group.outcomes) for group in groups if group.outcomes[0].node is None),
        "groups": groups,
        "findings": len(findings),
        "errors": sum(finding.severity is Severity.ERROR for finding in findings),
        "rules": rules,
        "gaps": list(store.gaps()),
        "warnings": list(dict.fromkeys(cluster.warnings)),
    }


def _total(fleet: FleetMap, name: str) -> dict[str, object]:
    def text(amount: int) -> str:
        return f"{round(amount / 1000):,}" if name == CPU else describe_amount(name, amount)

    totals = [(tile, tile.totals[name]) for tile in fleet.nodes if name in tile.totals]
    requested, size = sum(one.requested for _, one in totals), sum(one.size for _, one in totals)
    idle = sum(one.left for tile, one in totals if tile.closed)
    return {
        "name": name,
        "share": requested / max(size, 1),
        "text": f"{text(requested)} of {text(size)}",
        "closed": idle and text(idle),
        "unhealthy": sum(one.unhealthy for _, one in totals),
    }


def _simulation(simulation: Simulation) -> dict[str, object]:
    ran = [result for result in simulation.variants if not result.error]
    return {
        "answer": simulation,
        "ran": ran,
        "rows": list(simulation_rows(ran)),
        "bars": list(charts.bar_charts(ran)) if ran else [],
        "lines": list(charts.line_charts(simulation, ran)) if ran else [],
        "width": charts.WIDTH,
        "height": charts.HEIGHT,
    }
