"""Video files, streams and cameras, one RGB frame at a time."""
