"""From a dataset to batches: sampling, workers, and the image and feature caches."""
