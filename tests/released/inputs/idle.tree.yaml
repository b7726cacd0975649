# The folder of a kubelet that has pinned nothing.
config.yaml: {}
