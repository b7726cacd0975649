"""`numawise scheduler`: the extender beside a stock kube-scheduler."""

from typing import Annotated

import typer

from numawise.cli.options.cluster import AgentNamespaceOption, ContextOption, KubeconfigOption
from numawise.cli.options.scoring import ShapeOption, StrategyOption, WeightsOption, scoring_of
from numawise.model.errors import InputError, located
from numawise.placement.index.strategy import DEFAULT_STRATEGY


def scheduler(
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    listen: Annotated[
        str,
        typer.Option(
            metavar="HOST:PORT",
            help="For kube-scheduler's calls. Beyond loopback it needs mutual TLS.",
        ),
    ] = "127.0.0.1:8888",
    strategy: StrategyOption = DEFAULT_STRATEGY,
    weights: WeightsOption = None,
    shape: ShapeOption = None,
    shadow: Annotated[
        bool,
        typer.Option(
            "--shadow", help="Bind nothing; count other schedulers' bindings that will fail."
        ),
    ] = False,
    identity: Annotated[
        str | None,
        typer.Option(
            metavar="HOSTNAME",
            help="The host name of the kube-scheduler beside it. [default: our own]",
        ),
    ] = None,
    agent_namespace: AgentNamespaceOption = None,
    status_listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="Also serve health and metrics here, in plain HTTP."
        ),
    ] = None,
    volcano_listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="Also serve Volcano's verbs alone here, in plain HTTP."
        ),
    ] = None,
    tls_cert: Annotated[
        str | None, typer.Option(metavar="FILE", help="The certificate for --listen.")
    ] = None,
    tls_key: Annotated[
        str | None, typer.Option(metavar="FILE", help="The key of --tls-cert.")
    ] = None,
    client_ca: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="The authority that signed kube-scheduler's certificate."
        ),
    ] = None,
    placeholders: Annotated[
        int,
        typer.Option(
            metavar="COUNT",
            min=0,
            help="Keep up to so many pods that ask an autoscaler for a node.",
        ),
    ] = 0,
    placeholder_after: Annotated[
        int,
        typer.Option(
            metavar="SECONDS", min=0, help="How long a pod waits before it gets a placeholder."
        ),
    ] = 30,
    placeholder_image: Annotated[
        str, typer.Option(metavar="IMAGE", help="numawise's own image, for placeholders.")
    ] = "numawise",
    choose_devices: Annotated[
        bool,
        typer.Option("--choose-devices", help="Allocate DRA claims, beside their pods' CPUs."),
    ] = False,
    webhook_listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="Also serve the webhook that opts pods in here, in HTTPS."
        ),
    ] = None,
    webhook_cert: Annotated[
        str | None, typer.Option(metavar="FILE", help="The webhook's certificate.")
    ] = None,
    webhook_key: Annotated[
        str | None, typer.Option(metavar="FILE", help="The key of --webhook-cert.")
    ] = None,
    webhook_all_pods: Annotated[
        bool, typer.Option("--webhook-all-pods", help="Also opt in pods that pin nothing.")
    ] = False,
    gpu_slots: Annotated[
        bool,
        typer.Option("--gpu-slots", help="The webhook also adds a slot for each claimed GPU."),
    ] = False,
) -> None:
    """Run the extender that binds pods only where their kubelet will admit them."""
    import socket

    from numawise.formats.objects.kinds import AGENT_NAMESPACE
    from numawise.scheduler.placeholders import PlaceholderSettings
    from numawise.scheduler.run import run_scheduler
    from numawise.scheduler.service import Settings
    from numawise.scheduler.webhook import WebhookSettings
    from numawise.service import is_loopback, mutual_tls, parse_listen, run_service, server_tls

    addresses = {
        "--listen": listen,
        "--status-listen": status_listen,
        "--volcano-listen": volcano_listen,
        "--webhook-listen": webhook_listen,
    }
    for flag, address in addresses.items():
        if address:
            with located(flag):
                parse_listen(address)
    tls = None
    if tls_cert and tls_key and client_ca:
        tls = mutual_tls(tls_cert, tls_key, client_ca)
    elif tls_cert or tls_key or client_ca:
        raise InputError("--tls-cert, --tls-key and --client-ca go together")
    if not is_loopback(parse_listen(listen)[0]) and tls is None:
        raise InputError(
            f"--listen {listen}: whoever reaches the extender can bind any pod, so it listens only"
            " on loopback unless given --tls-cert, --tls-key and --client-ca"
        )
    if placeholders and shadow:
        raise InputError("--placeholders creates pods, and --shadow writes nothing: drop one")
    if choose_devices and shadow:
        raise InputError("--choose-devices writes claims, and --shadow writes nothing: drop one")
    namespace = agent_namespace or AGENT_NAMESPACE
    webhook = None
    if webhook_listen and shadow:
        raise InputError("--webhook-listen takes pods, and --shadow binds nothing: drop one")
    if webhook_listen and webhook_cert and webhook_key:
        identified = server_tls(webhook_cert, webhook_key)
        webhook = WebhookSettings(
            webhook_listen, identified, namespace, webhook_all_pods, gpu_slots
        )
    elif webhook_listen or webhook_cert or webhook_key or webhook_all_pods or gpu_slots:
        raise InputError("the webhook needs --webhook-listen, --webhook-cert and --webhook-key")
    asking = PlaceholderSettings(placeholders, placeholder_after, placeholder_image, namespace)
    settings = Settings(
        kubeconfig=kubeconfig,
        context=context,
        listen=listen,
        status_listen=status_listen,
        volcano_listen=volcano_listen,
        tls=tls,
        strategy=scoring_of(strategy, weights, shape),
        shadow=shadow,
        identity=identity or socket.gethostname(),
        agent_namespace=namespace,
        placeholders=asking if placeholders else None,
        choose_devices=choose_devices,
    )
    run_service("scheduler", lambda: run_scheduler(settings, webhook))
