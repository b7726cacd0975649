"""A node's own files: its cgroups, its kernel's settings and our agent's checkpoint."""
