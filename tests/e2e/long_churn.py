"""The churn with one trait at a time, at full length. `make churn` runs it."""

import pytest

from tests.e2e.churn import Churn, Traits
from tests.e2e.test_churn import run_churn

VARIANTS = {
    "instant-stops": Traits(stop_seconds=(0,)),
    "slow-stops": Traits(lingering=0.25),
    "slow-init": Traits(slow_init=0.5),
    "unlike": Traits(unlike=True),
}


@pytest.mark.parametrize("traits", VARIANTS.values(), ids=VARIANTS)
def test_no_pod_fails_or_is_stranded(traits, cluster, kubelets, services, numawise, monkeypatch):
    run_churn(Churn(cluster, "numawise", traits), kubelets, services, numawise, monkeypatch)
