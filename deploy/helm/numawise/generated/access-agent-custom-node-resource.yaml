# Written by `make manifests`. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: numawise-agent-custom-node-resource
  labels:
    app.kubernetes.io/name: numawise
rules:
- apiGroups:
  - node.katalyst.kubewharf.io
  resources:
  - customnoderesources
  verbs:
  - get
  - list
  - watch
  - create
  - update
- apiGroups:
  - node.katalyst.kubewharf.io
  resources:
  - customnoderesources/status
  verbs:
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: numawise-agent-custom-node-resource
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: numawise-agent-custom-node-resource
subjects:
- kind: ServiceAccount
  name: numawise-agent
  namespace: RELEASE_NAMESPACE
