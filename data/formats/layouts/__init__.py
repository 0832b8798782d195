"""Where a format with a label file for each image keeps its splits and its class names."""
