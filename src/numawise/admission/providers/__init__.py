"""The kubelet's CPU, memory and device managers, each as a hint provider."""
