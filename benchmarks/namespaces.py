"""Private namespaces for a benchmark that runs real programs."""

import os
import subprocess
import sys

from oracle.sandbox import NODE_IP
from tests.e2e.isolation import MARK
from tests.paths import ROOT


def isolate(module, *programs, **environment):
    """Install the programs and start `module` again, unless this is the restarted one."""
    if os.environ.get(MARK):
        return
    installers = (ROOT / f"tools/install-{name}.sh" for name in programs)
    folders = [subprocess.check_output([one], text=True).strip() for one in installers]
    path = os.pathsep.join([*folders, os.environ["PATH"]])
    script = f'ip link set lo up; ip address add {NODE_IP}/32 dev lo; "$@"; exit $?'
    user = ["--user", "--map-root-user"] if os.geteuid() else []
    command = ["unshare", *user, "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
    command += ["sh", "-ec", script, "sh", sys.executable, "-m", module, *sys.argv[1:]]
    os.execvpe("unshare", command, os.environ | environment | {MARK: "1", "PATH": path})
