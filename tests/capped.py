"""A runner of commands under caps on memory and CPU time, all in one process.

Standard input has a JSON list of argument lists. Standard output gets a result for each.
"""

import io
import json
import os
import resource
import signal
import subprocess
import sys
import time
import traceback

from tests.paths import ROOT

CPU_SECONDS = 20  # merely touching 1 GiB of fresh memory can take a virtual machine 5 s
MEMORY = 1536 << 20
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "KUBECONFIG": os.devnull,
    "PYTHONPATH": f"{ROOT}:{ROOT / 'src'}",
}


class Endless(io.RawIOBase):
    def readable(self):
        return True

    def readinto(self, buffer):
        buffer[:] = (b"a: b\n" * (len(buffer) // 5 + 1))[: len(buffer)]
        return len(buffer)


def run_capped(commands, folder, memory=MEMORY):
    """Return each command's exit status and standard error. Standard input never ends."""
    child = subprocess.run(
        [sys.executable, "-m", "tests.capped", str(memory)],
        input=json.dumps([list(map(str, command)) for command in commands]),
        capture_output=True,
        text=True,
        cwd=folder,
        env=os.environ | _ENVIRONMENT,
        timeout=900,
    )
    assert child.returncode == 0, child.stdout[-500:] + child.stderr[-2000:]
    return [json.loads(line) for line in child.stdout.splitlines()]


class TooSlow(BaseException):
    pass


def _too_slow(*_):
    raise TooSlow


def _run(main, arguments):
    sys.argv = ["numawise", *arguments]
    sys.stdin = io.TextIOWrapper(io.BufferedReader(Endless()))
    sys.stdout, sys.stderr = io.TextIOWrapper(io.BytesIO()), io.StringIO()
    began = time.process_time()
    # The timer cannot interrupt C code, which the kernel's limit does.
    resource.setrlimit(resource.RLIMIT_CPU, (int(began) + 2 * CPU_SECONDS, resource.RLIM_INFINITY))
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    status, said = 0, ""
    try:
        main()
    except SystemExit as stop:
        status, said = stop.code, sys.stderr.getvalue()
    except BaseException:
        status, said = None, traceback.format_exc(-6)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    return status, said


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[1]),) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, _too_slow)
    from numawise.cli.main import main

    for arguments in json.load(sys.stdin):
        print(json.dumps(_run(main, arguments)), flush=True)
