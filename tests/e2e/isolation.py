"""Private namespaces for a whole pytest run."""

import os
import subprocess
import sys

import pytest

from oracle.sandbox import NODE_IP

MARK = "NUMAWISE_E2E_ISOLATED"
QUIET = {
    "GRPC_ENABLE_FORK_SUPPORT": "0",
    "GRPC_VERBOSITY": "NONE",
    "GOMAXPROCS": "1",  # many mostly idle Go programs on few cores
    "GOGC": "400",
}


def isolate(config):
    """Restart pytest in new namespaces, unless this is the restarted one."""
    if os.environ.get(MARK) == str(os.getppid()) == "1":
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        subprocess.run(["ip", "address", "replace", f"{NODE_IP}/32", "dev", "lo"], check=True)
        return
    if sys.platform != "linux" or hasattr(config, "workerinput"):
        raise pytest.UsageError("tests/e2e needs Linux, and does not run under --numprocesses")
    if capture := config.pluginmanager.getplugin("capturemanager"):
        capture.stop_global_capturing()
    # Real root stays real: a container runtime cannot work inside a user namespace.
    user = ["--user", "--map-root-user"] if os.geteuid() else []
    unshare = ["unshare", *user, "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
    reaper = ["sh", "-c", '"$@"; exit $?', "sh"]  # pid 1 must collect orphans
    command = [*unshare, *reaper, sys.executable, "-m", "pytest", *config.invocation_params.args]
    os.execvpe("unshare", command, os.environ | QUIET | {MARK: "1"})
