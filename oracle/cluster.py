"""A private etcd and kube-apiserver on loopback, shared by all kubelets of a run."""

import http.client
import json
import posixpath
import secrets
import ssl
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

from oracle.sandbox import program

Json = dict[str, Any]
T = TypeVar("T")
PORT = 6443
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # self-signed peers in a private network namespace
TLS.check_hostname, TLS.verify_mode = False, ssl.CERT_NONE


def wait_for(what: str, probe: Callable[[], T | None], timeout: float = 120) -> T:
    deadline, pause = time.monotonic() + timeout, 0.1
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 2, 0.5)
    return result


class Cluster:
    def __init__(self, directory: Path, *apiserver_flags: str) -> None:
        self.token = secrets.token_hex(16)
        self.cert, self.key = directory / "tls.crt", directory / "tls.key"
        self._local = threading.local()
        self._lock = threading.Lock()
        (directory / "tokens").write_text(f"{self.token},admin,admin,system:masters\n")
        openssl = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            "/CN=localhost",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
        ]
        subprocess.run(
            [*openssl, "-keyout", self.key, "-out", self.cert], check=True, capture_output=True
        )
        etcd = [program("etcd"), f"--data-dir={directory}/etcd"]
        apiserver = [
            program("kube-apiserver"),
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={PORT}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=198.51.100.0/24",
            "--disable-admission-plugins=ServiceAccount",
            "--enable-priority-and-fairness=false",
            f"--token-auth-file={directory}/tokens",
            f"--tls-cert-file={self.cert}",
            f"--tls-private-key-file={self.key}",
            "--service-account-issuer=https://localhost",
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            *apiserver_flags,
        ]
        with (directory / "cluster.log").open("w") as log:
            self._processes = [
                subprocess.Popen(command, stdout=log, stderr=log) for command in (etcd, apiserver)
            ]
        wait_for("kube-apiserver", self._is_up)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.wait()

    def _is_up(self) -> bool:
        try:
            return bool(self.request("GET", "namespaces/default"))
        except (OSError, RuntimeError):
            del self._local.connection
            return False

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        """Call `path`, under /api/v1/ unless absolute. A GET of a missing object gives {}."""
        if not hasattr(self._local, "connection"):
            self._local.connection = http.client.HTTPSConnection("127.0.0.1", PORT, context=TLS)
        elif time.monotonic() > self._local.used_at + 60:  # the server hangs up after 90 idle s
            self._local.connection.close()
        self._local.used_at = time.monotonic()
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        payload = json.dumps(body) if body else None
        if method == "PATCH":
            headers["Content-Type"] = "application/merge-patch+json"
        self._local.connection.request(method, posixpath.join("/api/v1", path), payload, headers)
        response = self._local.connection.getresponse()
        reply: Json = json.load(response)
        if response.status == 404 and method == "GET":
            return {}
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {reply.get('message')}")
        return reply

    def ensure_runtime_class(self, name: str, overhead: Json) -> None:
        """The API server accepts a pod's overhead only if its RuntimeClass has the same."""
        path = "/apis/node.k8s.io/v1/runtimeclasses"
        with self._lock:
            if not self.request("GET", f"{path}/{name}"):
                body = {"handler": "mock", "overhead": {"podFixed": overhead}}
                self.request("POST", path, body | {"metadata": {"name": name}})
                time.sleep(0.5)  # kubelets read it from an informer cache

    def kubeconfig(self) -> Json:
        server = {"server": f"https://127.0.0.1:{PORT}", "insecure-skip-tls-verify": True}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "oracle", "cluster": server}],
            "users": [{"name": "oracle", "user": {"token": self.token}}],
            "contexts": [{"name": "oracle", "context": {"cluster": "oracle", "user": "oracle"}}],
            "current-context": "oracle",
        }
