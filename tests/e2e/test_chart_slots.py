"""What `dra.chooseDevices` renders for GPU slots."""

import subprocess

import pytest

from deploy.generate import STEPS
from tests.e2e.test_chart import daemon_sets, host_paths, render, rights

ON = f"{STEPS['schedule']},dra.chooseDevices=true"
FOLDER = "/var/lib/kubelet/device-plugins"


@pytest.mark.parametrize("more", ["distribution=k0s", "manage.enabled=true,manage.nodeLabel=a"])
def test_every_agent_serves_slots(more):
    for pod in daemon_sets(ON, more):
        [agent] = pod["containers"]
        assert "--gpu-slots" in agent["args"]
        assert host_paths(pod)["device-plugins"] == FOLDER
        own = [one for one in agent["volumeMounts"] if one["mountPath"] == FOLDER]
        assert own == [{"name": "device-plugins", "mountPath": FOLDER}]


@pytest.mark.parametrize(
    ("opting_in", "webhooks", "has_policy"),
    [
        ("enabled=false", ["gpu-slots"], False),
        ("method=policy", ["gpu-slots"], True),
        ("method=webhook", ["opt-in", "gpu-slots"], False),
    ],
)
def test_the_webhook_runs_however_pods_opt_in(opting_in, webhooks, has_policy):
    values = "volcano.enabled=true,scheduler.optIn.enabled=true", f"scheduler.optIn.{opting_in}"
    made = {one["kind"]: one for one in render(ON, *values)}
    names = [one["name"] for one in made["MutatingWebhookConfiguration"]["webhooks"]]
    assert names == [f"{one}.numawise.io" for one in webhooks]
    assert ("MutatingAdmissionPolicy" in made) == has_policy
    assert {"ports": [{"port": 9452}]} in made["NetworkPolicy"]["spec"]["ingress"]


def test_the_rights_come_only_with_the_value_which_needs_the_scheduler():
    added = rights(ON) - rights(STEPS["schedule"])
    assert {("agent", "watch", "deviceclasses"), ("scheduler", "get", "deviceclasses")} <= added
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        render("dra.chooseDevices=true")
    assert "needs scheduler.enabled" in refusal.value.stderr
