"""A program that uses all that the library's manual shows. Its `answers` are recorded."""

import numawise as nw

GPU = "example.com/gpu"
FPGA = nw.Device("example.com/fpga", "fpga-0", nw.IdSet.of([1]))
SETTINGS = {"cpuManagerPolicy": "static", "topologyManagerPolicy": "single-numa-node"}


def pod(name, cpus, more=None):
    limits = {"cpu": cpus, "memory": "1Gi", **(more or {})}
    spec = {"containers": [{"name": "app", "resources": {"limits": limits}}]}
    return nw.parse_pod({"metadata": {"name": name}, "spec": spec})


def attributes(value, names):
    return {name: plain(getattr(value, name)) for name in names.split()}


def plain(value):
    return str(value) if isinstance(value, nw.IdSet) else value


def raises(error, function, *arguments):
    try:
        function(*arguments)
    except error:
        return True
    return False


class FpgaProvider:
    def hints(self, attempt, container):
        answers["Container"] = {
            "name": container.name,
            "requests": dict(container.requests),
            "limits": dict(container.limits),
        }
        answers["Attempt.pod"] = dict(attempt.pod.shape.requests)
        return {FPGA.resource: nw.Hints(listed=(nw.Hint(FPGA.numa, True),))}

    def allocate(self, attempt, container, affinity):
        if FPGA in attempt.state.taken_devices:
            yield nw.Rejection("UnexpectedAdmissionError", "the FPGA is in use")
        else:
            yield attempt.give_devices([FPGA])


machine = nw.read_machine("host")
config = nw.parse_kubelet_config(SETTINGS | {"reservedSystemCPUs": "0"})
devices = nw.parse_devices(
    [{"resourceName": GPU, "deviceIds": ["gpu-0"], "topology": {"nodes": [{"ID": 0}]}}]
)
setup = nw.node_setup(machine, config, devices)
state = nw.empty_node(setup)
first = nw.admit(state, pod("first", 5, {GPU: 1}))
[placed] = first.placement.containers
third = nw.admit(nw.admit(first.state, pod("second", 5)).state, pod("third", 4))
freed = nw.release(third.state, pod("first", 5).key)
unknown = nw.admit(state, pod("first", 5), budget=0)
hints = nw.list_hints(nw.CpuProvider(), first.state, pod("second", 5))["cpu"]
near = [nw.Hint(nw.IdSet.of([0]), preferred=True)]
merged = nw.merge_hints([hints, near, None], nw.TopologyPolicy.BEST_EFFORT, machine)

answers = {
    "NodeSetup": {
        "kept": [setup.machine == machine, setup.config == config],
        "allocatable": dict(setup.allocatable),
        "reserved_cpus": str(setup.reserved_cpus),
    },
    "NodeState": {"setup": state.setup == setup, "free_cpus": str(first.state.free_cpus)},
    "equal values hash alike": len({first, nw.admit(state, pod("first", 5, {GPU: 1}))}),
    "values are immutable": raises(AttributeError, setattr, state, "setup", None),
    "decisions": [type(one).__name__ for one in (first, third, unknown)],
    "Admitted": attributes(first, "aligned certain warnings"),
    "placement": attributes(placed, "name cpus mems"),
    "Device": [attributes(one, "resource id numa") for one in placed.devices],
    "Refused": attributes(third, "reason container permanent"),
    "Shortfall": [attributes(one, "resource need free free_by_numa") for one in third.shortfalls],
    "messages": [type(one.message).__name__ for one in (third, unknown)],
    "release": str(freed.free_cpus),
    "Hints": [attributes(hint, "numa preferred") for hint in hints],
    "Affinity": attributes(merged, "numa preferred"),
    "no affinity": nw.merge_hints([hints, near], nw.TopologyPolicy.RESTRICTED, machine),
    "KUBELET_PROVIDERS": [type(one).__name__ for one in nw.KUBELET_PROVIDERS],
    "IdSet": list(nw.IdSet.parse("0-3,8")),
    "InputError": [
        raises(nw.InputError, pod, "bad", "many"),
        raises(nw.InputError, nw.read_machine, "nowhere"),
        raises(nw.InputError, lambda: nw.node_setup(machine, nw.parse_kubelet_config(SETTINGS))),
    ],
}
providers = (FpgaProvider(), *nw.KUBELET_PROVIDERS)
codec = nw.admit(state, pod("codec", 2, {FPGA.resource: 1}), providers=providers)
late = nw.admit(codec.state, pod("late", 2, {FPGA.resource: 1}), providers=providers)
answers["own provider"] = [str(codec.placement.containers[0].cpus), late.reason, late.permanent]
