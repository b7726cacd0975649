"""A NUMA prediction, as annotations on the pod. Later releases must still read them."""

from functools import lru_cache

from numawise.formats.objects.qos import parse_numa_ids
from numawise.model.errors import InputError
from numawise.model.prediction import Prediction

SCHEDULER_NAME = "numawise"
"""The pods' `schedulerName`, which is also the name of that kube-scheduler's Lease."""
NUMA_NODES = "numawise.io/numa-nodes"
CONTAINER_NUMA_NODES = "numawise.io/container-numa-nodes"
REPORT_VERSION = "numawise.io/report-version"
POD_UID = "numawise.io/pod-uid"


def prediction_annotations(prediction: Prediction | None, pod_uid: str) -> dict[str, str]:
    """Return every annotation, even if empty: a Binding can overwrite one, but not delete it."""
    prediction = prediction or Prediction(())
    return {
        NUMA_NODES: "|".join(map(str, prediction.numa)),
        CONTAINER_NUMA_NODES: ";".join(f"{name}={numa}" for name, numa in prediction.containers),
        REPORT_VERSION: prediction.report_version,
        POD_UID: pod_uid,
    }


@lru_cache(maxsize=4096)
def parse_prediction(numa: str, containers: str, report_version: str) -> Prediction | None:
    """Parse the annotations, or return None if malformed: anyone who edits the pod can set them."""
    try:
        pairs = (part.partition("=") for part in containers.split(";") if part)
        return Prediction(
            tuple(map(parse_numa_ids, numa.split("|"))),
            tuple((name, parse_numa_ids(nodes)) for name, _, nodes in pairs),
            report_version,
        )
    except InputError:
        return None
