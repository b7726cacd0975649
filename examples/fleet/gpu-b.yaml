# The same machine, and busier: 12 CPUs and 2 GPUs are free, all on NUMA node 1.
apiVersion: v1
kind: Node
metadata:
  name: gpu-b
status:
  allocatable: {cpu: "30", memory: 120Gi, nvidia.com/gpu: "4", pods: "110"}
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata:
  name: gpu-b
attributes:
  - {name: topologyManagerPolicy, value: single-numa-node}
  - {name: topologyManagerScope, value: container}
zones:
  - name: node-0
    type: Node
    resources:
      - {name: cpu, capacity: "16", allocatable: "14", available: "0"}
      - {name: nvidia.com/gpu, capacity: "2", allocatable: "2", available: "0"}
  - name: node-1
    type: Node
    resources:
      - {name: cpu, capacity: "16", allocatable: "16", available: "12"}
      - {name: nvidia.com/gpu, capacity: "2", allocatable: "2", available: "2"}
---
apiVersion: v1
kind: Pod
metadata:
  name: tune
  namespace: ml
spec:
  nodeName: gpu-b
  containers:
    - name: main
      image: example.com/tune
      resources:
        limits: {cpu: "14", memory: 48Gi, nvidia.com/gpu: "2"}
---
apiVersion: v1
kind: Pod
metadata:
  name: cache
  namespace: ml
spec:
  nodeName: gpu-b
  containers:
    - name: main
      image: example.com/cache
      resources:
        limits: {cpu: "4", memory: 16Gi}
