"""The API server's address, and the credentials for it."""

import asyncio
import os
import ssl
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from pathlib import Path

import msgspec
from msgspec import Struct

from numawise.model.errors import InputError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TOKEN_SECONDS = 60  # the kubelet replaces a pod's token well before it expires


class Trust(Struct, frozen=True):
    """TLS settings. Certificates and keys are PEM."""

    authority: str = ""
    certificate_and_key: str = ""
    verify: bool = True


class Credentials(Struct, frozen=True):
    server: str
    authorization: str = ""
    trust: Trust = Trust()
    server_name: str | None = None
    proxy: str | None = None
    stale_at: float | None = None
    """When to reload, on the monotonic clock. None means only after the server refuses them."""

    def __repr__(self) -> str:
        return f"Credentials({self.server!r}, ...)"


Loader = Callable[[], Awaitable[Credentials]]


def find_credentials(kubeconfig: str | None, context: str | None = None) -> Loader:
    """Use the given file, else $KUBECONFIG, else the service account, else ~/.kube/config."""
    paths = kubeconfig or os.environ.get("KUBECONFIG")
    in_cluster = os.environ.get("KUBERNETES_SERVICE_HOST") and (SERVICE_ACCOUNT / "token").exists()
    if in_cluster and not paths and not context:
        return _from_service_account
    paths = paths or "~/.kube/config"
    if not any(Path(path).expanduser().exists() for path in paths.split(os.pathsep) if path):
        raise InputError(f"{paths}: no such kubeconfig file")
    return partial(_from_kubeconfig, paths, context)


async def _from_service_account() -> Credentials:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT")
    try:
        token, authority = ((SERVICE_ACCOUNT / name).read_text() for name in ("token", "ca.crt"))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    return Credentials(
        server=f"https://{f'[{host}]' if ':' in host else host}:{port or 443}",
        authorization=f"Bearer {token.strip()}",
        trust=Trust(authority),
        stale_at=time.monotonic() + _TOKEN_SECONDS,
    )


async def _from_kubeconfig(paths: str, context: str | None) -> Credentials:
    """Read a kubeconfig in a subprocess, since the client library would keep 40 MiB for good."""
    command = sys.executable, "-P", "-Xutf8", "-m", "numawise.kube.kubeconfig", paths, context or ""
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        cause = output.decode(errors="replace").strip().removeprefix(f"{paths}: ")
        raise InputError(f"{paths}: {cause or 'cannot be read'}")
    return msgspec.json.decode(output, type=Credentials)


@lru_cache(maxsize=4)  # connections are pooled by context
def tls_context(trust: Trust) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if not trust.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif trust.authority:
            context.load_verify_locations(cadata=trust.authority)
        else:
            context.load_default_certs()
        if trust.certificate_and_key:
            with tempfile.TemporaryDirectory() as private:  # OpenSSL takes a key only from a file
                path = Path(private, "client.pem")
                path.write_text(trust.certificate_and_key)
                context.load_cert_chain(path, password="")
    except (OSError, ValueError) as error:
        raise InputError(f"the cluster's certificates or key cannot be used: {error}") from None
    return context
