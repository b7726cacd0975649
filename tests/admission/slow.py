"""The slow, obvious way: list every subset of NUMA nodes, and try every combination of them.

A hint is a pair of a frozenset of nodes and whether it is preferred.
"""

from itertools import combinations, product


def subsets(nodes):
    return [frozenset(c) for n in range(1, len(nodes) + 1) for c in combinations(sorted(nodes), n)]


def merge(resources, policy, nodes, distance=None):
    """Return the chosen nodes (None for any) and whether they are preferred; None if refused."""
    everywhere = frozenset(nodes)
    lists = [hints or [(None, False)] for hints in resources]
    if policy == "single-numa-node":
        lists = [[(s, p) for s, p in hints if p and len(s) == 1] for hints in lists]
        distance = None
    wanted = max((min(len(s or ()) for s, _ in hints) for hints in lists if hints), default=0)
    merged = set()
    for combination in product(*lists):
        sets = [s for s, _ in combination if s is not None]
        preferred = all(p for _, p in combination) and len(set(sets)) <= 1
        if common := everywhere.intersection(*sets):
            merged.add((common, preferred))

    def badness(hint):
        chosen, preferred = hint
        size = (0, len(chosen)) if preferred else (len(chosen) > wanted, abs(len(chosen) - wanted))
        spread = sum(distance[a][b] for a in chosen for b in chosen) if distance else 0
        return not preferred, size, spread, sum(2**node for node in chosen)

    chosen, preferred = min(merged, key=badness, default=(everywhere, False))
    if not preferred and policy != "best-effort":
        return None
    return (None if policy == "single-numa-node" and chosen == everywhere else chosen), preferred


def _marked(nodes, fits_when_empty, fits_now):
    width = min((len(s) for s in subsets(nodes) if fits_when_empty(s)), default=len(nodes))
    return [(s, len(s) == width) for s in subsets(nodes) if fits_now(s)], width


def cpu_hints(state, count, reusable):
    machine = state.setup.machine
    home = {cpu: node.id for node in machine.numa_nodes for cpu in node.cpus}
    hints, width = _marked(
        set(home.values()),
        lambda s: sum(node in s for node in home.values()) >= count,
        lambda s: (
            all(home[cpu] in s for cpu in reusable)
            and len(reusable) + sum(home[cpu] in s for cpu in state.free_cpus) >= count
        ),
    )
    if "align-by-socket" not in state.setup.config.cpu_options:
        return hints
    per_socket = len(set(home.values())) // len(machine.sockets)

    def on_fewest_sockets(s):
        spanned = [k for k in machine.sockets if any(home[cpu] in s for cpu in k.cpus)]
        return len(spanned) == (width + per_socket - 1) // per_socket

    return [(s, preferred or on_fewest_sockets(s)) for s, preferred in hints]


def device_hints(state, resource, count, reusable):
    def near(devices, s):
        return sum(any(node in s for node in device.numa) for device in devices)

    placed = [device for device in reusable if device.numa]
    return _marked(
        set(state.setup.machine.numa_ids),
        lambda s: near(state.setup.devices_by_resource[resource], s) >= count,
        lambda s: (
            near(placed, s) == len(placed)
            and len(placed) + near(state.free_devices(resource), s) >= count
        ),
    )[0]


def memory_hints(state, wanted, reusable):
    memory_state = {node.id: node for node in state.memory}

    def fits_when_empty(s):
        return all(
            sum(memory_state[n].allocatable[r] for n in s) >= size for r, size in wanted.items()
        )

    def fits_now(s):
        return (
            fits_when_empty(s)
            and all(set(memory_state[n].group) == s for n in s if memory_state[n].blocks)
            and all(
                sum(memory_state[n].free[r] for n in s) + reusable.get((s, r), 0) >= size
                for r, size in wanted.items()
            )
        )

    return _marked(set(memory_state), fits_when_empty, fits_now)[0]
