# One move frees a NUMA node.
kind: Node
metadata: {name: a, uid: u-a, labels: {numawise.io/pool: blue}}
status:
  allocatable: {cpu: "15", memory: 64Gi, pods: "110"}
  capacity: {cpu: "16", memory: 64Gi}
---
apiVersion: node.katalyst.kubewharf.io/v1alpha1
kind: CustomNodeResource
metadata: {name: a, resourceVersion: "7"}
status:
  topologyPolicy: SingleNUMANodeContainerLevel
  topologyZone:
  - type: Socket
    name: "0"
    children:
    - type: Numa
      name: "0"
      resources: {capacity: {cpu: "8", memory: 32Gi}, allocatable: {cpu: "7", memory: 32Gi}}
      allocations: [{consumer: default/web/u-web, requests: {cpu: "3"}}]
  - type: Socket
    name: "1"
    children:
    - type: Numa
      name: "1"
      resources: {capacity: {cpu: "8", memory: 32Gi}, allocatable: {cpu: "8", memory: 32Gi}}
      allocations: [{consumer: default/db/u-db, requests: {cpu: "4"}}]
---
kind: Pod
metadata:
  name: web
  namespace: default
  uid: u-web
  ownerReferences: [{kind: ReplicaSet, name: web-5d, controller: true}]
spec: {nodeName: a, containers: [{name: app, resources: {limits: {cpu: "3", memory: 1Gi}}}]}
status: {phase: Running}
---
kind: Pod
metadata:
  name: db
  namespace: default
  uid: u-db
  ownerReferences: [{kind: StatefulSet, name: db, controller: true}]
spec: {nodeName: a, containers: [{name: app, resources: {limits: {cpu: "4", memory: 1Gi}}}]}
status: {phase: Running}
