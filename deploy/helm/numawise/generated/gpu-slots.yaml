# Written by `make manifests`. Do not edit.
mayGet:
- name: not-a-system-namespace
  expression: |-
    !(request.namespace == 'RELEASE_NAMESPACE' ||
    request.namespace.startsWith('kube-') ||
    request.namespace.startsWith('openshift-'))
- name: ours
  expression: object.spec.schedulerName == 'numawise'
- name: has-claims
  expression: object.spec.?resourceClaims.orValue([]).size() > 0
