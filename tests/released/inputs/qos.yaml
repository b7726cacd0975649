kind: Pod
metadata: {name: web}
spec: {containers: [{name: app, resources: {limits: {cpu: 500m, memory: 1Gi}}}]}
---
kind: Pod
metadata:
  name: bound
  annotations:
    katalyst.kubewharf.io/qos_level: dedicated_cores
    katalyst.kubewharf.io/memory_enhancement: '{"numa_binding": "true"}'
spec: {containers: [{name: app, resources: {limits: {cpu: 2, memory: 1Gi}}}]}
---
kind: Pod
metadata:
  name: pooled
  annotations: {katalyst.kubewharf.io/cpu_enhancement: '{"cpuset_pool": "cache"}'}
spec: {containers: [{name: app, resources: {requests: {cpu: 1}}}]}
---
kind: Pod
metadata: {name: batch, annotations: {katalyst.kubewharf.io/qos_level: reclaimed_cores}}
spec:
  containers:
  - name: app
    resources:
      limits:
        resource.katalyst.kubewharf.io/reclaimed_millicpu: 2000
        resource.katalyst.kubewharf.io/reclaimed_memory: 1Gi
---
kind: Pod
metadata: {name: strict, annotations: {numawise.io/topology-policy: single-numa-node}}
spec: {containers: [{name: app, resources: {limits: {cpu: 9, memory: 1Gi}}}]}
