# Written by `make manifests`. Do not edit.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: numawise-agent
  namespace: RELEASE_NAMESPACE
  labels:
    app.kubernetes.io/name: numawise
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: numawise-agent
  labels:
    app.kubernetes.io/name: numawise
rules:
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceslices
  verbs:
  - list
  - watch
- apiGroups:
  - numawise.io
  resources:
  - nodetopologies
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
  name: numawise-agent
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: numawise-agent
subjects:
- kind: ServiceAccount
  name: numawise-agent
  namespace: RELEASE_NAMESPACE
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: numawise-agent
  namespace: RELEASE_NAMESPACE
  labels:
    app.kubernetes.io/name: numawise
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: numawise-agent
  namespace: RELEASE_NAMESPACE
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: numawise-agent
subjects:
- kind: ServiceAccount
  name: numawise-agent
  namespace: RELEASE_NAMESPACE
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: numawise-agent-node-events
  namespace: default
  labels:
    app.kubernetes.io/name: numawise
rules:
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: numawise-agent-node-events
  namespace: default
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: numawise-agent-node-events
subjects:
- kind: ServiceAccount
  name: numawise-agent
  namespace: RELEASE_NAMESPACE
