"""`python -m tests.released.launch URL ARGUMENT...` runs a service against the API server at URL.

Only this module of the folder imports inner modules. Reading a kubeconfig would cost a second.
"""

import sys
from unittest import mock

from prometheus_client.metrics import MetricWrapperBase

from numawise.cli.main import main
from numawise.kube.client import connect
from numawise.kube.credentials import Credentials

_collect = MetricWrapperBase.collect


def _with_a_series(metric):
    """A metric shows its labels only once it has a series."""
    if names := metric._labelnames:
        metric.labels(*[""] * len(names))
    return _collect(metric)


if __name__ == "__main__":
    url = sys.argv.pop(1)

    async def credentials():
        return Credentials(url)

    with (
        mock.patch(f"{connect.__module__}.find_credentials", return_value=credentials),
        mock.patch.object(MetricWrapperBase, "collect", _with_a_series),
    ):
        main()
