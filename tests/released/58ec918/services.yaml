scheduler:
  GET /healthz: 200
  GET /readyz: 200
  GET /metrics: 200
  metrics:
    process_virtual_memory_bytes: {type: gauge}
    process_resident_memory_bytes: {type: gauge}
    process_start_time_seconds: {type: gauge}
    process_cpu_seconds: {type: counter}
    process_open_fds: {type: gauge}
    process_max_fds: {type: gauge}
    numawise_predictions: {type: counter, labels: {result: [match, mismatch, refused]}}
    numawise_bindings: {type: counter, labels: {result: [bound, declined, failed]}}
    numawise_preemptions: {type: counter}
    numawise_preemption_victims: {type: counter}
    numawise_shadow_preventable: {type: counter}
    numawise_shadow_outcomes: {type: counter, labels: {result: [confirmed, refuted, missed]}}
    numawise_admission_failures: {type: counter}
    numawise_pods_waiting_on_numa: {type: gauge}
    numawise_holds: {type: gauge}
    numawise_unknown_nodes: {type: gauge}
    numawise_leader: {type: gauge}
    numawise_extender_seconds: {type: histogram, labels: {le: ['0.001', '0.003', '0.01', '0.03', '0.1', '0.3', '1.0', '3.0',
          +Inf], verb: [filter, prioritize, bind, preempt]}}
  POST /preempt, victims: {status: 200, reply: {NodeNameToMetaVictims: {a: {Pods: [{UID: u-db}], NumPDBViolations: 0}}}}
  POST /filter, no room: {status: 200, reply: {NodeNames: [], FailedNodes: {a: <str>, b: <str>}, FailedAndUnresolvableNodes: {},
      Error: '', Nodes: null}}
  POST /bind, declined: {status: 200, reply: {Error: <str>}}
  POST /filter, whole nodes: {status: 200, reply: {NodeNames: [a], FailedNodes: {}, FailedAndUnresolvableNodes: {}, Error: '',
      Nodes: {items: [{metadata: {name: a}}]}}}
  POST /prioritize, scores: {status: 200, reply: [{Host: a, Score: 10}, {Host: b, Score: 0}]}
  POST /bind, bound: {status: 200, reply: {Error: ''}}
  POST /filter, malformed: {status: 400, reply: {Error: <str>}}
  annotations in /api/v1/namespaces/shop/pods/narrow/binding: {numawise.io/numa-nodes: 0-1, numawise.io/container-numa-nodes: app=0;side=1,
    numawise.io/report-version: '7'}
  status after SIGTERM: 0
monitor:
  GET /healthz: 200
  GET /readyz: 200
  GET /metrics: 200
  metrics:
    process_virtual_memory_bytes: {type: gauge}
    process_resident_memory_bytes: {type: gauge}
    process_start_time_seconds: {type: gauge}
    process_cpu_seconds: {type: counter}
    process_open_fds: {type: gauge}
    process_max_fds: {type: gauge}
    cnr_report_anomaly: {type: gauge, labels: {node_name: [], reason: []}}
    numawise_monitor_findings: {type: gauge, labels: {rule: [], severity: []}}
    numawise_monitor_nodes: {type: gauge}
    numawise_monitor_checks: {type: counter}
    numawise_monitor_report_timeouts: {type: counter}
    cnr_report_latency:
      type: histogram
      labels: {le: ['50.0', '100.0', '250.0', '500.0', '1000.0', '2500.0', '5000.0', '10000.0', '30000.0', '60000.0', '120000.0',
          '300000.0', +Inf], time_out: ['false', 'true']}
  status after SIGTERM: 0
monitor with a series for each pod:
  GET /healthz: 200
  GET /readyz: 200
  GET /metrics: 200
  metrics:
    process_virtual_memory_bytes: {type: gauge}
    process_resident_memory_bytes: {type: gauge}
    process_start_time_seconds: {type: gauge}
    process_cpu_seconds: {type: counter}
    process_open_fds: {type: gauge}
    process_max_fds: {type: gauge}
    cnr_report_anomaly: {type: gauge, labels: {node_name: [], reason: []}}
    numawise_monitor_findings: {type: gauge, labels: {rule: [], severity: []}}
    numawise_monitor_nodes: {type: gauge}
    numawise_monitor_checks: {type: counter}
    numawise_monitor_report_timeouts: {type: counter}
    cnr_report_latency: {type: gauge, labels: {namespace: [], node_name: [], pod_name: [], pod_uid: [], time_out: []}}
  status after SIGTERM: 0
observing agent:
  GET /healthz: 200
  GET /readyz: 503
  GET /metrics: 200
  metrics:
    process_virtual_memory_bytes: {type: gauge}
    process_resident_memory_bytes: {type: gauge}
    process_start_time_seconds: {type: gauge}
    process_cpu_seconds: {type: counter}
    process_open_fds: {type: gauge}
    process_max_fds: {type: gauge}
    numawise_agent_report_current: {type: gauge}
    numawise_agent_foreign_report: {type: gauge, labels: {kind: []}}
    numawise_agent_writes: {type: counter, labels: {kind: []}}
    numawise_agent_write_failures: {type: counter, labels: {kind: []}}
    numawise_agent_holders: {type: gauge}
    numawise_agent_free_cpus: {type: gauge, labels: {numa: []}}
  status after SIGTERM: 0
managing agent:
  GET /healthz: 200
  GET /readyz: 503
  GET /metrics: 200
  metrics:
    process_virtual_memory_bytes: {type: gauge}
    process_resident_memory_bytes: {type: gauge}
    process_start_time_seconds: {type: gauge}
    process_cpu_seconds: {type: counter}
    process_open_fds: {type: gauge}
    process_max_fds: {type: gauge}
    numawise_agent_report_current: {type: gauge}
    numawise_agent_foreign_report: {type: gauge, labels: {kind: []}}
    numawise_agent_writes: {type: counter, labels: {kind: []}}
    numawise_agent_write_failures: {type: counter, labels: {kind: []}}
    numawise_agent_holders: {type: gauge}
    numawise_agent_free_cpus: {type: gauge, labels: {numa: []}}
    numawise_agent_runtime_connected: {type: gauge}
    numawise_agent_refused_pods: {type: gauge}
    numawise_agent_checkpoint_failing: {type: gauge}
    numawise_agent_denials: {type: counter}
    numawise_agent_drift_repairs: {type: counter}
    numawise_agent_cgroup_failures: {type: counter}
    numawise_agent_request_seconds: {type: histogram, labels: {call: [], le: ['0.001', '0.002', '0.005', '0.01', '0.05', '0.2',
          '0.5', '1.0', '2.0', +Inf]}}
  status after SIGTERM: 0
colocating agent:
  GET /healthz: 200
  GET /readyz: 503
  GET /metrics: 200
  metrics:
    process_virtual_memory_bytes: {type: gauge}
    process_resident_memory_bytes: {type: gauge}
    process_start_time_seconds: {type: gauge}
    process_cpu_seconds: {type: counter}
    process_open_fds: {type: gauge}
    process_max_fds: {type: gauge}
    numawise_agent_report_current: {type: gauge}
    numawise_agent_foreign_report: {type: gauge, labels: {kind: []}}
    numawise_agent_writes: {type: counter, labels: {kind: []}}
    numawise_agent_write_failures: {type: counter, labels: {kind: []}}
    numawise_agent_holders: {type: gauge}
    numawise_agent_free_cpus: {type: gauge, labels: {numa: []}}
    numawise_agent_runtime_connected: {type: gauge}
    numawise_agent_refused_pods: {type: gauge}
    numawise_agent_checkpoint_failing: {type: gauge}
    numawise_agent_denials: {type: counter}
    numawise_agent_drift_repairs: {type: counter}
    numawise_agent_cgroup_failures: {type: counter}
    numawise_agent_request_seconds: {type: histogram, labels: {call: [], le: ['0.001', '0.002', '0.005', '0.01', '0.05', '0.2',
          '0.5', '1.0', '2.0', +Inf]}}
    numawise_agent_headroom: {type: gauge, labels: {numa: [], resource: []}}
    numawise_agent_headroom_stale: {type: gauge}
    numawise_agent_batch_cpus: {type: gauge}
    numawise_agent_evictions: {type: counter, labels: {reason: [], result: []}}
  status after SIGTERM: 0
cri-proxy:
  GET /healthz: 200
  GET /readyz: 503
  GET /metrics: 200
  metrics:
    process_virtual_memory_bytes: {type: gauge}
    process_resident_memory_bytes: {type: gauge}
    process_start_time_seconds: {type: gauge}
    process_cpu_seconds: {type: counter}
    process_open_fds: {type: gauge}
    process_max_fds: {type: gauge}
    numawise_agent_report_current: {type: gauge}
    numawise_agent_foreign_report: {type: gauge, labels: {kind: []}}
    numawise_agent_writes: {type: counter, labels: {kind: []}}
    numawise_agent_write_failures: {type: counter, labels: {kind: []}}
    numawise_agent_holders: {type: gauge}
    numawise_agent_free_cpus: {type: gauge, labels: {numa: []}}
    numawise_agent_runtime_connected: {type: gauge}
    numawise_agent_refused_pods: {type: gauge}
    numawise_agent_checkpoint_failing: {type: gauge}
    numawise_agent_denials: {type: counter}
    numawise_agent_drift_repairs: {type: counter}
    numawise_agent_cgroup_failures: {type: counter}
    numawise_agent_request_seconds: {type: histogram, labels: {call: [], le: ['0.001', '0.002', '0.005', '0.01', '0.05', '0.2',
          '0.5', '1.0', '2.0', +Inf]}}
  status after SIGTERM: 0
