import pytest
import yaml

from numawise.model.errors import InputError
from tests.command import invoke


def manifests(command):
    result = invoke("manifests", *command.split())
    return list(yaml.safe_load_all(result.stdout))


def test_only_our_own_crd():
    names = [one["metadata"]["name"] for one in manifests("crds")]
    assert names == ["nodetopologies.numawise.io", "defragplans.numawise.io"]


def test_the_scheduler_config_holds_what_was_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k").touch()
    [config] = manifests("scheduler-config --kubeconfig k --url http://127.0.0.1:8888/")
    assert config["clientConnection"]["kubeconfig"] == str(tmp_path / "k")
    assert config["extenders"][0]["urlPrefix"] == "http://127.0.0.1:8888"

    command = "scheduler-config --url https://[::1]:8888 --tls-cert c --tls-key d"
    [config] = manifests(f"{command} --tls-ca a")
    assert "kubeconfig" not in config["clientConnection"]
    assert config["extenders"][0]["tlsConfig"] == {"caFile": "a", "certFile": "c", "keyFile": "d"}
    assert manifests(command)[0]["extenders"][0]["enableHTTPS"] is False


def test_roles_name_no_wildcard_and_follow_the_namespace():
    objects = manifests("rbac --namespace other")
    assert "*" not in str(objects)
    assert {who["namespace"] for one in objects for who in one.get("subjects", ())} == {"other"}
    assert objects[0]["kind"] == "Namespace"
    assert "Namespace" not in [one["kind"] for one in manifests("rbac -n kube-system")]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("rbac -n Big", "--namespace: 'Big'"),
        ("scheduler-config --url 127.0.0.1:8888", "is not a URL"),
        ("scheduler-config --url http://a --tls-ca a", "need an https URL"),
        ("scheduler-config --url https://a --tls-cert a", "go together"),
    ],
)
def test_bad_options(command, cause):
    with pytest.raises(InputError, match=cause):
        manifests(command)


@pytest.mark.parametrize(
    ("host", "warned"),
    [("10.0.0.5", True), ("extender", True), ("[::1]", False), ("localhost", False)],
)
def test_a_url_that_the_extender_would_not_serve_is_warned_of(host, warned):
    result = invoke("manifests", "scheduler-config", "--url", f"http://{host}:8888")
    assert ("serves only https" in result.stderr) == warned
