"""Usage as the metrics API and Prometheus write it."""

import json

NOON = "2030-01-01T12:00:00Z"


def _list(kind, items):
    return {"kind": f"{kind}List", "apiVersion": "metrics.k8s.io/v1beta1", "items": items}


def _usage(pair):
    return {"cpu": str(pair[0]), "memory": str(pair[1])}


def pods(at=NOON, namespace="default", **used):
    """A pod's value is the CPU and memory of its container `app`, or those by container."""
    items = [
        {"metadata": {"name": name, "namespace": namespace}, "timestamp": at, "window": "15s"}
        | {"containers": [{"name": c, "usage": _usage(pair)} for c, pair in by_name.items()]}
        for name, one in used.items()
        for by_name in [one if isinstance(one, dict) else {"app": one}]
    ]
    return _list("PodMetrics", items)


def nodes(at=NOON, **used):
    items = [
        {"metadata": {"name": name}, "timestamp": at, "window": "20s", "usage": _usage(pair)}
        for name, pair in used.items()
    ]
    return _list("NodeMetrics", items)


def matrix(at, value, **more):
    labels = {"namespace": "default", "pod": "web", "container": "app", "instance": "b:10250"}
    data = {"resultType": "matrix", "result": [{"metric": labels, "values": [[at, value]]}]}
    return json.dumps({"status": "success", "data": data} | more)
