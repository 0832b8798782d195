"""Weight files: ours, the hub's, darknet's and exported ones."""
