"""Gangs and lone pods come and go on unequal nodes, while the scheduler is killed at random."""

import time
from collections import Counter
from random import Random

from oracle.cluster import wait_for
from tests.e2e.counting import Size
from tests.e2e.fleet import Fleet, unequal_nodes
from tests.e2e.objects import pod
from tests.e2e.scheduling import node_of, start_scheduling
from tests.e2e.test_gangs import GANG, member

SECONDS = 120
PARTLY_BOUND_SECONDS = 20


def test_no_gang_stays_partly_bound_or_starves(cluster, services):
    rng = Random(1)
    sizes = [Size(rng.choice([16, 32]), 256 * 1024) for _ in range(110)]
    with Fleet(cluster, unequal_nodes(sizes)) as fleet:
        scheduler, *_ = start_scheduling(services)
        jobs, ends, partly, born, waits, kills = {}, {}, {}, {}, [], 0
        stop, longest = time.monotonic() + SECONDS, 0

        def step():
            nonlocal longest
            now, pods = time.monotonic(), cluster.pods().values()
            labels = (one["metadata"].get("labels", {}) for one in pods if node_of(one))
            bound = Counter(own.get(GANG) or own["lone"] for own in labels)
            for name, own in list(jobs.items()):
                if 0 < bound[name] < len(own):
                    longest = max(longest, now - partly.setdefault(name, now))
                    assert longest < PARTLY_BOUND_SECONDS, f"{name} stays partly bound"
                elif bound[name] and name not in ends:
                    ends[name] = now + rng.uniform(3, 15) * (now < stop)
                    waits.append((now - born[name], len(own)))
                elif bound[name] and now > ends[name]:
                    for one in jobs.pop(name):
                        cluster.delete_pod(one["metadata"]["name"], at_once=True)
            return not jobs

        while time.monotonic() < stop:
            step()
            if len(jobs) - len(ends.keys() & jobs.keys()) < 12:
                name, cpu = f"j{len(born)}", rng.choice([2, 5, 6, 12])
                if (size := rng.choice([1, 1, 1, 4, 16, 40])) == 1:
                    jobs[name] = [pod(name, cpu=cpu, labels={"lone": name})]
                else:
                    jobs[name] = [member(name, n, size, cpu=cpu if n else 1) for n in range(size)]
                born[name] = time.monotonic()
                cluster.create_all(jobs[name])
            if rng.random() < 0.015:
                kills += 1
                time.sleep(rng.uniform(0.1, 0.6))
                scheduler.kill()
                scheduler.start(wait=False)
            time.sleep(0.1)
        wait_for("every job to have run", step, 300)
        print(
            f"{len(born)} jobs of {sum(n for _, n in waits)} pods, {kills} kills; partly bound for"
            f" at most {longest:.1f} s; the longest wait was {max(waits)[0]:.0f} s"
        )
        assert scheduler.wait_ready().metric("numawise_holds") == 0
    assert not fleet.failed
