# Two NUMA nodes. 14 CPUs and 2 GPUs are free, but split between them.
apiVersion: v1
kind: Node
metadata:
  name: gpu-a
status:
  allocatable: {cpu: "30", memory: 120Gi, nvidia.com/gpu: "4", pods: "110"}
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata:
  name: gpu-a
attributes:
  - {name: topologyManagerPolicy, value: single-numa-node}
  - {name: topologyManagerScope, value: container}
zones:
  - name: node-0
    type: Node
    resources:
      - {name: cpu, capacity: "16", allocatable: "14", available: "6"}
      - {name: nvidia.com/gpu, capacity: "2", allocatable: "2", available: "1"}
  - name: node-1
    type: Node
    resources:
      - {name: cpu, capacity: "16", allocatable: "16", available: "8"}
      - {name: nvidia.com/gpu, capacity: "2", allocatable: "2", available: "1"}
---
apiVersion: v1
kind: Pod
metadata:
  name: serve-0
  namespace: ml
spec:
  nodeName: gpu-a
  containers:
    - name: main
      image: example.com/serve
      resources:
        limits: {cpu: "8", memory: 16Gi, nvidia.com/gpu: "1"}
---
apiVersion: v1
kind: Pod
metadata:
  name: serve-1
  namespace: ml
spec:
  nodeName: gpu-a
  containers:
    - name: main
      image: example.com/serve
      resources:
        limits: {cpu: "8", memory: 16Gi, nvidia.com/gpu: "1"}
