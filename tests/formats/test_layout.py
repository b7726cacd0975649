"""Keys in the wrong place. `tests/fuzz/test_changes.py` tries every slip on every kind."""

import pytest

from numawise.model.errors import InputError
from tests.cluster_files import container, pod
from tests.rule_files import read
from tests.workload_files import kubeflow, ray_job, template, workload

SSD = {"disk": "ssd"}


def deployment(**spec):
    return workload("apps/v1", "Deployment", {"template": template()} | spec)


def budget(selector):
    return workload("policy/v1", "PodDisruptionBudget", {"selector": selector})


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (deployment(nodeSelector=SSD), "spec: nodeSelector belongs in the pod's spec"),
        (deployment(template=template() | {"affinity": {}}), "spec.template: affinity belongs in"),
        (deployment() | {"replicas": 3}, "replicas belongs under spec"),
        (pod(containers=[container(1) | {"tolerations": []}]), r"containers\[0\]: tolerations"),
        (pod(nodeSelector=None, **SSD), "'disk' belongs under nodeSelector"),
        (pod(metadata={"labels": None, "app": "web"}), "metadata: unknown key 'app'"),
        (kubeflow(Worker={}), "spec: unknown key 'Worker'"),
        (budget({"app": "web"}), "spec.selector: unknown key 'app'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "input",
)
def test_the_message_says_where_a_key_belongs(document, cause):
    with pytest.raises(InputError, match=cause):
        read(document)


@pytest.mark.parametrize(
    "document",
    [
        pod(restartPolicy="Never", someLaterField=1),
        pod(nodeSelector=None, hostname="a"),
        pod() | {"x-anchors": {"a": 1}},
        pod(metadata={"uid": "stored", "laterField": 1}),
        ray_job(metadata={"team": "a"}),
    ],
)
def test_keys_that_kubernetes_may_have_pass(document):
    assert read(document).pods
