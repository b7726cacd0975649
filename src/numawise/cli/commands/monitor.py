"""`numawise monitor`: the audit as a service."""

from typing import Annotated

import typer

from numawise.cli.options.cluster import AgentNamespaceOption, ContextOption, KubeconfigOption
from numawise.cli.options.findings import PoolLabelOption, SilenceOption, seconds
from numawise.cli.options.services import (
    ListenOption,
)
from numawise.model.errors import located


def monitor(
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    listen: ListenOption = "127.0.0.1:9447",
    grace: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", callback=seconds, help="How long a fault lasts before it is raised."
        ),
    ] = 30,
    latency_timeout: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", callback=seconds, help="How long a pod may take to reach a report."
        ),
    ] = 300,
    per_pod_latency: Annotated[
        bool,
        typer.Option(
            "--per-pod-latency",
            help="Export cnr_report_latency as a gauge with Katalyst's labels, not a histogram.",
        ),
    ] = False,
    events: Annotated[bool, typer.Option(help="Record findings as events on their Nodes.")] = True,
    silence: SilenceOption = None,
    pool_label: PoolLabelOption = None,
    agent_namespace: AgentNamespaceOption = None,
) -> None:
    """Audit each node whenever it changes, and export the findings to Prometheus."""
    from numawise.audit.rules import RULES
    from numawise.audit.silence import Silences
    from numawise.audit.store import AuditStore
    from numawise.formats.objects.kinds import AGENT_NAMESPACE
    from numawise.monitor.service import Settings, run_monitor
    from numawise.service import parse_listen, run_service

    with located("--listen"):
        parse_listen(listen)
    with located("--silence"):
        store = AuditStore(Silences.parse(silence or (), RULES), pool_label or ())
    settings = Settings(
        kubeconfig=kubeconfig,
        context=context,
        listen=listen,
        grace=grace,
        latency_timeout=latency_timeout,
        per_pod_latency=per_pod_latency,
        events=events,
        agent_namespace=agent_namespace or AGENT_NAMESPACE,
    )
    run_service("monitor", lambda: run_monitor(store, settings))
