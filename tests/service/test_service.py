import asyncio
import json
import logging
import signal
import subprocess

import aiohttp
import pytest
from prometheus_client import CollectorRegistry, Counter

from numawise.kube.credentials import Trust, tls_context
from numawise.model.errors import InputError
from numawise.service import (
    is_loopback,
    mutual_tls,
    parse_listen,
    run_service,
    serve,
    status_routes,
)
from tests.kube.fake_api import in_loop


@pytest.fixture
def own_logging(monkeypatch):
    root = logging.getLogger()
    level = root.level
    monkeypatch.setattr(root, "handlers", [])
    yield
    root.setLevel(level)
    logging.captureWarnings(False)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_a_service_cleanly(number, own_logging, capsys):
    async def main():
        try:
            signal.raise_signal(number)
            await asyncio.sleep(60)
        finally:
            logging.getLogger("x").info("tidied", extra={"pod": "a\nb"})

    before = signal.getsignal(number)
    run_service("demo", main)
    signal.signal(number, before)
    first, last = map(json.loads, capsys.readouterr().err.splitlines())
    assert first | {"level": "info", "service": "demo", "pod": "a\nb"} == first
    assert (first["message"], last["message"]) == ("tidied", "stopped")


@pytest.mark.parametrize(("error", "seen"), [(InputError, InputError), (KeyError, SystemExit)])
def test_a_failure_in_a_task_ends_the_service(error, seen, own_logging, capsys):
    async def fail():
        raise error("why")

    async def main():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    with pytest.raises(seen):
        run_service("demo", main)
    assert ('"exception"' in capsys.readouterr().err) == (error is KeyError)


@in_loop
async def test_status_routes_and_a_taken_port():
    registry, ready = CollectorRegistry(), []
    Counter("things", "Things.", registry=registry).inc()
    routes = status_routes(registry, lambda: bool(ready))
    async with (
        serve(routes, "127.0.0.1:0") as port,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session,
    ):
        assert [(await session.get(path)).status for path in ("/healthz", "/readyz")] == [200, 503]
        ready.append(True)
        assert (await session.get("/readyz")).status == 200
        assert "things_total 1.0" in await (await session.get("/metrics")).text()
        with pytest.raises(InputError, match=r"cannot listen on .*in use"):
            async with serve(routes, f"127.0.0.1:{port}"):
                pass


@in_loop
async def test_mutual_tls_lets_in_only_a_signed_client(tmp_path):
    cert, key = tmp_path / "cert", tmp_path / "key"
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    stranger = tls_context(Trust(cert.read_text()))
    known = tls_context(Trust(cert.read_text(), cert.read_text() + key.read_text()))
    routes = status_routes(CollectorRegistry(), lambda: True)
    async with (
        serve(routes, "127.0.0.1:0", mutual_tls(cert, key, cert)) as port,
        aiohttp.ClientSession(f"https://127.0.0.1:{port}") as session,
    ):
        assert (await session.get("/healthz", ssl=known)).status == 200
        with pytest.raises(aiohttp.ClientError):
            await session.get("/healthz", ssl=stranger)
    with pytest.raises(InputError, match="key: not a PEM certificate"):
        mutual_tls(cert, key, key)


def test_listen_addresses_are_parsed_and_loopback_is_recognised():
    given = "localhost:80", "[::1]:80", "127.0.0.2:80", ":80", "0.0.0.0:80", "example.com:80"
    assert [is_loopback(parse_listen(one)[0]) for one in given] == [True] * 3 + [False] * 3
    for bad in ("8888", "::1:80", "a:65536", "http://a:80", "a:"):
        with pytest.raises(InputError, match="is not an address"):
            parse_listen(bad)
