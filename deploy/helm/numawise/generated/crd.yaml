# Written by `make manifests`. Do not edit.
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
