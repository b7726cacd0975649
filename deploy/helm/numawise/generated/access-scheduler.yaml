# Written by `make manifests`. Do not edit.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: numawise-scheduler
  namespace: RELEASE_NAMESPACE
  labels:
    app.kubernetes.io/name: numawise
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: numawise-scheduler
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
  - numawise.io
  resources:
  - nodetopologies
  verbs:
  - list
  - watch
- apiGroups:
  - nodeinfo.volcano.sh
  resources:
  - numatopologies
  verbs:
  - list
  - watch
- apiGroups:
  - node.katalyst.kubewharf.io
  resources:
  - customnoderesources
  verbs:
  - list
  - watch
- apiGroups:
  - topology.node.k8s.io
  resources:
  - noderesourcetopologies
  verbs:
  - list
  - watch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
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
  - resource.k8s.io
  resources:
  - resourceclaims
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaimtemplates
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - devicetaintrules
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - workloads
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - podgroups
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.run.ai
  resources:
  - podgroups
  verbs:
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads
  verbs:
  - list
  - watch
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - list
  - watch
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs
  verbs:
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - tfjobs
  verbs:
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - mpijobs
  verbs:
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - xgboostjobs
  verbs:
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - paddlejobs
  verbs:
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  verbs:
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - mxjobs
  verbs:
  - list
  - watch
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - pods/status
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - pods/binding
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - numawise.io
  resources:
  - defragplans
  verbs:
  - list
  - watch
  - delete
- apiGroups:
  - numawise.io
  resources:
  - defragplans/status
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: numawise-scheduler
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: numawise-scheduler
subjects:
- kind: ServiceAccount
  name: numawise-scheduler
  namespace: RELEASE_NAMESPACE
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: numawise-scheduler
  namespace: RELEASE_NAMESPACE
  labels:
    app.kubernetes.io/name: numawise
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: numawise-scheduler
  namespace: RELEASE_NAMESPACE
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: numawise-scheduler
subjects:
- kind: ServiceAccount
  name: numawise-scheduler
  namespace: RELEASE_NAMESPACE
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: numawise-scheduler-election
  namespace: kube-system
  labels:
    app.kubernetes.io/name: numawise
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - list
  - watch
  resourceNames:
  - numawise
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: numawise-scheduler-election
  namespace: kube-system
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: numawise-scheduler-election
subjects:
- kind: ServiceAccount
  name: numawise-scheduler
  namespace: RELEASE_NAMESPACE
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: numawise-kube-scheduler
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:kube-scheduler
subjects:
- kind: ServiceAccount
  name: numawise-scheduler
  namespace: RELEASE_NAMESPACE
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: numawise-kube-scheduler-volumes
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:volume-scheduler
subjects:
- kind: ServiceAccount
  name: numawise-scheduler
  namespace: RELEASE_NAMESPACE
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: numawise-kube-scheduler-authentication
  namespace: kube-system
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
- kind: ServiceAccount
  name: numawise-scheduler
  namespace: RELEASE_NAMESPACE
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: numawise-kube-scheduler-election
  namespace: kube-system
  labels:
    app.kubernetes.io/name: numawise
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - update
  resourceNames:
  - numawise
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: numawise-kube-scheduler-election
  namespace: kube-system
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: numawise-kube-scheduler-election
subjects:
- kind: ServiceAccount
  name: numawise-scheduler
  namespace: RELEASE_NAMESPACE
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: numawise-defrag
  labels:
    app.kubernetes.io/name: numawise
rules:
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - list
- apiGroups:
  - numawise.io
  resources:
  - nodetopologies
  verbs:
  - list
- apiGroups:
  - nodeinfo.volcano.sh
  resources:
  - numatopologies
  verbs:
  - list
- apiGroups:
  - node.katalyst.kubewharf.io
  resources:
  - customnoderesources
  verbs:
  - list
- apiGroups:
  - topology.node.k8s.io
  resources:
  - noderesourcetopologies
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - list
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
- apiGroups:
  - scheduling.k8s.io
  resources:
  - priorityclasses
  verbs:
  - list
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  verbs:
  - list
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceslices
  verbs:
  - list
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims
  verbs:
  - list
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaimtemplates
  verbs:
  - list
- apiGroups:
  - resource.k8s.io
  resources:
  - devicetaintrules
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - persistentvolumeclaims
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - persistentvolumes
  verbs:
  - list
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - list
- apiGroups:
  - apps
  resources:
  - replicasets
  verbs:
  - list
- apiGroups:
  - apps
  resources:
  - statefulsets
  verbs:
  - list
- apiGroups:
  - apps
  resources:
  - daemonsets
  verbs:
  - list
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
- apiGroups:
  - batch
  resources:
  - cronjobs
  verbs:
  - list
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - list
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - list
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs
  verbs:
  - list
- apiGroups:
  - kubeflow.org
  resources:
  - tfjobs
  verbs:
  - list
- apiGroups:
  - kubeflow.org
  resources:
  - mpijobs
  verbs:
  - list
- apiGroups:
  - kubeflow.org
  resources:
  - xgboostjobs
  verbs:
  - list
- apiGroups:
  - kubeflow.org
  resources:
  - paddlejobs
  verbs:
  - list
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  verbs:
  - list
- apiGroups:
  - kubeflow.org
  resources:
  - mxjobs
  verbs:
  - list
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  verbs:
  - list
- apiGroups:
  - ray.io
  resources:
  - rayjobs
  verbs:
  - list
- apiGroups:
  - batch.volcano.sh
  resources:
  - jobs
  verbs:
  - list
- apiGroups:
  - scheduling.k8s.io
  resources:
  - workloads
  verbs:
  - list
- apiGroups:
  - scheduling.k8s.io
  resources:
  - podgroups
  verbs:
  - list
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - list
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  verbs:
  - list
- apiGroups:
  - scheduling.run.ai
  resources:
  - podgroups
  verbs:
  - list
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads
  verbs:
  - list
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - watch
- apiGroups:
  - ''
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - numawise.io
  resources:
  - defragplans
  verbs:
  - get
  - create
  - patch
  - delete
