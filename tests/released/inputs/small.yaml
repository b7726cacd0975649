kind: Pod
metadata: {name: small}
spec: {containers: [{name: app, resources: {limits: {cpu: 3, memory: 1Gi}}}]}
