"""Augmentation of whole batches, and the random numbers behind it."""
