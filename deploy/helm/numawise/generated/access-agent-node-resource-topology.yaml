# Written by `make manifests`. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: numawise-agent-node-resource-topology
  labels:
    app.kubernetes.io/name: numawise
rules:
- apiGroups:
  - topology.node.k8s.io
  resources:
  - noderesourcetopologies
  verbs:
  - get
  - list
  - watch
  - create
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: numawise-agent-node-resource-topology
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: numawise-agent-node-resource-topology
subjects:
- kind: ServiceAccount
  name: numawise-agent
  namespace: RELEASE_NAMESPACE
