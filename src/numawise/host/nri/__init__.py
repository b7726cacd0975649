"""The Node Resource Interface of containerd and CRI-O, from the plugin's side."""
