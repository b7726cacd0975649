"""A NUMA prediction, as annotations on the pod. Later releases must still read them."""

from functools import lru_cache

from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.prediction import Prediction

NUMA_NODES = "numawise.io/numa-nodes"
CONTAINER_NUMA_NODES = "numawise.io/container-numa-nodes"
REPORT_VERSION = "numawise.io/report-version"


def prediction_annotations(prediction: Prediction) -> dict[str, str]:
    annotations = {
        NUMA_NODES: "|".join(map(str, prediction.numa)),
        CONTAINER_NUMA_NODES: ";".join(f"{name}={numa}" for name, numa in prediction.containers),
        REPORT_VERSION: prediction.report_version,
    }
    return {name: value for name, value in annotations.items() if value}


@lru_cache(maxsize=4096)
def parse_prediction(numa: str, containers: str, report_version: str) -> Prediction | None:
    """Parse the annotations, or return None if malformed: anyone who edits the pod can set them."""
    try:
        pairs = (part.partition("=") for part in containers.split(";") if part)
        return Prediction(
            tuple(map(IdSet.parse, numa.split("|"))),
            tuple((name, IdSet.parse(nodes)) for name, _, nodes in pairs),
            report_version,
        )
    except InputError:
        return None
