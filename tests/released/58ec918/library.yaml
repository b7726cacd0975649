KUBELET_PROVIDERS: {}
Admitted:
  required: [placement, state, starting_state, aligned]
  parameters:
    placement: {position: 0, byName: true}
    state: {position: 1, byName: true}
    starting_state: {position: 2, byName: true}
    aligned: {position: 3, byName: true}
    certain: {position: 4, byName: true, default: true}
    warnings: {position: 5, byName: true, default: <empty>}
Affinity: {required: [numa, preferred], parameters: {numa: {position: 0, byName: true}, preferred: {position: 1, byName: true}}}
Attempt:
  required: [state, pod, budget]
  parameters:
    state: {position: 0, byName: true}
    pod: {position: 1, byName: true}
    budget: {position: 2, byName: true}
    containers: {position: 3, byName: true, default: <empty>}
    preferred: {position: 4, byName: true, default: true}
    guessed: {position: 5, byName: true, default: false}
    warnings: {position: 6, byName: true, default: <empty>}
Container:
  required: [name]
  parameters:
    name: {position: 0, byName: true}
    requests: {position: 1, byName: true, default: <empty>}
    limits: {position: 2, byName: true, default: <empty>}
    kind: {position: 3, byName: true, default: app}
    fractional_memory: {position: 4, byName: true, default: false}
CpuProvider: {required: [], parameters: {}}
Decision: {union: [Admitted, Refused, Unknown]}
Device: {required: [resource, id], parameters: {resource: {position: 0, byName: true}, id: {position: 1, byName: true}, numa: {
      position: 2, byName: true, default: <empty>}}}
DeviceProvider: {required: [], parameters: {}}
Hint: {required: [numa, preferred], parameters: {numa: {position: 0, byName: true}, preferred: {position: 1, byName: true}}}
HintProvider: {}
Hints:
  required: []
  parameters:
    listed: {byName: true, default: <empty>}
    within: {byName: true, default: <empty>}
    needs: {byName: true, default: <empty>}
    preferred_width: {byName: true, default: 0}
    socket_rule: {byName: true, default: null}
    shortfall: {byName: true, default: null}
    remark: {byName: true, default: ''}
IdSet: {required: [], parameters: {bits: {position: 0, byName: true, default: 0}}}
InputError: {bases: [ValueError, Exception, BaseException, object]}
KubeletConfig:
  required: []
  parameters:
    topology_policy: {byName: true, default: none}
    scope: {byName: true, default: container}
    prefer_closest_numa_nodes: {byName: true, default: false}
    max_numa_nodes: {byName: true, default: 8}
    cpu_policy: {byName: true, default: none}
    cpu_options: {byName: true, default: <empty>}
    idle_options: {byName: true, default: <empty>}
    memory_policy: {byName: true, default: None}
    reserved_cpus: {byName: true, default: <empty>}
    kube_reserved: {byName: true, default: <empty>}
    system_reserved: {byName: true, default: <empty>}
    reserved_memory: {byName: true, default: <empty>}
    memory_eviction: {byName: true, default: <object>}
    eviction_is_merged: {byName: true, default: false}
    max_pods: {byName: true, default: 110}
    pods_per_core: {byName: true, default: 0}
    feature_gates: {byName: true, default: <empty>}
    version: {byName: true, default: ''}
Machine:
  required: [numa_nodes, sockets, cores, memory]
  parameters:
    numa_nodes: {position: 0, byName: true}
    sockets: {position: 1, byName: true}
    cores: {position: 2, byName: true}
    memory: {position: 3, byName: true}
    l3_caches: {position: 4, byName: true, default: <empty>}
    pci_devices: {position: 5, byName: true, default: <empty>}
MemoryProvider: {required: [], parameters: {}}
NoAnswer: {bases: [Exception, BaseException, object]}
NodeSetup:
  required: [machine, config, allocatable]
  parameters:
    machine: {position: 0, byName: true}
    config: {position: 1, byName: true}
    allocatable: {position: 2, byName: true}
    reserved_cpus: {position: 3, byName: true, default: <empty>}
    devices: {position: 4, byName: true, default: <empty>}
    unhealthy_devices: {position: 5, byName: true, default: <empty>}
    managed: {position: 6, byName: true, default: false}
NodeState:
  required: [setup]
  parameters:
    setup: {position: 0, byName: true}
    memory: {position: 1, byName: true, default: <empty>}
    pods: {position: 2, byName: true, default: <empty>}
    requested: {position: 3, byName: true, default: <empty>}
    taken_cpus: {position: 4, byName: true, default: <empty>}
    taken_devices: {position: 5, byName: true, default: <empty>}
Pod:
  required: [name, shape]
  parameters:
    name: {byName: true}
    shape: {byName: true}
    namespace: {byName: true, default: default}
    uid: {byName: true, default: ''}
    constraints: {byName: true, default: <object>}
    priority: {byName: true, default: 0}
    node_name: {byName: true, default: ''}
    finished: {byName: true, default: false}
    terminating: {byName: true, default: false}
    created: {byName: true, default: ''}
    labels: {byName: true, default: <empty>}
    controller: {byName: true, default: ''}
    mirror: {byName: true, default: false}
    opted_out: {byName: true, default: false}
    scheduler_name: {byName: true, default: ''}
    may_preempt: {byName: true, default: true}
    nominated_node: {byName: true, default: ''}
    prediction: {byName: true, default: null}
    failure: {byName: true, default: ''}
Refused:
  required: [reason, cause, container, shortfalls, permanent, state]
  parameters:
    reason: {position: 0, byName: true}
    cause: {position: 1, byName: true}
    container: {position: 2, byName: true}
    shortfalls: {position: 3, byName: true}
    permanent: {position: 4, byName: true}
    state: {position: 5, byName: true}
Rejection:
  required: [reason, cause]
  parameters: {reason: {position: 0, byName: true}, cause: {position: 1, byName: true}, shortfalls: {position: 2, byName: true,
      default: <empty>}}
Shortfall:
  required: [resource, need, free]
  parameters:
    resource: {position: 0, byName: true}
    need: {position: 1, byName: true}
    free: {position: 2, byName: true}
    free_by_numa: {position: 3, byName: true, default: <empty>}
    allocatable_by_numa: {position: 4, byName: true, default: <empty>}
TopologyPolicy: {members: {NONE: none, BEST_EFFORT: best-effort, RESTRICTED: restricted, SINGLE_NUMA_NODE: single-numa-node}}
Unknown: {required: [message], parameters: {message: {position: 0, byName: true}}}
admit:
  required: [state, pod]
  parameters: {state: {position: 0, byName: true}, pod: {position: 1, byName: true}, providers: {byName: true, default: <object>},
    budget: {byName: true, default: 100000}}
empty_node: {required: [setup], parameters: {setup: {position: 0, byName: true}}}
list_hints:
  required: [provider, state, pod]
  parameters: {provider: {position: 0, byName: true}, state: {position: 1, byName: true}, pod: {position: 2, byName: true},
    container: {position: 3, byName: true, default: null}}
merge_hints:
  required: [hints, policy, machine]
  parameters:
    hints: {position: 0, byName: true}
    policy: {position: 1, byName: true}
    machine: {position: 2, byName: true}
    prefer_closest: {byName: true, default: false}
    budget: {byName: true, default: null}
node_setup:
  required: [machine, config]
  parameters:
    machine: {position: 0, byName: true}
    config: {position: 1, byName: true}
    devices: {position: 2, byName: true, default: <empty>}
    allocatable: {byName: true, default: null}
    managed: {byName: true, default: false}
parse_devices: {required: [document], parameters: {document: {position: 0, byName: true}}}
parse_kubelet_config: {required: [document], parameters: {document: {position: 0, byName: true}}}
parse_pod: {required: [document], parameters: {document: {position: 0, byName: true}, live: {byName: true, default: false}}}
read_machine: {required: [], parameters: {source: {position: 0, byName: true, default: null}}}
release: {required: [state, key], parameters: {state: {position: 0, byName: true}, key: {position: 1, byName: true}}}
Attempt.give_devices: {required: [self, devices], parameters: {self: {position: 0, byName: true}, devices: {position: 1, byName: true}}}
IdSet.of: {required: [ids], parameters: {ids: {position: 0, byName: true}}}
IdSet.parse: {required: [text], parameters: {text: {position: 0, byName: true}}}
HintProvider.hints: {required: [self, attempt, container], parameters: {self: {position: 0, byName: true}, attempt: {position: 1,
      byName: true}, container: {position: 2, byName: true}}}
HintProvider.allocate:
  required: [self, attempt, container, affinity]
  parameters: {self: {position: 0, byName: true}, attempt: {position: 1, byName: true}, container: {position: 2, byName: true},
    affinity: {position: 3, byName: true}}
CpuProvider.hints: {required: [self, attempt, container], parameters: {self: {position: 0, byName: true}, attempt: {position: 1,
      byName: true}, container: {position: 2, byName: true}}}
CpuProvider.allocate:
  required: [self, attempt, container, affinity]
  parameters: {self: {position: 0, byName: true}, attempt: {position: 1, byName: true}, container: {position: 2, byName: true},
    affinity: {position: 3, byName: true}}
DeviceProvider.hints: {required: [self, attempt, container], parameters: {self: {position: 0, byName: true}, attempt: {position: 1,
      byName: true}, container: {position: 2, byName: true}}}
DeviceProvider.allocate:
  required: [self, attempt, container, affinity]
  parameters: {self: {position: 0, byName: true}, attempt: {position: 1, byName: true}, container: {position: 2, byName: true},
    affinity: {position: 3, byName: true}}
MemoryProvider.hints: {required: [self, attempt, container], parameters: {self: {position: 0, byName: true}, attempt: {position: 1,
      byName: true}, container: {position: 2, byName: true}}}
MemoryProvider.allocate:
  required: [self, attempt, container, affinity]
  parameters: {self: {position: 0, byName: true}, attempt: {position: 1, byName: true}, container: {position: 2, byName: true},
    affinity: {position: 3, byName: true}}
