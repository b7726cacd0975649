"""A program under test, which can be killed, paused and started again."""

import http.client
import signal
import subprocess

from prometheus_client.parser import text_string_to_metric_families

from oracle.cluster import wait_for


class Process:
    def __init__(self, name, command, log, port=None):
        """`port` is where it serves /readyz and /metrics, if it does."""
        self.name, self.log, self.port = name, log, port
        self.command = [str(word) for word in command]
        self.url = f"http://127.0.0.1:{port}"
        self.start(wait=False)

    def start(self, wait=True):
        with self.log.open("a") as log:
            self.popen = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        return self.wait_ready() if wait else self

    def wait_ready(self):
        if self.port:
            wait_for(f"{self.name} to be ready", self.is_ready)
        return self

    def is_ready(self):
        assert self.popen.poll() is None, f"{self.name} exited with {self.popen.returncode}"
        try:
            return self.http("/readyz")[0] == 200
        except OSError:
            return False

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def stop(self):
        """Send SIGTERM; returns the exit status."""
        self.popen.terminate()
        return self.popen.wait(60)

    def restart(self, wait=True):
        self.kill()
        return self.start(wait)

    def pause(self):
        self.popen.send_signal(signal.SIGSTOP)

    def resume(self):
        self.popen.send_signal(signal.SIGCONT)

    def output(self):
        return self.log.read_text(errors="replace")

    def http(self, path, body=None):
        """GET, or POST if there is a body; returns the status and the text."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request("GET" if body is None else "POST", path, body)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def metric(self, name, **labels):
        """The sum of the samples that have this name and these labels."""
        families = list(text_string_to_metric_families(self.http("/metrics")[1]))
        assert any(name.startswith(family.name) for family in families), f"no metric {name}"
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )
