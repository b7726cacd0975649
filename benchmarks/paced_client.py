"""Sends Redis requests at a set mean rate, and prints each one's microseconds as JSON.

redis-benchmark sends as fast as it can, which would leave no capacity to reclaim.
Arguments: port, requests a second, seconds, seed, and the cgroup.procs files to join.
"""

import gc
import json
import socket
import sys
import time
from pathlib import Path
from random import Random

# Sorting a list of 1,000 numbers gives the server some work for a short reply.
FILL = b"DEL n\r\nRPUSH n " + b" ".join(b"%d" % (n * 7919 % 1000) for n in range(1000)) + b"\r\n"
REQUEST, REPLY = b"SORT n LIMIT 0 1\r\n", b"*1\r\n$1\r\n0\r\n"


def main():
    port, rate, seconds, seed = map(int, sys.argv[1:5])
    for procs in sys.argv[5:]:
        Path(procs).write_text("0")
    gc.disable()
    rng, times = Random(seed), []
    with socket.create_connection(("127.0.0.1", port)) as server:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.sendall(FILL)
        while not server.recv(4096).endswith(b":1000\r\n"):
            pass
        due = time.perf_counter()
        end = due + seconds
        while (due := due + rng.expovariate(rate)) < end:
            time.sleep(max(due - time.perf_counter(), 0))
            began = time.perf_counter()
            server.sendall(REQUEST)
            assert server.recv(4096) == REPLY
            times.append(round((time.perf_counter() - began) * 1e6))
    print(json.dumps(times))


if __name__ == "__main__":
    main()
