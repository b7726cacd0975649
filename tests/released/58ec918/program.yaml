NodeSetup: {kept: [true, true], allocatable: {cpu: 15000, memory: 201758605312, pods: 110, example.com/gpu: 1}, reserved_cpus: '0'}
NodeState: {setup: true, free_cpus: '3-7,11-15'}
equal values hash alike: 1
values are immutable: true
decisions: [Admitted, Refused, Unknown]
Admitted: {aligned: true, certain: true, warnings: []}
placement: {name: app, cpus: '1-2,8-10', mems: ''}
Device: [{resource: example.com/gpu, id: gpu-0, numa: '0'}]
Refused: {reason: TopologyAffinityError, container: app, permanent: false}
Shortfall: [{resource: cpu, need: 4000, free: 5000, free_by_numa: [[0, 2000], [1, 3000]]}]
messages: [str, str]
release: 1-3,7-11,14-15
Hints: [{numa: '1', preferred: true}, {numa: 0-1, preferred: false}]
Affinity: {numa: '0', preferred: false}
no affinity: null
KUBELET_PROVIDERS: [DeviceProvider, CpuProvider, MemoryProvider]
IdSet: [0, 1, 2, 3, 8]
InputError: [true, true, true]
Container: {name: app, requests: {cpu: 2000, example.com/fpga: 1, memory: 1073741824}, limits: {cpu: 2000, example.com/fpga: 1,
    memory: 1073741824}}
Attempt.pod: {cpu: 2000, example.com/fpga: 1, memory: 1073741824, pods: 1}
own provider: ['4,12', UnexpectedAdmissionError, false]
