kind: Pod
metadata: {name: fits}
spec:
  initContainers: [{name: init, resources: {limits: {cpu: 500m, memory: 1Gi}}}]
  containers:
  - {name: app, resources: {limits: {cpu: 4, memory: 1Gi, example.com/gpu: 1, example.com/fuse: 1}}}
---
kind: Pod
metadata: {name: too-wide, namespace: prod}
spec: {containers: [{name: app, resources: {limits: {cpu: 9, memory: 1Gi}}}]}
