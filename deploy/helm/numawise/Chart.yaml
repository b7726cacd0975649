apiVersion: v2
name: numawise
description: NUMA- and QoS-aware resource management, on an exact model of the kubelet
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
