"""NUMA- and QoS-aware resource management for Kubernetes."""
