# Written by `make manifests`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: numawise
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: numawise-critical-pods
  namespace: numawise
  labels:
    app.kubernetes.io/name: numawise
    app.kubernetes.io/component: critical-pods
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
    - scopeName: PriorityClass
      operator: In
      values:
      - system-node-critical
      - system-cluster-critical
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: numawise-agent
  namespace: numawise
  labels:
    app.kubernetes.io/name: numawise
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: numawise-monitor
  namespace: numawise
  labels:
    app.kubernetes.io/name: numawise
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodetopologies.numawise.io
spec:
  group: numawise.io
  scope: Cluster
  names:
    kind: NodeTopology
    listKind: NodeTopologyList
    plural: nodetopologies
    singular: nodetopology
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: What a node's kubelet has and has handed out, as its numawise agent sees.
        type: object
        required:
        - spec
        - status
        properties:
          spec:
            description: What does not change as pods come and go.
            type: object
            properties:
              revision:
                type: integer
              machine:
                description: The hardware. `cores` has one CPU list for each core, separated by spaces.
                type: object
                properties:
                  numaNodes:
                    type: array
                    items:
                      description: A NUMA node. Its memory includes its hugepages.
                      type: object
                      properties:
                        id:
                          type: integer
                        cpus:
                          type: string
                        memory:
                          type: string
                        hugepages:
                          type: object
                          additionalProperties:
                            type: string
                        distances:
                          type: array
                          items:
                            type: integer
                      required:
                      - id
                      - cpus
                      - memory
                  sockets:
                    type: array
                    items:
                      description: The CPUs of a socket or an L3 cache.
                      type: object
                      properties:
                        id:
                          type: integer
                        cpus:
                          type: string
                      required:
                      - id
                      - cpus
                  cores:
                    type: string
                  memory:
                    type: string
                  l3Caches:
                    type: array
                    items:
                      description: The CPUs of a socket or an L3 cache.
                      type: object
                      properties:
                        id:
                          type: integer
                        cpus:
                          type: string
                      required:
                      - id
                      - cpus
                  pciDevices:
                    type: array
                    items:
                      description: A GPU or NIC in sysfs.
                      type: object
                      properties:
                        kind:
                          type: string
                        address:
                          type: string
                        numa:
                          type: string
                        name:
                          type: string
                        interfaces:
                          type: array
                          items:
                            type: string
                      required:
                      - kind
                      - address
                required:
                - numaNodes
                - sockets
                - cores
                - memory
              kubelet:
                description: The kubelet's version, and its effective settings that take part in admission.
                type: object
                properties:
                  topologyPolicy:
                    type: string
                  scope:
                    type: string
                  cpuPolicy:
                    type: string
                  memoryPolicy:
                    type: string
                  maxPods:
                    type: integer
                  version:
                    type: string
                  preferClosestNumaNodes:
                    type: boolean
                  maxNumaNodes:
                    type: integer
                  cpuOptions:
                    type: array
                    items:
                      type: string
                  idleOptions:
                    type: array
                    items:
                      type: string
                  unknownOptions:
                    type: array
                    items:
                      type: string
                  reservedSystemCPUs:
                    type: string
                  kubeReserved:
                    type: object
                    additionalProperties:
                      type: string
                  systemReserved:
                    type: object
                    additionalProperties:
                      type: string
                  reservedMemory:
                    type: array
                    items:
                      description: Memory that the memory manager keeps back on a NUMA node.
                      type: object
                      properties:
                        numa:
                          type: integer
                        limits:
                          type: object
                          additionalProperties:
                            type: string
                      required:
                      - numa
                  evictionMemory:
                    type: string
                  evictionPercent:
                    type: number
                  podsPerCore:
                    type: integer
                  featureGates:
                    type: object
                    additionalProperties:
                      type: boolean
                required:
                - topologyPolicy
                - scope
                - cpuPolicy
                - memoryPolicy
                - maxPods
              allocatable:
                type: object
                additionalProperties:
                  type: string
              reservedCPUs:
                type: string
              devices:
                type: array
                items:
                  description: Devices of one resource on the same NUMA nodes.
                  type: object
                  properties:
                    resource:
                      type: string
                    ids:
                      type: array
                      items:
                        type: string
                    numa:
                      type: string
                  required:
                  - resource
                  - ids
              unhealthyDevices:
                type: array
                items:
                  description: Devices of one resource on the same NUMA nodes.
                  type: object
                  properties:
                    resource:
                      type: string
                    ids:
                      type: array
                      items:
                        type: string
                    numa:
                      type: string
                  required:
                  - resource
                  - ids
              managed:
                type: boolean
            required:
            - revision
            - machine
            - kubelet
            - allocatable
          status:
            description: Who holds what. `freeByNuma` and `holders` are for kubectl's columns, and are not read.
            type: object
            properties:
              takenCPUs:
                type: string
              memory:
                type: array
                items:
                  description: The memory manager's state for a NUMA node, and the group of nodes that it serves with.
                  type: object
                  properties:
                    numa:
                      type: integer
                    group:
                      type: string
                    allocatable:
                      type: object
                      additionalProperties:
                        type: string
                    free:
                      type: object
                      additionalProperties:
                        type: string
                    blocks:
                      type: integer
                  required:
                  - numa
                  - group
                  - allocatable
                  - free
              pods:
                type: array
                items:
                  description: An admitted pod that holds something.
                  type: object
                  properties:
                    uid:
                      type: string
                    namespace:
                      type: string
                    name:
                      type: string
                    containers:
                      type: array
                      items:
                        description: What one container holds. An init container keeps its CPUs and devices after it exits.
                        type: object
                        properties:
                          name:
                            type: string
                          kind:
                            type: string
                          cpus:
                            type: string
                          memory:
                            type: array
                            items:
                              description: Pinned memory or hugepages.
                              type: object
                              properties:
                                resource:
                                  type: string
                                numa:
                                  type: string
                                size:
                                  type: string
                              required:
                              - resource
                              - numa
                              - size
                          devices:
                            type: array
                            items:
                              description: Devices of one resource on the same NUMA nodes.
                              type: object
                              properties:
                                resource:
                                  type: string
                                ids:
                                  type: array
                                  items:
                                    type: string
                                numa:
                                  type: string
                              required:
                              - resource
                              - ids
                          membership:
                            description: How a container runs on a managed node. `quota` is in microseconds for each 100 ms.
                            type: object
                            properties:
                              pool:
                                type: string
                              millicpu:
                                type: integer
                              numa:
                                type: string
                              ownsNuma:
                                type: boolean
                              quota:
                                type: integer
                              memoryLimit:
                                type: integer
                            required:
                            - pool
                        required:
                        - name
                    podLevel:
                      description: What a pod took in one piece. Its containers' CPUs and memory are parts of it.
                      type: object
                      properties:
                        cpus:
                          type: string
                        memory:
                          type: array
                          items:
                            description: Pinned memory or hugepages.
                            type: object
                            properties:
                              resource:
                                type: string
                              numa:
                                type: string
                              size:
                                type: string
                            required:
                            - resource
                            - numa
                            - size
                  required:
                  - uid
                  - namespace
                  - name
                  - containers
              freeByNuma:
                type: string
              holders:
                type: integer
              headroom:
                description: What reclaimed pods may request in all. It is `stale`, and 0, without usage data.
                type: object
                properties:
                  offer:
                    type: object
                    additionalProperties:
                      type: string
                  numa:
                    type: array
                    items:
                      description: A NUMA node's headroom. For each resource it is the term `capacity` less the others, or 0.
                      type: object
                      properties:
                        id:
                          type: integer
                        offer:
                          type: object
                          additionalProperties:
                            type: string
                        terms:
                          type: object
                          additionalProperties:
                            type: object
                            additionalProperties:
                              type: string
                      required:
                      - id
                      - offer
                  stale:
                    type: boolean
                required:
                - offer
    additionalPrinterColumns:
    - name: Policy
      type: string
      jsonPath: .spec.kubelet.topologyPolicy
      priority: 0
    - name: Scope
      type: string
      jsonPath: .spec.kubelet.scope
      priority: 0
    - name: Free-CPUs
      type: string
      jsonPath: .status.freeByNuma
      priority: 0
    - name: Holders
      type: integer
      jsonPath: .status.holders
      priority: 0
    - name: CPU-Policy
      type: string
      jsonPath: .spec.kubelet.cpuPolicy
      priority: 1
    - name: Memory-Policy
      type: string
      jsonPath: .spec.kubelet.memoryPolicy
      priority: 1
    - name: Kubelet
      type: string
      jsonPath: .spec.kubelet.version
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: defragplans.numawise.io
spec:
  group: numawise.io
  scope: Cluster
  names:
    kind: DefragPlan
    listKind: DefragPlanList
    plural: defragplans
    singular: defragplan
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: The room that numawise's scheduler keeps while `defrag --apply` moves pods.
        type: object
        required:
        - spec
        properties:
          spec:
            description: The steps in order. The plan expires if this does not change for `expirySeconds`.
            type: object
            properties:
              revision:
                type: integer
              priority:
                type: integer
              expirySeconds:
                type: integer
              renewals:
                type: integer
              stepsDone:
                type: integer
              steps:
                type: array
                items:
                  description: An evict or a bind. The bind of a replacement names the evicted pod.
                  type: object
                  properties:
                    action:
                      type: string
                    node:
                      type: string
                    namespace:
                      type: string
                    name:
                      type: string
                    uid:
                      type: string
                    replacement:
                      description: How the evicted pod's replacement is known, in the same namespace.
                      type: object
                      properties:
                        controllerUID:
                          type: string
                        requests:
                          type: object
                          additionalProperties:
                            type: string
                        keepsName:
                          type: boolean
                        after:
                          description: The controller's newest pods just before the eviction. A replacement is newer.
                          type: object
                          properties:
                            created:
                              type: string
                            uids:
                              type: array
                              items:
                                type: string
                          required:
                          - created
                      required:
                      - controllerUID
                      - requests
                  required:
                  - action
                  - node
                  - namespace
                  - name
                  - uid
            required:
            - revision
            - priority
            - expirySeconds
            - renewals
            - stepsDone
            - steps
          status:
            description: 'The scheduler''s answer: the phase Acknowledged, or Refused with a message.'
            type: object
            properties:
              phase:
                type: string
              message:
                type: string
              observedGeneration:
                type: integer
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
      priority: 0
    - name: Steps-Done
      type: integer
      jsonPath: .spec.stepsDone
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    subresources:
      status: {}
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
kind: ClusterRole
metadata:
  name: numawise-agent-kubelet
  labels:
    app.kubernetes.io/name: numawise
rules:
- apiGroups:
  - ''
  resources:
  - nodes/configz
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: numawise-monitor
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
  - ''
  resources:
  - events
  verbs:
  - create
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
  namespace: numawise
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: numawise-agent-kubelet
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: numawise-agent-kubelet
subjects:
- kind: ServiceAccount
  name: numawise-agent
  namespace: numawise
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: numawise-monitor
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: numawise-monitor
subjects:
- kind: ServiceAccount
  name: numawise-monitor
  namespace: numawise
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: numawise-agent
  namespace: numawise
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
kind: Role
metadata:
  name: numawise-monitor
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
kind: RoleBinding
metadata:
  name: numawise-agent
  namespace: numawise
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: numawise-agent
subjects:
- kind: ServiceAccount
  name: numawise-agent
  namespace: numawise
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
  namespace: numawise
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: numawise-monitor
  namespace: numawise
  labels:
    app.kubernetes.io/name: numawise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: numawise-monitor
subjects:
- kind: ServiceAccount
  name: numawise-monitor
  namespace: numawise
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: numawise-agent
  namespace: numawise
  labels:
    app.kubernetes.io/name: numawise
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: numawise
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
      maxSurge: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: numawise
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: numawise-agent
      hostNetwork: true
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      priorityClassName: system-node-critical
      initContainers:
      - name: covers
        image: numawise:0.1.0
        imagePullPolicy: IfNotPresent
        command:
        - sh
        - -ec
        - |
          cd /covers; rm -rf at empty; mkdir at empty
          for name in pods plugins pki kubeconfig bootstrap-kubeconfig config.json .dockercfg; do
            real=/host/kubelet/$name
            if [ -f $real ]; then : >empty/$name; else mkdir empty/$name; fi
            if [ -f $real ] || [ -d $real ]; then ln -s $real at/$name; else mkdir at/$name; fi
          done
        resources:
          limits:
            memory: 512Mi
          requests:
            cpu: 50m
            memory: 128Mi
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          runAsGroup: 0
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
          seccompProfile:
            type: RuntimeDefault
        volumeMounts:
        - name: kubelet
          mountPath: /host/kubelet
          readOnly: true
        - name: covers
          mountPath: /covers
      containers:
      - name: agent
        image: numawise:0.1.0
        imagePullPolicy: IfNotPresent
        args:
        - agent
        - --namespace=numawise
        - --listen=[$(NODE_IP)]:9446
        - --kubelet-dir=/host/kubelet
        - --kubelet-address=[$(NODE_IP)]:10250
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: NODE_IP
          valueFrom:
            fieldRef:
              fieldPath: status.hostIP
        resources:
          limits:
            memory: 512Mi
          requests:
            cpu: 50m
            memory: 128Mi
        ports:
        - name: metrics
          containerPort: 9446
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
          runAsGroup: 0
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
          seccompProfile:
            type: RuntimeDefault
        volumeMounts:
        - name: kubelet
          mountPath: /host/kubelet
          readOnly: true
          mountPropagation: HostToContainer
        - name: covers
          mountPath: /covers
          readOnly: true
        - name: covers
          subPath: empty/pods
          mountPath: /covers/at/pods
          readOnly: true
        - name: covers
          subPath: empty/plugins
          mountPath: /covers/at/plugins
          readOnly: true
        - name: covers
          subPath: empty/pki
          mountPath: /covers/at/pki
          readOnly: true
        - name: covers
          subPath: empty/kubeconfig
          mountPath: /covers/at/kubeconfig
          readOnly: true
        - name: covers
          subPath: empty/bootstrap-kubeconfig
          mountPath: /covers/at/bootstrap-kubeconfig
          readOnly: true
        - name: covers
          subPath: empty/config.json
          mountPath: /covers/at/config.json
          readOnly: true
        - name: covers
          subPath: empty/.dockercfg
          mountPath: /covers/at/.dockercfg
          readOnly: true
      volumes:
      - name: kubelet
        hostPath:
          path: /var/lib/kubelet
          type: Directory
      - name: covers
        emptyDir:
          medium: Memory
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: numawise-monitor
  namespace: numawise
  labels:
    app.kubernetes.io/name: numawise
    app.kubernetes.io/component: monitor
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: numawise
      app.kubernetes.io/component: monitor
  template:
    metadata:
      labels:
        app.kubernetes.io/name: numawise
        app.kubernetes.io/component: monitor
    spec:
      serviceAccountName: numawise-monitor
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations: []
      containers:
      - name: monitor
        image: numawise:0.1.0
        imagePullPolicy: IfNotPresent
        args:
        - monitor
        - --listen=:9447
        - --agent-namespace=numawise
        resources:
          limits:
            memory: 2Gi
          requests:
            cpu: 50m
            memory: 256Mi
        ports:
        - name: metrics
          containerPort: 9447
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: numawise-own-node
  labels:
    app.kubernetes.io/name: numawise
    app.kubernetes.io/component: agent
spec:
  failurePolicy: Fail
  matchConditions:
  - name: is-agent
    expression: request.userInfo.username == 'system:serviceaccount:numawise:numawise-agent'
  variables:
  - name: node
    expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: numawise
    resourceRules:
    - apiGroups:
      - numawise.io
      - topology.node.k8s.io
      - node.katalyst.kubewharf.io
      - coordination.k8s.io
      apiVersions:
      - '*'
      resources:
      - '*/*'
      operations:
      - CREATE
      - UPDATE
  validations:
  - expression: variables.node != ''
    message: the agent's token must be that of a pod on a node
    reason: Forbidden
  - expression: object.metadata.name == variables.node
    messageExpression: '''the agent of '' + variables.node + '' may write only objects of that name'''
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: numawise-own-events
  labels:
    app.kubernetes.io/name: numawise
    app.kubernetes.io/component: agent
spec:
  failurePolicy: Fail
  matchConditions:
  - name: is-agent
    expression: request.userInfo.username == 'system:serviceaccount:numawise:numawise-agent'
  variables:
  - name: node
    expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: default
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - events
      operations:
      - CREATE
  validations:
  - expression: variables.node == '' || object.involvedObject.?kind.orValue('') != 'Node' || object.involvedObject.?name.orValue('') == variables.node
    message: an agent may record no event on another Node
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: numawise-predictions
  labels:
    app.kubernetes.io/name: numawise
    app.kubernetes.io/component: tenants
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods
      operations:
      - CREATE
      - UPDATE
  matchConditions:
  - name: is-bound-and-ours
    expression: object.spec.?schedulerName.orValue('') == 'numawise' && object.spec.?nodeName.orValue('') != ''
  validations:
  - expression: oldObject != null || object.metadata.?annotations[?'numawise.io/numa-nodes'].orValue('') == '' || object.metadata.?annotations[?'numawise.io/pod-uid'].orValue('') != ''
    message: only the scheduler sets numawise.io/numa-nodes; remove that annotation or spec.nodeName
    reason: Forbidden
  - expression: |-
      oldObject == null || ['numa-nodes', 'container-numa-nodes', 'report-version', 'pod-uid'].all(name,
        object.metadata.?annotations[?('numawise.io/' + name)].orValue('') ==
        oldObject.metadata.?annotations[?('numawise.io/' + name)].orValue(''))
    message: the annotations that numawise records on a bound pod cannot be changed
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: numawise-own-node
  labels:
    app.kubernetes.io/name: numawise
    app.kubernetes.io/component: agent
spec:
  policyName: numawise-own-node
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: numawise-own-events
  labels:
    app.kubernetes.io/name: numawise
    app.kubernetes.io/component: agent
spec:
  policyName: numawise-own-events
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: numawise-predictions
  labels:
    app.kubernetes.io/name: numawise
    app.kubernetes.io/component: tenants
spec:
  policyName: numawise-predictions
  validationActions:
  - Deny
