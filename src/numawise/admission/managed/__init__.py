"""A node on which our agent owns the cpusets: QoS classes, pools and NUMA binding."""
