import json
import os
import sys

import pytest

from numawise.kube import credentials
from numawise.kube.credentials import Trust, find_credentials, tls_context
from numawise.kube.kubeconfig import read_kubeconfig
from numawise.model.errors import InputError
from tests.kube.fake_api import in_loop


def kubeconfig(path, name="a", server="https://127.0.0.1:1", **user):
    config = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {"server": server}}],
        "users": [{"name": name, "user": user or {"token": name}}],
    }
    path.write_text(json.dumps(config))
    return str(path)


@in_loop
async def test_where_credentials_are_looked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    monkeypatch.delenv("KUBECONFIG", raising=False)
    with pytest.raises(InputError, match=r"~/\.kube/config: no such kubeconfig"):
        find_credentials(None)

    (tmp_path / "ca.crt").write_text("PEM")
    for token in ("old", "new"):
        (tmp_path / "token").write_text(f"{token}\n")
        found = await find_credentials(None)()
        assert (found.server, found.authorization) == ("https://[::1]:1", f"Bearer {token}")
        assert token not in repr(found)

    monkeypatch.setenv("KUBECONFIG", kubeconfig(tmp_path / "config"))
    assert (await find_credentials(None)()).authorization == "Bearer a"
    with pytest.raises(InputError, match="typo: no such kubeconfig"):
        find_credentials(str(tmp_path / "typo"))


@in_loop
async def test_of_several_files_the_first_sets_the_context(tmp_path):
    paths = os.pathsep.join(kubeconfig(tmp_path / name, name) for name in "ab")
    assert (await read_kubeconfig(paths, "")).authorization == "Bearer a"
    assert (await read_kubeconfig(paths, "b")).authorization == "Bearer b"
    with pytest.raises(InputError, match="no context 'c'; it has a, b"):
        await read_kubeconfig(paths, "c")


@in_loop
async def test_token_files_and_exec_plugins(tmp_path):
    (tmp_path / "token").write_text("filed\n")
    path = kubeconfig(tmp_path / "config", tokenFile="token")
    assert (await read_kubeconfig(path, "")).authorization == "Bearer filed"

    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "t"}})
    plugin = {
        "apiVersion": version,
        "command": sys.executable,
        "args": ["-c", f"print({answer!r})"],
    }
    path = kubeconfig(tmp_path / "config", exec=plugin)
    assert (await read_kubeconfig(path, "")).authorization == "Bearer t"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a kubeconfig"),
        ("- a", "not a kubeconfig"),
        ("a: 1", "no current-context"),
        ("token: secret: x", "^line 1: not valid YAML: mapping values are not allowed here$"),
    ],
)
@in_loop
async def test_a_bad_kubeconfig_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match=cause):
        await read_kubeconfig(str(tmp_path / "config"), "")


@pytest.mark.parametrize(
    ("given", "cause"),
    [({"server": "https://127.0.0.1:x"}, "is not a URL"), ({"token": "a\nb"}, "a line break")],
)
@in_loop
async def test_a_bad_server_or_token_is_refused(tmp_path, given, cause):
    with pytest.raises(InputError, match=cause):
        await read_kubeconfig(kubeconfig(tmp_path / "config", **given), "")


def test_a_bad_certificate_is_bad_input():
    with pytest.raises(InputError, match="certificates or key cannot be used"):
        tls_context(Trust("not PEM"))
