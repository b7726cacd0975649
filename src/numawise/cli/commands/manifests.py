"""`numawise manifests`: what do I apply?"""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from numawise.cli.options.services import checked_namespace
from numawise.cli.views.output import warn
from numawise.model.errors import InputError, quoted

manifests = typer.Typer(help="Print what to apply, as YAML. Changes nothing.", no_args_is_help=True)

_URL = r"https?://(?P<host>\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(:(?P<port>[0-9]{1,5}))?(/[^\s?#]*)?"


@manifests.command()
def crds() -> None:
    """The definitions of NodeTopology and DefragPlan."""
    from numawise.formats.objects.plans import plan_definition
    from numawise.formats.reports.node_topology_schema import custom_resource_definition

    _print([custom_resource_definition(), plan_definition()])


@manifests.command()
def rbac(
    namespace: Annotated[
        str,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NAME",
            callback=checked_namespace,
            help="For the accounts and the agents' Leases.",
        ),
    ] = "numawise",
    placeholders: Annotated[
        bool, typer.Option("--placeholders", help="Also what `scheduler --placeholders` needs.")
    ] = False,
    choose_devices: Annotated[
        bool,
        typer.Option(
            "--choose-devices", help="Also what `scheduler --choose-devices` and --gpu-slots need."
        ),
    ] = False,
) -> None:
    """The namespace, the service accounts and their roles."""
    from numawise.kube.rbac import access_objects, device_objects, placeholder_objects

    objects = access_objects(namespace) + placeholder_objects(namespace) * placeholders
    _print(objects + device_objects(namespace) * choose_devices)


@manifests.command()
def scheduler_config(
    url: Annotated[
        str, typer.Option("--url", metavar="URL", help="Where `numawise scheduler` listens.")
    ],
    kubeconfig: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="kube-scheduler's kubeconfig. Leave it out in a pod."),
    ] = None,
    tls_ca: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The authority that signed the extender's certificate."),
    ] = None,
    tls_cert: Annotated[
        str | None, typer.Option(metavar="FILE", help="kube-scheduler's client certificate.")
    ] = None,
    tls_key: Annotated[
        str | None, typer.Option(metavar="FILE", help="That certificate's key.")
    ] = None,
) -> None:
    """A file for kube-scheduler's --config. Paths are as kube-scheduler will see them."""
    from numawise.kube import scheduler_config as config
    from numawise.service import is_loopback

    match = re.fullmatch(_URL, url)
    if not match or int(match["port"] or 0) > 65535:
        raise InputError(f"--url: {quoted(url)} is not a URL such as http://127.0.0.1:8888")
    files = {"caFile": tls_ca, "certFile": tls_cert, "keyFile": tls_key}
    tls = {key: _anchored(path) for key, path in files.items() if path}
    secure = url.startswith("https")
    if tls and not secure:
        raise InputError("--tls-ca, --tls-cert and --tls-key need an https URL")
    if bool(tls_cert) != bool(tls_key):
        raise InputError("--tls-cert and --tls-key go together")
    if secure and not tls_cert:
        warn(["over https the extender wants a client certificate: give --tls-cert and --tls-key"])
    if not secure and not is_loopback(match["host"].strip("[]")):
        warn(["beyond loopback the extender serves only https, and wants a client certificate"])
    _print([config.scheduler_config(url.rstrip("/"), kubeconfig and _anchored(kubeconfig), tls)])


@manifests.command()
def alerts(
    operator: Annotated[
        bool, typer.Option("--operator", help="As a PrometheusRule, for the Prometheus Operator.")
    ] = False,
) -> None:
    """Prometheus alert rules for `numawise monitor`."""
    from numawise.monitor.views import alert_groups, prometheus_rule

    _print([prometheus_rule() if operator else alert_groups()])


@manifests.command()
def dashboard() -> None:
    """A Grafana dashboard for `numawise monitor`, as JSON."""
    from numawise.monitor import views

    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(views.dashboard())) + b"\n")


def _anchored(path: str) -> str:
    """Make the path of a local file absolute, so that kube-scheduler may start anywhere."""
    try:
        local = Path(path).expanduser()
        return str(local.absolute()) if local.exists() else path
    except (OSError, RuntimeError):
        return path


def _print(documents: Iterable[object]) -> None:
    sys.stdout.buffer.write(b"---\n".join(map(msgspec.yaml.encode, documents)))
