"""Loads a cluster together with its usage: from its files, its metrics API or a Prometheus."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec import Struct

from numawise.cli.options.cluster import ClusterSource
from numawise.cli.views.output import warn
from numawise.model.errors import InputError, located

if TYPE_CHECKING:
    from numawise.formats.objects.items import Item
    from numawise.formats.objects.owners import OwnedMetadata
    from numawise.model.cluster import Cluster
    from numawise.model.pod import Pod
    from numawise.model.usage import Moment

WINDOW, STEPS = "1d", 24
_LEAST_STEP_SECONDS = 60

PrometheusOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Take usage from this Prometheus' cAdvisor series."),
]
WindowOption = Annotated[
    str | None, typer.Option(metavar="DURATION", help=f"How far back to go. [default: {WINDOW}]")
]
StepOption = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION", help=f"The time between samples. [default: 1/{STEPS} of the window]"
    ),
]
TokenFileOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="A bearer token for Prometheus.")
]
MatchOption = Annotated[
    str | None,
    typer.Option(metavar="LABELS", help='Of the series of this cluster, such as cluster="a".'),
]


class Prometheus(Struct, frozen=True):
    url: str | None = None
    window: str | None = None
    step: str | None = None
    token_file: str | None = None
    match: str | None = None

    def moments(self) -> "list[Moment]":
        from numawise.formats.usage.prometheus import parse_duration
        from numawise.kube.usage import prometheus_range

        with located("--window"):
            window = parse_duration(self.window or WINDOW)
        with located("--step"):
            usual = max(window // STEPS, _LEAST_STEP_SECONDS)
            step = parse_duration(self.step) if self.step else usual
        matchers = (self.match or "").strip().removeprefix("{").removesuffix("}")
        moments, warnings = prometheus_range(self.url or "", window, step, self._token(), matchers)
        warn(warnings)
        return moments

    def _token(self) -> str:
        from numawise.formats.files.text import decode_text, read_bytes, source_name

        if self.token_file is None:
            return ""
        data = read_bytes(self.token_file, 1 << 20)
        with located(source_name(self.token_file)):
            token = decode_text(data).strip()
            if not token or not all("!" <= letter <= "~" for letter in token):
                raise InputError("expected a bearer token, alone on one line")
        return token


class Measured(Struct, frozen=True):
    cluster: "Cluster"
    moments: "list[Moment]"
    metadata: "dict[str, OwnedMetadata]"
    """That of each Pod object, by `namespace/name`."""

    def workload_of(self, pod: "Pod") -> tuple[str, str]:
        """Return the kind and name of the pod's workload, or its own if it has none."""
        known = self.metadata.get(pod.full_name)
        return (known and known.workload) or ("Pod", pod.name)


def load_measured(source: ClusterSource, prometheus: Prometheus, *, asks: bool = True) -> Measured:
    """Load the cluster and its usage. Unless it `asks`, only usage among the files is taken."""
    from numawise.formats.objects.controllers.blueprint import Object
    from numawise.formats.usage.metrics_api import MetricsReader

    if prometheus.url is None and prometheus != Prometheus():
        raise InputError("--window, --step, --token-file and --match need --prometheus")
    reader, metadata = MetricsReader(), {}

    def noting_owners(items: Iterable["Item"]) -> Iterator["Item"]:
        for item in items:
            if item.kind == "Pod":
                with suppress(InputError):  # whoever decodes the pod says why
                    pod = item.read(Object)
                    metadata[f"{pod.namespace}/{pod.name}"] = pod.metadata
            yield item

    objects = reader.taking(source.objects())
    cluster = source.load(noting_owners(objects) if asks else objects)
    if asks and not source.files and prometheus.url is None:
        from numawise.kube.usage import live_metrics

        items, warnings = live_metrics(source.kubeconfig, source.context)
        warn(warnings)
        for item in items:
            reader.add(item)
    moments, warnings = reader.moments()
    if prometheus.url is None:
        warn(warnings if asks else ())
        return Measured(cluster, moments, metadata)
    if moments:
        warn(["the metrics among the files are not used, as --prometheus is given"])
    return Measured(cluster, prometheus.moments(), metadata)
