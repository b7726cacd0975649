# Written by `make manifests`. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: numawise-agent-gpu-slots
  labels:
    app.kubernetes.io/name: numawise
rules:
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: numawise-agent-gpu-slots
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: numawise-agent-gpu-slots
subjects:
- kind: ServiceAccount
  name: numawise-agent
  namespace: RELEASE_NAMESPACE
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: numawise-scheduler-gpu-slots
  labels:
    app.kubernetes.io/name: numawise
rules:
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  verbs:
  - get
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims
  verbs:
  - get
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaimtemplates
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: numawise-scheduler-gpu-slots
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: numawise-scheduler-gpu-slots
subjects:
- kind: ServiceAccount
  name: numawise-scheduler
  namespace: RELEASE_NAMESPACE
