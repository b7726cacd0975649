"""Descriptions of hardware: sysfs, hwloc, pasted listings and Windows."""
