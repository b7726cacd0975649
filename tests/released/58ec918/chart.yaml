.: {accepts: {type: object, additionalProperties: false}}
.global: {accepts: {type: object}}
.image: {accepts: {type: string}, default: ''}
.imagePullPolicy: {accepts: {enum: [Always, IfNotPresent, Never]}, default: IfNotPresent}
.imagePullSecrets: {accepts: {type: array, items: {type: object}}, default: []}
.agent: {accepts: {type: object, additionalProperties: false}}
.agent.settings: {accepts: {enum: [kubelet, proxy, file]}, default: kubelet}
.agent.kubeletPort: {accepts: {type: integer, minimum: 1, maximum: 65535}, default: 10250}
.agent.kubeletConfig: {accepts: {type: string, pattern: ^/}, default: /var/lib/kubelet/config.yaml}
.agent.kubeletDir: {accepts: {type: string, pattern: ^/}, default: /var/lib/kubelet}
.agent.hide: {accepts: {type: array, items: {type: string, pattern: '^[A-Za-z0-9_-]+$'}}, default: [pods, plugins, pki]}
.agent.ownNodeOnly: {accepts: {type: boolean}, default: true}
.agent.port: {accepts: {type: integer, minimum: 1, maximum: 65535}, default: 9446}
.agent.seLinuxOptions: {accepts: {type: object}, default: {}}
.agent.extraArgs: {accepts: {type: array, items: {type: string}}, default: []}
.agent.resources: {accepts: {type: object}, default: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 512Mi}}}
.agent.priorityClassName: {accepts: {type: string}, default: system-node-critical}
.agent.nodeSelector: {accepts: {type: object, additionalProperties: {type: string}}, default: {}}
.agent.tolerations: {accepts: {type: array, items: {type: object}}, default: [{operator: Exists}]}
.reports: {accepts: {type: object, additionalProperties: false}}
.reports.nodeResourceTopology: {accepts: {type: boolean}, default: false}
.reports.customNodeResource: {accepts: {type: boolean}, default: false}
.monitor: {accepts: {type: object, additionalProperties: false}}
.monitor.enabled: {accepts: {type: boolean}, default: true}
.monitor.extraArgs: {accepts: {type: array, items: {type: string}}, default: []}
.monitor.resources: {accepts: {type: object}, default: {requests: {cpu: 50m, memory: 256Mi}, limits: {memory: 2Gi}}}
.monitor.priorityClassName: {accepts: {type: string}, default: ''}
.monitor.nodeSelector: {accepts: {type: object, additionalProperties: {type: string}}, default: {}}
.monitor.tolerations: {accepts: {type: array, items: {type: object}}, default: []}
.shadow: {accepts: {type: object, additionalProperties: false}}
.shadow.enabled: {accepts: {type: boolean}, default: false}
.shadow.extraArgs: {accepts: {type: array, items: {type: string}}, default: []}
.shadow.resources: {accepts: {type: object}, default: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 2Gi}}}
.shadow.priorityClassName: {accepts: {type: string}, default: ''}
.shadow.nodeSelector: {accepts: {type: object, additionalProperties: {type: string}}, default: {}}
.shadow.tolerations: {accepts: {type: array, items: {type: object}}, default: []}
.scheduler: {accepts: {type: object, additionalProperties: false}}
.scheduler.enabled: {accepts: {type: boolean}, default: false}
.scheduler.replicas: {accepts: {type: integer, minimum: 1}, default: 2}
.scheduler.kubeSchedulerImage: {accepts: {type: string}, default: ''}
.scheduler.kubeSchedulerResources: {accepts: {type: object}, default: {requests: {cpu: 200m, memory: 256Mi}}}
.scheduler.extraArgs: {accepts: {type: array, items: {type: string}}, default: []}
.scheduler.resources: {accepts: {type: object}, default: {requests: {cpu: 200m, memory: 256Mi}, limits: {memory: 2Gi}}}
.scheduler.priorityClassName: {accepts: {type: string}, default: system-cluster-critical}
.scheduler.nodeSelector: {accepts: {type: object, additionalProperties: {type: string}}, default: {}}
.scheduler.tolerations: {accepts: {type: array, items: {type: object}}, default: [{key: node-role.kubernetes.io/control-plane,
      operator: Exists, effect: NoSchedule}]}
.manage: {accepts: {type: object, additionalProperties: false}}
.manage.enabled: {accepts: {type: boolean}, default: false}
.manage.dryRun: {accepts: {type: boolean}, default: false}
.manage.release: {accepts: {type: boolean}, default: false}
.manage.nodeLabel: {accepts: {type: string, pattern: '^[A-Za-z0-9./_-]*$'}, default: ''}
.manage.nriDir: {accepts: {type: string, pattern: ^/}, default: /var/run/nri}
.manage.stateDir: {accepts: {type: string, pattern: ^/}, default: /var/lib/numawise}
.colocation: {accepts: {type: object, additionalProperties: false}}
.colocation.enabled: {accepts: {type: boolean}, default: false}
.colocation.dryRunEvictions: {accepts: {type: boolean}, default: false}
.colocation.extraArgs: {accepts: {type: array, items: {type: string}}, default: []}
.prometheusOperator: {accepts: {type: object, additionalProperties: false}}
.prometheusOperator.enabled: {accepts: {type: boolean}, default: false}
.prometheusOperator.labels: {accepts: {type: object, additionalProperties: {type: string}}, default: {}}
