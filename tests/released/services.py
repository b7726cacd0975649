"""What the services answer over HTTP. Each is started by its command, against a stub API server."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client.parser import text_string_to_metric_families

from tests.paths import ROOT
from tests.released.answers import INPUTS, load, load_all
from tests.released.compare import may_grow

_FIXED_LABELS = "result", "verb", "time_out", "le"  # Their values do not depend on the cluster.
RULES = dict.fromkeys(_FIXED_LABELS, may_grow)
_PATIENCE_SECONDS = 60


class _Api(BaseHTTPRequestHandler):
    """Lists give the objects of `cluster.yaml`, watches stay silent, and writes succeed."""

    def handle(self):
        with suppress(ConnectionError):  # A service may stop in the middle of a call.
            super().handle()

    def do_GET(self):
        path, _, query = self.path.partition("?")
        if "watch=" in query:
            self.server.stopping.wait()
            return
        plural = path.rpartition("/")[2]
        items = [one for one in self.server.objects if f"{one['kind'].lower()}s" == plural]
        self.reply({"metadata": {"resourceVersion": "1"}, "items": items})

    def do_POST(self):
        self.server.writes[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self.reply({})

    do_PATCH = do_PUT = do_POST

    def reply(self, document):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


@contextmanager
def _api_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Api) as server:
        server.objects = load_all((INPUTS / "cluster.yaml").read_text())
        server.writes, server.stopping = {}, threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()


def services(folder):
    wanted = load(INPUTS / "services.yaml")
    with ThreadPoolExecutor(len(wanted)) as pool:
        found = pool.map(lambda one: _observe(folder, **one), wanted.values())
        return dict(zip(wanted, found, strict=True))


def _observe(folder, command, ready=False, calls=None):
    paths = [str(ROOT), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    environment = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths))}
    with _api_server() as api:
        launch = sys.executable, "-m", "tests.released.launch"
        with subprocess.Popen(
            [*launch, f"http://127.0.0.1:{api.server_port}", *command.split()],
            cwd=folder,
            env=os.environ | environment | {"KUBECONFIG": "no-kubeconfig"},
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            watchdog = threading.Timer(_PATIENCE_SECONDS, process.kill)
            watchdog.start()
            try:
                found = _ask(_port(process), ready, calls or {})
            finally:
                process.terminate()
                process.communicate()
                watchdog.cancel()
    for path, body in api.writes.items():
        if path.endswith("/binding"):
            found[f"annotations in {path}"] = json.loads(body)["metadata"]["annotations"]
    return found | {"status after SIGTERM": process.returncode}


def _port(process):
    log = ""
    for line in process.stderr:
        log += line
        if '"listening"' in line and (port := json.loads(line).get("port")):
            return port
    raise AssertionError(f"{process.args} did not listen:\n{log}")


def _ask(port, ready, calls):
    def call(route, body=None):
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request(*route.split(), body and json.dumps(body))
            response = connection.getresponse()
            return response.status, response.read().decode()

    while ready and call("GET /readyz")[0] == 503:
        time.sleep(0.01)
    found = {route: call(route)[0] for route in ("GET /healthz", "GET /readyz", "GET /metrics")}
    found["metrics"] = _metrics(call("GET /metrics")[1]) if found["GET /metrics"] == 200 else {}
    for name, one in calls.items():
        status, text = call(**one)
        reply = _without_prose(json.loads(text)) if status in (200, 400) else None
        found[f"{one['route']}, {name}"] = {"status": status, "reply": reply}
    return found


def _metrics(text):
    found = {}
    for family in text_string_to_metric_families(text):
        labels = {}
        for name, value in (pair for sample in family.samples for pair in sample.labels.items()):
            known = labels.setdefault(name, [])
            if name in _FIXED_LABELS and value and value not in known:
                known.append(value)
        if not family.name.endswith("_created"):
            found[family.name] = {"type": family.type} | ({"labels": labels} if labels else {})
    return found


def _without_prose(reply):
    """An empty error means success, so it stays empty."""
    if isinstance(reply, dict):
        for key in reply.keys() & {"FailedNodes", "FailedAndUnresolvableNodes"}:
            reply[key] = {node: f"<{type(why).__name__}>" for node, why in reply[key].items()}
        if reply.get("Error"):
            reply["Error"] = f"<{type(reply['Error']).__name__}>"
    return reply
