"""The plugin's side of the Node Resource Interface of containerd and CRI-O."""
