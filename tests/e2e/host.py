"""A throw-away host for a real runtime and kubelet, which write sysctls, cgroups and mounts.

It has this machine's CPUs, memory and programs, but its own cgroup subtree (seen as the root), pid,
mount, UTS and IPC namespaces, /run, /var/lib and /var/log, and a /proc/sys that cannot be written.
Its network is the private one of the pytest run; outside pytest it gets its own. It needs root.
"""

import ctypes
import os
import secrets
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from oracle.cluster import wait_for
from oracle.sandbox import NODE_IP
from tests.e2e.isolation import MARK
from tests.e2e.process import Process

CGROUPS = Path("/sys/fs/cgroup")
UNIFIED = (CGROUPS / "cgroup.controllers").exists()
CONTROLLERS = "+cpu +cpuset +memory +pids"
MEMORY_LIMIT = 4 << 30
# The kubelet insists on these values, and would write them.
SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


def _hierarchies():
    """Each mounted hierarchy: its folder, the arguments that mount it, and our cgroup in it."""
    if UNIFIED:
        return [(CGROUPS, "-t cgroup2", "/")]  # a cgroup with processes cannot have controllers
    found = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, ours = line.split(":", 2)
        folder = CGROUPS / (names.removeprefix("name=") or "unified")
        if folder.is_mount():
            options = f"none,{names}" if names.startswith("name=") else names
            found.append((folder, f"-t cgroup -o {options}" if names else "-t cgroup2", ours))
    return found


def _make_cgroup(parent, name):
    if UNIFIED:
        (parent / "cgroup.subtree_control").write_text(CONTROLLERS)
    cgroup = parent / name
    cgroup.mkdir()
    for file in ("cpuset.cpus", "cpuset.mems"):
        if not UNIFIED and (cgroup / file).exists():
            (cgroup / file).write_text((parent / file).read_text())
    for file in ("memory.max", "memory.limit_in_bytes"):
        if (cgroup / file).exists():
            (cgroup / file).write_text(str(MEMORY_LIMIT))
    return cgroup


def _remove_cgroup(cgroup):
    def gone():
        for folder, _, _ in os.walk(cgroup, topdown=False):
            with suppress(OSError):  # its last processes are still exiting
                Path(folder).rmdir()
        return not cgroup.exists()

    wait_for(f"{cgroup} to empty", gone, 30)


def _joining(cgroups, command):
    steps = [f"echo 0 >{shlex.quote(str(cgroup))}/cgroup.procs" for cgroup in cgroups]
    return ["sh", "-ec", "; ".join([*steps, 'exec "$@"']), "sh", *map(str, command)]


def _init_script():
    steps = [
        "ip link set lo up",
        f"ip address replace {NODE_IP}/32 dev lo",
        f"umount -lR {CGROUPS}",
    ]
    if not UNIFIED:
        steps.append(f"mount -t tmpfs tmpfs {CGROUPS}")
    for folder, how, _ in _hierarchies():
        steps += [f"mkdir -p {folder}", f"mount {how} cgroup {folder}"]
        if "," in folder.name:
            steps += [f"ln -s {folder.name} {CGROUPS}/{name}" for name in folder.name.split(",")]
    if UNIFIED:
        steps.append(f"mkdir {CGROUPS}/init; echo 0 >{CGROUPS}/init/cgroup.procs")
    steps += [f"mount -t tmpfs tmpfs {folder}" for folder in ("/run", "/var/log", "/var/lib")]
    steps.append("mount --bind -o ro /proc/sys /proc/sys")
    for name, value in SYSCTLS.items():
        plain = f"/run/sysctl-{Path(name).name}"
        steps += [f"echo {value} >{plain}", f"mount --bind {plain} /proc/sys/{name}"]
    # The shell stays as pid 1, to collect orphaned shims. It ends when our end of the pipe closes.
    return "\n".join([*steps, "mount --make-rshared /", "echo ready", "cat", "exit"])


class HostProcess(Process):
    """In the host's pid namespace, yet our own child, so that signals reach it directly."""

    def __init__(self, host, name, command, log, port):
        self._host = host
        super().__init__(name, host.command(*command), log, port)

    def start(self, wait=True):
        def fork():  # setns holds for the children of the calling thread alone
            with Path(f"/proc/{self._host.pid}/ns/pid").open() as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            Process.start(self, wait=False)

        with ThreadPoolExecutor(1) as thread:
            thread.submit(fork).result()
        return self.wait_ready() if wait else self


class Host(ExitStack):
    """`with Host(folder) as host`. Logs go in `folder`, and `logs` lists them by name."""

    def __init__(self, folder, logs=None):
        super().__init__()
        self.folder, self.logs = Path(folder), {} if logs is None else logs
        assert os.geteuid() == 0, "a container runtime needs root"
        try:
            self._boot()
        except BaseException:
            self.close()
            raise

    def _boot(self):
        name, self._cgroups = f"numawise-e2e-{secrets.token_hex(4)}", []
        for folder, _, ours in _hierarchies():
            self._cgroups.append(_make_cgroup(folder / ours.lstrip("/"), name))
            self.callback(_remove_cgroup, self._cgroups[-1])
        network = [] if os.environ.get(MARK) else ["--net"]
        unshare = ["unshare", "--cgroup", "--mount", "--pid", "--uts", "--ipc", *network]
        unshare += ["--kill-child", "--mount-proc", "sh", "-ec", _init_script()]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        init = self.enter_context(subprocess.Popen(_joining(self._cgroups, unshare), **pipes))
        assert init.stdout.readline() == b"ready\n", "could not isolate the host"
        self.pid = int(Path(f"/proc/{init.pid}/task/{init.pid}/children").read_text())
        if UNIFIED:
            (root,) = self._cgroups
            self._cgroups = [root / "init"]
            (root / "init/cgroup.procs").write_text(str(init.pid))
            (root / "cgroup.subtree_control").write_text(CONTROLLERS)

    def path(self, inside):
        """Where we reach a file or socket of the host."""
        return Path(f"/proc/{self.pid}/root", str(inside).lstrip("/"))

    def command(self, *words, nsenter=()):
        spaces = ["--cgroup", "--mount", "--uts", "--ipc", "--net", *nsenter]
        return _joining(self._cgroups, ["nsenter", f"--target={self.pid}", "--wd", *spaces, *words])

    def run(self, *words, check=True):
        """Run a program on the host to its end."""
        command = self.command(*words, nsenter=["--pid"])
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert not (check and done.returncode), f"{words[0]}: {done.stdout}{done.stderr}"
        return done

    def start(self, name, command, port=None):
        """A `Process` on the host, until the host ends."""
        if name in self.logs:
            name += f"-{len(self.logs)}"
        self.logs[name] = self.folder / f"{name}.log"
        process = HostProcess(self, name, command, self.logs[name], port)
        self.callback(process.kill)
        return process
