"""One small machine as each program prints it, and the ways that a paste gets untidy."""

import json

LSCPU = """\
Architecture:             x86_64
  CPU op-mode(s):         32-bit, 64-bit
CPU(s):                   8
  On-line CPU(s) list:    0-7
Vendor ID:                GenuineIntel
  Model name:             Small
    Thread(s) per core:   2
    Core(s) per socket:   2
    Socket(s):            2
Caches (sum of all):
  L3:                     16 MiB (2 instances)
NUMA:
  NUMA node(s):           2
  NUMA node0 CPU(s):      0,1,4,5
  NUMA node1 CPU(s):      2,3,6,7
"""
OLD_LSCPU = """\
Architecture:          x86_64
CPU(s):                8
On-line CPU(s) list:   0-7
Thread(s) per core:    2
Core(s) per socket:    2
Socket(s):             2
NUMA node(s):          2
L3 cache:              8192K
NUMA node0 CPU(s):     0-1,4-5
NUMA node1 CPU(s):     2-3,6-7
"""
_ROWS = [(cpu, cpu % 4, cpu // 2 % 2) for cpu in range(8)]
PARSABLE = "# Some words, first.\n# CPU,Core,Socket,Node,,L1d,L1i,L2,L3\n" + "".join(
    f"{cpu},{core},{side},{side},,{core},{core},{core},{side}\n" for cpu, core, side in _ROWS
)
EXTENDED = "CPU NODE SOCKET CORE L1d:L1i:L2:L3 ONLINE    MAXMHZ\n" + "".join(
    f"  {cpu}    {side}      {side}    {core} 0:0:{core}:{side}          yes 3700,0000\n"
    for cpu, core, side in _ROWS
)
OLD_JSON = json.dumps(
    {
        "cpus": [
            {"cpu": f"{cpu}", "node": f"{side}", "socket": f"{side}", "core": f"{core}"}
            for cpu, core, side in _ROWS
        ]
    },
    indent=3,
)
NUMACTL = """\
available: 2 nodes (0-1)
node 0 cpus: 0 1 4 5
node 0 size: 16000 MB
node 0 free: 900 MB
node 1 cpus: 2 3 6 7
node 1 size: 16100 MB
node 1 free: 12000 MB
node distances:
node   0   1
  0:  10  21
  1:  21  10
"""
NVIDIA = """\
\t\x1b[4mGPU0\tGPU1\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m
GPU0\t X \tSYS\tSYS\t0-1,4-5\t0\t\tN/A
GPU1\tSYS\t X \tPIX\t2-3,6-7\t1\t\tN/A
NIC0\tSYS\tPIX\t X \t\t\t

Legend:

  X    = Self

NIC Legend:

  NIC0: mlx5_0
"""


def _between(prompt):
    return lambda text: f"{prompt}cat file\n{text.rstrip()}\n{prompt}".encode()


UNTIDY = {
    "bash": _between("(venv) ann@node-1:~/a b$ "),
    "root": _between("[root@node-1 ~]# "),
    "dollar": _between("$ "),
    "debug pod": _between("sh-5.1# "),
    "coloured": _between("\x1b]0;a@b: ~\x07\x1b[01;32ma@b\x1b[00m:\x1b[01;34m~\x1b[00m$ "),
    "colours": lambda text: "".join(f"\x1b[1m{x}\x1b[0m\n" for x in text.splitlines()).encode(),
    "fence": lambda text: f"```text\n{text}\n```\n".encode(),
    "crlf and bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: f"PS C:\\> x\n{text}\nPS C:\\>".replace("\n", "\r\n").encode(
        "utf-16"
    ),
}
