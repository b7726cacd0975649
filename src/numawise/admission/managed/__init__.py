"""A node on which our agent owns the cpusets: QoS classes, pools and NUMA binding."""

from numawise.admission.managed.classes import needs_pinning

__all__ = ["needs_pinning"]
