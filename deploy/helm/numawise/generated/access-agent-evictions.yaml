# Written by `make manifests`. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: numawise-agent-evictions
  labels:
    app.kubernetes.io/name: numawise
rules:
- apiGroups:
  - ''
  resources:
  - pods/eviction
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: numawise-agent-evictions
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: numawise-agent-evictions
subjects:
- kind: ServiceAccount
  name: numawise-agent
  namespace: RELEASE_NAMESPACE
