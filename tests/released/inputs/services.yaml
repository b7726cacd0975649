# Every path is inside the copy of the inputs. No kubelet or runtime is there, so no agent is ready.
scheduler:
  command: scheduler --listen 127.0.0.1:0
  ready: true
  calls:
    victims:
      route: POST /preempt
      body:
        Pod:
          metadata: &wide {name: wide, namespace: default, uid: u-wide}
          spec:
            priority: 5
            containers: &seven [{name: app, resources: {limits: {cpu: "7", memory: 1Gi}}}]
        NodeNameToMetaVictims: {a: {Pods: [{UID: u-web}]}}
    no room:
      route: POST /filter
      body: {Pod: {metadata: *wide, spec: {containers: *seven}}, NodeNames: [a, b]}
    declined:
      route: POST /bind
      body: {PodName: wide, PodNamespace: default, PodUID: u-wide, Node: a}
    whole nodes:
      route: POST /filter
      body:
        Pod: &narrow
          metadata: {name: narrow, namespace: shop, uid: u-narrow}
          spec:
            containers:
            - {name: app, resources: {limits: {cpu: "2", memory: 1Gi}}}
            - {name: side, resources: {limits: {cpu: "3", memory: 1Gi}}}
        Nodes: {items: [{metadata: {name: a}}]}
    scores:
      route: POST /prioritize
      body: {Pod: *narrow, NodeNames: [a, b]}
    bound:
      route: POST /bind
      body: {PodName: narrow, PodNamespace: shop, PodUID: u-narrow, Node: a}
    malformed:
      route: POST /filter
      body: {NodeNames: [a]}
monitor:
  command: monitor --listen 127.0.0.1:0
  ready: true
monitor with a series for each pod:
  command: monitor --listen 127.0.0.1:0 --per-pod-latency
  ready: true
observing agent:
  command: agent --listen 127.0.0.1:0 --node-name a --host-root host --kubelet-dir idle
    --kubelet-config kubelet-off.yaml
managing agent:
  command: agent --listen 127.0.0.1:0 --node-name a --host-root host --kubelet-dir idle
    --kubelet-config kubelet-off.yaml --manage --state-dir manage
colocating agent:
  command: agent --listen 127.0.0.1:0 --node-name a --host-root host --kubelet-dir idle
    --kubelet-config kubelet-off.yaml --manage --state-dir colocate --reclaim
cri-proxy:
  command: cri-proxy --listen 127.0.0.1:0 --node-name a --machine host --kubelet-dir idle
    --kubelet-config kubelet-off.yaml --state-dir proxy
    --socket ./proxy.sock --runtime-endpoint ./runtime.sock
