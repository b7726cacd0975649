"""Choosing the devices of DRA claims, and making sure that no device is given twice."""
