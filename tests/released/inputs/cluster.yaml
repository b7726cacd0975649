# Node a has 4 CPUs free on each NUMA node, and node b has no report.
kind: Node
metadata: {name: a, uid: u-a, labels: {numawise.io/pool: blue}}
status:
  allocatable: {cpu: "15", memory: 64Gi, pods: "110"}
  capacity: {cpu: "16", memory: 64Gi}
---
kind: Node
metadata: {name: b, uid: u-b}
status: {allocatable: {cpu: "15", memory: 64Gi, pods: "110"}}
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
  annotations: {numawise.io/do-not-move: "true"}
  ownerReferences: [{kind: StatefulSet, name: db, controller: true}]
spec: {nodeName: a, containers: [{name: app, resources: {limits: {cpu: "4", memory: 1Gi}}}]}
status: {phase: Running}
---
kind: Pod
metadata: {name: wide, namespace: default, uid: u-wide}
spec:
  schedulerName: numawise
  priority: 5
  containers: [{name: app, resources: {limits: {cpu: "7", memory: 1Gi}}}]
---
kind: Pod
metadata: {name: narrow, namespace: shop, uid: u-narrow}
spec:
  schedulerName: numawise
  containers:
  - {name: app, resources: {limits: {cpu: "2", memory: 1Gi}}}
  - {name: side, resources: {limits: {cpu: "3", memory: 1Gi}}}
