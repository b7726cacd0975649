# The reports offer more CPUs than their Nodes have, their policies differ, and a holder is gone.
kind: Node
metadata: {name: c, labels: {numawise.io/pool: green}}
status: {allocatable: {cpu: "3", memory: 64Gi, pods: "110"}}
---
kind: Node
metadata:
  name: d
  labels: {numawise.io/pool: green}
  annotations: {numawise.io/silence: AllocatableSumAnomaly}
status: {allocatable: {cpu: "3", memory: 64Gi, pods: "110"}}
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata: {name: c}
attributes: [{name: topologyManagerPolicy, value: single-numa-node}]
zones: [{name: node-0, type: Node, resources: [{name: cpu, capacity: 8, allocatable: 8, available: 6}]}]
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata: {name: d}
attributes: [{name: topologyManagerPolicy, value: restricted}]
zones: [{name: node-0, type: Node, resources: [{name: cpu, capacity: 8, allocatable: 8, available: 8}]}]
---
apiVersion: node.katalyst.kubewharf.io/v1alpha1
kind: CustomNodeResource
metadata: {name: c}
status:
  topologyPolicy: SingleNUMANodeContainerLevel
  topologyZone:
  - type: Socket
    name: "0"
    children:
    - type: Numa
      name: "0"
      resources: {capacity: {cpu: "8"}, allocatable: {cpu: "8"}}
      allocations: [{consumer: default/gone/u-gone, requests: {cpu: "2"}}]
---
kind: Pod
metadata: {name: shares}
spec: {nodeName: c, containers: [{name: app}]}
