"""`numawise audit`: is what nodes report true?"""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from numawise.cli.options.cluster import (
    AgentNamespaceOption,
    ClusterArgument,
    ClusterSource,
    ContextOption,
    KubeconfigOption,
)
from numawise.cli.options.findings import FailOnOption, PoolLabelOption, SilenceOption, seconds
from numawise.cli.views.findings import report_findings
from numawise.cli.views.output import Exit, Format, OutputOption, note, warn, warned
from numawise.cli.views.progress import progress
from numawise.cli.views.unknown import collect_advice
from numawise.model.errors import InputError, located
from numawise.model.finding import Finding, Severity

if TYPE_CHECKING:
    from numawise.audit.store import AuditStore


def audit(
    sources: ClusterArgument = None,
    output: OutputOption = Format.TABLE,
    fail_on: FailOnOption = Severity.WARNING,
    silence: SilenceOption = None,
    pool_label: PoolLabelOption = None,
    grace: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            callback=seconds,
            help="On the live cluster, keep only the warnings and errors that last this long.",
        ),
    ] = 10,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    agent_namespace: AgentNamespaceOption = None,
    host: Annotated[
        bool,
        typer.Option(
            "--host",
            help="Audit one node from its own files. The first argument is then its root, as a"
            " folder or tar archive. [default: /]",
        ),
    ] = False,
    live: Annotated[
        bool,
        typer.Option("--live", help="With --host, read its Pods and reports from the cluster."),
    ] = False,
    node_name: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --host, the name of its Node.")
    ] = None,
    kubelet_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="With --host, the kubelet's --root-dir. [default: the running kubelet's]",
        ),
    ] = None,
) -> None:
    """Check node reports against Nodes, Pods and each other.

    Changes nothing. Exits with 1 if a finding reaches --fail-on, or no node has a report.
    """
    if host:
        from numawise.cli.commands.host_audit import HostSources, audit_host

        live = live or bool(kubeconfig or context)
        where = HostSources(sources or (), node_name, kubelet_dir, live, kubeconfig, context)
        audit_host(where, silence or (), output, fail_on)
        return
    if live or node_name or kubelet_dir:
        raise InputError("--live, --node-name and --kubelet-dir need --host")

    from numawise.audit.rules import RULES, confirmed
    from numawise.audit.silence import Silences
    from numawise.audit.store import AuditStore
    from numawise.formats.objects.audit import add_objects

    with located("--silence"):
        silences = Silences.parse(silence or (), RULES)
    source = ClusterSource(sources, kubeconfig, context, agent_namespace)

    def look() -> tuple["AuditStore", list[str]]:
        store = AuditStore(silences, pool_label or ())
        store.has_nodes = store.has_pods = not sources
        return store, add_objects(store, source.objects("AUDIT"))

    store, warnings = look()
    warn(warnings)
    has_claims = bool(store.claims.nodes())
    if not (store.reported() or store.unreported() or has_claims):
        raise source.empty()
    warn(store.gaps())
    with progress("Auditing"):
        findings, silenced, unknown = store.audit()
    audited, ending = len(store.reported()), ""
    if not audited:
        advice = collect_advice(next(iter(store.unreported()), "NODE"), "`numawise audit FILE`")
        what = "Only claims were" if has_claims else "Nothing was"
        ending = f"{what} audited, as no node has a report. Install the agent, or {advice}."
    del store  # so that a second look does not double the memory

    def look_again() -> list[Finding]:
        nonlocal unknown
        note(f"looking again in {grace:g} s, in case a report is only behind")
        time.sleep(grace)
        again, _, unknown = look()[0].audit()
        return again

    if not sources and grace:
        findings = confirmed(findings, look_again)
    if silenced:
        note(f"silenced findings: {silenced}")
    more = {"audited": audited, "silenced": silenced, "unknown": unknown, "warnings": warned}
    report_findings(findings, output, fail_on, more, ending)
    if not audited:
        raise typer.Exit(Exit.REFUSED)
