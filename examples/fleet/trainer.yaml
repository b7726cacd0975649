# The waiting pod. It is Guaranteed, so its CPUs and GPUs must share a NUMA node.
apiVersion: v1
kind: Pod
metadata:
  name: trainer
  namespace: ml
spec:
  containers:
    - name: main
      image: example.com/trainer
      resources:
        limits: {cpu: "10", memory: 32Gi, nvidia.com/gpu: "2"}
