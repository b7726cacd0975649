# Written by `make manifests`. Do not edit.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: numawise-shadow
  namespace: numawise
  labels:
    app.kubernetes.io/name: numawise
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: numawise-shadow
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: numawise-shadow
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: numawise-shadow
subjects:
- kind: ServiceAccount
  name: numawise-shadow
  namespace: numawise
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: numawise-shadow
  namespace: numawise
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
kind: Role
metadata:
  name: numawise-shadow-election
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
  name: numawise-shadow
  namespace: numawise
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: numawise-shadow
subjects:
- kind: ServiceAccount
  name: numawise-shadow
  namespace: numawise
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: numawise-shadow-election
  namespace: kube-system
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: numawise-shadow-election
subjects:
- kind: ServiceAccount
  name: numawise-shadow
  namespace: numawise
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: numawise-shadow
  namespace: numawise
  labels:
    app.kubernetes.io/name: numawise
    app.kubernetes.io/component: shadow
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: numawise
      app.kubernetes.io/component: shadow
  template:
    metadata:
      labels:
        app.kubernetes.io/name: numawise
        app.kubernetes.io/component: shadow
    spec:
      serviceAccountName: numawise-shadow
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations: []
      containers:
      - name: shadow
        image: numawise:0.1.0
        imagePullPolicy: IfNotPresent
        args:
        - scheduler
        - --shadow
        - --listen=127.0.0.1:0
        - --status-listen=:9449
        - --agent-namespace=numawise
        resources:
          limits:
            memory: 2Gi
          requests:
            cpu: 100m
            memory: 256Mi
        ports:
        - name: metrics
          containerPort: 9449
        readinessProbe:
          httpGet:
            path: /readyz
            port: metrics
          periodSeconds: 3
          timeoutSeconds: 3
        livenessProbe:
          httpGet:
            path: /healthz
            port: metrics
          timeoutSeconds: 10
          failureThreshold: 9
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          runAsGroup: 65532
          runAsNonRoot: true
          runAsUser: 65532
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
          seccompProfile:
            type: RuntimeDefault
