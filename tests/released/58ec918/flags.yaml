numawise: {required: [], --version: {default: false, switch: true}}
topo:
  required: []
  argument 1: {default: null, accepts: {}, values: 1, repeatable: true}
  --output: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
  -o: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
admit:
  required: [argument 1]
  argument 1: {default: null, accepts: {}, values: 1, repeatable: true}
  --kubelet-config: {default: null, accepts: {}, values: 1, repeatable: true}
  --machine: {default: null, accepts: {}, values: 1, repeatable: true}
  --devices: {default: null, accepts: {}, values: 1, repeatable: true}
  --kubelet-version: {default: null, accepts: {}, values: 1}
  --state: {default: null, accepts: {}, values: 1}
  --manage: {default: false, switch: true}
  --os: {default: linux, accepts: {enum: [linux, windows]}, values: 1}
  --affinity-rule: {default: null, accepts: {enum: [exclusive, union]}, values: 1}
  --output: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
  -o: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
place:
  required: []
  argument 1: {default: null, accepts: {}, values: 1, repeatable: true}
  --strategy: {default: least-fragmentation, accepts: {enum: [least-fragmentation, least-allocated, most-allocated, balanced,
        ratio]}, values: 1}
  --weights: {default: null, accepts: {}, values: 1, repeatable: true}
  --weight: {default: null, accepts: {}, values: 1, repeatable: true}
  --shape: {default: null, accepts: {}, values: 1, repeatable: true}
  --save: {default: null, accepts: {}, values: 1}
  --output: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
  -o: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
  --kubeconfig: {default: null, accepts: {}, values: 1}
  --context: {default: null, accepts: {}, values: 1}
  --namespace: {default: null, accepts: {}, values: 1}
  -n: {default: null, accepts: {}, values: 1}
  --agent-namespace: {default: null, accepts: {}, values: 1}
explain:
  required: [argument 1]
  argument 1: {default: null, accepts: {}, values: 1}
  argument 2: {default: null, accepts: {}, values: 1, repeatable: true}
  --strategy: {default: least-fragmentation, accepts: {enum: [least-fragmentation, least-allocated, most-allocated, balanced,
        ratio]}, values: 1}
  --weights: {default: null, accepts: {}, values: 1, repeatable: true}
  --weight: {default: null, accepts: {}, values: 1, repeatable: true}
  --shape: {default: null, accepts: {}, values: 1, repeatable: true}
  --output: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
  -o: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
  --kubeconfig: {default: null, accepts: {}, values: 1}
  --context: {default: null, accepts: {}, values: 1}
  --namespace: {default: null, accepts: {}, values: 1}
  -n: {default: null, accepts: {}, values: 1}
  --agent-namespace: {default: null, accepts: {}, values: 1}
capacity:
  required: [argument 1]
  argument 1: {default: null, accepts: {}, values: 1}
  argument 2: {default: null, accepts: {}, values: 1, repeatable: true}
  --output: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
  -o: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
  --kubeconfig: {default: null, accepts: {}, values: 1}
  --context: {default: null, accepts: {}, values: 1}
  --namespace: {default: null, accepts: {}, values: 1}
  -n: {default: null, accepts: {}, values: 1}
  --agent-namespace: {default: null, accepts: {}, values: 1}
simulate:
  required: []
  argument 1: {default: null, accepts: {}, values: 1, repeatable: true}
  --variant: {default: null, accepts: {}, values: 1, repeatable: true}
  -v: {default: null, accepts: {}, values: 1, repeatable: true}
  --all: {default: null, accepts: {}, values: 1}
  --baselines: {default: true, switch: true}
  --no-baselines: {default: true, switch: true, negates: true}
  --exits: {default: true, switch: true}
  --no-exits: {default: true, switch: true, negates: true}
  --output: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
  -o: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
  --kubeconfig: {default: null, accepts: {}, values: 1}
  --context: {default: null, accepts: {}, values: 1}
  --agent-namespace: {default: null, accepts: {}, values: 1}
defrag:
  required: []
  argument 1: {default: null, accepts: {}, values: 1, repeatable: true}
  --free-numa: {default: null, accepts: {type: integer, minimum: 1}, values: 1}
  --max-priority: {default: null, accepts: {type: integer}, values: 1}
  --controller: {default: null, accepts: {}, values: 1, repeatable: true}
  --move-unevaluated: {default: false, switch: true}
  --budget: {default: 500000, accepts: {type: integer, minimum: 1}, values: 1}
  --output: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
  -o: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
  --kubeconfig: {default: null, accepts: {}, values: 1}
  --context: {default: null, accepts: {}, values: 1}
  --namespace: {default: null, accepts: {}, values: 1}
  -n: {default: null, accepts: {}, values: 1}
  --agent-namespace: {default: null, accepts: {}, values: 1}
snapshot:
  required: []
  argument 1: {default: null, accepts: {}, values: 1, repeatable: true}
  --save: {default: null, accepts: {}, values: 1}
  --output: {default: null, accepts: {}, values: 1}
  -o: {default: null, accepts: {}, values: 1}
  --anonymise: {default: false, switch: true}
  --anonymize: {default: false, switch: true}
  --kubeconfig: {default: null, accepts: {}, values: 1}
  --context: {default: null, accepts: {}, values: 1}
  --agent-namespace: {default: null, accepts: {}, values: 1}
report:
  required: []
  argument 1: {default: null, accepts: {}, values: 1, repeatable: true}
  --save: {default: numawise-report.html, accepts: {}, values: 1}
  --output: {default: numawise-report.html, accepts: {}, values: 1}
  -o: {default: numawise-report.html, accepts: {}, values: 1}
  --simulation: {default: null, accepts: {}, values: 1}
  --kubeconfig: {default: null, accepts: {}, values: 1}
  --context: {default: null, accepts: {}, values: 1}
  --agent-namespace: {default: null, accepts: {}, values: 1}
audit:
  required: []
  argument 1: {default: null, accepts: {}, values: 1, repeatable: true}
  --output: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
  -o: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
  --fail-on: {default: warning, accepts: {enum: [info, warning, error]}, values: 1}
  --silence: {default: null, accepts: {}, values: 1, repeatable: true}
  --pool-label: {default: null, accepts: {}, values: 1, repeatable: true}
  --grace: {default: 10, accepts: {type: number}, values: 1}
  --kubeconfig: {default: null, accepts: {}, values: 1}
  --context: {default: null, accepts: {}, values: 1}
  --agent-namespace: {default: null, accepts: {}, values: 1}
  --host: {default: false, switch: true}
  --live: {default: false, switch: true}
  --node-name: {default: null, accepts: {}, values: 1}
  --kubelet-dir: {default: null, accepts: {}, values: 1}
preflight:
  required: []
  --kubelet-config: {default: null, accepts: {}, values: 1, repeatable: true}
  --machine: {default: null, accepts: {}, values: 1, repeatable: true}
  --state: {default: null, accepts: {}, values: 1}
  --kubelet-version: {default: null, accepts: {}, values: 1}
  --fail-on: {default: warning, accepts: {enum: [info, warning, error]}, values: 1}
  --output: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
  -o: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
headroom:
  required: [argument 1]
  argument 1: {default: null, accepts: {}, values: 1}
  argument 2: {default: null, accepts: {}, values: 1, repeatable: true}
  --kubeconfig: {default: null, accepts: {}, values: 1}
  --context: {default: null, accepts: {}, values: 1}
  --agent-namespace: {default: null, accepts: {}, values: 1}
  --output: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
  -o: {default: table, accepts: {enum: [table, json, yaml]}, values: 1}
scheduler:
  required: []
  --kubeconfig: {default: null, accepts: {}, values: 1}
  --context: {default: null, accepts: {}, values: 1}
  --listen: {default: '127.0.0.1:8888', accepts: {}, values: 1}
  --strategy: {default: least-fragmentation, accepts: {enum: [least-fragmentation, least-allocated, most-allocated, balanced,
        ratio]}, values: 1}
  --weights: {default: null, accepts: {}, values: 1, repeatable: true}
  --weight: {default: null, accepts: {}, values: 1, repeatable: true}
  --shape: {default: null, accepts: {}, values: 1, repeatable: true}
  --shadow: {default: false, switch: true}
  --identity: {default: null, accepts: {}, values: 1}
  --agent-namespace: {default: null, accepts: {}, values: 1}
  --status-listen: {default: null, accepts: {}, values: 1}
  --tls-cert: {default: null, accepts: {}, values: 1}
  --tls-key: {default: null, accepts: {}, values: 1}
  --client-ca: {default: null, accepts: {}, values: 1}
monitor:
  required: []
  --kubeconfig: {default: null, accepts: {}, values: 1}
  --context: {default: null, accepts: {}, values: 1}
  --listen: {default: '127.0.0.1:9447', accepts: {}, values: 1}
  --grace: {default: 30, accepts: {type: number}, values: 1}
  --latency-timeout: {default: 300, accepts: {type: number}, values: 1}
  --per-pod-latency: {default: false, switch: true}
  --events: {default: true, switch: true}
  --no-events: {default: true, switch: true, negates: true}
  --silence: {default: null, accepts: {}, values: 1, repeatable: true}
  --pool-label: {default: null, accepts: {}, values: 1, repeatable: true}
  --agent-namespace: {default: null, accepts: {}, values: 1}
agent:
  required: []
  --node-name: {default: '', accepts: {}, values: 1, environment: {NODE_NAME: true}}
  --host-root: {default: /, accepts: {}, values: 1}
  --kubelet-dir: {default: null, accepts: {}, values: 1}
  --kubelet-config: {default: null, accepts: {}, values: 1}
  --kubelet-address: {default: null, accepts: {}, values: 1}
  --kubeconfig: {default: null, accepts: {}, values: 1}
  --listen: {default: '127.0.0.1:9446', accepts: {}, values: 1}
  --namespace: {default: numawise, accepts: {}, values: 1}
  --lease-seconds: {default: 30, accepts: {type: integer, minimum: 1}, values: 1}
  --node-resource-topology: {default: false, switch: true}
  --custom-node-resource: {default: false, switch: true}
  --manage: {default: false, switch: true}
  --release: {default: false, switch: true}
  --dry-run: {default: false, switch: true}
  --nri-socket: {default: null, accepts: {}, values: 1}
  --state-dir: {default: null, accepts: {}, values: 1}
  --cgroup-root: {default: null, accepts: {}, values: 1}
  --reclaim: {default: false, switch: true}
  --dry-run-evictions: {default: false, switch: true}
  --cpu-margin: {default: 25, accepts: {type: integer, minimum: 10}, values: 1}
  --memory-reserve: {default: 10, accepts: {type: integer, minimum: 0, maximum: 100}, values: 1}
  --rise-seconds: {default: 30, accepts: {type: integer, minimum: 1}, values: 1}
  --overcommit: {default: 150, accepts: {type: integer, minimum: 100}, values: 1}
  --evict-seconds: {default: 90, accepts: {type: integer, minimum: 0}, values: 1}
cri-proxy:
  required: [--socket, --runtime-endpoint]
  --socket: {default: null, accepts: {}, values: 1}
  --runtime-endpoint: {default: null, accepts: {}, values: 1}
  --no-pinning: {default: false, switch: true}
  --node-name: {default: '', accepts: {}, values: 1, environment: {NODE_NAME: true}}
  --machine: {default: null, accepts: {}, values: 1}
  --os: {default: linux, accepts: {enum: [linux, windows]}, values: 1}
  --affinity-rule: {default: null, accepts: {enum: [exclusive, union]}, values: 1}
  --kubelet-dir: {default: /var/lib/kubelet, accepts: {}, values: 1}
  --kubelet-config: {default: null, accepts: {}, values: 1}
  --state-dir: {default: /var/lib/numawise, accepts: {}, values: 1}
  --kubeconfig: {default: null, accepts: {}, values: 1}
  --listen: {default: '127.0.0.1:9446', accepts: {}, values: 1}
  --namespace: {default: numawise, accepts: {}, values: 1}
  --lease-seconds: {default: 30, accepts: {type: integer, minimum: 1}, values: 1}
qrm:
  required: [--reserved-cpus, --socket, --state-dir]
  --reserved-cpus: {default: null, accepts: {}, values: 1}
  --socket: {default: null, accepts: {}, values: 1}
  --state-dir: {default: null, accepts: {}, values: 1}
  --machine: {default: null, accepts: {}, values: 1, repeatable: true}
manifests: {required: []}
manifests crds: {required: []}
manifests rbac: {required: [], --namespace: {default: numawise, accepts: {}, values: 1}, -n: {default: numawise, accepts: {},
    values: 1}}
manifests scheduler-config:
  required: [--url]
  --url: {default: null, accepts: {}, values: 1}
  --kubeconfig: {default: null, accepts: {}, values: 1}
  --tls-ca: {default: null, accepts: {}, values: 1}
  --tls-cert: {default: null, accepts: {}, values: 1}
  --tls-key: {default: null, accepts: {}, values: 1}
manifests alerts: {required: [], --operator: {default: false, switch: true}}
manifests dashboard: {required: []}
completion: {required: [argument 1], argument 1: {default: null, accepts: {enum: [bash, zsh, fish, powershell]}, values: 1}}
